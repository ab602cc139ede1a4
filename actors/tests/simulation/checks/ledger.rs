//! Hears every record that reaches a disk, also those that are lost later.

use std::collections::BTreeSet;

use berth_actors::model::balancer::Origin;
use berth_actors::model::{BalancerEvent as E, Entry, Event, ListenerKey, Name, ObjectRef, PoolEvent, World};

use crate::cloud::{Cloud, FOREIGN_FROM_THE_START, OLD_TOOLS_BACKEND, Sight, WHOLE, collide, device_id};

#[derive(Default)]
pub struct Ledger {
    pub kinds: BTreeSet<&'static str>,
    /// The listeners that went through a recovery, which cannot tell a forgotten backend from a foreign one.
    pub recovered: BTreeSet<String>,
    /// Each port that a pool ever granted to a claim, and each that then served.
    pub granted: BTreeSet<(Name, ObjectRef, ListenerKey)>,
    pub served: BTreeSet<(Name, ObjectRef, ListenerKey)>,
    /// The claims that ever asked a pool without naming another.
    pub asked_alone: BTreeSet<(Name, ObjectRef)>,
    /// The ports whose claim named both their address and their number.
    pub named: BTreeSet<(ObjectRef, ListenerKey)>,
}

impl Ledger {
    /// `world` is the state before `entry`. What Berth says it leaves behind is noted in `cloud`.
    pub fn hear(&mut self, world: &World, entry: &Entry, cloud: &mut Cloud) {
        self.kinds.insert(entry.event.describe().0);
        let (balancer, event) = match &entry.event {
            Event::Balancer(name, E::Recovered { copy }) => {
                let copy = copy.as_deref().cloned().unwrap_or_else(|| world.balancers[name].copy());
                return self.recovered.extend(copy.grants.values().map(|grant| grant.id.clone()));
            }
            Event::Pool(name, PoolEvent::Asked { request, .. }) if !request.placement.is_joint() => {
                self.asked_alone.insert((name.clone(), request.owner.claim.clone()));
                return;
            }
            // No user writes the default range. It is that of a pool that was recovered without balancers.
            Event::Balancer(name, E::Configured { spec }) if spec.is_pooled() && spec.rules.to == u16::MAX => {
                panic!("{name} gets rules that no user wrote");
            }
            Event::Pool(name, PoolEvent::Added { origin: Origin::Created { .. } | Origin::Retained { .. }, .. }) => {
                let pool = &world.pools[name];
                let created = pool.balancers.values().filter(|spec| spec.origin.record_id().is_some());
                return assert!(
                    Some(created.count() as u32) < pool.spec.create_max,
                    "{name} creates too many balancers"
                );
            }
            Event::Balancer(name, event) if world.balancers.contains_key(name) => (&world.balancers[name], event),
            _ => return,
        };
        if let E::LetGo { .. } = event {
            cloud.given_up.insert(device_id(balancer).to_owned());
        }
        if matches!(event, E::Created { .. }) && balancer.is_being_taken_back() {
            cloud.given_up.remove(device_id(balancer));
        }
        if let (E::ListenerCreated { claim, listener, .. }, Some(pool)) = (event, balancer.spec.pool()) {
            self.served.insert((pool.clone(), claim.clone(), listener.clone()));
        }
        if let E::PortGranted { owner, listener, placement, .. } = event {
            self.granted.insert((balancer.spec.pool_name().into(), owner.claim.clone(), listener.clone()));
            let names_address = balancer.address.is_some() && placement.address == balancer.address;
            let mut asks = balancer.reservations[&owner.claim].request.ports.iter();
            if names_address && asks.any(|ask| ask.at(ask.exact.unwrap_or(ask.wanted.port)) == *listener) {
                self.named.insert((owner.claim.clone(), listener.clone()));
            }
            let (rules, sockets) = (&balancer.spec.rules, balancer.sockets());
            assert!(rules.allows(listener.port), "{listener} is granted although the pool forbids it");
            let has_slot = sockets.contains(&listener.socket()) || sockets.len() < rules.max_listeners as usize;
            assert!(has_slot, "{listener} is granted although {} is full", balancer.name);
            assert!(!balancer.listeners.contains_key(listener), "rule 2: {listener} is granted while it is held");
        }
        let Some(device) = cloud.devices.get_mut(device_id(balancer)) else { return };
        match event {
            E::LetGo { .. } => device.deleted.clear(),
            E::PortGranted { listener, .. } if cloud.sight != Sight::Nothing => {
                let mut foreign = device.ports.iter().filter(|(_, port)| port.id == FOREIGN_FROM_THE_START);
                assert!(!foreign.any(|(key, _)| collide(key, listener)), "rule 5: the foreign {listener} is granted");
            }
            E::InventoryTaken { report } => {
                for (_, port) in device.ports.iter_mut().filter(|(key, _)| report.unchecked.contains(key)) {
                    port.stranded.extend(port.backends.iter().cloned());
                }
            }
            // It removes only the backends that the older tool recorded.
            E::ListenerAdopted { listener, .. } => {
                if let Some(port) = device.ports.get_mut(listener) {
                    port.stranded.extend(port.backends.iter().filter(|address| *address != OLD_TOOLS_BACKEND).cloned());
                }
            }
            E::BackendAbandoned { .. } => {
                device.ports.get_mut(&WHOLE).into_iter().for_each(|port| port.is_beyond_help = true);
            }
            _ => {}
        }
    }
}

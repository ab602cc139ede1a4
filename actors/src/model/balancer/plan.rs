//! Whether a request fits on a balancer, and on which ports.

use std::collections::{BTreeMap, BTreeSet};

use super::Balancer;
use crate::model::allocate::{Wanted, allocate, clash};
use crate::model::{ListenerKey, ObjectRef, PortAsk, Protocol, Reason, Request};

pub(super) struct Plan {
    /// For each ask, the listener that serves it now.
    pub current: Vec<Option<ListenerKey>>,
    /// For each ask, the listener that is to serve it.
    pub outcome: Result<Vec<ListenerKey>, Reason>,
}

impl Balancer {
    /// Whether `request` could be granted here, at once or when its own old listeners have gone.
    pub fn fits(&self, request: &Request) -> Result<(), Reason> {
        self.plan(request).outcome.map(drop)
    }

    pub(super) fn plan(&self, request: &Request) -> Plan {
        let claim = &request.owner.claim;
        let live = self.listeners_of(claim).map(|(key, listener)| (key, &listener.grant.ask));
        let current = pair_up(&request.ports, live.collect());
        let own = self.listeners.iter().filter(|(_, held)| !held.is_live() && held.grant.owner.claim == *claim);
        let cooling = self.cooling.iter().filter(|(_, cooling)| cooling.claim == *claim);
        let former = own.map(|(key, held)| (key, &held.grant.ask)).chain(cooling.map(|(key, port)| (key, &port.ask)));
        let former = pair_up(&request.ports, former.collect());

        let wanted: Vec<_> = (request.ports.iter().zip(&current).zip(&former))
            .map(|((ask, current), former)| Wanted {
                ask,
                kept: current.as_ref().map(|key| key.port).filter(|port| ask.exact.is_none_or(|exact| exact == *port)),
                former: former.as_ref().map(|key| key.port),
            })
            .collect();
        let outcome = allocate(&wanted, &self.spec.rules, |key| self.obstacle(claim, key)).and_then(|numbers| {
            let keys: Vec<_> = request.ports.iter().zip(numbers).map(|(ask, port)| ask.at(port)).collect();
            self.check_slots(claim, &keys).map(|()| keys)
        });
        Plan { current, outcome }
    }

    fn check_slots(&self, claim: &ObjectRef, keys: &[ListenerKey]) -> Result<(), Reason> {
        let max = self.spec.rules.max_listeners;
        let others = self.listeners.iter().filter(|(_, held)| held.grant.owner.claim != *claim).map(|(key, _)| key);
        let after: BTreeSet<_> = others.chain(self.foreign.keys()).chain(keys).map(ListenerKey::socket).collect();
        // A balancer over a lowered limit keeps what it has, and only cannot grow.
        if after.len() <= max as usize || after.is_subset(&self.sockets()) {
            return Ok(());
        }
        let needed = keys.iter().map(ListenerKey::socket).collect::<BTreeSet<_>>().len() as u32;
        Err(if needed > max { Reason::TooManyPorts { needed, max } } else { Reason::BalancerFull { max } })
    }

    /// Who keeps `claim` from having this listener.
    pub(super) fn obstacle(&self, claim: &ObjectRef, key: &ListenerKey) -> Option<Reason> {
        let socket = key.socket();
        let blocks = |other: &ListenerKey, holder: &ObjectRef| {
            let same_host = key.route.as_ref().zip(other.route.as_ref()).is_some_and(|(a, b)| a.host == b.host);
            holder != claim && (clash(key, other) || same_host && holder.namespace() != claim.namespace())
        };
        let mut held = on_port(&self.listeners, key.port).map(|(other, held)| (other, &held.grant.owner.claim));
        if let Some((_, holder)) = held.find(|(other, holder)| blocks(other, holder)) {
            return Some(Reason::PortTaken { socket, holder: Some(holder.clone()) });
        }
        if let Some((_, port)) = on_port(&self.cooling, key.port).find(|(other, port)| blocks(other, &port.claim)) {
            return Some(Reason::PortCooling { socket, holder: port.claim.clone() });
        }
        let is_foreign = on_port(&self.foreign, key.port).any(|(other, _)| other.socket() == socket);
        (is_foreign && !self.may_inherit(claim, key)).then_some(Reason::PortTaken { socket, holder: None })
    }

    /// Whether new listeners must wait for old ones to go, for their ports or their slots.
    pub(super) fn must_wait_for(&self, new: &[&ListenerKey]) -> bool {
        let before = self.sockets();
        let added: BTreeSet<_> = new.iter().map(|key| key.socket()).filter(|socket| !before.contains(socket)).collect();
        let is_full = !added.is_empty() && before.len() + added.len() > self.spec.rules.max_listeners as usize;
        is_full || new.iter().any(|key| on_port(&self.listeners, key.port).any(|(other, _)| clash(key, other)))
    }
}

fn on_port<V>(map: &BTreeMap<ListenerKey, V>, port: u16) -> impl Iterator<Item = (&ListenerKey, &V)> {
    map.range(ListenerKey::new(port, Protocol::Tcp)..).take_while(move |(key, _)| key.port == port)
}

/// Finds each ask among known ports: by protocol and wanted number, then by name.
fn pair_up(asks: &[PortAsk], mut known: Vec<(&ListenerKey, &PortAsk)>) -> Vec<Option<ListenerKey>> {
    let mut pairs = vec![None; asks.len()];
    for is_same in [|a: &PortAsk, b: &PortAsk| a.wanted == b.wanted, PortAsk::is_namesake] {
        for (ask, pair) in asks.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
            *pair = known.iter().position(|(_, old)| is_same(ask, old)).map(|found| known.remove(found).0.clone());
        }
    }
    pairs
}

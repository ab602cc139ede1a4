//! Cooldowns belong to an address and a port, so they pass to the next balancer that has the address.

use std::collections::BTreeMap;

use super::cooling::{Cooling, CoolingPorts, merge};
use super::plan::{excludes, names_port, on_port};
use super::{Balancer, BalancerEvent as E};
use crate::model::{ListenerKey, Millis, ObjectRef, PortRules, Reason, is_same_address};

/// Where a balancer finds the cooldowns that others have begun.
pub(crate) trait Neighbours {
    fn balancers(&self) -> impl Iterator<Item = &Balancer>;

    /// Those at an address that a balancer has given up.
    fn left_at(&self, address: &str) -> Option<&CoolingPorts>;
}

impl Balancer {
    /// The input by which it takes over the cooldowns that other balancers have begun at its address.
    pub(crate) fn observe_cooldowns(&self, world: &impl Neighbours, now: Millis) -> Option<E> {
        self.cooldowns_to_inherit(self.address.as_deref()?, &self.spec.rules, world, now)
    }

    /// Likewise, if `next` is about to tell it an address or a range. No port may be granted there first.
    pub(crate) fn observe_cooldowns_before(&self, next: &E, world: &impl Neighbours, now: Millis) -> Option<E> {
        let (address, rules) = match next {
            E::Created { address, .. } => (address, &self.spec.rules),
            E::InventoryTaken { report } => (&report.address, &self.spec.rules),
            E::Configured { spec } => (&self.address, &spec.rules),
            _ => return None,
        };
        self.cooldowns_to_inherit(address.as_deref()?, rules, world, now)
    }

    fn cooldowns_to_inherit(
        &self,
        address: &str,
        rules: &PortRules,
        world: &impl Neighbours,
        now: Millis,
    ) -> Option<E> {
        if !self.spec.is_pooled() || self.grants_no_more() {
            return None;
        }
        let mut ports = world.left_at(address).cloned().unwrap_or_default();
        // Pools with ranges of their own can share an address, and an edit can hand numbers from one to the other.
        for other in world.balancers().filter(|other| other.name != self.name && !other.cooling.is_empty()) {
            if other.address.as_deref().is_some_and(|its| is_same_address(its, address)) {
                merge(&mut ports, &other.own_cooldowns_within(rules));
            }
        }
        ports.retain(|key, cooling| {
            let is_news = self.cooling.get(key).is_none_or(|known| known.until < cooling.until);
            is_news && cooling.until > now && rules.allows(key.port) && !self.keeps_port(address, key, cooling)
        });
        (!ports.is_empty()).then(|| E::CooldownsInherited { address: address.to_owned(), ports })
    }

    fn own_cooldowns_within(&self, rules: &PortRules) -> CoolingPorts {
        let own = self.cooling.iter().filter(|(key, it)| it.inherited_length.is_none() && rules.allows(key.port));
        own.map(|(key, cooling)| (key.clone(), cooling.passed_on(self.spec.rules.cooldown))).collect()
    }

    /// Whether a grant stays on the cooling port: its owner may have it, or clients may know it already.
    fn keeps_port(&self, address: &str, key: &ListenerKey, cooling: &Cooling) -> bool {
        self.listeners_on(key.port).any(|(held, listener)| {
            let claim = &listener.grant.owner.claim;
            if !excludes((held, claim), (key, &cooling.claim)) {
                return held == key;
            }
            let is_heir = claim.namespace() == cooling.claim.namespace()
                && listener.grant.placement.address.as_deref().is_some_and(|named| is_same_address(named, address))
                && names_port(&listener.grant.desired, held);
            is_heir || self.handle.is_some()
        })
    }

    /// The claims that were granted a port before it was known to be cooling, each with the first such port.
    pub(super) fn claims_on_cooling_ports(&self) -> BTreeMap<ObjectRef, Reason> {
        let mut claims = BTreeMap::new();
        for (key, listener) in &self.listeners {
            let claim = &listener.grant.owner.claim;
            let mut ports = on_port(&self.cooling, key.port);
            if let Some((_, cooling)) = ports.find(|(other, it)| excludes((key, claim), (other, &it.claim))) {
                let reason = Reason::PortCooling { socket: key.socket(), owner: cooling.claim.clone() };
                claims.entry(claim.clone()).or_insert(reason);
            }
        }
        claims
    }

    /// Whether it is on its way out, and no port can be granted or released here again.
    pub(super) fn grants_no_more(&self) -> bool {
        self.gone || self.spec.retire.is_some() && self.listeners.is_empty()
    }

    /// The ports that old clients may still dial at an address which it gives up `now`.
    pub(super) fn cooldowns_to_leave(&self, now: Millis) -> CoolingPorts {
        let cooldown = self.spec.rules.cooldown;
        let mut ports: CoolingPorts =
            self.cooling.iter().map(|(key, cooling)| (key.clone(), cooling.passed_on(cooldown))).collect();
        for (key, listener) in &self.listeners {
            let grant = &listener.grant;
            if grant.serving.is_some() && cooldown > 0 {
                let cooling = Cooling {
                    claim: grant.owner.claim.clone(),
                    desired: grant.desired.clone(),
                    until: now.saturating_add(cooldown),
                    inherited_length: None,
                };
                ports.insert(key.clone(), cooling.passed_on(cooldown));
            }
        }
        ports
    }
}

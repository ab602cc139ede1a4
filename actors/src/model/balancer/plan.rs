//! Whether a request fits on a balancer, and on which ports.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Balancer, Listener, Released};
use crate::model::allocate::{Wanted, allocate, clash};
use crate::model::{
    DesiredPort, ListenerKey, Numbers, NumbersByPort, ObjectRef, Protocol, Reason, Request, Seq, Socket,
};

pub(in crate::model) struct Plan {
    /// For each desired port, the listener that serves it now.
    pub current: Vec<Option<ListenerKey>>,
    /// For each desired port, the listener that is to serve it.
    pub outcome: Result<Vec<ListenerKey>, Reason>,
}

impl Plan {
    /// Whether the claim would keep none of its numbers anyway, or has asked for a list that needs another balancer.
    pub(in crate::model) fn is_movable(&self, request: &Request, numbers: &Numbers) -> bool {
        let mut ports = request.ports.iter().zip(&self.current);
        self.outcome == Err(Reason::OtherList)
            || !ports.any(|(port, current)| current.as_ref().is_some_and(|key| numbers.allow(port, key.port)))
    }

    pub(super) fn keeps_every_port(&self) -> bool {
        self.outcome.as_ref().is_ok_and(|keys| keys.iter().map(Some).eq(self.current.iter().map(Option::as_ref)))
    }
}

impl Balancer {
    /// Whether `request` could be granted here, at once or when its own old listeners have gone.
    pub fn fits(&self, request: &Request, numbers: &Numbers) -> Result<(), Reason> {
        // A released number will do if no other does, so this need not search past them.
        self.plan_with(request, numbers, &Released::default()).outcome?;
        Ok(())
    }

    pub(in crate::model) fn plan(&self, request: &Request, numbers: &Numbers) -> Plan {
        let sparing = self.plan_with(request, numbers, &self.released);
        match sparing.outcome {
            // Routes may fit only by sharing a released number. `fits` says that they do, so a pool would ask for ever.
            Err(Reason::BalancerFull { .. } | Reason::TooManyPorts { .. }) => {
                self.plan_with(request, numbers, &Released::default())
            }
            _ => sparing,
        }
    }

    fn plan_with(&self, request: &Request, numbers: &Numbers, to_spare: &Released) -> Plan {
        let current = self.current(request);
        let former = self.former(request);
        let wanted = request.ports.iter().zip(&current).map(|(desired, current)| Wanted {
            desired,
            required: numbers.required(desired),
            kept: current.as_ref().map(|key| key.port).filter(|port| numbers.allow(desired, *port)),
            former: numbers.of(desired).or(former.get(&desired.wanted).copied()),
        });
        let outcome = self.allocate(request, &wanted.collect::<Vec<_>>(), to_spare);
        Plan { current, outcome }
    }

    fn allocate(&self, request: &Request, wanted: &[Wanted], to_spare: &Released) -> Result<Vec<ListenerKey>, Reason> {
        if self.has_other_list_than(request) {
            return Err(Reason::OtherList);
        }
        let claim = &request.owner.claim;
        let taken = LazyCell::new(|| self.sockets_of_others(claim));
        let is_crowded = |socket| taken.binary_search(&socket).is_ok();
        let released = |socket| to_spare.by_another(claim, socket).map(|release| release.seq);
        let numbers = allocate(wanted, &self.spec.rules, |key| self.obstacle(request, key), released, is_crowded)?;
        let keys: Vec<_> = request.ports.iter().zip(numbers).map(|(port, number)| port.at(number)).collect();
        self.check_slots(claim, &keys, self.max_listeners_with(request))?;
        Ok(keys)
    }

    /// Those that other claims hold whole, in order.
    fn sockets_of_others(&self, claim: &ObjectRef) -> Vec<Socket> {
        let own: BTreeSet<_> = self.index.listeners_of(claim).collect();
        let whole = self.listeners.keys().filter(|key| key.route.is_none() && !own.contains(key));
        let mut sockets: Vec<_> = whole.map(ListenerKey::socket).collect();
        sockets.sort();
        sockets
    }

    /// For each desired port, the listener that serves it now.
    fn current(&self, request: &Request) -> Vec<Option<ListenerKey>> {
        let live = self.listeners_of(&request.owner.claim).map(|(key, listener)| (key, &listener.grant.desired));
        pair_up(&request.ports, live.collect())
    }

    /// The numbers that the claim held last, of those that nobody has had since.
    pub(in crate::model) fn former(&self, request: &Request) -> NumbersByPort {
        let claim = &request.owner.claim;
        let released = self.all_listeners_of(claim).filter(|(_, listener)| !listener.is_live());
        let mut former: Vec<_> = released.map(|(key, listener)| (key, &listener.grant.desired)).collect();
        let cooling = self.cooling.iter().filter(|(_, cooling)| cooling.claim == *claim);
        former.extend(cooling.map(|(key, cooling)| (key, &cooling.desired)));
        let mut numbers = self.released.numbers_of(claim);
        numbers.extend(by_port(request, pair_up(&request.ports, former)));
        numbers
    }

    /// The newest release by another claim among the numbers that `request` would get.
    pub(in crate::model) fn newest_release_in_plan(&self, request: &Request, numbers: &Numbers) -> Option<Seq> {
        let keys = self.plan(request, numbers).outcome.ok()?;
        let releases = keys.iter().filter_map(|key| self.released.by_another(&request.owner.claim, key.socket()));
        releases.map(|release| release.seq).max()
    }

    /// The numbers at which clients may already know the claim's ports.
    pub(in crate::model) fn served(&self, request: &Request) -> NumbersByPort {
        let served = self.current(request).into_iter().map(|key| key.filter(|key| self.has_served(key)));
        by_port(request, served.collect())
    }

    pub(super) fn has_served(&self, key: &ListenerKey) -> bool {
        self.listeners.get(key).is_some_and(|listener| listener.grant.serving.is_some())
    }

    /// Fewer than its slots, if its firewall has no more rules for the request's source ranges.
    fn max_listeners_with(&self, request: &Request) -> u32 {
        let rules = &self.spec.rules;
        let ranges = request.ports.first().map_or(1, |port| port.settings.source_ranges.0.len().max(1)) as u32;
        rules.max_firewall_rules.map_or(rules.max_listeners, |most| rules.max_listeners.min(most / ranges))
    }

    fn check_slots(&self, claim: &ObjectRef, keys: &[ListenerKey], max: u32) -> Result<(), Reason> {
        if self.has_slots_for(keys.len(), max) {
            return Ok(());
        }
        let others = self.listeners.iter().filter(|(_, held)| held.grant.owner.claim != *claim).map(|(key, _)| key);
        let after: BTreeSet<_> = others.chain(self.foreign.keys()).chain(keys).map(ListenerKey::socket).collect();
        // A balancer over a lowered limit keeps what it has, and only cannot grow.
        if after.len() <= max as usize || after.is_subset(&self.sockets()) {
            return Ok(());
        }
        let needed = keys.iter().map(ListenerKey::socket).collect::<BTreeSet<_>>().len() as u32;
        Err(if needed > max { Reason::TooManyPorts { needed, max } } else { Reason::BalancerFull { max } })
    }

    /// A quick answer that errs towards no, since listeners can share a slot.
    fn has_slots_for(&self, count: usize, max: u32) -> bool {
        self.listeners.len() + self.foreign.len() + count <= max as usize
    }

    pub(super) fn listeners_on(&self, port: u16) -> impl Iterator<Item = (&ListenerKey, &Arc<Listener>)> {
        self.listeners.range(ListenerKey::new(port, Protocol::Tcp)..).take_while(move |(key, _)| key.port == port)
    }

    /// Who keeps the claim from having this listener.
    pub(in crate::model) fn obstacle(&self, request: &Request, key: &ListenerKey) -> Option<Reason> {
        let claim = &request.owner.claim;
        let socket = key.socket();
        // A pair from before that rule keeps both its owners.
        let is_whole = self.spec.rules.has_whole_numbers && self.listeners_of(claim).all(|(held, _)| held != key);
        let blocks = |other: &ListenerKey, owner: &ObjectRef| excludes((key, claim), (other, owner));
        for (other, listener) in self.listeners_on(key.port) {
            let owner = &listener.grant.owner.claim;
            if blocks(other, owner) {
                return Some(Reason::PortTaken { socket, owner: Some(owner.clone()) });
            } else if is_whole && owner != claim {
                return Some(Reason::PortTaken { socket: other.socket(), owner: Some(owner.clone()) });
            }
        }
        for (other, cooling) in on_port(&self.cooling, key.port) {
            if blocks(other, &cooling.claim) && !self.is_heir(request, key, &cooling.claim) {
                return Some(Reason::PortCooling { socket, owner: cooling.claim.clone() });
            }
        }
        let is_foreign = on_port(&self.foreign, key.port).any(|(other, _)| is_whole || other.socket() == socket);
        (is_foreign && !self.may_adopt(claim, key)).then_some(Reason::PortTaken { socket, owner: None })
    }

    /// A cooldown keeps old clients from a stranger. A neighbour that names the very address and
    /// number, as a renamed Service does, wants those clients.
    fn is_heir(&self, request: &Request, key: &ListenerKey, last_owner: &ObjectRef) -> bool {
        request.placement.address.as_deref().is_some_and(|address| self.has_address(address))
            && last_owner.namespace() == request.owner.claim.namespace()
            && request.ports.iter().any(|port| names_port(port, key))
    }

    /// Whether new listeners must wait for old ones to go, for their ports or their slots.
    pub(super) fn must_wait_for(&self, new: &[&ListenerKey]) -> bool {
        let is_in_use = |key: &&ListenerKey| self.listeners_on(key.port).any(|(other, _)| clash(key, other));
        if new.iter().any(is_in_use) {
            return true;
        }
        if self.has_slots_for(new.len(), self.spec.rules.max_listeners) {
            return false;
        }
        let before = self.sockets();
        let added: BTreeSet<_> = new.iter().map(|key| key.socket()).filter(|it| !before.contains(it)).collect();
        !added.is_empty() && before.len() + added.len() > self.spec.rules.max_listeners as usize
    }
}

/// Whether two listeners on one number, each with its claim, keep each other out.
pub(super) fn excludes((key, claim): (&ListenerKey, &ObjectRef), (other, owner): (&ListenerKey, &ObjectRef)) -> bool {
    let same_host = key.route.as_ref().zip(other.route.as_ref()).is_some_and(|(a, b)| a.host == b.host);
    owner != claim && (clash(key, other) || same_host && owner.namespace() != claim.namespace())
}

/// Whether `key` has the very number that the port asks for.
pub(super) fn names_port(port: &DesiredPort, key: &ListenerKey) -> bool {
    port.at(port.exact.unwrap_or(port.wanted.port)) == *key
}

pub(super) fn on_port<V>(map: &BTreeMap<ListenerKey, V>, port: u16) -> impl Iterator<Item = (&ListenerKey, &V)> {
    map.range(ListenerKey::new(port, Protocol::Tcp)..).take_while(move |(key, _)| key.port == port)
}

/// `keys` has a place for each of the request's ports.
fn by_port(request: &Request, keys: Vec<Option<ListenerKey>>) -> NumbersByPort {
    request.ports.iter().zip(keys).filter_map(|(port, key)| Some((port.wanted.clone(), key?.port))).collect()
}

/// Finds each desired port among known ones: by protocol and wanted number, then by name.
fn pair_up(ports: &[DesiredPort], known: Vec<(&ListenerKey, &DesiredPort)>) -> Vec<Option<ListenerKey>> {
    let mut pairs = vec![None; ports.len()];
    let left = pair_by(|port| &port.wanted, ports, known, &mut pairs);
    pair_by(DesiredPort::identity_by_name, ports, left, &mut pairs);
    pairs
}

/// Gives each port without a pair the first known one of the same identity. Returns those that are left, in order.
fn pair_by<'a, I: Ord>(
    identity: impl Fn(&'a DesiredPort) -> I,
    ports: &'a [DesiredPort],
    known: Vec<(&'a ListenerKey, &'a DesiredPort)>,
    pairs: &mut [Option<ListenerKey>],
) -> Vec<(&'a ListenerKey, &'a DesiredPort)> {
    let mut places = BTreeMap::<I, VecDeque<usize>>::new();
    for (place, (_, port)) in known.iter().enumerate() {
        places.entry(identity(port)).or_default().push_back(place);
    }
    let mut left: Vec<_> = known.into_iter().map(Some).collect();
    for (port, pair) in ports.iter().zip(pairs).filter(|(_, pair)| pair.is_none()) {
        if let Some(place) = places.get_mut(&identity(port)).and_then(VecDeque::pop_front) {
            *pair = left[place].take().map(|(key, _)| key.clone());
        }
    }
    left.into_iter().flatten().collect()
}

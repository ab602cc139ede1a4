//! Whether a request fits on a balancer, and on which ports.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::{Balancer, Listener};
use crate::model::allocate::{Wanted, allocate, clash};
use crate::model::terms::Numbers;
use crate::model::{ListenerKey, ObjectRef, PortAsk, Protocol, Reason, Request, Socket};

/// One claim's listeners, in order, with those that it has released.
type Own<'a> = [(&'a ListenerKey, &'a Listener)];

pub(in crate::model) struct Plan {
    /// For each ask, the listener that serves it now.
    pub current: Vec<Option<ListenerKey>>,
    /// For each ask, the listener that is to serve it.
    pub outcome: Result<Vec<ListenerKey>, Reason>,
}

impl Plan {
    /// Whether the claim would keep none of its numbers anyway, so that another balancer would do.
    pub(in crate::model) fn is_movable(&self, request: &Request) -> bool {
        let is_renumbered = |(ask, key): (&PortAsk, &Option<ListenerKey>)| {
            key.as_ref().is_none_or(|key| ask.required().is_some_and(|only| only != key.port))
        };
        request.ports.iter().zip(&self.current).all(is_renumbered)
    }
}

impl Balancer {
    /// Whether `request` could be granted here, at once or when its own old listeners have gone.
    pub fn fits(&self, request: &Request) -> Result<(), Reason> {
        self.plan(request).outcome.map(drop)
    }

    pub(in crate::model) fn plan(&self, request: &Request) -> Plan {
        let claim = &request.owner.claim;
        let own = self.own(claim);
        let current = current(request, &own);
        let wanted: Vec<_> = (request.ports.iter().zip(&current).zip(self.former_among(request, &own)))
            .map(|((ask, current), former)| Wanted {
                ask,
                kept: current
                    .as_ref()
                    .map(|key| key.port)
                    .filter(|port| ask.required().is_none_or(|only| only == *port)),
                former: ask.number().or(former),
            })
            .collect();
        let taken = LazyCell::new(|| self.sockets_of_others(&own));
        let is_crowded = |socket| taken.binary_search(&socket).is_ok();
        let outcome =
            allocate(&wanted, &self.spec.rules, |key| self.obstacle(request, key), is_crowded).and_then(|numbers| {
                let keys: Vec<_> = request.ports.iter().zip(numbers).map(|(ask, port)| ask.at(port)).collect();
                self.check_slots(claim, &keys).map(|()| keys)
            });
        Plan { current, outcome }
    }

    fn own(&self, claim: &ObjectRef) -> Vec<(&ListenerKey, &Listener)> {
        let own = self.listeners.iter().filter(|(_, held)| held.grant.owner.claim == *claim);
        own.map(|(key, held)| (key, &**held)).collect()
    }

    /// Those that other claims hold whole, in order.
    fn sockets_of_others(&self, own: &Own) -> Vec<Socket> {
        let is_anothers = |key: &ListenerKey| own.binary_search_by_key(&key, |(own, _)| own).is_err();
        let whole = self.listeners.keys().filter(|key| key.route.is_none() && is_anothers(key));
        let mut sockets: Vec<_> = whole.map(ListenerKey::socket).collect();
        sockets.sort();
        sockets
    }

    /// The numbers that the claim held until lately.
    pub(in crate::model) fn former(&self, request: &Request) -> Numbers {
        self.former_among(request, &self.own(&request.owner.claim))
    }

    fn former_among(&self, request: &Request, own: &Own) -> Numbers {
        let released = own.iter().filter(|(_, held)| !held.is_live()).map(|(key, held)| (*key, &held.grant.ask));
        let cooling = self.cooling.iter().filter(|(_, cooling)| cooling.claim == request.owner.claim);
        let former = released.chain(cooling.map(|(key, port)| (key, &port.ask)));
        pair_up(&request.ports, former.collect()).into_iter().map(|key| Some(key?.port)).collect()
    }

    /// The numbers at which clients may already know the claim's ports.
    pub(in crate::model) fn served(&self, request: &Request) -> Numbers {
        let current = current(request, &self.own(&request.owner.claim));
        current.into_iter().map(|key| Some(key.filter(|key| self.has_served(key))?.port)).collect()
    }

    pub(super) fn has_served(&self, key: &ListenerKey) -> bool {
        self.listeners.get(key).is_some_and(|held| held.grant.serving.is_some())
    }

    fn check_slots(&self, claim: &ObjectRef, keys: &[ListenerKey]) -> Result<(), Reason> {
        let max = self.spec.rules.max_listeners;
        if self.has_slots_for(keys.len()) {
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
    fn has_slots_for(&self, count: usize) -> bool {
        self.listeners.len() + self.foreign.len() + count <= self.spec.rules.max_listeners as usize
    }

    /// Who keeps the claim from having this listener.
    pub(in crate::model) fn obstacle(&self, request: &Request, key: &ListenerKey) -> Option<Reason> {
        let (claim, socket) = (&request.owner.claim, key.socket());
        let blocks = |other: &ListenerKey, holder: &ObjectRef| {
            let same_host = key.route.as_ref().zip(other.route.as_ref()).is_some_and(|(a, b)| a.host == b.host);
            holder != claim && (clash(key, other) || same_host && holder.namespace() != claim.namespace())
        };
        let mut held = on_port(&self.listeners, key.port).map(|(other, held)| (other, &held.grant.owner.claim));
        if let Some((_, holder)) = held.find(|(other, holder)| blocks(other, holder)) {
            return Some(Reason::PortTaken { socket, holder: Some(holder.clone()) });
        }
        let mut cooling = on_port(&self.cooling, key.port).filter(|(other, port)| blocks(other, &port.claim));
        if let Some((_, port)) = cooling.find(|(_, port)| !self.is_heir(request, key, &port.claim)) {
            return Some(Reason::PortCooling { socket, holder: port.claim.clone() });
        }
        let is_foreign = on_port(&self.foreign, key.port).any(|(other, _)| other.socket() == socket);
        (is_foreign && !self.may_inherit(claim, key)).then_some(Reason::PortTaken { socket, holder: None })
    }

    /// A cooldown keeps old clients from a stranger. A neighbour that names the very address and
    /// number, as a renamed Service does, wants those clients.
    fn is_heir(&self, request: &Request, key: &ListenerKey, last_owner: &ObjectRef) -> bool {
        request.address().is_some_and(|address| self.has_address(address))
            && last_owner.namespace() == request.owner.claim.namespace()
            && request.ports.iter().any(|ask| ask.at(ask.exact.unwrap_or(ask.wanted.port)) == *key)
    }

    /// Whether new listeners must wait for old ones to go, for their ports or their slots.
    pub(super) fn must_wait_for(&self, new: &[&ListenerKey]) -> bool {
        let is_full = || {
            let before = self.sockets();
            let added: BTreeSet<_> = new.iter().map(|key| key.socket()).filter(|it| !before.contains(it)).collect();
            !added.is_empty() && before.len() + added.len() > self.spec.rules.max_listeners as usize
        };
        !self.has_slots_for(new.len()) && is_full()
            || new.iter().any(|key| on_port(&self.listeners, key.port).any(|(other, _)| clash(key, other)))
    }
}

/// For each ask, the listener that serves it now.
fn current(request: &Request, own: &Own) -> Vec<Option<ListenerKey>> {
    let live = own.iter().filter(|(_, held)| held.is_live()).map(|(key, held)| (*key, &held.grant.ask));
    pair_up(&request.ports, live.collect())
}

fn on_port<V>(map: &BTreeMap<ListenerKey, V>, port: u16) -> impl Iterator<Item = (&ListenerKey, &V)> {
    map.range(ListenerKey::new(port, Protocol::Tcp)..).take_while(move |(key, _)| key.port == port)
}

/// Finds each ask among known ports: by protocol and wanted number, then by name.
fn pair_up(asks: &[PortAsk], known: Vec<(&ListenerKey, &PortAsk)>) -> Vec<Option<ListenerKey>> {
    let (mut pairs, mut unpaired) = (vec![None; asks.len()], Vec::from_iter(known.into_iter().map(Some)));
    let by_number: fn(&PortAsk) -> (ListenerKey, &str) = |ask| (ask.wanted.clone(), "");
    for identity in [by_number, |ask| (ask.at(0), &ask.name)] {
        let mut places: BTreeSet<_> =
            unpaired.iter().enumerate().filter_map(|(place, old)| Some((identity(old.as_ref()?.1), place))).collect();
        for (ask, pair) in asks.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
            let first = places.range((identity(ask), 0)..=(identity(ask), usize::MAX)).next().cloned();
            *pair = first.and_then(|first| Some(unpaired[places.take(&first)?.1].take()?.0.clone()));
        }
    }
    pairs
}

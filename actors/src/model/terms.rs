//! What a claim asks of Berth itself, rather than of a driver.
//!
//! The stored types can gain no field. So a term is one of a port's settings, or of a member's
//! parameters, under a key that no driver is given. A claim's terms are on each of its ports, which
//! is how the cluster's copy of a balancer keeps them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::{Attributes, Member, PortAsk, Request};

/// The claim must be on the balancer that has this address.
pub const ADDRESS: &str = "berth.dev/address";
/// The claim must have the same numbers in all of these pools, which have commas between them.
pub const POOLS: &str = "berth.dev/pools";
/// No drain may move the claim yet.
pub const STAY: &str = "berth.dev/stay";
/// Written by the pool: the number that the claim's pools agreed on, or else the one that it would
/// like to keep on its next balancer.
const NUMBER: &str = "berth.dev/number";

/// On a member: it keeps its open flows, and gets no new ones.
pub const TERMINATING: &str = "berth.dev/terminating";
/// On a member: another backend stays only until this one is registered.
pub const SUCCESSOR: &str = "berth.dev/successor";
/// On a member: the object that put it behind the listener, if that is not the claim. Only the history reads it.
pub const ROUTE: &str = "berth.dev/route";

/// For each port of a request, its public number, if that is known.
pub(super) type Numbers = Vec<Option<u16>>;

/// Whether two IP addresses or host names are the same, however they are spelled.
pub fn is_same_address(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || a.parse::<IpAddr>().is_ok_and(|a| b.parse() == Ok(a))
}

fn without(attributes: &Attributes, keys: &[&str]) -> Attributes {
    let kept = attributes.iter().filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl PortAsk {
    /// Its settings without its terms: what a driver gets.
    pub fn listener_settings(&self) -> Attributes {
        without(&self.settings, &[ADDRESS, POOLS, STAY, NUMBER])
    }

    /// The pools in which it must have one number; none for a claim on a single pool.
    pub fn pools(&self) -> impl Iterator<Item = &str> + Clone {
        self.settings.get(POOLS).into_iter().flat_map(|pools| pools.split(','))
    }

    pub(crate) fn is_joint(&self) -> bool {
        self.settings.contains_key(POOLS)
    }

    pub(super) fn number(&self) -> Option<u16> {
        self.settings.get(NUMBER)?.parse().ok()
    }

    /// The one number that will do, if there is only one.
    pub(super) fn required(&self) -> Option<u16> {
        self.exact.or_else(|| self.number().filter(|_| self.is_joint()))
    }

    /// Whether its pools have yet to agree on its number.
    pub(super) fn lacks_number(&self) -> bool {
        self.is_joint() && self.number().is_none()
    }

    fn with_number(&self, number: Option<u16>) -> Self {
        let mut ask = self.clone();
        match number {
            Some(number) => ask.settings.insert(NUMBER.into(), number.to_string()),
            None => ask.settings.remove(NUMBER),
        };
        ask
    }

    /// Whether `other` is this ask, apart from a number that a pool has noted on either.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        self == other || self.with_number(None) == other.with_number(None)
    }
}

impl Request {
    fn term(&self, key: &str) -> Option<&str> {
        self.ports.first()?.settings.get(key).map(String::as_str)
    }

    pub fn address(&self) -> Option<&str> {
        self.term(ADDRESS)
    }

    /// The pools in which it must have the same numbers; none for a claim on a single pool.
    pub fn pools(&self) -> impl Iterator<Item = &str> + Clone {
        self.ports.first().into_iter().flat_map(PortAsk::pools)
    }

    pub(crate) fn is_joint(&self) -> bool {
        self.term(POOLS).is_some()
    }

    pub(crate) fn must_stay(&self) -> bool {
        self.term(STAY).is_some()
    }

    pub(super) fn lacks_numbers(&self) -> bool {
        self.ports.iter().any(PortAsk::lacks_number)
    }

    pub(super) fn numbers(&self) -> Numbers {
        self.ports.iter().map(PortAsk::number).collect()
    }

    pub(super) fn with_numbers(&self, numbers: &[Option<u16>]) -> Arc<Self> {
        let ports = self.ports.iter().zip(numbers).map(|(ask, number)| ask.with_number(*number)).collect();
        Arc::new(Self { owner: self.owner.clone(), created: self.created, ports })
    }

    /// This request, as if it named no other pool.
    pub(crate) fn alone(&self) -> Arc<Self> {
        let mut alone = self.clone();
        alone.ports.iter_mut().for_each(|ask| drop(ask.settings.remove(POOLS)));
        Arc::new(alone)
    }

    /// This request, with the numbers that the pool has noted on an earlier form of it.
    pub(super) fn keeping_numbers_of(self: Arc<Self>, earlier: &Self) -> Arc<Self> {
        if earlier.ports.iter().all(|ask| ask.number().is_none()) {
            return self;
        }
        let noted: BTreeMap<_, _> = earlier.ports.iter().map(|ask| ((&ask.wanted, ask.exact), ask.number())).collect();
        let numbers: Numbers = self.ports.iter().map(|ask| *noted.get(&(&ask.wanted, ask.exact))?).collect();
        self.with_numbers(&numbers)
    }

    /// Whether `other` is this request, apart from numbers that a pool has noted on either.
    pub fn asks_the_same(&self, other: &Self) -> bool {
        (&self.owner, self.created, self.ports.len()) == (&other.owner, other.created, other.ports.len())
            && self.ports.iter().zip(&other.ports).all(|(ours, theirs)| ours.asks_the_same(theirs))
    }
}

impl Member {
    /// Its parameters without its terms: what a driver gets.
    pub fn driver_parameters(&self) -> Attributes {
        without(&self.parameters, &[TERMINATING, SUCCESSOR, ROUTE])
    }

    pub fn route(&self) -> Option<&str> {
        self.parameters.get(ROUTE).map(String::as_str)
    }

    pub fn has(&self, term: &str) -> bool {
        self.parameters.contains_key(term)
    }

    /// Gives it a term, or takes the term away.
    pub fn set(&mut self, term: &str, holds: bool) {
        if self.has(term) != holds {
            let parameters = Arc::make_mut(&mut self.parameters);
            match holds {
                true => parameters.insert(term.into(), "true".into()),
                false => parameters.remove(term),
            };
        }
    }

    /// Whether its registration lets another backend go, or stops new flows. It then counts as a removal.
    pub(crate) fn is_urgent(&self) -> bool {
        self.has(SUCCESSOR) || self.has(TERMINATING)
    }

    /// Whether a driver that has `self` need not hear of `other`.
    pub(super) fn registers_like(&self, other: &Self) -> bool {
        self.resync == other.resync
            && without(&self.parameters, &[SUCCESSOR, ROUTE]) == without(&other.parameters, &[SUCCESSOR, ROUTE])
    }
}

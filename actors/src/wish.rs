//! What sources tell the router. A wish replaces the last one for the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::balancer::{Adoptee, Legacies, Orders, Spec};
use crate::model::pool::PoolSpec;
use crate::model::{Attributes, Balancer, ListenerKey, Members, Name, ObjectRef, PortAsk, Request, Seen};

/// The kind that stands for pools in [`Wish::Listed`].
pub const POOL_KIND: &str = "balancerpool";

#[derive(Clone, Debug)]
pub enum Wish {
    /// `None`: the object is gone.
    Pool(Name, Option<PoolWish>, Seen),
    /// `None`: the object is gone, or asks for nothing.
    Claim(ObjectRef, Option<ClaimWish>, Seen),
    /// A balancer that stands alone, named like an [`ObjectRef`]. `None`: the object is gone.
    Balancer(Name, Option<BalancerWish>),
    Orders(Name, Orders, Seen),
    /// Listeners of another tool, on this pool's balancers, that the claim may take over. It comes
    /// before the claim's own wish, and lasts as long.
    Legacies(ObjectRef, Name, Legacies),
    /// The balancers whose endpoints the claim's owner can now read.
    Announced(ObjectRef, BTreeSet<Name>),
    /// Every object of these kinds has been wished for, so one without a wish is gone. Nothing
    /// happens before the first of these, and objects of other kinds stay as they are.
    Listed(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolWish {
    Spec(Arc<PoolSpec>),
    /// The object cannot be used, so the pool keeps its last good spec.
    Frozen,
}

/// The default changes nothing, which is right for an object that cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimWish {
    /// The pool and the request; `None` keeps the ports that it has. If the request names
    /// [further pools](crate::model::terms::POOLS), `backends` has its ports as each of those is asked.
    pub ask: Option<(Name, Arc<Request>)>,
    /// A listener that none of these is for keeps the backends that it has.
    pub backends: Vec<Backends>,
    /// Its members on balancers that stand alone, and so on no others; `None` keeps what it has.
    pub groups: Option<BTreeMap<Name, Arc<Members>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backends {
    pub pool: Name,
    pub port: PortAsk,
    pub members: Arc<Members>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BalancerWish {
    /// `None` keeps its last good spec.
    pub spec: Option<Arc<Spec>>,
    /// The handle that another tool got for it, and whether its attributes are yet to be sent.
    pub adopt: Option<(Attributes, bool)>,
    /// Backends that another tool registered. They are offered once, so a later wish need not
    /// repeat them, nor `adopt`.
    pub adoptees: Vec<Adoptee>,
}

impl BalancerWish {
    /// False if the object has been replaced by another of the same name.
    pub(crate) fn is_for(&self, recorded: &Balancer) -> bool {
        self.spec.as_ref().is_none_or(|spec| spec.origin == recorded.spec.origin)
    }

    /// Keeps what an earlier wish for the same object offered, since it may not be recorded yet.
    pub(crate) fn inherit(&mut self, earlier: Self) {
        self.spec = self.spec.take().or(earlier.spec.clone());
        if earlier.spec.zip(self.spec.as_ref()).is_none_or(|(old, new)| old.origin == new.origin) {
            self.adopt = self.adopt.take().or(earlier.adopt);
            if self.adoptees.is_empty() {
                self.adoptees = earlier.adoptees;
            }
        }
    }
}

impl ClaimWish {
    /// Whether it asks this pool for ports.
    pub fn asks(&self, pool: &str) -> bool {
        self.ask.as_ref().is_some_and(|(first, request)| **first == *pool || request.pools().any(|also| also == pool))
    }

    /// Each pool that it asks, with its request there.
    pub(crate) fn requests(&self) -> Vec<(Name, Arc<Request>)> {
        let Some((first, request)) = &self.ask else { return Vec::new() };
        let further = request.pools().filter(|pool| **pool != **first).map(Name::from).filter_map(|pool| {
            let backends = self.backends_in(&pool);
            let ports = request.ports.iter().map(|ask| Some(backends.of(ask)?.port.clone()));
            let ports = ports.collect::<Option<_>>()?;
            Some((pool, Arc::new(Request { owner: request.owner.clone(), created: request.created, ports })))
        });
        self.ask.iter().cloned().chain(further).collect()
    }

    pub(crate) fn backends_in(&self, pool: &Name) -> BackendsInPool<'_> {
        // In reverse, so that the first of two for one port stays.
        let in_pool = self.backends.iter().rev().filter(|backends| backends.pool == *pool);
        BackendsInPool {
            all: &self.backends,
            by_port: in_pool.map(|it| (&it.port.wanted, it)).collect(),
            pool: pool.clone(),
        }
    }
}

pub(crate) struct BackendsInPool<'a> {
    all: &'a [Backends],
    by_port: BTreeMap<&'a ListenerKey, &'a Backends>,
    pool: Name,
}

impl<'a> BackendsInPool<'a> {
    /// Those for a granted port, which may still go by an older number.
    pub(crate) fn of(&self, ask: &PortAsk) -> Option<&'a Backends> {
        let by_name = || self.all.iter().find(|it| it.pool == self.pool && it.port.is_namesake(ask));
        self.by_port.get(&ask.wanted).copied().or_else(by_name)
    }
}

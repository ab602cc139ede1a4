//! The desired state: what doors make of the cluster's objects. Each replaces the last one for the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::balancer::{AdoptedBackend, AdoptedListeners, Controls, Spec};
use crate::model::pool::PoolSpec;
use crate::model::{
    Attributes, BackendSpecs, Balancer, DesiredPort, ListenerKey, Name, ObjectRef, OwnRanges, Request, Seen,
    SourceRanges, Target,
};

/// The kind that stands for pools in [`Desired::Listed`].
pub const POOL_KIND: &str = "balancerpool";

#[derive(Clone, Debug)]
pub enum Desired {
    /// `None`: the object is gone.
    Pool(Name, Option<DesiredPool>, Seen),
    /// `None`: the object is gone, or asks for nothing.
    Claim(ObjectRef, Option<DesiredClaim>, Seen),
    /// A balancer that stands alone, named like an [`ObjectRef`]. `None`: the object is gone.
    Balancer(Name, Option<DesiredBalancer>),
    Controls(Name, Controls, Seen),
    /// Listeners of another tool, on this pool's balancers, that the claim may adopt. It comes
    /// before the claim itself, and lasts as long.
    Adoption(ObjectRef, Name, AdoptedListeners),
    /// The balancers whose endpoints the claim's owner can now read.
    Announced(ObjectRef, BTreeSet<Name>),
    /// Every object of these kinds has been sent, so one that was not is gone. Nothing happens
    /// before the first of these, and objects of other kinds stay as they are.
    Listed(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DesiredPool {
    Spec(Arc<PoolSpec>),
    /// The object cannot be used, so the pool keeps its last good spec.
    Frozen,
    /// The same, except that it no longer admits clients outside these ranges.
    Narrowed(SourceRanges),
}

/// The default changes nothing, which is right for an object that cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredClaim {
    /// What it asks of each of its pools. With none, it keeps the ports that it has.
    pub requests: Vec<(Name, Arc<Request>)>,
    /// Whom its owner admits, even if it asks for nothing now. `None` keeps what it has.
    pub ranges: Option<OwnRanges>,
    /// What a hand-written claim points at, and its `backends` belong to. `None` keeps what it has.
    pub target: Option<ObjectRef>,
    /// A listener that none of these is for keeps the backends that it has.
    pub backends: Vec<DesiredBackends>,
    /// By pool, what has become of backends that the log has and `backends` lacks.
    pub old_backends: BTreeMap<Name, OldBackends>,
    /// Its backends on balancers that stand alone, and so on no others; `None` keeps what it has.
    pub groups: Option<BTreeMap<Name, Arc<BackendSpecs>>>,
}

/// The backends of one port in one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredBackends {
    pub pool: Name,
    pub port: DesiredPort,
    pub wanted: Arc<BackendSpecs>,
}

/// Facts from the cluster, by which a balancer decides when each goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OldBackends {
    /// They would still answer.
    pub still_serving: Arc<BTreeSet<Arc<Target>>>,
    /// Their addresses are, or may soon be, ones that the claim has no right to.
    pub departed: Arc<BTreeSet<Arc<Target>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredBalancer {
    /// `None` keeps its last good spec.
    pub spec: Option<Arc<Spec>>,
    /// The handle that another tool got for it, and whether its attributes are yet to be sent.
    pub adopt: Option<(Attributes, bool)>,
    /// Backends that another tool registered. They are offered once, so they need not be sent
    /// again, nor need `adopt`.
    pub adopted_backends: Vec<AdoptedBackend>,
}

impl DesiredBalancer {
    /// False if the object has been replaced by another of the same name.
    pub(crate) fn is_for(&self, recorded: &Balancer) -> bool {
        self.spec.as_ref().is_none_or(|spec| spec.origin == recorded.spec.origin)
    }

    /// Keeps what was offered `earlier` for the same object, since that may not be recorded yet.
    pub(crate) fn inherit(&mut self, earlier: Self) {
        self.spec = self.spec.take().or(earlier.spec.clone());
        if earlier.spec.zip(self.spec.as_ref()).is_none_or(|(old, new)| old.origin == new.origin) {
            self.adopt = self.adopt.take().or(earlier.adopt);
            if self.adopted_backends.is_empty() {
                self.adopted_backends = earlier.adopted_backends;
            }
        }
    }
}

impl DesiredClaim {
    /// Whether it asks this pool for ports.
    pub fn asks(&self, pool: &str) -> bool {
        self.requests.iter().any(|(asked, _)| **asked == *pool)
    }

    pub fn backends_in(&self, pool: &Name) -> BackendsInPool<'_> {
        let all: Vec<_> = self.backends.iter().filter(|backends| backends.pool == *pool).collect();
        // In reverse, so that the first of two for one port stays.
        let by_port = all.iter().rev().map(|backends| (&backends.port.wanted, *backends)).collect();
        BackendsInPool { all, by_port }
    }
}

pub struct BackendsInPool<'a> {
    all: Vec<&'a DesiredBackends>,
    by_port: BTreeMap<&'a ListenerKey, &'a DesiredBackends>,
}

impl<'a> BackendsInPool<'a> {
    /// Those for a granted port, which may still go by an older number.
    pub fn of(&self, port: &DesiredPort) -> Option<&'a DesiredBackends> {
        let by_name = || self.all.iter().find(|backends| backends.port.is_namesake(port));
        self.by_port.get(&port.wanted).or_else(by_name).copied()
    }
}

//! What a Service, a Pod or a `PortClaim` asks for.

use std::sync::Arc;

use berth_actors::model::{Name, ObjectRef, OwnRanges, Request};

use crate::api::{ClaimPort, ClaimTarget, Condition, ListenerSettings, PortClaimSpec, Problem, TargetKind};
use crate::cluster::PODS;
use crate::reconcile::objects::Cache;

/// Each pool of a claim, with the request to it.
pub(super) type Requests = Vec<(Name, Arc<Request>)>;

/// The cache holds one for each claim, so it shares its requests with the actors and stays small.
#[derive(Debug)]
pub(super) struct DesiredPortClaim {
    /// The Service or Pod.
    pub target: ObjectRef,
    /// Its first pool, which may not exist.
    pub pool: Name,
    /// What it asks of that pool. With a problem, the claim keeps the ports that it has.
    pub request: Result<Arc<Request>, Problem>,
    /// What it asks of its other pools.
    pub further: Requests,
    /// Whom its owner admits, with or without a problem. `None` if that cannot be read.
    pub ranges: Option<OwnRanges>,
    /// What it asks for that cannot be done, but closes no port.
    pub warnings: Vec<Condition>,
    pub implied: ImpliedFields,
}

/// What a Service or Pod adds to the `PortClaim` that Berth keeps for it, besides its pool and its own name.
#[derive(Debug, Default)]
pub(super) struct ImpliedFields {
    pub ports: Vec<ClaimPort>,
    pub source_ranges: Vec<String>,
    pub address: Option<String>,
    pub also_pools: Vec<String>,
}

impl DesiredPortClaim {
    /// As the door worked it out from the objects in `cache`. `None` if the subject asks for nothing.
    pub fn of(cache: &Cache, subject: &ObjectRef) -> Option<Arc<Self>> {
        cache.kept(subject)
    }

    /// Its first pool, with what it asks there.
    pub fn first_request(&self) -> Result<(&str, &Request), &Problem> {
        self.request.as_deref().map(|request| (&*self.pool, request))
    }

    /// Empty if it has a problem.
    pub fn requests(&self) -> Requests {
        let first = self.request.iter().map(|request| (self.pool.clone(), request.clone()));
        first.chain(self.further.iter().cloned()).collect()
    }

    /// The spec of the `PortClaim` that Berth keeps for a Service or Pod.
    pub fn generated_spec(&self) -> PortClaimSpec {
        let kind = if self.target.kind() == PODS.id { TargetKind::Pod } else { TargetKind::Service };
        let target = ClaimTarget { kind, name: self.target.name().to_owned() };
        let ImpliedFields { ports, source_ranges, address, also_pools } = &self.implied;
        PortClaimSpec {
            ports: ports.clone(),
            listener: ListenerSettings { source_ranges: source_ranges.clone(), ..ListenerSettings::default() },
            address: address.clone(),
            also_pools: also_pools.clone(),
            ..PortClaimSpec::new(self.pool.to_string(), target)
        }
    }
}

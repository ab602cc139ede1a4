//! The things that have a history.

use std::fmt::{self, Display};

use anyhow::{Result, bail};
use berth_actors::model::balancer::{BackendKey, Backends};
use berth_actors::model::{ObjectRef, Owner, Seq, Target, World, tag};

use super::problem::Problem;
use super::served::Served;
use super::{Reader, Unanswerable};
use crate::history::time::Moment;

#[derive(Clone)]
pub enum Subject {
    Pool(String),
    Balancer(String),
    Object(ObjectRef),
}

impl Subject {
    /// The `PortClaim` that Berth keeps for a Service or Pod stands for that, unless a user wrote one of its name.
    pub fn find(text: &str, reader: &Reader) -> Result<Self> {
        let subject = Self::parse(text)?;
        let Self::Object(object) = &subject else { return Ok(subject) };
        if let Some(team) = reader.team.as_ref().filter(|team| !team.owns(object)) {
            bail!(Unanswerable(format!("this token reads only the namespaces {team}")));
        }
        let Some((kind @ ("service" | "pod"), name)) = object.name().split_once('-') else { return Ok(subject) };
        let target = Self::Object(ObjectRef::new(kind, object.namespace(), name));
        let is_generated = object.kind() == "portclaim" && !subject.is_known(reader)? && target.is_known(reader)?;
        Ok(if is_generated { target } else { subject })
    }

    fn parse(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once('/').unwrap_or_default();
        let kind = kind.to_lowercase();
        Ok(match (kind.as_str(), rest.split_once('/')) {
            ("pool" | "balancerpool", _) => Self::Pool(rest.into()),
            ("balancer", _) => Self::Balancer(rest.into()),
            // A balancer that stands alone is named after its object, with part of the UID added.
            (_, Some((_, name))) if name.contains('/') => Self::Balancer(format!("{kind}/{rest}")),
            ("svc", Some((namespace, name))) => Self::Object(ObjectRef::new("service", namespace, name)),
            (kind, Some((namespace, name))) => Self::Object(ObjectRef::new(kind, namespace, name)),
            _ => bail!(Unanswerable(format!(
                "{text:?} names no object; give KIND/NAMESPACE/NAME, balancer/NAME or pool/NAME"
            ))),
        })
    }

    pub fn tag(&self) -> String {
        match self {
            Self::Pool(name) => tag::pool(name),
            Self::Balancer(name) => tag::balancer(name),
            Self::Object(object) => object.to_string(),
        }
    }

    pub fn is_owner(&self, owner: &Owner) -> bool {
        matches!(self, Self::Object(object) if owner.claim == *object || owner.target.as_ref() == Some(object))
    }

    /// False if it can neither own nor stand behind a listener of this claim.
    pub fn may_concern_backends_of(&self, claim: &ObjectRef) -> bool {
        let Self::Object(object) = self else { return true };
        let may_be_its_claim = claim.kind() == "portclaim" && claim.namespace() == object.namespace();
        !["service", "portclaim", "gateway"].contains(&object.kind()) || claim == object || may_be_its_claim
    }

    pub fn is_backend(&self, backend: &BackendKey) -> bool {
        let Self::Object(object) = self else { return false };
        backend.claim == *object || matches!(&*backend.target, Target::Pod { pod, .. } if pod == object)
    }

    /// Whether it is the route that leads to one of these backends.
    pub fn is_route_on(&self, backends: &Backends) -> bool {
        let Self::Object(object) = self else { return false };
        backends.wanted.values().any(|backend| backend.spec.route.as_ref() == Some(object))
    }

    pub fn is_balancer(&self, name: &str) -> bool {
        match self {
            Self::Balancer(own) => own == name,
            Self::Object(object) => name.rsplit_once('/').is_some_and(|(parent, _)| parent == object.as_str()),
            Self::Pool(_) => false,
        }
    }

    pub fn is_pool(&self, name: &str) -> bool {
        matches!(self, Self::Pool(own) if own == name)
    }

    /// Whether the problem is its own or, for a pool or balancer, that of something in it.
    pub fn has(&self, problem: &Problem) -> bool {
        let is_object = |name: &str| matches!(self, Self::Object(object) if object.as_str() == name);
        problem.objects().any(is_object)
            || problem.balancer.as_deref().is_some_and(|name| self.is_balancer(name))
            || problem.pool.as_deref().is_some_and(|name| self.is_pool(name))
    }

    pub fn is_in(&self, world: &World) -> bool {
        let claims = world.pools.values().flat_map(|pool| pool.claims.values());
        let is_part_of = |served: Served| {
            self.is_owner(&served.owner)
                || self.is_route_on(served.backends)
                || served.backends.wanted.keys().any(|backend| self.is_backend(backend))
        };
        world.pools.keys().any(|name| self.is_pool(name))
            || world.balancers.keys().any(|name| self.is_balancer(name))
            || claims.map(|claim| &claim.request.owner).any(|owner| self.is_owner(owner))
            || world.balancers.values().flat_map(|balancer| Served::all(balancer)).any(is_part_of)
    }

    /// Whether a record or the present state mentions it.
    fn is_known(&self, reader: &Reader) -> Result<bool> {
        Ok(reader.first(1..=Seq::MAX, &[self.tag()])?.is_some() || self.is_in(&reader.world(Moment::Now)?))
    }

    pub fn must_be_known(&self, reader: &Reader) -> Result<()> {
        if self.is_known(reader)? {
            return Ok(());
        }
        if let Some(team) = reader.team.as_ref().filter(|_| !matches!(self, Self::Object(_))) {
            bail!(Unanswerable(format!("the log has no record of the namespaces {team} there")));
        }
        let since = reader.cut()?.map(|cut| format!(" since {}", cut.time)).unwrap_or_default();
        let hint = match self {
            Self::Object(object) => format!(
                "; if it exists, `kubectl describe {} {} -n {}` says why Berth has not taken it up",
                object.kind(),
                object.name(),
                object.namespace()
            ),
            _ => String::new(),
        };
        let doubt = reader.doubt_of(reader.head()).map(|doubt| format!("; {doubt}")).unwrap_or_default();
        bail!(Unanswerable(format!("the log has no record of {self}{since}{hint}{doubt}")))
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name) => write!(f, "pool/{name}"),
            Self::Balancer(name) => write!(f, "balancer/{name}"),
            Self::Object(object) => object.fmt(f),
        }
    }
}

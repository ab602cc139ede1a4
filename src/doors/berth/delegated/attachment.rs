//! How a Service is tied to a cloud's balancer.

use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Balancer, ListenerKey, ObjectRef};

use super::{LOAD_BALANCER, companion, traffic_policy};
use crate::api::{Mode, Problem};
use crate::cluster::{Labels, Meta, Object, Service};
use crate::drivers::cloud_common::Habits;
use crate::drivers::cloud_common::instance::id_of;
use crate::drivers::{DriverKind, Reference};
use crate::reconcile::sources::Reader;

/// Whether a Service names a balancer of any cloud.
pub(super) fn names_a_balancer(meta: &Meta) -> bool {
    let mut keys = DriverKind::ALL.iter().flat_map(|(_, facts)| facts.id_annotations);
    keys.any(|key| meta.annotation(key).is_some())
}

/// A balancer whose listeners are left to the cloud's controller.
pub(super) struct Attachment {
    pub balancer: Arc<Balancer>,
    pub mode: Mode,
    pub habits: Habits,
    driver: Box<DriverKind>,
}

impl Attachment {
    pub fn of(balancer: &Arc<Balancer>) -> Option<Self> {
        match Reference::parse(&balancer.spec.driver) {
            Ok(Reference::Pool { driver, mode }) if mode != Mode::Direct => {
                Some(Self { balancer: balancer.clone(), mode, habits: driver.spec().habits(), driver })
            }
            _ => None,
        }
    }

    /// Its id at the cloud.
    pub fn id(&self) -> &str {
        id_of(&self.balancer).unwrap_or_default()
    }

    /// What the cloud's controller needs on a Service.
    pub fn annotations(&self) -> Labels {
        let Some(handle) = &self.balancer.handle else { return Labels::new() };
        self.driver.spec().annotations_for(handle)
    }

    /// The annotations of a Service that name this balancer.
    pub fn mentions<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'static str> + 'a {
        let id = self.balancer.handle.as_ref().and_then(|handle| handle.get("id"));
        let keys = self.driver.facts().id_annotations.iter().copied();
        keys.filter(move |key| id.is_some_and(|id| meta.annotations.get(*key) == Some(id)))
    }

    pub fn is_named_by(&self, meta: &Meta) -> bool {
        self.mentions(meta).next().is_some()
    }

    /// Whether a Service names another instance of this cloud.
    pub fn is_other_named_by(&self, meta: &Meta) -> bool {
        let named = self.driver.facts().id_annotations.first().and_then(|key| meta.annotation(key));
        named.is_some_and(|named| named != self.id())
    }

    /// What the controller needs besides, for this `externalTrafficPolicy`.
    pub fn annotations_for_policy(&self, policy: &str) -> impl Iterator<Item = (String, String)> {
        let needed = if policy == "Local" { self.habits.for_local } else { &[] };
        needed.iter().map(|(key, value)| (key.to_string(), value.to_string()))
    }

    /// The `externalTrafficPolicy` that a Service asks for, or else its pool.
    pub fn chosen_policy(&self, reader: &Reader, service: &Meta) -> Result<Option<&'static str>, Problem> {
        if let Ok(Some(own)) = traffic_policy(service) {
            return Ok(Some(own));
        }
        let Some(pool) = self.balancer.spec.pool.as_ref().and_then(|pool| reader.pools().named("", pool)) else {
            return Ok(None);
        };
        let on_pool = |it: Problem| Problem::new("InvalidPool", format!("pool {}: {}", pool.meta.name(), it.message));
        traffic_policy(&pool.meta).map_err(on_pool)
    }

    /// The Service that is to carry a claim's ports, if it exists.
    pub fn carrier<'a>(
        &self,
        reader: &Reader<'a>,
        claim: &ObjectRef,
        target: &ObjectRef,
    ) -> Option<&'a Arc<Object<Service>>> {
        match self.mode {
            Mode::Delegate => companion::find(reader, claim, self),
            _ => reader.services().get(target),
        }
    }

    /// The grants of others whose ports a Service asks the cloud's controller for.
    pub fn trespassed_by<'a>(
        &'a self,
        service: &'a Object<Service>,
        claim: &'a ObjectRef,
    ) -> impl Iterator<Item = &'a Arc<Grant>> {
        let others =
            self.balancer.listeners.iter().filter(move |(_, it)| it.is_live() && it.grant.owner.claim != *claim);
        others.filter(move |(key, _)| self.is_carried_by(service, key)).map(|(_, held)| &held.grant)
    }

    /// Whether a Service tells the cloud's controller to keep this listener.
    pub fn is_carried_by(&self, service: &Object<Service>, key: &ListenerKey) -> bool {
        let has_port = |spec: &Service| spec.kind == LOAD_BALANCER && spec.port(key.port, key.protocol).is_some();
        service.get().is_none_or(has_port) && self.is_named_by(&service.meta)
    }
}

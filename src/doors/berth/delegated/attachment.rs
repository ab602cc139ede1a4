//! How a Service is tied to a cloud's balancer.

use std::sync::Arc;

use berth_actors::model::{Balancer, ListenerKey, ObjectRef};

use super::{LOAD_BALANCER, companion};
use crate::api::Mode;
use crate::cluster::{Labels, Meta, Object, Service};
use crate::drivers::{DriverKind, Reference};

/// Whether a Service names a balancer of any cloud.
pub(super) fn names_a_balancer(meta: &Meta) -> bool {
    let mut keys = DriverKind::ALL.iter().flat_map(|(_, facts)| facts.id_annotations);
    keys.any(|key| meta.annotation(key).is_some())
}

/// A balancer whose listeners are left to the cloud's controller.
pub(super) struct Attachment {
    pub balancer: Arc<Balancer>,
    pub mode: Mode,
    driver: Box<DriverKind>,
}

impl Attachment {
    pub fn of(balancer: &Arc<Balancer>) -> Option<Self> {
        match Reference::parse(&balancer.spec.driver) {
            Ok(Reference::Pool { driver, mode }) if mode != Mode::Direct => {
                Some(Self { balancer: balancer.clone(), mode, driver })
            }
            _ => None,
        }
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

    /// The Service that is to carry a claim's ports.
    pub fn carrier(&self, claim: &ObjectRef, target: &ObjectRef) -> ObjectRef {
        if self.mode == Mode::Delegate { companion::name(claim, &self.balancer.name) } else { target.clone() }
    }

    /// Whether a Service tells the cloud's controller to keep this listener.
    pub fn is_carried_by(&self, service: &Object<Service>, key: &ListenerKey) -> bool {
        let has_port = |spec: &Service| spec.kind == LOAD_BALANCER && spec.port(key.port, key.protocol).is_some();
        service.get().is_none_or(has_port) && self.mentions(&service.meta).next().is_some()
    }
}

//! How a Service is tied to a cloud's balancer.

use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Balancer, ListenerKey, ObjectRef};
use sha2::{Digest, Sha256};

use super::instance::id_of;
use super::{CloudController, Reference, id_annotations};
use crate::api::{DriverSpec, Mode};
use crate::cluster::{Labels, Meta, Object, SERVICES, Service};

pub const LOAD_BALANCER: &str = "LoadBalancer";
const MAX_NAME_CHARS: usize = 63;
/// A letter, a dash and the hash.
pub const MIN_NAME_CHARS: usize = 10;

/// What every form of a companion's name ends in.
pub fn companion_suffix(claim: &ObjectRef, balancer: &str) -> String {
    format!("-{}", hex::encode(&Sha256::digest(format!("{claim} {balancer}"))[..4]))
}

/// `berth-CLAIM-HASH`, cut before the hash to at most `chars`.
fn companion_name(claim: &ObjectRef, balancer: &str, chars: usize) -> ObjectRef {
    let stem = format!("berth-{}", claim.name().replace('.', "-"));
    let suffix = companion_suffix(claim, balancer);
    let stem: String = stem.chars().take(chars.clamp(MIN_NAME_CHARS, MAX_NAME_CHARS) - suffix.len()).collect();
    SERVICES.object(claim.namespace(), &(stem + &suffix))
}

/// Whether a Service names a balancer of any cloud.
pub fn names_a_balancer(meta: &Meta) -> bool {
    id_annotations().any(|key| meta.annotation(key).is_some())
}

/// A balancer whose listeners are left to the cloud's controller.
pub struct Attachment {
    pub balancer: Arc<Balancer>,
    pub mode: Mode,
    pub controller: CloudController,
    driver: Box<DriverSpec>,
}

impl Attachment {
    pub fn of(balancer: &Arc<Balancer>) -> Option<Self> {
        match Reference::parse(&balancer.spec.driver) {
            Ok(Reference::Pool { driver, mode }) if mode != Mode::Direct => Some(Self {
                balancer: balancer.clone(),
                mode,
                controller: driver.capabilities().cloud_controller(),
                driver,
            }),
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
        self.driver.capabilities().annotations(handle)
    }

    /// The annotations of a Service that name this balancer.
    pub fn mentions<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'static str> + 'a {
        let id = self.balancer.handle.as_ref().and_then(|handle| handle.get("id"));
        let keys = self.driver.capabilities().id_annotations().iter().copied();
        keys.filter(move |key| id.is_some_and(|id| meta.annotations.get(*key) == Some(id)))
    }

    pub fn is_named_by(&self, meta: &Meta) -> bool {
        self.mentions(meta).next().is_some()
    }

    /// Whether a Service names another instance of this cloud.
    pub fn is_other_named_by(&self, meta: &Meta) -> bool {
        let named = self.driver.capabilities().id_annotations().first().and_then(|key| meta.annotation(key));
        named.is_some_and(|named| named != self.id())
    }

    /// What the controller needs besides, for this `externalTrafficPolicy`.
    pub fn annotations_for_policy(&self, policy: &str) -> impl Iterator<Item = (String, String)> {
        let needed = if policy == "Local" { self.controller.for_local } else { &[] };
        needed.iter().map(|(key, value)| (key.to_string(), value.to_string()))
    }

    /// The Service that is to carry a claim's ports, if `find` has it.
    pub fn carrier<T>(
        &self,
        claim: &ObjectRef,
        target: &ObjectRef,
        find: impl Fn(&ObjectRef) -> Option<T>,
    ) -> Option<T> {
        match self.mode {
            Mode::Delegate => self.companion_names(claim).iter().find_map(find),
            _ => find(target),
        }
    }

    /// The names that a claim's companion may have. One that was made under its full name keeps it.
    pub fn companion_names(&self, claim: &ObjectRef) -> [ObjectRef; 2] {
        [companion_name(claim, &self.balancer.name, MAX_NAME_CHARS), self.new_companion_name(claim)]
    }

    /// The name for a new companion, which fits what the cloud's controller makes of it.
    pub fn new_companion_name(&self, claim: &ObjectRef) -> ObjectRef {
        let room = self.controller.max_name_chars.map(|most| most.saturating_sub(claim.namespace().len()));
        companion_name(claim, &self.balancer.name, room.unwrap_or(MAX_NAME_CHARS))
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

//! Backends, and the listeners that are adopted with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::model::balancer::{AdoptedBackend, AdoptedListener, AdoptedListeners, BackendKey};
use crate::model::{Attributes, BackendSpec, ListenerKey, Millis, ObjectRef};

#[derive(Deserialize)]
pub(super) struct Member {
    parameters: Attributes,
    resync: Option<Millis>,
}

#[derive(Deserialize)]
pub(super) struct Adoptee {
    holder: BackendKey,
    member: Member,
    id: String,
    address: Arc<str>,
    injected: Attributes,
    registered: bool,
}

#[derive(Deserialize)]
pub(super) struct Legacy {
    handle: Attributes,
    backends: Vec<Adoptee>,
}

pub(super) type Legacies = BTreeMap<ListenerKey, Legacy>;

impl Member {
    /// On a balancer that stands alone, a tenant typed every parameter, so none is a fact of Berth's.
    pub(super) fn convert(self, is_pooled: bool) -> BackendSpec {
        let Self { mut parameters, resync } = self;
        let mut spec = BackendSpec { resync, ..BackendSpec::default() };
        if is_pooled {
            spec.terminating = parameters.remove("berth.dev/terminating").is_some();
            spec.successor = parameters.remove("berth.dev/successor").is_some();
            spec.route = parameters.remove("berth.dev/route").and_then(|route| ObjectRef::parse(&route));
        }
        BackendSpec { parameters: Arc::new(parameters), ..spec }
    }
}

impl Adoptee {
    pub(super) fn convert(self, is_pooled: bool) -> AdoptedBackend {
        let Self { holder, member, id, address, injected, registered } = self;
        AdoptedBackend { key: holder, spec: member.convert(is_pooled), id, address, injected, registered }
    }
}

impl Legacy {
    pub(super) fn convert(self) -> Arc<AdoptedListener> {
        let backends = self.backends.into_iter().map(|adoptee| adoptee.convert(true)).collect();
        Arc::new(AdoptedListener { handle: self.handle, backends })
    }
}

pub(super) fn convert_legacies(legacies: Legacies) -> AdoptedListeners {
    legacies.into_iter().map(|(key, legacy)| (key, legacy.convert())).collect()
}

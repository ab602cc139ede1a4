//! How a Service is tied to a cloud's balancer.

use std::sync::Arc;

use berth_actors::model::{Balancer, ListenerKey, ObjectRef};

use super::{LOAD_BALANCER, companion};
use crate::api::{DriverSpec, Mode};
use crate::cluster::{Labels, Meta, Object, Service};
use crate::drivers::DriverRef;
use crate::drivers::cloud::{Alibaba, Huawei, Tencent};

const FAKE_ANNOTATION: &str = "service.kubernetes.io/fake-cloud-loadbalancer-id";

/// The annotations in which a Service may name one of this driver's balancers.
pub fn id_annotations(driver: &DriverSpec) -> &'static [&'static str] {
    match driver {
        DriverSpec { tencent: Some(_), .. } => Tencent::id_annotations(),
        DriverSpec { alibaba: Some(_), .. } => Alibaba::id_annotations(),
        DriverSpec { huawei: Some(_), .. } => Huawei::id_annotations(),
        _ => &[FAKE_ANNOTATION],
    }
}

/// Whether a Service names a balancer of any cloud.
pub(super) fn names_a_balancer(meta: &Meta) -> bool {
    let keys = [Tencent::id_annotations(), Alibaba::id_annotations(), Huawei::id_annotations(), &[FAKE_ANNOTATION]];
    keys.into_iter().flatten().any(|key| meta.annotation(key).is_some())
}

/// A balancer whose listeners are left to the cloud's controller.
pub(super) struct Attachment {
    pub balancer: Arc<Balancer>,
    pub mode: Mode,
    driver: DriverSpec,
}

impl Attachment {
    pub fn of(balancer: &Arc<Balancer>) -> Option<Self> {
        match DriverRef::parse(&balancer.spec.driver) {
            Ok(DriverRef::Pool { driver, mode }) if mode != Mode::Direct => {
                Some(Self { balancer: balancer.clone(), mode, driver })
            }
            _ => None,
        }
    }

    /// What the cloud's controller needs on a Service.
    pub fn annotations(&self) -> Labels {
        let Some(handle) = &self.balancer.handle else { return Labels::new() };
        match &self.driver {
            DriverSpec { tencent: Some(spec), .. } => spec.annotations(handle),
            DriverSpec { alibaba: Some(spec), .. } => spec.annotations(handle),
            DriverSpec { huawei: Some(spec), .. } => spec.annotations(handle),
            _ => handle.get("id").map(|id| (FAKE_ANNOTATION.to_owned(), id.clone())).into_iter().collect(),
        }
    }

    /// The annotations of a Service that name this balancer.
    pub fn mentions<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'static str> + 'a {
        let id = self.balancer.handle.as_ref().and_then(|handle| handle.get("id"));
        let keys = id_annotations(&self.driver).iter().copied();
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

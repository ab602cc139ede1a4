//! The names of the `PortClaim`s that Berth keeps for Services and Pods.

use berth_actors::model::ObjectRef;

use crate::api::{self, ClaimTarget, TargetKind};
use crate::cluster::{Object, PODS, PORT_CLAIMS, PortClaim, SERVICES, shortened};

pub(super) const MAX_NAME_BYTES: usize = 253;

pub(super) fn target_of(namespace: &str, target: &ClaimTarget) -> ObjectRef {
    let resource = if target.kind == TargetKind::Pod { &PODS } else { &SERVICES };
    resource.object(namespace, &target.name)
}

/// The `PortClaim` that Berth keeps for a Service or Pod.
pub fn generated_claim(target: &ObjectRef) -> ObjectRef {
    PORT_CLAIMS.object(target.namespace(), &shortened(format!("{}-{}", target.kind(), target.name()), MAX_NAME_BYTES))
}

/// The target that Berth keeps this `PortClaim` for; `None` if a user wrote it.
pub fn generated_for(claim: &Object<PortClaim>) -> Option<ObjectRef> {
    claim.meta.label(api::GENERATED_LABEL)?;
    let by_spec = claim.get().map(|found| target_of(claim.meta.namespace(), &found.spec.target));
    let mut targets = by_spec.into_iter().chain(generated_for_name(&claim.meta.object));
    targets.find(|target| generated_claim(target) == claim.meta.object)
}

/// The target whose `PortClaim` would have this name, unless the name was shortened.
pub fn generated_for_name(claim: &ObjectRef) -> Option<ObjectRef> {
    let (kind, name) = claim.name().split_once('-')?;
    [PODS.id, SERVICES.id].contains(&kind).then(|| ObjectRef::new(kind, claim.namespace(), name))
}

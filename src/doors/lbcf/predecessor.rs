//! LBCF's own controller. It has no Lease, so only its pods tell whether it is at work.

use crate::capabilities::lbcf::SYSTEM;
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Kube, PODS, Pod};

/// Whether the Deployment `kube-system/lbcf-controller` has a ready pod.
pub async fn is_running(kube: &Kube) -> Result<bool, ApiError> {
    let (pods, _) = Watch { namespace: SYSTEM.into(), ..Watch::new(kube, &PODS) }.list::<Pod>().await?;
    let mut own = pods.iter().filter(|pod| pod.meta.name().starts_with("lbcf-controller-"));
    Ok(own.any(|pod| pod.get().is_some_and(|pod| pod.can_serve)))
}

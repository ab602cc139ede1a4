//! LBCF's own controller. It has no Lease, so only its Deployment and its pods tell whether it is at work.

use serde_json::Value;

use crate::capabilities::lbcf::SYSTEM;
use crate::cluster::permissions::{Permission, allow_optionally};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Cluster, Kube, Meta, PODS, Pod, Resource};

const DEPLOYMENTS: Resource = Resource::new("deployment", "apps", "v1", "Deployment", "deployments");
const NAME: &str = "lbcf-controller";
const FORBIDDEN: u16 = 403;

/// Without it, Berth goes by the pods alone.
pub(super) const PERMISSION: Permission =
    Permission { resource_names: &[NAME], ..allow_optionally(&DEPLOYMENTS, &["get"]) };

/// Whether `kube-system/lbcf-controller` runs, or is about to run again.
pub async fn is_running(kube: &Kube) -> Result<bool, ApiError> {
    if wants_pods(kube).await? {
        return Ok(true);
    }
    let (pods, _) = Watch { namespace: SYSTEM.into(), ..Watch::new(kube, &PODS) }.list::<Pod>().await?;
    Ok(pods.iter().any(|pod| is_its_pod(&pod.meta) && pod.get().is_some_and(|pod| !pod.has_ended)))
}

/// Whether it is surely at work, so that a Berth which serves its objects has to stop.
pub fn has_ready_pod(cluster: &Cluster) -> bool {
    cluster.pods.in_namespace(SYSTEM).any(|pod| is_its_pod(&pod.meta) && pod.get().is_some_and(|pod| pod.can_serve))
}

async fn wants_pods(kube: &Kube) -> Result<bool, ApiError> {
    match kube.get::<Value>(&DEPLOYMENTS, &DEPLOYMENTS.object(SYSTEM, NAME)).await {
        Ok(found) => Ok(found.is_some_and(|deployment| deployment["spec"]["replicas"] != 0)),
        Err(error) if error.code == Some(FORBIDDEN) => Ok(false),
        Err(error) => Err(error),
    }
}

fn is_its_pod(pod: &Meta) -> bool {
    pod.name().strip_prefix(NAME).is_some_and(|rest| rest.starts_with('-'))
}

//! What a user can do, and the objects that they do it with.

use std::time::Duration;

use super::balancers::EXISTING;
use crate::support::manifests::*;
use crate::support::*;

pub const POOLS: [&str; 2] = ["east", "west"];
pub const COOLDOWN: Duration = Duration::from_secs(2);
pub const POOL_RANGE: &str = "198.51.100.0/24";
pub const CLAIM_RANGE: &str = "198.51.100.0/25";
pub const DRIVER_TOKEN: &str = "the-drivers-token";
pub const POD_PASSWORD: &str = "a-pods-password";
/// What each typo puts in an annotation.
pub const TYPO: &str = "eats";

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub story: String,
    pub action: Action,
    /// The `PortClaim` whose owner hereby gives up its ports, or asks for others.
    pub frees: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Apply(Value),
    Delete(&'static str, String),
    StartPod {
        pod: Value,
        ip: String,
    },
    SetReady(String, bool),
    EndPod(String),
    /// One of the balancers that there are by then, chosen by this number.
    Drain(usize),
    CancelDrains,
}

impl Action {
    /// Returns the name of the balancer that it drained, if it did.
    pub async fn perform(&self, cluster: &Cluster) -> Result<Option<String>> {
        match self {
            Self::Apply(object) => cluster.apply([object.clone()]).await?,
            Self::Delete(kind, name) => cluster.delete(kind, name).await?,
            Self::StartPod { pod, ip } => cluster.run(pod.clone(), ip).await?,
            Self::SetReady(pod, is_ready) => {
                let ready = json!({"type": "Ready", "status": if *is_ready { "True" } else { "False" }});
                cluster
                    .patch("pods", &format!("default/{pod}/status"), json!({"status": {"conditions": [ready]}}))
                    .await?;
            }
            Self::EndPod(pod) => cluster.end_pod(pod).await?,
            Self::Drain(number) => {
                let names = balancer_names(cluster).await?;
                let Some(name) = names.iter().cycle().nth(*number) else { return Ok(None) };
                set_drain(cluster, name, true).await?;
                return Ok(Some(name.clone()));
            }
            Self::CancelDrains => {
                for name in balancer_names(cluster).await? {
                    set_drain(cluster, &name, false).await?;
                }
            }
        }
        Ok(None)
    }
}

async fn balancer_names(cluster: &Cluster) -> Result<Vec<String>> {
    let balancers = cluster.list("balancers").await?;
    Ok(balancers.iter().filter_map(|balancer| balancer["metadata"]["name"].as_str()).map(str::to_owned).collect())
}

/// Berth may have deleted the balancer since it was listed.
async fn set_drain(cluster: &Cluster, name: &str, drain: bool) -> Result<()> {
    match cluster.patch("balancers", name, json!({"spec": {"drain": drain}})).await {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => Ok(()),
        outcome => outcome,
    }
}

/// A pool's whole spec, less the driver's URL, which differs from run to run.
pub fn pool_with(name: &str, is_restricted: bool, max_listeners: u32) -> Value {
    let mut spec = json!({
        "driver": {"webhook": {"secretName": "driver"}},
        "maxListeners": max_listeners,
        "portCooldown": format!("{}s", COOLDOWN.as_secs()),
        "reclaimPolicy": "Delete",
    });
    if name == POOLS[0] {
        spec["existing"] = json!([{"id": EXISTING, "address": EXISTING}]);
    } else {
        spec["placement"] = "Spread".into();
    }
    if is_restricted {
        spec["listener"] = json!({"sourceRanges": [POOL_RANGE]});
    }
    pool(name, "", spec)
}

pub fn pod_of(name: &str, app: &str) -> Value {
    let mut pod = pod(name, app, &["8000"]);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": POD_PASSWORD}]);
    pod
}

//! The flags of `berth run` and `berth doctor`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_store::Retention;

use super::apis::Api;
use crate::doors::FrontDoor;
use crate::reconcile::objects::Settings;
use crate::support::{duration, size, whole_seconds};

const DEFAULT_DATA_DIR: &str = "berth-data";

/// How to reach the cluster.
#[derive(Clone, Debug, clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "BERTH_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// Berth's own namespace, for its Lease and Secrets [default: the kubeconfig's or the pod's]
    #[arg(long, env = "BERTH_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,

    /// The APIs to serve; what the log holds of others is left as it is [default: pools, those that other flags are for, and those that the log holds]
    #[arg(long, env = "BERTH_APIS", value_name = "API", value_delimiter = ',')]
    pub apis: Vec<Api>,
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<crate::cluster::Kube> {
        crate::cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    pub fn namespace(&self, kube: &crate::cluster::Kube) -> String {
        self.namespace.clone().unwrap_or_else(|| kube.default_namespace().to_owned())
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The folder for the log; it should be on a persistent volume
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,

    #[command(flatten)]
    pub cluster: ClusterArgs,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9401")]
    pub listen: SocketAddr,

    /// The namespace of the node agents' pods
    #[arg(long, env = "BERTH_AGENT_NAMESPACE", value_name = "NAME", default_value = "berth-agent")]
    pub agent_namespace: String,

    #[command(flatten)]
    pub history: crate::history::ServerArgs,

    #[command(flatten)]
    pub shared_lb: crate::doors::enforce_shared_lb::Args,

    /// List what would be adopted, created and removed, change nothing, and exit
    #[arg(long, env = "BERTH_DRY_RUN", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value_t = false, action = clap::ArgAction::Set, value_name = "BOOL", hide_default_value = true)]
    pub dry_run: bool,

    /// How long history is kept
    #[arg(long, env = "BERTH_RETAIN_AGE", value_name = "TIME", default_value = "400d", value_parser = duration)]
    pub retain_age: Duration,

    /// How much history is kept, up to two thirds of the volume; backend changes go first, and who held which port last
    #[arg(long, env = "BERTH_RETAIN_SIZE", value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub retain_size: u64,

    /// How often to list each balancer and restore what is missing; 0 for never
    #[arg(long, env = "BERTH_DRIFT_INTERVAL", value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub drift_interval: Duration,

    /// How long a moving claim keeps its old ports beside the new ones [default: 10m, but in a drain a pod keeps its own until it ends]
    #[arg(long, env = "BERTH_MOVE_GRACE", value_name = "TIME", value_parser = duration)]
    pub move_grace: Option<Duration>,

    /// How long a cloud's own controller may take to make a listener, in the modes Delegate and InPlace
    #[arg(long, env = "BERTH_LISTENER_GRACE", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub listener_grace: Duration,

    /// How long another Berth waits for this one's Lease
    #[arg(long, env = "BERTH_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = whole_seconds)]
    pub lease_duration: Duration,

    /// How long one watch request lasts, and so how long a dead connection can go unnoticed
    #[arg(long, env = "BERTH_WATCH_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = whole_seconds)]
    pub watch_timeout: Duration,

    #[command(flatten)]
    pub standby: super::standby::Args,

    #[command(flatten)]
    pub clb: crate::doors::clb_ingress::Args,

    #[command(flatten)]
    pub lbcf: crate::doors::lbcf::Args,

    #[command(flatten)]
    pub(super) ignored: super::go_flags::Ignored,
}

impl Args {
    /// Whether a Berth runs on this machine, or is meant to.
    pub(crate) fn has_data_dir(&self) -> bool {
        self.data_dir != *DEFAULT_DATA_DIR || self.data_dir.exists()
    }

    pub(crate) fn settings(&self, namespace: String, doors: &[Arc<dyn FrontDoor>]) -> Settings {
        let data_dir = (!self.dry_run).then(|| self.data_dir.clone());
        Settings::new(namespace, data_dir, self.listener_grace, doors.iter().map(|door| door.clone() as _).collect())
            .with_agents_in(self.agent_namespace.clone())
    }

    pub(super) fn retention(&self) -> Retention {
        Retention { max_age: self.retain_age, max_bytes: self.retain_size }
    }
}

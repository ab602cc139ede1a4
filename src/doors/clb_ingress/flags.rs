//! clb-controller's flags and variables.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::api::{ALL, pool_name};
use crate::api::{BackendMode, TencentSpec};
use crate::cluster::SecretData;

/// Stands for the credentials in the variables. No Secret can have this name.
const SECRET_NAME: &str = "$BCS_CLB_SECRETKEY";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "clb")]
#[command(next_help_heading = "In place of clb-controller")]
pub struct Args {
    /// Keep a pool for the Tencent CLB of this name, creating the CLB if there is none
    #[arg(long, env = "BERTH_CLBNAME", value_name = "NAME")]
    clbname: Option<String>,

    /// The CLB's network
    #[arg(long = "netType", env = "BERTH_NET_TYPE", value_name = "TYPE", default_value = "private")]
    net_type: Network,

    /// Where backends are found: Services and Pods, or AppSvc and AppNode objects
    #[arg(long = "serviceRegistry", env = "BERTH_SERVICE_REGISTRY", value_name = "KIND", default_value = "kubernetes")]
    service_registry: Registry,

    /// Whether traffic goes to node ports (overlay) or to pods (underlay)
    #[arg(long = "backendIPType", env = "BERTH_BACKEND_IP_TYPE", value_name = "TYPE")]
    backend_ip_type: Option<BackendIp>,

    /// For how long to collect backend registrations before sending them
    #[arg(long = "updateInterval", env = "BERTH_UPDATE_INTERVAL", value_name = "SECONDS", default_value_t = 5)]
    update_interval: u16,

    /// Replaces the port of --listen. Its variable is not BERTH_PORT, which Kubernetes sets for a Service named berth
    #[arg(long, env = "BERTH_METRIC_PORT", value_name = "PORT")]
    port: Option<u16>,

    /// Whether backends are registered as machines (cvm) or as IPs (eni)
    #[arg(long, env = "BCS_CLB_BACKENDMODE", value_name = "MODE")]
    clb_backend_mode: Option<String>,

    /// The CLB's region
    #[arg(long, env = "BCS_CLB_REGION", value_name = "REGION")]
    clb_region: Option<String>,

    /// The access key's id
    #[arg(long, env = "BCS_CLB_SECRETID", value_name = "ID", hide_env_values = true)]
    clb_secret_id: Option<Hidden>,

    /// The access key's secret; prefer the variable, since others can read a command line
    #[arg(long, env = "BCS_CLB_SECRETKEY", value_name = "KEY", hide_env_values = true)]
    clb_secret_key: Option<Hidden>,

    /// The project of a new CLB
    #[arg(long, env = "BCS_CLB_PROJECTID", value_name = "NUMBER")]
    clb_project_id: Option<String>,

    /// The VPC of a new CLB
    #[arg(long, env = "BCS_CLB_VPCID", value_name = "ID")]
    clb_vpc_id: Option<String>,

    /// The subnet of a new private CLB
    #[arg(long, env = "BCS_CLB_SUBNET", value_name = "ID")]
    clb_subnet: Option<String>,

    /// The CLB API's host or URL [default: clb.tencentcloudapi.com]
    #[arg(long, env = "BERTH_CLB_ENDPOINT", value_name = "URL")]
    clb_endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Network {
    Public,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Registry {
    Kubernetes,
    Custom,
    #[value(hide = true)]
    Mesos,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum BackendIp {
    Overlay,
    Underlay,
}

#[derive(Clone)]
struct Hidden(String);

impl From<String> for Hidden {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// What the flags amount to.
pub(super) struct DesiredClb {
    pub pool: String,
    pub clb_name: String,
    /// CLB's word for it.
    pub network: &'static str,
    pub driver: TencentSpec,
    pub credentials: SecretData,
    /// The pool's fields that follow the flags on every start.
    pub spec: Value,
    /// The request for a CLB that does not exist yet.
    pub parameters: Value,
}

/// A chart renders a variable that nobody set as empty, and a Secret that was made of a file ends in a newline.
fn given(value: &Option<String>) -> Option<String> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

impl Args {
    pub(super) fn pool_name(&self) -> Option<String> {
        self.clbname.as_deref().map(pool_name)
    }

    pub fn listen(&self, listen: SocketAddr) -> SocketAddr {
        SocketAddr::new(listen.ip(), self.port.unwrap_or(listen.port()))
    }

    /// The credentials, if `name` stands for them. They stay in memory.
    pub(super) fn secret(&self, name: &str) -> Option<Result<Arc<SecretData>, String>> {
        (name == SECRET_NAME).then(|| self.credentials().map(Arc::new).map_err(|error| error.to_string()))
    }

    fn credentials(&self) -> Result<SecretData> {
        let shown = |value: &Option<Hidden>| given(&value.clone().map(|value| value.0));
        let pair = shown(&self.clb_secret_id).zip(shown(&self.clb_secret_key));
        let (id, key) = pair.context("BCS_CLB_SECRETID and BCS_CLB_SECRETKEY must be set")?;
        Ok([("accessKeyId".to_owned(), id), ("accessKeySecret".to_owned(), key)].into())
    }

    /// Whether the flags name a CLB. Fails if they cannot work together.
    pub fn names_a_clb(&self) -> Result<bool> {
        Ok(self.desired()?.is_some())
    }

    /// `None` without `--clbname`.
    pub(super) fn desired(&self) -> Result<Option<DesiredClb>> {
        let Some((clb_name, pool)) = self.clbname.clone().zip(self.pool_name()) else { return Ok(None) };
        let is_edge = |end: Option<char>| end.is_some_and(|end| end.is_ascii_alphanumeric());
        let is_label = pool.len() <= 63
            && is_edge(pool.chars().next())
            && is_edge(pool.chars().last())
            && pool.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        ensure!(is_label && pool != ALL, "--clbname must be a label's value, other than {ALL}");
        let registry = match self.service_registry {
            Registry::Kubernetes => "Kubernetes",
            Registry::Custom => "Custom",
            Registry::Mesos => {
                bail!("Berth does not read Mesos; publish AppSvc and AppNode objects, and use --serviceRegistry custom")
            }
        };
        let is_overlay = self.backend_ip_type.context("--clbname needs --backendIPType")? == BackendIp::Overlay;
        let backend_mode = given(&self.clb_backend_mode).and_then(|mode| BackendMode::from_str(&mode, true).ok());
        let project_id = given(&self.clb_project_id).and_then(|id| id.parse::<u64>().ok());
        let driver = TencentSpec {
            region: given(&self.clb_region).context("--clbname needs BCS_CLB_REGION")?,
            secret_name: SECRET_NAME.to_owned(),
            endpoint: given(&self.clb_endpoint),
            cvm_endpoint: None,
            backend_mode: Some(backend_mode.context("--clbname needs BCS_CLB_BACKENDMODE, which is cvm or eni")?),
        };
        let spec = json!({
            "driver": {"tencent": driver},
            "targetType": if is_overlay { "NodePort" } else { "Pod" },
            "batchWindow": format!("{}s", self.update_interval),
            "rules": {"registry": registry},
        });
        let network = if self.net_type == Network::Public { "OPEN" } else { "INTERNAL" };
        let mut parameters = json!({
            "AdoptByName": true,
            "LoadBalancerName": clb_name,
            "LoadBalancerType": network,
            "ProjectId": project_id.context("--clbname needs BCS_CLB_PROJECTID, which is a number")?,
            "VpcId": given(&self.clb_vpc_id).context("--clbname needs BCS_CLB_VPCID")?,
        });
        if self.net_type == Network::Private
            && let Some(subnet) = given(&self.clb_subnet)
        {
            parameters["SubnetId"] = subnet.into();
        }
        Ok(Some(DesiredClb { pool, clb_name, network, driver, credentials: self.credentials()?, spec, parameters }))
    }
}

//! What the hooks receive and return.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::backend::{PodBackend, ServiceBackend};
use super::json::nullable;

/// The protocol's only kind of map.
pub type Map = BTreeMap<String, String>;

/// The fields of every hook's request; each hook reads its own.
///
/// It has no `Debug`, because attributes can hold a private key.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    /// Whose token came with the request. Empty on a server without tokens.
    #[serde(skip)]
    pub caller: String,
    /// The mark of the Berth that sent it. Empty from plain LBCF.
    #[serde(deserialize_with = "nullable")]
    pub owner: String,
    #[serde(deserialize_with = "nullable")]
    pub dry_run: bool,
    #[serde(rename = "recordID", deserialize_with = "nullable")]
    pub record_id: String,
    #[serde(deserialize_with = "nullable")]
    pub lb_spec: Map,
    #[serde(deserialize_with = "nullable")]
    pub lb_info: Map,
    #[serde(deserialize_with = "nullable")]
    pub attributes: Map,
    #[serde(deserialize_with = "nullable")]
    pub parameters: Map,
    #[serde(deserialize_with = "nullable")]
    pub backend_addr: String,
    /// In a listing, the balancer's address as Berth last published it.
    pub address: Option<String>,
    pub pod_backend: Option<PodBackend>,
    pub service_backend: Option<ServiceBackend>,
}

impl Request {
    pub fn tenant(&self) -> Tenant {
        Tenant { caller: self.caller.clone(), owner: self.owner.clone() }
    }

    /// The IP and port of the request's pod or Service backend.
    pub fn backend_socket(&self) -> anyhow::Result<SocketAddr> {
        match (&self.pod_backend, &self.service_backend) {
            (Some(pod), None) => pod.socket(),
            (None, Some(service)) => service.socket(),
            _ => bail!("exactly one of podBackend and serviceBackend is required"),
        }
    }
}

/// Whom a balancer or listener belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub caller: String,
    pub owner: String,
}

/// A hook's result: `Ok` is the status `Succ`.
pub type Outcome<T> = Result<T, Unfinished>;

/// The statuses `Fail` and `Running`.
#[derive(Debug)]
pub enum Unfinished {
    Failed(String),
    Running { message: String, retry_after: Duration },
}

impl From<anyhow::Error> for Unfinished {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

/// What a balancer holds.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub address: String,
    pub listeners: Vec<ListedListener>,
}

#[derive(Debug, Serialize)]
pub struct ListedListener {
    pub protocol: String,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Absent for another tenant's listener.
    #[serde(flatten)]
    pub ownership: Option<Ownership>,
}

/// What only a listener's own tenant may see.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ownership {
    #[serde(rename = "recordID")]
    pub record_id: String,
    pub owner: String,
    pub lb_info: Map,
    pub backends: Vec<String>,
}

/// The ports that no balancer of a driver can have.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReservedPorts {
    /// Such as `22,30000-32767`.
    pub ports: String,
    /// The machine's own address. If it is a node's, Berth reserves its pods' host ports too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
}

//! What the hooks receive and return.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{PodBackend, ServiceBackend};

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
    pub pod_backend: Option<PodBackend>,
    pub service_backend: Option<ServiceBackend>,
}

impl Request {
    pub fn tenant(&self) -> Tenant {
        Tenant { caller: self.caller.clone(), owner: self.owner.clone() }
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
#[non_exhaustive]
pub struct ReservedPorts {
    /// Such as `22,30000-32767`.
    pub ports: String,
    /// The machine's own address. If it is a node's, Berth reserves its pods' host ports too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
}

/// Go writes an unset map or list as `null`.
pub(super) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Decodes JSON that may hold a secret: the error says what was expected, never what was found.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        let message = error.to_string();
        match message.rsplit_once(", expected ") {
            Some((_found, expected)) => anyhow!("expected {expected}"),
            None => anyhow!(message),
        }
    })
}

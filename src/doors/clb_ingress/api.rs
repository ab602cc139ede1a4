//! What Berth reads of clb-controller's kinds. As in Go, an absent, null or zero field is unset.

use std::sync::Arc;

use berth_actors::model::Protocol;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::tls::Tls;
use crate::api::{Problem, lenient};
use crate::cluster::{Body, Labels, Meta, Object, Resource};

pub const INGRESSES: Resource = Resource::new("clbingress", "clb.bmsf.tencent.com", "v1", "ClbIngress", "clbingresses");
pub const APP_SERVICES: Resource = Resource::new("appsvc", "mesh.bmsf.tencent.com", "v1", "AppSvc", "appsvcs");
pub const APP_NODES: Resource = Resource::new("appnode", "mesh.bmsf.tencent.com", "v1", "AppNode", "appnodes");
pub const CLOUD_LISTENERS: Resource =
    Resource::new("cloudlistener", "network.bmsf.tencent.com", "v1", "CloudListener", "cloudlisteners");

pub const NAME_LABEL: &str = "bmsf.tencent.com/clbname";
/// The label's value for every pool.
pub const ALL: &str = "all";

/// A CLB's name may have capitals and underscores, and an object's may not.
pub fn pool_name(clb_name: &str) -> String {
    clb_name.to_ascii_lowercase().replace('_', "-")
}

pub fn labelled_pool(meta: &Meta) -> Option<String> {
    meta.label(NAME_LABEL).filter(|name| !name.is_empty()).map(pool_name)
}

/// It has no `Debug`, since it can hold a private key.
pub struct Ingress {
    /// The status is kept even if this cannot be read, so that it is not written again.
    pub spec: Result<IngressSpec, Problem>,
    pub status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IngressSpec {
    tcp: Vec<Rule>,
    udp: Vec<Rule>,
    http: Vec<Rule>,
    https: Vec<Rule>,
    statefulset: Option<Box<IngressSpec>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub service_name: String,
    pub namespace: String,
    pub clb_port: i64,
    pub service_port: i64,
    pub session_time: i64,
    pub lb_policy: Option<Policy>,
    pub health_check: Option<HealthCheck>,
    pub host: String,
    pub path: String,
    pub tls: Option<Tls>,
    pub start_port: i64,
    pub start_index: i64,
    pub end_index: i64,
    pub segment_length: i64,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub strategy: String,
    pub backend_weights: Vec<Weight>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Weight {
    pub label_selector: Labels,
    pub weight: i64,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCheck {
    pub enabled: bool,
    pub timeout: i64,
    pub interval_time: i64,
    pub health_num: i64,
    pub un_health_num: i64,
    pub http_code: i64,
    pub http_check_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub status: String,
    pub message: String,
}

/// A rule, and where in the spec it is.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub rule: &'a Rule,
    pub protocol: Protocol,
    pub is_range: bool,
    index: usize,
}

impl std::fmt::Display for Placed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parent = if self.is_range { "statefulset." } else { "" };
        let list = self.protocol.to_string().to_lowercase();
        write!(f, "{parent}{list}[{}]", self.index)
    }
}

impl IngressSpec {
    pub fn rules(&self) -> impl Iterator<Item = Placed<'_>> {
        self.lists(false).chain(self.statefulset.iter().flat_map(|ranges| ranges.lists(true)))
    }

    fn lists(&self, is_range: bool) -> impl Iterator<Item = Placed<'_>> {
        let protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Http, Protocol::Https];
        protocols.into_iter().zip([&self.tcp, &self.udp, &self.http, &self.https]).flat_map(move |(protocol, rules)| {
            rules.iter().enumerate().map(move |(index, rule)| Placed { rule, protocol, is_range, index })
        })
    }
}

pub fn spec_of(ingress: &Object<Ingress>) -> Result<&IngressSpec, Problem> {
    ingress.body.as_ref().and_then(|ingress| ingress.spec.as_ref()).map_err(Problem::clone)
}

impl Body for Ingress {
    type Spec = Value;
    type Status = Value;

    fn project(spec: Option<Value>, status: Option<Value>, _: &RawValue) -> Result<Self, String> {
        // The parser quotes a value of the wrong type, and under `tls` that could be a key.
        let spec = spec.map_or_else(|| Ok(IngressSpec::default()), lenient).map_err(|error| {
            let field = error.split_once(": ").map(|(field, _)| field).filter(|field| !field.contains(' '));
            Problem::new("Unreadable", format!("{} has the wrong type", field.unwrap_or("spec")))
        });
        Ok(Self { spec, status: status.and_then(|status| lenient(status).ok()).unwrap_or_default() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AppService {
    pub selector: Arc<Labels>,
    pub ports: Vec<AppPort>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AppNode {
    #[serde(rename = "nodeIP")]
    pub node_ip: String,
    #[serde(rename = "proxyIP")]
    pub proxy_ip: String,
    pub ports: Vec<AppPort>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AppPort {
    pub name: String,
    pub serviceport: u16,
    pub nodeport: u16,
    pub proxyport: u16,
}

/// clb-controller's record of a listener. Its `tls` is not kept.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudListener {
    pub listener_id: String,
    pub loadbalance_id: String,
    pub protocol: String,
    pub listen_port: u16,
    pub target_group: TargetGroup,
    pub rules: Vec<CloudRule>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudRule {
    pub id: String,
    pub domain: String,
    pub url: String,
    pub target_group: TargetGroup,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TargetGroup {
    pub backends: Vec<CloudBackend>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CloudBackend {
    pub ip: String,
    pub port: u16,
}

macro_rules! body_is_spec {
    ($($kind:ty),*) => {$(
        impl Body for $kind {
            type Spec = Value;
            type Status = IgnoredAny;

            fn project(spec: Option<Value>, _: Option<IgnoredAny>, _: &RawValue) -> Result<Self, String> {
                spec.map_or_else(|| Ok(Self::default()), lenient)
            }

            fn decides_alike(&self, other: &Self) -> bool {
                self == other
            }
        }
    )*};
}

body_is_spec!(AppService, AppNode, CloudListener);

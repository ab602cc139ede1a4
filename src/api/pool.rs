use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::listener::parse_network;
use super::{Condition, Dns, DriverChoice, Duration, ListenerSettings, Problem, Provider, is_default};

/// Where balancers come from, who may claim ports on them, and by which rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "BalancerPool", status = "BalancerPoolStatus")]
#[kube(
    shortname = "bp",
    category = "berth",
    doc = "A class of shared load balancers that Services and Pods claim ports on."
)]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("a pool's name has at most 63 characters"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Balancers", type_ = "integer", json_path = ".status.balancers"))]
#[kube(printcolumn(name = "Used", type_ = "integer", json_path = ".status.used"))]
#[kube(printcolumn(name = "Capacity", type_ = "integer", json_path = ".status.capacity"))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Cooling", type_ = "integer", priority = 1, json_path = ".status.cooling"))]
#[x_kube(validation = Rule::new("has(self.namespaces) || has(self.namespaceSelector)")
    .message("say who may claim: namespaces ([\"*\"] for all) or namespaceSelector"))]
#[serde(rename_all = "camelCase")]
pub struct BalancerPoolSpec {
    /// What makes and changes the balancers. Give exactly one; its kind cannot change.
    #[x_kube(validation = Rule::new("[has(self.webhook), has(self.tencent), has(self.alibaba), has(self.huawei), has(self.service), has(self.fake)].exists_one(given, given)")
        .message("give exactly one of webhook, tencent, alibaba, huawei, service and fake"))]
    #[x_kube(validation = Rule::new("has(self.webhook) == has(oldSelf.webhook) && has(self.tencent) == has(oldSelf.tencent) && has(self.alibaba) == has(oldSelf.alibaba) && has(self.huawei) == has(oldSelf.huawei) && has(self.service) == has(oldSelf.service)")
        .message("the kind of driver cannot change"))]
    pub driver: DriverChoice,
    /// Lets Berth create balancers. Without it, only those in `existing` are used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create: Option<Create>,
    /// Balancers to use as they are, each as the driver knows it, such as `{id: lb-1234}`. They are
    /// never deleted; one that is removed here is cordoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub existing: Vec<BTreeMap<String, String>>,
    /// The namespaces that may claim; "*" for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    /// Namespaces with these labels may claim too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Services with these labels claim without an annotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_selector: Option<LabelSelector>,
    /// The selector takes only Services of these types. One that has its ports keeps them when its type changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub service_types: Vec<ServiceType>,
    /// Says that its balancers cannot be reached from the internet, so that it takes Services which ask for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
    /// Who makes listeners: Berth (Direct), or the cloud's own controller, from a companion Service
    /// (Delegate) or from the user's Service, rewritten (InPlace). It cannot change.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the mode cannot change"))]
    pub mode: Mode,
    /// Whether traffic goes to pods or to node ports.
    #[serde(default)]
    pub target_type: TargetType,
    /// Namespace: namespaces never share a balancer.
    #[serde(default)]
    pub sharing: Sharing,
    /// Whether a claim goes to the fullest balancer that fits, or the emptiest.
    #[serde(default)]
    pub placement: Placement,
    /// The listeners that one balancer holds, foreign ones included.
    #[serde(default = "default_max_listeners")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_listeners: u32,
    /// The numbers that may be granted.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self.from <= self.to").message("from must not be above to"))]
    pub ports: PortRange,
    /// How long a released port stays reserved for its last owner.
    #[serde(default = "default_cooldown")]
    pub port_cooldown: Duration,
    /// Delete: delete empty balancers that Berth created.
    #[serde(default)]
    pub reclaim_policy: ReclaimPolicy,
    /// With Retain: empty balancers that Berth created leave the pool, and are left running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retire_empty: bool,
    /// The most ports that one namespace may hold in this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ports_per_namespace: Option<u32>,
    /// The default settings of each listener.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listener: ListenerSettings,
    /// Gives each claim a DNS name, through external-dns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
    /// Collects backend registrations for this long and sends them together. Removals never wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_window: Option<Duration>,
    /// How ClbIngress rules are served.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Rules,
    /// The networks outside the cluster that a Service without a selector may send traffic to, as CIDRs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 64)))]
    pub external_backends: Vec<String>,
}

impl BalancerPoolSpec {
    pub(crate) fn selects_type(&self, kind: &str) -> bool {
        self.service_types.is_empty() || self.service_types.iter().any(|listed| listed.to_string() == kind)
    }

    pub(crate) fn external_networks(&self) -> Result<Vec<IpNet>, Problem> {
        let parse = |text: &String| {
            parse_network(text).ok_or_else(|| Problem::invalid(format!("externalBackends: {text:?} is not a CIDR")))
        };
        self.external_backends.iter().map(parse).collect()
    }
}

fn default_max_listeners() -> u32 {
    50
}

fn default_cooldown() -> Duration {
    Duration("10m".into())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Create {
    /// The most balancers to create for the whole pool. Each costs money.
    pub max: u32,
    /// A webhook's lbSpec, or the cloud's own create request. It is logged, so keep secrets out.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub parameters: serde_json::Map<String, serde_json::Value>,
}

pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortRange {
    /// The lowest number.
    #[schemars(range(min = 1))]
    pub from: u16,
    /// The highest number.
    #[schemars(range(min = 1))]
    pub to: u16,
    /// Numbers that are never granted.
    #[schemars(length(max = 10000))]
    pub blocked: Vec<u16>,
}

impl Default for PortRange {
    fn default() -> Self {
        Self { from: 1, to: u16::MAX, blocked: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    /// Whether a rule may point at a Service in another namespace.
    pub cross_namespace: bool,
    /// Where backends are found: Kubernetes' Services and Pods, or AppSvc and AppNode objects.
    pub registry: Registry,
}

macro_rules! choice {
    ($($name:ident { $default:ident $(, $other:ident)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
        pub enum $name {
            #[default]
            $default,
            $($other,)*
        }
    )*};
}

choice! {
    Mode { Direct, Delegate, InPlace }
    TargetType { Pod, NodePort }
    Sharing { Cluster, Namespace }
    Placement { Pack, Spread }
    ReclaimPolicy { Retain, Delete }
    Registry { Kubernetes, Custom }
    ServiceType { ClusterIP, NodePort, LoadBalancer }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BalancerPoolStatus {
    /// What serves the Services of the service driver, as the pool names it or as Berth has recognised it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    /// The balancers in the pool.
    pub balancers: u32,
    /// The listener slots in use.
    pub used: u32,
    /// Those, and all that new claims could get now, also on balancers that it may still create. It counts the port
    /// range, cooling ports and cordons.
    pub capacity: u64,
    /// The released ports that only their last owner may have.
    pub cooling: u32,
    /// The claims that have a place.
    pub claims: u32,
    /// The claims that wait for one.
    pub waiting: u32,
    /// Ready is False if the spec is unusable, the driver fails, or the pool is being deleted.
    pub conditions: Vec<Condition>,
}

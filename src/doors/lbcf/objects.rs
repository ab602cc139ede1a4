//! LBCF's objects, in the old and the new spelling.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::{Attributes, Millis, Protocol};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::{Condition, Duration, ORIGIN_ANNOTATION, lenient};
use crate::cluster::{Body, Labels};

pub const BALANCER_UNKNOWN: &str = "BalancerUnknown";
const DEFAULT_PERIOD: Millis = 60_000;

/// An object read as Go reads it, since stored ones hold explicit nulls.
#[derive(Debug)]
pub struct Stored<Spec, Status> {
    pub spec: Spec,
    pub status: Status,
}

pub type Driver = Stored<DriverSpec, Status>;
pub type LoadBalancer = Stored<BalancerSpec, Status>;
pub type Group = Stored<GroupSpec, GroupStatus>;
pub type Bind = Stored<BindSpec, BindStatus>;

impl<Spec, Status> Body for Stored<Spec, Status>
where
    Spec: DeserializeOwned + Default + KindSpec + PartialEq + Send + Sync + 'static,
    Status: DeserializeOwned + Default + KindStatus + Send + Sync + 'static,
{
    type Spec = Value;
    type Status = Value;

    fn project(spec: Option<Value>, status: Option<Value>, _: &RawValue) -> Result<Self, String> {
        let spec = spec.map(lenient).transpose().map_err(|cause| format!("spec.{cause}"))?;
        // Taking an unreadable status for none would create its balancer a second time.
        let status = status.map(lenient).transpose().map_err(|cause| format!("status.{cause}"))?;
        let mut spec: Spec = spec.unwrap_or_default();
        spec.forget_foreign_fields();
        Ok(Self { spec, status: status.unwrap_or_default() })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec && self.status.past() == other.status.past()
    }

    fn keeps_annotation(key: &str) -> bool {
        key == ORIGIN_ANNOTATION || key.ends_with("/validation-policy")
    }
}

/// A Bind spells its period in one way and the other kinds in another. LBCF ignores the other kind's.
pub trait KindSpec {
    fn forget_foreign_fields(&mut self) {}
}

impl KindSpec for DriverSpec {}

impl KindSpec for RecordSpec {}

impl KindSpec for BalancerSpec {
    fn forget_foreign_fields(&mut self) {
        self.ensure_policy.iter_mut().for_each(|policy| policy.resync_period_in_seconds = None);
    }
}

impl KindSpec for GroupSpec {
    fn forget_foreign_fields(&mut self) {
        self.backends.ensure_policy.iter_mut().for_each(|policy| policy.resync_period_in_seconds = None);
    }
}

impl KindSpec for BindSpec {
    fn forget_foreign_fields(&mut self) {
        self.backends.ensure_policy.iter_mut().for_each(|policy| policy.min_period = None);
    }
}

/// What a status tells of its object's balancers. It is the one thing there that a decision rests on, since a restore
/// writes the status after the object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Past {
    None,
    /// The object came from a backup, and Berth has said that it lacks its status.
    Unknown,
    /// A balancer exists.
    Made,
}

impl Past {
    fn of(conditions: &[Condition]) -> Self {
        match Condition::find(conditions, "Created") {
            Some(created) if created.holds() => Self::Made,
            Some(created) if created.reason == BALANCER_UNKNOWN => Self::Unknown,
            _ => Self::None,
        }
    }
}

pub trait KindStatus {
    fn past(&self) -> Past {
        Past::None
    }

    fn is_made(&self) -> bool {
        self.past() == Past::Made
    }
}

impl KindStatus for GroupStatus {}

impl KindStatus for RecordStatus {}

impl KindStatus for Status {
    fn past(&self) -> Past {
        Past::of(&self.conditions)
    }
}

impl KindStatus for BindStatus {
    fn past(&self) -> Past {
        self.load_balancer_statuses.iter().map(|status| Past::of(&status.conditions)).max().unwrap_or(Past::None)
    }
}

/// Kept as text, since there is one for every backend.
#[derive(Debug)]
pub struct Record {
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl Body for Record {
    type Spec = Box<RawValue>;
    type Status = Box<RawValue>;

    fn project(spec: Option<Box<RawValue>>, status: Option<Box<RawValue>>, _: &RawValue) -> Result<Self, String> {
        Ok(Self { spec, status })
    }

    fn decides_alike(&self, _: &Self) -> bool {
        true
    }
}

impl Record {
    pub fn read(&self) -> Option<Stored<RecordSpec, RecordStatus>> {
        let value = |text: &Option<Box<RawValue>>| serde_json::from_str(text.as_ref()?.get()).ok();
        Stored::project(value(&self.spec), value(&self.status), RawValue::NULL).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    pub driver_type: String,
    pub url: String,
    pub webhooks: Vec<Hook>,
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub name: String,
    pub timeout: Option<Duration>,
}

/// Of a driver or a balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    pub lb_info: Attributes,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerSpec {
    pub lb_driver: String,
    pub lb_spec: Attributes,
    pub attributes: Attributes,
    pub ensure_policy: Option<EnsurePolicy>,
    pub scope: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnsurePolicy {
    pub policy: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_period: Option<Duration>,
    /// A Bind's spelling.
    #[serde(skip_serializing)]
    pub resync_period_in_seconds: Option<i32>,
}

impl EnsurePolicy {
    pub fn resync(policy: &Option<Self>) -> Option<Millis> {
        let policy = policy.as_ref().filter(|policy| policy.policy == "Always")?;
        let seconds = policy.resync_period_in_seconds.map(|seconds| Millis::from(seconds) * 1000);
        let period = policy.min_period.as_ref().and_then(|period| period.millis().ok());
        Some(period.or(seconds).unwrap_or(DEFAULT_PERIOD))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSpec {
    pub lb_name: String,
    pub load_balancers: Vec<String>,
    pub service: Option<ServiceChoice>,
    #[serde(rename = "static")]
    pub addresses: Vec<String>,
    #[serde(flatten)]
    pub backends: BackendChoice,
}

/// What a group and a Bind have in common.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendChoice {
    pub pods: Option<PodChoice>,
    pub parameters: Arc<Attributes>,
    pub ensure_policy: Option<EnsurePolicy>,
    pub deregister_policy: String,
    pub deregister_webhook: Option<DeregisterWebhook>,
}

impl GroupSpec {
    pub fn balancers(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let names = self.load_balancers.iter().chain([&self.lb_name]).map(String::as_str);
        names.filter(|name| !name.is_empty() && seen.insert(*name)).collect()
    }

    /// As `validateBackend` names it.
    pub fn backend_type(&self) -> &'static str {
        match (&self.service, &self.backends.pods) {
            (Some(_), _) => "Service",
            (_, Some(_)) => "Pod",
            _ => "Static",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeregisterWebhook {
    pub driver_name: String,
    pub failure_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceChoice {
    pub name: String,
    pub port: Port,
    pub node_selector: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodChoice {
    pub port: Option<Port>,
    pub ports: Vec<Port>,
    pub by_label: Option<ByLabel>,
    /// An empty list is valid, and chooses no pod.
    pub by_name: Option<Vec<String>>,
}

impl PodChoice {
    /// Go writes an unset `port` as an empty one.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().chain(self.port.iter().filter(|port| port.number() != 0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ByLabel {
    pub selector: Arc<Labels>,
    pub except: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    port: u16,
    port_number: u16,
    pub protocol: String,
}

impl Port {
    pub fn number(&self) -> u16 {
        if self.port > 0 { self.port } else { self.port_number }
    }

    pub fn protocol(&self) -> Protocol {
        if self.protocol.eq_ignore_ascii_case("udp") { Protocol::Udp } else { Protocol::Tcp }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    pub backends: Option<usize>,
    pub registered_backends: Option<usize>,
    /// Berth's own, and only there while something is wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BindSpec {
    pub load_balancers: Vec<BoundBalancer>,
    #[serde(flatten)]
    pub backends: BackendChoice,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BoundBalancer {
    pub name: String,
    pub driver: String,
    pub spec: Attributes,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BindStatus {
    pub load_balancer_statuses: Vec<BoundStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BoundStatus {
    pub name: String,
    pub driver: String,
    pub lb_info: Attributes,
    pub last_synced_attributes: Attributes,
    pub deletion_timestamp: Option<String>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordSpec {
    pub lb_name: String,
    pub lb_info: Attributes,
    pub lb_attributes: Attributes,
    pub parameters: Arc<Attributes>,
    pub ensure_policy: Option<EnsurePolicy>,
    pub pod_backend: Option<RecordedBackend>,
    pub service_backend: Option<RecordedBackend>,
    pub static_addr: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordedBackend {
    pub name: String,
    pub port: Port,
    pub node_port: u16,
    pub node_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordStatus {
    pub backend_addr: String,
    pub injected_info: Attributes,
    pub conditions: Vec<Condition>,
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    Condition::find(conditions, kind).is_some_and(Condition::holds)
}

//! The `Balancer` object. Its status is the log's backup, so it converts to and from a balancer's copy.

mod port;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{BalancerCopy, Kind, Origin, Retire, Spec};
use berth_actors::model::{Name, PortRules, Stamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::port::{CoolingStatus, EveryPortStatus, GrantStatus};
use super::{Condition, PortRange, ReclaimPolicy, is_default};

type Map = BTreeMap<String, String>;

/// What an operator may ask of a balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "Balancer", status = "BalancerStatus", category = "berth")]
#[kube(doc = "One load balancer of a pool. Berth makes it, and recovers from its status if the log is lost.")]
#[kube(printcolumn(name = "Pool", type_ = "string", json_path = ".status.pool"))]
#[kube(printcolumn(name = "Address", type_ = "string", json_path = ".status.address"))]
#[kube(printcolumn(name = "Used", type_ = "integer", json_path = ".status.used"))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".status.settings.maxListeners"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "ID", type_ = "string", priority = 1, json_path = ".status.handle.id"))]
pub struct BalancerSpec {
    /// Cordons it: it keeps its claims and takes no new ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unschedulable: bool,
    /// Moves every claim to another balancer. Each gets its new listeners before it loses the old.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: bool,
    /// Record ids of listeners, or of the balancer, whose removal is to count as done without the driver.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2000))]
    pub abandon: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BalancerStatus {
    /// Its BalancerPool.
    pub pool: String,
    /// Its public IP address or host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// What the driver knows it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<Map>,
    /// The id of its creation; absent if it is one of the pool's existing balancers.
    #[serde(rename = "recordID", skip_serializing_if = "Option::is_none")]
    pub record_id: Option<String>,
    /// The source ranges that its claims share, with commas between, if it has one list for all its ports.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source_ranges: String,
    /// The listener slots in use, foreign ones included.
    pub used: u32,
    /// The ports that are held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<GrantStatus>,
    /// Released ports that only their last owner may have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cooling: Vec<CoolingStatus>,
    /// Listeners that Berth leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign: Vec<String>,
    /// Ready: it exists and its driver answers. NoOrphans appears only while it is False, and Draining while a
    /// drain has claims left, with what they wait for.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// What it takes from its pool.
    pub settings: BalancerSettings,
    /// The epoch of the last log record that this status reflects.
    pub epoch: u64,
    /// That record's sequence number.
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BalancerSettings {
    /// The pool's driver and mode, as JSON.
    pub driver: String,
    /// The request that creates it, as JSON.
    pub parameters: String,
    /// The listeners that it may hold.
    pub max_listeners: u32,
    /// The numbers that may be granted.
    pub ports: PortRange,
    /// Whether TCP and UDP on one number have one owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_numbers: bool,
    /// The rules that its firewall may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_firewall_rules: Option<u32>,
    /// What the pool sets for all its listeners.
    #[serde(default, skip_serializing_if = "is_default")]
    pub every_port: EveryPortStatus,
    /// How long a released port cools.
    pub cooldown_millis: i64,
    /// How long registrations are collected.
    pub batch_window_millis: i64,
    /// Whether the pool no longer lists it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delisted: bool,
    /// Set once it is leaving its pool: whether it is deleted or left running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retire: Option<ReclaimPolicy>,
}

impl BalancerStatus {
    /// Leaves out what is only for people: the use, the foreign listeners and the conditions.
    pub fn new(copy: &BalancerCopy) -> Self {
        let spec = &copy.spec;
        let rules = &spec.rules;
        let policy = |retire| if retire == Retire::Delete { ReclaimPolicy::Delete } else { ReclaimPolicy::Retain };
        Self {
            pool: spec.pool_name().to_owned(),
            address: copy.address.clone(),
            handle: copy.handle.as_deref().cloned(),
            record_id: spec.origin.record_id().map(str::to_owned),
            source_ranges: copy.list.to_string(),
            grants: copy.grants.iter().map(GrantStatus::new).collect(),
            cooling: copy.cooling.iter().map(CoolingStatus::new).collect(),
            settings: BalancerSettings {
                driver: spec.driver.clone(),
                parameters: spec.parameters.clone(),
                max_listeners: rules.max_listeners,
                ports: PortRange { from: rules.from, to: rules.to, blocked: rules.excluded().into_iter().collect() },
                whole_numbers: rules.has_whole_numbers,
                max_firewall_rules: rules.max_firewall_rules,
                every_port: EveryPortStatus::new(&spec.every_port),
                cooldown_millis: rules.cooldown,
                batch_window_millis: spec.batch_window,
                delisted: spec.delisted,
                retire: spec.retire.map(policy),
            },
            epoch: copy.stamp.epoch,
            sequence: copy.stamp.seq,
            ..Self::default()
        }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, seq: self.sequence }
    }

    pub fn copy(&self) -> Result<BalancerCopy, String> {
        let BalancerSettings { driver, parameters, max_listeners, ports, .. } = self.settings.clone();
        let origin = match (self.record_id.clone(), self.handle.clone()) {
            (Some(id), _) => Origin::Created { id },
            (None, handle) => Origin::Existing { handle: handle.ok_or("it has neither a recordID nor a handle")? },
        };
        let (driver, every_port) = self.settings.every_port.parse(driver)?;
        let blocked = ports.blocked.into_iter().collect();
        let cooldown = self.settings.cooldown_millis;
        let retire = |policy| if policy == ReclaimPolicy::Delete { Retire::Delete } else { Retire::Retain };
        let spec = Spec {
            kind: Kind::Pooled(Name::from(self.pool.as_str())),
            driver,
            origin,
            parameters,
            batch_window: self.settings.batch_window_millis,
            rules: PortRules {
                from: ports.from,
                to: ports.to,
                blocked,
                reserved: None,
                max_listeners,
                cooldown,
                has_whole_numbers: self.settings.whole_numbers,
                max_firewall_rules: self.settings.max_firewall_rules,
            },
            every_port,
            delisted: self.settings.delisted,
            retire: self.settings.retire.map(retire),
            ..Spec::default()
        };
        Ok(BalancerCopy {
            stamp: self.stamp(),
            spec: Arc::new(spec),
            handle: self.handle.clone().map(Arc::new),
            address: self.address.clone(),
            list: port::ranges(&self.source_ranges)?,
            gone: false,
            grants: self.grants.iter().map(GrantStatus::parse).collect::<Result<_, _>>()?,
            cooling: self.cooling.iter().map(CoolingStatus::parse).collect::<Result<_, _>>()?,
        })
    }
}

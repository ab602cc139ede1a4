//! The `Balancer` object. Its status is the log's backup, so it converts to and from an outline.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Cooling, Grant, Origin, Outline, Retire, Spec};
use berth_actors::model::{ListenerKey, Name, ObjectRef, Owner, PortAsk, PortRules, Route, Stamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, PortRange, ReclaimPolicy, format_time, is_default, parse_time};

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
    /// Ready: it exists and its driver answers. NoOrphans appears only while it is False.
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

/// A port, as it was asked for and as it was granted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortStatus {
    /// Who asked, as kind/namespace/name.
    pub claim: String,
    /// The port's name in the claim.
    pub name: String,
    /// TCP, UDP, HTTP or HTTPS.
    pub protocol: String,
    /// The number that it wanted.
    pub port: u16,
    /// The number that it got.
    pub external_port: u16,
    /// The number that it insists on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<u16>,
    /// The first wanted number of its run of consecutive ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u16>,
    /// An HTTP rule's host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// An HTTP rule's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The listener's settings, as the driver gets them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub settings: Map,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantStatus {
    #[serde(flatten)]
    pub port: PortStatus,
    /// The UID of the object that asked.
    pub uid: String,
    /// What a hand-written claim points at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The id of the listener's creation.
    #[serde(rename = "recordID")]
    pub record_id: String,
    /// What the driver knows the listener by, once it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<Map>,
    /// Whether the driver has yet to get the settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outdated: bool,
    /// Settings that the driver cannot enforce.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// Whether another tool made the listener.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// When the port was granted.
    pub granted: String,
    /// When its listener was confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<String>,
    /// When its owner gave it up. It is listed until its listener is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<String>,
    /// The epoch of the log record that granted it.
    pub epoch: u64,
    /// That record's sequence number.
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CoolingStatus {
    #[serde(flatten)]
    pub port: PortStatus,
    /// When others may have it.
    pub until: String,
}

fn object(text: &str) -> Result<ObjectRef, String> {
    ObjectRef::parse(text).ok_or_else(|| format!("{text:?} is not kind/namespace/name"))
}

impl PortStatus {
    fn new(claim: &ObjectRef, key: &ListenerKey, ask: &PortAsk) -> Self {
        Self {
            claim: claim.to_string(),
            name: ask.name.clone(),
            protocol: key.protocol.to_string(),
            port: ask.wanted.port,
            external_port: key.port,
            exact: ask.exact,
            run: ask.run,
            host: ask.route().map(|route| route.host.clone()),
            path: ask.route().map(|route| route.path.clone()),
            settings: ask.settings.clone(),
        }
    }

    fn parse(&self) -> Result<(ObjectRef, ListenerKey, PortAsk), String> {
        let protocol = self.protocol.parse().map_err(|_| format!("{:?} is no protocol", self.protocol))?;
        let route = self.host.clone().zip(self.path.clone()).map(|(host, path)| Arc::new(Route { host, path }));
        let (wanted, settings) = (ListenerKey { port: self.port, protocol, route }, self.settings.clone());
        let ask = PortAsk { name: self.name.clone(), wanted, exact: self.exact, run: self.run, settings };
        Ok((object(&self.claim)?, ask.at(self.external_port), ask))
    }
}

impl GrantStatus {
    fn new((key, grant): (&ListenerKey, &Arc<Grant>)) -> Self {
        Self {
            port: PortStatus::new(&grant.owner.claim, key, &grant.ask),
            uid: grant.owner.uid.clone(),
            target: grant.owner.target.as_ref().map(ObjectRef::to_string),
            record_id: grant.id.clone(),
            handle: grant.handle.as_deref().cloned(),
            outdated: grant.outdated,
            unenforced: grant.unenforced.clone(),
            adopted: grant.adopted,
            granted: format_time(grant.granted),
            serving: grant.serving.map(format_time),
            released: grant.released.map(format_time),
            epoch: grant.stamp.epoch,
            sequence: grant.stamp.seq,
        }
    }

    fn parse(&self) -> Result<(ListenerKey, Arc<Grant>), String> {
        let (claim, key, ask) = self.port.parse()?;
        let grant = Grant {
            owner: Owner { claim, uid: self.uid.clone(), target: self.target.as_deref().map(object).transpose()? },
            ask,
            id: self.record_id.clone(),
            stamp: Stamp { epoch: self.epoch, seq: self.sequence },
            handle: self.handle.clone().map(Arc::new),
            outdated: self.outdated,
            unenforced: self.unenforced.clone(),
            adopted: self.adopted,
            granted: parse_time(&self.granted)?,
            serving: self.serving.as_deref().map(parse_time).transpose()?,
            released: self.released.as_deref().map(parse_time).transpose()?,
        };
        Ok((key, Arc::new(grant)))
    }
}

impl BalancerStatus {
    /// Leaves out what is only for people: the use, the foreign listeners and the conditions.
    pub fn new(outline: &Outline) -> Self {
        let (spec, rules) = (&outline.spec, &outline.spec.rules);
        let cooling = outline.cooling.iter().map(|(key, cooling)| CoolingStatus {
            port: PortStatus::new(&cooling.claim, key, &cooling.ask),
            until: format_time(cooling.until),
        });
        let policy = |retire| if retire == Retire::Delete { ReclaimPolicy::Delete } else { ReclaimPolicy::Retain };
        Self {
            pool: spec.pool.as_deref().unwrap_or_default().to_owned(),
            address: outline.address.clone(),
            handle: outline.handle.as_deref().cloned(),
            record_id: if let Origin::Created { id } = &spec.origin { Some(id.clone()) } else { None },
            grants: outline.grants.iter().map(GrantStatus::new).collect(),
            cooling: cooling.collect(),
            settings: BalancerSettings {
                driver: spec.driver.clone(),
                parameters: spec.parameters.clone(),
                max_listeners: rules.max_listeners,
                ports: PortRange { from: rules.from, to: rules.to, blocked: rules.blocked.iter().copied().collect() },
                cooldown_millis: rules.cooldown,
                batch_window_millis: spec.batch_window,
                delisted: spec.delisted,
                retire: spec.retire.map(policy),
            },
            epoch: outline.stamp.epoch,
            sequence: outline.stamp.seq,
            ..Self::default()
        }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, seq: self.sequence }
    }

    pub fn outline(&self) -> Result<Outline, String> {
        let BalancerSettings { driver, parameters, max_listeners, ports, .. } = self.settings.clone();
        let origin = match (self.record_id.clone(), self.handle.clone()) {
            (Some(id), _) => Origin::Created { id },
            (None, handle) => Origin::Existing { handle: handle.ok_or("it has neither a recordID nor a handle")? },
        };
        let (blocked, cooldown) = (ports.blocked.into_iter().collect(), self.settings.cooldown_millis);
        let retire = |policy| if policy == ReclaimPolicy::Delete { Retire::Delete } else { Retire::Retain };
        let spec = Spec {
            pool: Some(Name::from(self.pool.as_str())),
            driver,
            origin,
            parameters,
            batch_window: self.settings.batch_window_millis,
            rules: PortRules { from: ports.from, to: ports.to, blocked, max_listeners, cooldown },
            delisted: self.settings.delisted,
            retire: self.settings.retire.map(retire),
            ..Spec::default()
        };
        let cooling = self.cooling.iter().map(|cooling| {
            let (claim, key, ask) = cooling.port.parse()?;
            Ok((key, Arc::new(Cooling { claim, ask, until: parse_time(&cooling.until)? })))
        });
        Ok(Outline {
            stamp: self.stamp(),
            spec: Arc::new(spec),
            handle: self.handle.clone().map(Arc::new),
            address: self.address.clone(),
            gone: false,
            grants: self.grants.iter().map(GrantStatus::parse).collect::<Result<_, _>>()?,
            cooling: cooling.collect::<Result<_, String>>()?,
        })
    }
}

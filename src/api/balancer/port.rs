//! The ports in a `Balancer` object's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Cooling, Grant};
use berth_actors::model::format1::{LiftedPort, lift_every_port, lift_port};
use berth_actors::model::{
    DesiredPort, Destination, DestinationPart, EveryPort, ListenerKey, Name, ObjectRef, Owner, PinnedTarget, Placement,
    Route, SourceRanges, Stamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{format_time, is_default, parse_time};

type Map = BTreeMap<String, String>;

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
    /// Present if the Service's targetPort is kept as it first was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_target: Option<PinnedTargetStatus>,
    /// Where a ClbIngress rule sends its traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<DestinationStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PinnedTargetStatus {
    /// The targetPort; absent if that is the granted number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DestinationStatus {
    /// The Service's namespace.
    pub namespace: String,
    /// The Service's name.
    pub service: String,
    /// The Service's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// In place of a port, one pod of the Service's StatefulSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordinal: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementStatus {
    /// The balancer's address, if the claim names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The pools in which the claim has the same numbers, if it has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    /// Whether a drain has to leave it for now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stay: bool,
    /// The GatewayClass by which a Gateway came to this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The claim's own source ranges, with commas between, where a balancer has one list. Empty for everyone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_ranges: Option<String>,
    /// The claim's DNS name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The number that its pools agreed on, or that it wanted to keep in a move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u16>,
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
    /// What decided where the port is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: PlacementStatus,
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
    /// Whether the cloud's own controller has yet to make the listener.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaited: bool,
    /// While its source ranges widen: those that it had, with commas between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub widens_from: Option<String>,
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
#[serde(rename_all = "camelCase")]
pub struct CoolingStatus {
    #[serde(flatten)]
    pub port: PortStatus,
    /// When others may have it.
    pub until: String,
    /// Set if another balancer released it at this address: how long that one's pool lets a port cool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited_millis: Option<i64>,
}

/// The pool's listener settings that hold for the whole balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EveryPortStatus {
    /// The client networks that may connect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source_ranges: Vec<String>,
    /// Whether a client stays with one backend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sticky: bool,
    /// Whether claims share it only if their own source ranges are equal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_list: bool,
}

pub(super) fn ranges(text: &str) -> Result<SourceRanges, String> {
    text.parse().map_err(|_| format!("{text:?} is not a list of CIDRs"))
}

fn object(text: &str) -> Result<ObjectRef, String> {
    ObjectRef::parse(text).ok_or_else(|| format!("{text:?} is not kind/namespace/name"))
}

impl PortStatus {
    fn new(claim: &ObjectRef, key: &ListenerKey, desired: &DesiredPort) -> Self {
        Self {
            claim: claim.to_string(),
            name: desired.name.clone(),
            protocol: key.protocol.to_string(),
            port: desired.wanted.port,
            external_port: key.port,
            exact: desired.exact,
            run: desired.run,
            host: desired.route().map(|route| route.host.clone()),
            path: desired.route().map(|route| route.path.clone()),
            settings: desired.settings.to_attributes(),
            pinned_target: desired.settings.pinned_target.map(|pinned| match pinned {
                PinnedTarget::Number(port) => PinnedTargetStatus { port: Some(port) },
                PinnedTarget::Granted => PinnedTargetStatus { port: None },
            }),
            destination: desired.destination.as_deref().map(DestinationStatus::new),
        }
    }

    /// An object of format 1 has the port's own fields among its `settings`, so both forms are read.
    fn parse(&self, claim: &ObjectRef) -> Result<LiftedPort, String> {
        let protocol = self.protocol.parse().map_err(|_| format!("{:?} is no protocol", self.protocol))?;
        let mut port = DesiredPort::new(self.port, protocol);
        port.name = self.name.clone();
        port.wanted.route = self.host.clone().zip(self.path.clone()).map(|(host, path)| Arc::new(Route { host, path }));
        port.exact = self.exact;
        port.run = self.run;
        let mut lifted = lift_port(claim, port, self.settings.clone());
        if let Some(pinned) = &self.pinned_target {
            lifted.desired.settings.pinned_target =
                Some(pinned.port.map_or(PinnedTarget::Granted, PinnedTarget::Number));
        }
        if let Some(destination) = &self.destination {
            lifted.desired.destination = Some(Arc::new(destination.parse()?));
        }
        Ok(lifted)
    }
}

impl DestinationStatus {
    fn new(destination: &Destination) -> Self {
        let (port, ordinal) = match destination.part {
            DestinationPart::Port(port) => (Some(port), None),
            DestinationPart::Ordinal(ordinal) => (None, Some(ordinal)),
        };
        Self { namespace: destination.namespace.clone(), service: destination.service.clone(), port, ordinal }
    }

    fn parse(&self) -> Result<Destination, String> {
        let part = self.port.map(DestinationPart::Port).or(self.ordinal.map(DestinationPart::Ordinal));
        let part = part.ok_or("a destination has neither a port nor an ordinal")?;
        Ok(Destination { namespace: self.namespace.clone(), service: self.service.clone(), part })
    }
}

impl GrantStatus {
    pub(super) fn new((key, grant): (&ListenerKey, &Arc<Grant>)) -> Self {
        Self {
            port: PortStatus::new(&grant.owner.claim, key, &grant.desired),
            uid: grant.owner.uid.clone(),
            target: grant.owner.target.as_ref().map(ObjectRef::to_string),
            placement: PlacementStatus {
                address: grant.placement.address.clone(),
                pools: grant.placement.pools.iter().map(ToString::to_string).collect(),
                stay: grant.placement.stay,
                class: grant.placement.class.as_deref().map(str::to_owned),
                host: grant.placement.host.clone(),
                own_ranges: grant.placement.own_ranges.as_ref().map(ToString::to_string),
                number: grant.chosen,
            },
            record_id: grant.id.clone(),
            handle: grant.handle.as_deref().cloned(),
            outdated: grant.outdated,
            unenforced: grant.unenforced.clone(),
            adopted: grant.adopted,
            awaited: grant.awaited,
            widens_from: grant.widens_from.as_ref().map(ToString::to_string),
            granted: format_time(grant.granted),
            serving: grant.serving.map(format_time),
            released: grant.released.map(format_time),
            epoch: grant.stamp.epoch,
            sequence: grant.stamp.seq,
        }
    }

    pub(crate) fn parse(&self) -> Result<(ListenerKey, Arc<Grant>), String> {
        let claim = object(&self.port.claim)?;
        let LiftedPort { desired, mut placement, mut chosen } = self.port.parse(&claim)?;
        if !is_default(&self.placement) {
            let PlacementStatus { address, pools, stay, class, own_ranges, host, number } = self.placement.clone();
            placement = Placement {
                address,
                pools: pools.into_iter().map(Name::from).collect(),
                stay,
                class: class.map(Name::from),
                host,
                own_ranges: own_ranges.as_deref().map(ranges).transpose()?,
            };
            chosen = number;
        }
        let key = desired.at(self.port.external_port);
        let grant = Grant {
            owner: Owner { claim, uid: self.uid.clone(), target: self.target.as_deref().map(object).transpose()? },
            desired,
            placement,
            chosen,
            id: self.record_id.clone(),
            stamp: Stamp { epoch: self.epoch, seq: self.sequence },
            handle: self.handle.clone().map(Arc::new),
            outdated: self.outdated,
            unenforced: self.unenforced.clone(),
            adopted: self.adopted,
            awaited: self.awaited,
            widens_from: self.widens_from.as_deref().map(ranges).transpose()?,
            granted: parse_time(&self.granted)?,
            serving: self.serving.as_deref().map(parse_time).transpose()?,
            released: self.released.as_deref().map(parse_time).transpose()?,
        };
        Ok((key, Arc::new(grant)))
    }
}

impl CoolingStatus {
    pub(super) fn new((key, cooling): (&ListenerKey, &Arc<Cooling>)) -> Self {
        Self {
            port: PortStatus::new(&cooling.claim, key, &cooling.desired),
            until: format_time(cooling.until),
            inherited_millis: cooling.inherited_length,
        }
    }

    pub(super) fn parse(&self) -> Result<(ListenerKey, Arc<Cooling>), String> {
        let claim = object(&self.port.claim)?;
        let desired = self.port.parse(&claim)?.desired;
        let key = desired.at(self.port.external_port);
        Ok((
            key,
            Arc::new(Cooling {
                claim,
                desired,
                until: parse_time(&self.until)?,
                inherited_length: self.inherited_millis,
            }),
        ))
    }
}

impl EveryPortStatus {
    pub(super) fn new(every_port: &EveryPort) -> Self {
        Self {
            source_ranges: every_port.source_ranges.to_strings(),
            sticky: every_port.is_sticky,
            one_list: every_port.has_one_list,
        }
    }

    /// An object of format 1 has these settings in its driver's text. Returns that text without them.
    pub(super) fn parse(&self, driver: String) -> Result<(String, EveryPort), String> {
        if is_default(self) {
            return Ok(lift_every_port(driver));
        }
        let source_ranges = ranges(&self.source_ranges.join(","))?;
        Ok((driver, EveryPort { source_ranges, is_sticky: self.sticky, has_one_list: self.one_list }))
    }
}

//! What the checkers are shown, besides one observation.

use std::collections::BTreeSet;
use std::path::Path;

use berth_rig::{ApiServer, Sent};

use crate::outside::{Observation, Port, PortState, Trail};
use crate::script::objects::SERVICE_POOL;
use crate::support::*;

/// One round, from rest to rest.
pub struct Change<'a> {
    pub before: &'a Observation,
    pub after: &'a Observation,
    /// The owners that gave up their ports, or asked for others.
    pub freed: BTreeSet<String>,
    /// The pods, Services, routes, claims and pools that users changed so that traffic may have left them.
    pub withdrawn: BTreeSet<String>,
    /// The Services whose source ranges were edited.
    pub listed: BTreeSet<String>,
    /// The owners that named an address at any time.
    pub named_address: BTreeSet<String>,
    /// The balancers that were being drained at any time.
    pub drained: BTreeSet<String>,
    /// Each object that users applied.
    pub applied: Vec<Value>,
    /// Each state that a port was in. Only the rig knows them.
    pub states: BTreeSet<PortState>,
}

impl Change<'_> {
    /// The ports from before that nobody gave Berth a reason to touch.
    pub fn undisturbed_ports(&self) -> Vec<Port<'_>> {
        let mut ports = self.before.ports();
        // One that waited may have been waiting to move.
        let had_its_place = |port: &Port| port.is_ready && condition(port.object, "Moved").is_null();
        let is_drained = |owner: &str| ports.iter().any(|it| it.owner == owner && self.drained.contains(it.balancer));
        let moving: BTreeSet<_> = ports.iter().map(|port| port.owner.clone()).filter(|it| is_drained(it)).collect();
        ports.retain(|port| port.is_constant && had_its_place(port));
        ports.retain(|port| !self.freed.contains(&port.owner) && !moving.contains(&port.owner));
        // On the `service` driver, a new list may need another balancer.
        let may_follow_list = |port: &Port| {
            let target = port.object["spec"]["target"]["name"].as_str().unwrap_or_default();
            let is_edited = self.listed.contains(target) || self.freed.contains(&format!("service/default/{target}"));
            is_edited && port.object["spec"].to_string().contains(SERVICE_POOL)
        };
        ports.retain(|port| !may_follow_list(port));
        ports
    }
}

/// What Berth has said and stored.
pub struct Evidence {
    /// The answer of `who` for each of the observation's ports.
    pub who: Vec<Value>,
    pub events: Vec<Value>,
    pub recorded: Vec<u8>,
    pub output: String,
}

/// A request, with its sender's volume and the cluster as they are at that moment.
pub struct Sending<'a> {
    pub sent: &'a Sent<'a>,
    pub data_dir: &'a Path,
    pub api_server: &'a ApiServer,
    pub trail: &'a Trail,
}

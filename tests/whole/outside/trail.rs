//! Each state that a port has been in, so that a checker can judge moments which no observation saw.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::balancers::Balancers;
use super::observation::name;
use super::ports::grants_of;
use super::provider;
use super::socket::{Listener, Socket};
use crate::support::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortState {
    /// As `berth who` names it.
    pub owner: String,
    pub pool: String,
    pub port: u16,
    pub protocol: String,
    pub source_ranges: Vec<IpNet>,
    pub backends: BTreeSet<String>,
}

impl PortState {
    pub fn admits(&self, client: IpAddr) -> bool {
        self.source_ranges.is_empty() || self.source_ranges.iter().any(|range| range.contains(&client))
    }
}

#[derive(Default)]
pub struct Trail {
    all: BTreeSet<PortState>,
    since_rest: BTreeSet<PortState>,
    /// The backends that each port has had in all its states since [`Self::take_lasting`].
    lasting: BTreeMap<Socket, BTreeSet<String>>,
    /// The owner and the pool of each grant that a copy has had, by the `recordID` of its creation.
    grants: BTreeMap<String, (String, String)>,
}

impl Trail {
    pub fn of<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a PortState> {
        self.all.iter().filter(move |state| state.owner == owner)
    }

    /// The states since this was last asked.
    pub fn take_round(&mut self) -> BTreeSet<PortState> {
        std::mem::take(&mut self.since_rest)
    }

    /// For each port that was written since this was last asked, the backends that it never lacked.
    pub fn take_lasting(&mut self) -> BTreeMap<Socket, BTreeSet<String>> {
        std::mem::take(&mut self.lasting)
    }

    pub fn note_grants(&mut self, copy: &Value) {
        for grant in items(&copy["status"]["grants"]) {
            let id = format!("createLoadBalancer({})", text(&grant["recordID"]));
            self.grants.entry(id).or_insert_with(|| (text(&grant["claim"]), text(&copy["status"]["pool"])));
        }
    }

    /// For a listener of the webhook driver.
    pub fn note_listener(&mut self, socket: Socket, listener: Listener) {
        if let Some((owner, pool)) = self.grants.get(&text(&listener.record_id)).cloned() {
            self.note(owner, pool, socket, listener);
        }
    }

    /// For the ports of the `service` driver.
    pub fn note_services(&mut self, copies: &[&Value], services: &[&Value], slices: &[&Value]) {
        for service in services.iter().filter(|service| provider::is_balancer(service)) {
            let Some(copy) = copies.iter().find(|copy| name(copy) == name(service)) else { continue };
            let mut balancers = Balancers::default();
            provider::add_balancer(&mut balancers, service, slices);
            for (socket, listener) in balancers.listeners {
                let is_its = |granted: &Socket| (granted.port, &granted.protocol) == (socket.port, &socket.protocol);
                if let Some((_, owner)) = grants_of(copy).find(|(granted, _)| is_its(granted)) {
                    self.note(owner, text(&copy["status"]["pool"]), socket, listener);
                }
            }
        }
    }

    fn note(&mut self, owner: String, pool: String, socket: Socket, listener: Listener) {
        let lasting = self.lasting.entry(socket.clone()).or_insert_with(|| listener.backends.clone());
        lasting.retain(|backend| listener.backends.contains(backend));
        let Socket { port, protocol, .. } = socket;
        let Listener { source_ranges, backends, .. } = listener;
        let state = PortState { owner, pool, port, protocol, source_ranges, backends };
        self.since_rest.insert(state.clone());
        self.all.insert(state);
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

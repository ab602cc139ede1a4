//! Ends the flows of a UDP port whose last pod has gone.
//!
//! kube-proxy drops a flow only while its port has some other endpoint. Otherwise a client that keeps sending goes
//! on reaching the old IP, whoever has that next. So for a few seconds the port gets a *dead end*: a ready endpoint
//! at the Service's own cluster IP, on a number that leads nowhere.
//!
//! The slice is the only record of a dead end. After a restart, one that is found there gets its whole time again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use berth_actors::model::{ListenerKey, Protocol};
use tokio::time::Instant;

use super::desired;
use super::objects::{Conditions, Endpoint};
use super::port::Port;
use super::scope::Scope;
use super::slices::Endpoints;
use super::view::BalancerView;

/// kube-proxy applies changes about once a second, and every node's must have seen this one.
const LENGTH: Duration = Duration::from_secs(5);
/// Some proxies bind cluster IPs to the node. No server there answers on this number.
const DISCARD_PORT: u16 = 9;

/// The dead ends in a balancer's slices.
#[derive(Default)]
pub struct DeadEnds {
    /// Each with its end.
    running: BTreeMap<Port, Instant>,
    /// Those that have had their time, until they have left the slices.
    ended: BTreeSet<Port>,
}

impl DeadEnds {
    /// Starts timing the dead ends that are new in the slices, and forgets those that have left them.
    pub fn follow(&mut self, view: &BalancerView, scope: &Scope) {
        let is_dead_end = |port: &Port| view.has_dead_end(*port) && view.listed(*port).is_empty();
        let present: BTreeSet<_> = scope.ports(view).into_iter().filter(is_dead_end).collect();
        self.running.retain(|port, _| present.contains(port));
        self.ended.retain(|port| present.contains(port));
        for port in present.difference(&self.ended) {
            self.running.entry(*port).or_insert_with(|| Instant::now() + LENGTH);
        }
    }

    /// The ports that have one. Every round looks at these.
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.running.keys().chain(&self.ended).copied()
    }

    /// Returns whether any was due. Only this ends one, so that a round and its answers agree on which are running.
    pub fn end_those_due(&mut self) -> bool {
        let now = Instant::now();
        let due: Vec<_> = self.running.extract_if(.., |_, end| *end <= now).map(|(port, _)| port).collect();
        self.ended.extend(&due);
        !due.is_empty()
    }

    /// `None` unless the port has a dead end that must stay for now.
    pub fn end_of(&self, port: Port) -> Option<Instant> {
        self.running.get(&port).copied()
    }

    pub fn next_end(&self) -> Option<Instant> {
        self.running.values().min().copied()
    }
}

/// All that a port's slices hold while it has a dead end. Empty for a Service without a cluster IP.
pub fn endpoints(view: &BalancerView) -> Endpoints {
    let Some((ip, number)) = view.cluster_ip().zip(unused_number(view)) else { return Endpoints::new() };
    let endpoint =
        Endpoint { addresses: vec![ip.to_string()], conditions: Conditions::of(false), ..Endpoint::default() };
    [(SocketAddr::new(ip, number), endpoint)].into()
}

/// One that the pool never grants. If it may grant all, the highest that nobody has.
fn unused_number(view: &BalancerView) -> Option<u16> {
    let entries = view.service().into_iter().flat_map(|(_, service)| &service.ports);
    let listed: BTreeSet<_> = entries.filter_map(desired::socket).map(|port| port.number).collect();
    let is_unused = |number: &u16| {
        !listed.contains(number) && !view.balancer.listeners.contains_key(&ListenerKey::new(*number, Protocol::Udp))
    };
    let highest_first = || (1..=u16::MAX).rev();
    let never_granted =
        [DISCARD_PORT].into_iter().chain(highest_first()).filter(|number| !view.balancer.spec.rules.allows(*number));
    never_granted.chain(highest_first()).find(is_unused)
}

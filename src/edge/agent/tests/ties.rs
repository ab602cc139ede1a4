//! The routes that tie a pod's IP to its device.

use std::time::Duration;

use super::*;
use crate::edge::agent::objects::Pod;
use crate::edge::agent::ties::{Routes, Step, Ties};
use crate::edge::agent::wiring::{Station, Wiring};

const IP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 1, 1));

/// A node whose pods take turns at one IP, and whose kernel does what the agent plans.
struct Node {
    ties: Ties,
    routes: Routes,
    wiring: Wiring,
    now: Instant,
}

/// The pod's device is a port of the bridge `pods`.
fn bridged(name: &str, index: u32) -> Wiring {
    let mac = format!("02:00:00:00:00:{index:02x}");
    Wiring {
        devices: [(name.into(), index), ("other".into(), 99)].into(),
        neighbours: vec![Station { device: "pods".into(), mac: mac.clone(), value: IP }],
        bridged: vec![Station { device: "pods".into(), mac, value: name.into() }],
    }
}

fn routed(name: &str, index: u32) -> Wiring {
    let neighbour = Station { device: name.into(), mac: "02:00:00:00:00:01".into(), value: IP };
    Wiring { devices: [(name.into(), index)].into(), neighbours: vec![neighbour], bridged: Vec::new() }
}

impl Node {
    /// The pod `red` is there, and the agent has had its first turn.
    fn with(wiring: Wiring) -> Self {
        let mut node = Self { ties: Ties::default(), routes: Routes::default(), wiring, now: Instant::now() };
        node.hear_of("red", "first");
        node.turn();
        node
    }

    fn hear_of(&mut self, uid: &str, container: &str) {
        let status = json!({"podIPs": [{"ip": IP}], "containerStatuses": [{"containerID": container}]});
        self.ties.follow(&[(uid.into(), Pod::read(&json!({"status": status})).unwrap())].into(), self.now);
    }

    /// The kernel removes the old device's route with it.
    fn replace_device(&mut self, wiring: Wiring) {
        self.routes.device = None;
        self.wiring = wiring;
    }

    /// One comes every 40 seconds here.
    fn turn(&mut self) -> Option<Step> {
        self.now += Duration::from_secs(40);
        let found = Some((IP, self.routes.clone())).into_iter().filter(|it| it.1 != Routes::default()).collect();
        let wiring = if self.ties.needs_wiring(&found, self.now) { &self.wiring } else { &Wiring::default() };
        let step = self.ties.plan(&found, wiring, self.now).pop()?;
        self.routes = step.wanted.clone();
        Some(step)
    }
}

#[test]
fn an_ip_stays_closed_to_the_next_device_until_the_cluster_tells_of_its_pod() {
    for wire in [bridged, routed] {
        let mut node = Node::with(wire("veth", 7));
        assert_eq!((node.turn(), &node.routes), (None, &Routes::through("veth")));
        node.replace_device(wire("veth", 8));
        node.hear_of("red", "first");
        for _ in 0..10 {
            assert_eq!((node.turn(), &node.routes), (None, &Routes::CLOSED));
        }
        node.hear_of("green", "first");
        assert!(node.turn().unwrap().ends_flows && node.routes == Routes::through("veth"));
        node.ties.follow(&BTreeMap::new(), node.now);
        assert!(node.ties.is_check_due(node.now) && node.turn().unwrap().wanted == Routes::default());
    }
}

#[test]
fn a_pod_is_followed_to_its_new_sandbox_and_keeps_its_flows_if_only_a_container_is_new() {
    let mut node = Node::with(bridged("old", 7));
    node.hear_of("red", "second");
    assert_eq!(node.turn(), None);
    node.replace_device(bridged("new", 8));
    node.hear_of("red", "third");
    assert!(node.turn().unwrap().ends_flows && node.routes == Routes::through("new"));
}

#[test]
fn a_pod_that_outlasts_its_device_in_a_cluster_that_the_agent_hears_is_sought_again() {
    let mut node = Node::with(bridged("old", 7));
    node.replace_device(bridged("new", 8));
    for _ in 0..3 {
        assert_eq!(node.turn(), None);
        node.ties.note_news(node.now);
    }
    assert_eq!(node.turn().unwrap().wanted, Routes::through("new"));
}

#[test]
fn a_pod_without_a_device_of_its_own_gets_no_barrier() {
    let on_shared_device = Wiring { devices: BTreeMap::new(), ..routed("ipvlan", 7) };
    let at_old_hardware_address = Wiring { bridged: bridged("veth", 8).bridged, ..bridged("veth", 7) };
    for wiring in [on_shared_device, at_old_hardware_address, Wiring::default()] {
        let mut node = Node::with(wiring);
        assert_eq!(node.routes, Routes::default());
        node.wiring = bridged("veth", 8);
        assert_eq!(node.turn().unwrap().wanted, Routes::through("veth"));
    }

    let on_host = json!({"spec": {"hostNetwork": true}, "status": {"podIPs": [{"ip": IP}]}});
    let mut node = Node::with(routed("uplink", 2));
    node.ties.follow(&[("host".into(), Pod::read(&on_host).unwrap())].into(), node.now);
    assert_eq!(node.turn().unwrap().wanted, Routes::default());
}

#[test]
fn a_device_that_takes_no_route_leaves_its_pod_open() {
    let mut node = Node::with(bridged("old", 7));
    node.replace_device(bridged("new", 8));
    node.hear_of("green", "first");
    let step = node.turn().unwrap();
    node.ties.note_failure(&step, node.now);
    assert!(node.ties.is_check_due(node.now));
    let next = node.ties.plan(&[(IP, Routes::CLOSED)].into(), &Wiring::default(), node.now);
    assert_eq!(next[0].wanted, Routes::default());
}

#[test]
fn routes_that_something_removes_are_put_back_and_no_flow_ends() {
    let mut node = Node::with(bridged("veth", 7));
    for left in [Routes::default(), Routes::CLOSED] {
        node.routes = left;
        assert!(!node.turn().unwrap().ends_flows && node.routes == Routes::through("veth"));
    }
}

#[test]
fn an_agent_that_starts_leaves_a_tie_as_it_is_even_if_the_node_has_forgotten_the_neighbour() {
    let mut node = Node::with(bridged("veth", 7));
    node.wiring.neighbours.clear();
    node.ties = Ties::default();
    node.hear_of("red", "first");
    assert_eq!(node.turn(), None);
    node.replace_device(bridged("next", 8));
    assert_eq!((node.turn(), node.routes), (None, Routes::CLOSED));
}

//! What the kernel should hold, worked out without a kernel.

mod arrivals;
mod ties;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use berth_actors::model::Protocol;
use clap::Parser;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::edge::agent::args::Network;
use crate::edge::agent::flows::{Flow, Judge};
use crate::edge::agent::mesh::Mesh;
use crate::edge::agent::objects::{Kept, Objects, PortName};
use crate::edge::agent::peers::{Peers, Reply};
use crate::edge::agent::ports::Facts;
use crate::edge::agent::rules::{Frame, Table};
use crate::edge::agent::watches::{Change, Stale, Update};

const DOOR: &str = "203.0.113.1:7000";
const OFFICE: &str = "198.51.100.0/24";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    network: Network,
}

/// The agent of `node-1`, with `node-2` and `node-3` beside it.
struct Agent {
    objects: Objects,
    stale: Stale,
    mesh: Mesh,
    unreachable: BTreeSet<u32>,
    vacated: BTreeSet<IpAddr>,
    table: Table,
}

fn one<T: Kept>(object: Value) -> Update<T> {
    Update::One(T::key(&object).unwrap().to_owned(), T::read(&object))
}

fn node(number: u8) -> Value {
    let addresses = json!([{"type": "InternalIP", "address": format!("192.0.2.{number}")}]);
    let status = json!({"addresses": addresses, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": format!("node-{number}")}, "status": status})
}

/// Its IP is `10.0.NODE.HOST`, which is also its UID.
fn pod(ip: &str, phase: &str) -> Change {
    Change::Pods(one(json!({"metadata": {"uid": ip}, "status": {"phase": phase, "podIPs": [{"ip": ip}]}})))
}

fn service(numbers: impl IntoIterator<Item = u16>) -> Change {
    let port = |it: u16| json!({"name": format!("tcp-{it}"), "protocol": "TCP", "port": it, "nodePort": it + 23000});
    let spec = json!({"clusterIP": "10.96.0.1", "ports": numbers.into_iter().map(port).collect::<Vec<_>>()});
    let status = json!({"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}});
    Change::Services(one(json!({"metadata": {"name": "edge-1"}, "spec": spec, "status": status})))
}

/// `name` is such as `tcp-7000-1`. With `null` for `terms`, kube-proxy carries it.
fn slice(name: &str, pods: &[&str], terms: Value) -> Change {
    let annotation = terms.as_object().map(|more| {
        let mut terms = json!({"claim": "service/shop/db", "sourceRanges": ""});
        terms.as_object_mut().unwrap().extend(more.clone());
        terms.to_string()
    });
    let endpoint = |ip: &&str| {
        let node = format!("node-{}", ip.split('.').nth(2).unwrap());
        json!({"addresses": [ip], "nodeName": node, "targetRef": {"uid": ip}})
    };
    let metadata = json!({
        "name": format!("edge-1-{name}"), "labels": {"kubernetes.io/service-name": "edge-1"},
        "annotations": {"berth.dev/agent": annotation},
    });
    let (ports, endpoints) =
        (json!([{"name": name[..8], "port": 5432}]), pods.iter().map(endpoint).collect::<Vec<_>>());
    Change::Slices(one(json!({"metadata": metadata, "ports": ports, "endpoints": endpoints})))
}

impl Agent {
    fn new() -> Self {
        let network = Flags::parse_from([""]).network;
        let (mut objects, mut stale) = (Objects::default(), Stale::default());
        (1..=3).for_each(|number| Change::Nodes(one(node(number))).apply(&mut objects, &mut stale));
        service([7000, 7001]).apply(&mut objects, &mut stale);
        let mesh = Mesh::of("node-1", &objects.nodes, &BTreeMap::new(), &network).unwrap();
        let table = Table::new(Frame { table: "t", network, address: mesh.address, mtu: 1500 });
        Self { objects, stale, mesh, unreachable: BTreeSet::new(), vacated: BTreeSet::new(), table }
    }

    /// Returns the script for `nft`.
    fn see(&mut self, changes: impl IntoIterator<Item = Change>) -> String {
        changes.into_iter().for_each(|change| change.apply(&mut self.objects, &mut self.stale));
        let facts = Facts { objects: &self.objects, mesh: &self.mesh, unreachable: &self.unreachable };
        let ports = std::mem::take(&mut self.stale.ports).into_iter().map(|name| (name.clone(), facts.port(&name)));
        self.table.set_ports(&ports.collect::<Vec<_>>())
    }

    /// The IP in each slot of port 7000.
    fn slots(&self) -> Vec<String> {
        let port = self.table.index.get(&PortName { service: "edge-1".into(), port: "tcp-7000".into() }).unwrap();
        port.slots().iter().map(|backend| backend.ip().to_string()).collect()
    }

    fn ends(&self, client: &str, door: &str, pod: &str, mark: u32) -> bool {
        let socket = |ip: &str, port| SocketAddr::new(ip.parse().unwrap(), port);
        let (client, door, backend) = (socket(client, 50000), door.parse().unwrap(), socket(pod, 5432));
        let (network, pods) = (&self.table.frame.network, &self.objects.pods.values().map(|pod| pod.ips[0]).collect());
        let vacated = &self.vacated;
        let judge =
            Judge { index: &self.table.index, mesh: &self.mesh, network, pods, vacated, closed: &BTreeSet::new() };
        judge.must_end(&Flow { protocol: Protocol::Tcp, client, door, backend, mark })
    }
}

#[test]
fn a_change_writes_the_same_few_elements_however_many_ports_there_are() {
    let scripts = [2, 1000].map(|count| {
        let mut agent = Agent::new();
        let slices = (7000..7000 + count).map(|it| slice(&format!("tcp-{it}"), &["10.0.2.1"], json!({})));
        agent.see(slices.chain([service(7000..7000 + count)]));
        assert_eq!(agent.see([slice("tcp-7000", &["10.0.2.1"], json!({})), service(7000..7000 + count)]), "");
        agent.see([slice("tcp-7000", &["10.0.3.1"], json!({}))])
    });
    assert_eq!(scripts[0], scripts[1]);
    assert!(scripts[0].contains("203.0.113.1 . 7000 . 0 : 10.0.3.1 . 5432") && !scripts[0].contains("sent4"));
}

#[test]
fn a_chain_stays_for_as_long_as_a_port_uses_it() {
    let mut agent = Agent::new();
    let listed = |name| slice(name, &["10.0.2.1"], json!({"sourceRanges": OFFICE}));
    assert_eq!(agent.see([listed("tcp-7000"), listed("tcp-7001")]).matches("chain list_").count(), 1);
    assert!(!agent.see([service([7001])]).contains("chain"));
    assert_eq!(agent.see([service([])]).matches("delete chain").count(), 3);
}

#[test]
fn slots_follow_weights_and_prefer_pods_that_stay_and_can_be_reached() {
    let mut agent = Agent::new();
    let pods = ["10.0.2.1", "10.0.3.1"];
    agent.see([slice("tcp-7000", &pods, json!({"weights": {"10.0.2.1": 30, "10.0.3.1": 10}}))]);
    assert_eq!(agent.slots(), [pods[0], pods[0], pods[0], pods[1]]);
    agent.see([slice("tcp-7000", &pods, json!({"terminating": [pods[0]]}))]);
    assert_eq!(agent.slots(), [pods[1]]);
    agent.unreachable.insert(agent.mesh.peers["node-3"].number);
    agent.see([slice("tcp-7000", &pods, json!({"terminating": [pods[0]], "sticky": true}))]);
    assert_eq!(agent.slots(), [pods[0]]);
    agent.see([slice("tcp-7000", &pods, json!({"weights": {"10.0.2.1": 0}}))]);
    assert_eq!(agent.slots(), [pods[1]]);
}

#[test]
fn a_pod_of_this_node_is_a_backend_only_while_it_has_its_address() {
    let mut agent = Agent::new();
    agent.see([slice("tcp-7000", &["10.0.1.1"], json!({}))]);
    assert_eq!(agent.slots(), [""; 0]);
    assert!(agent.see([pod("10.0.1.1", "Running")]).contains("add element inet t backends4"));
    assert!(!agent.ends("192.0.2.100", "10.0.1.1:5432", "10.0.1.1", 3));
    assert!(agent.see([pod("10.0.1.1", "Failed")]).contains("delete element inet t backends4"));
    assert!(
        agent.ends("192.0.2.100", "10.0.1.1:5432", "10.0.1.1", 3) && agent.ends("192.0.2.100", DOOR, "10.0.1.1", 1)
    );
}

#[test]
fn every_flow_of_the_agents_to_an_ip_that_has_another_sandbox_ends() {
    let mut agent = Agent::new();
    let pods = ["10.0.1.1", "10.0.1.2"];
    agent.see([pod(pods[0], "Running"), pod(pods[1], "Running"), slice("tcp-7000", &pods, json!({}))]);
    agent.vacated.insert(pods[0].parse().unwrap());
    for (pod, ends) in [(pods[0], true), (pods[1], false)] {
        assert_eq!(agent.ends("192.0.2.100", DOOR, pod, 1), ends);
        assert_eq!(agent.ends("192.0.2.100", &format!("{pod}:5432"), pod, 3), ends);
        assert!(!agent.ends("10.0.2.1", &format!("{pod}:5432"), pod, 0));
    }
}

#[test]
fn a_pod_that_is_no_longer_a_backend_keeps_its_connections_unless_the_list_excludes_them() {
    let mut agent = Agent::new();
    agent.see([pod("10.0.1.1", "Running"), slice("tcp-7000", &[], json!({"sourceRanges": OFFICE}))]);
    for (door, pod, mark) in [(DOOR, "10.0.1.1", 1), (DOOR, "10.0.2.1", 3), ("10.0.1.1:5432", "10.0.1.1", 3)] {
        assert!(!agent.ends("198.51.100.7", door, pod, mark), "{door} {pod}");
    }
    assert!(agent.ends("192.0.2.100", DOOR, "10.0.2.1", 3));
}

#[test]
fn the_narrowest_ranges_hold_while_an_edit_goes_through_the_slices() {
    let mut agent = Agent::new();
    agent.see([slice("tcp-7000", &["10.0.2.1"], json!({})), slice("tcp-7000-1", &[], json!({"sourceRanges": OFFICE}))]);
    for door in [DOOR, "10.96.0.1:7000", "192.0.2.1:30000", "192.0.2.3:30000"] {
        for mark in [0, 3] {
            assert!(agent.ends("192.0.2.100", door, "10.0.2.1", mark), "{door}");
            assert!(!agent.ends("198.51.100.7", door, "10.0.2.1", mark), "{door}");
        }
    }
}

#[test]
fn a_port_that_goes_back_to_kube_proxy_loses_its_rules_and_keeps_its_flows() {
    let mut agent = Agent::new();
    agent.see([slice("tcp-7000", &["10.0.2.1"], json!({}))]);
    let script = agent.see([slice("tcp-7000", &["10.0.2.1"], Value::Null)]);
    assert!(script.contains("delete element inet t picks4") && !script.contains("add element"));
    assert!(!agent.ends("192.0.2.100", DOOR, "10.0.2.1", 3));
    agent.see([service([])]);
    assert!(agent.ends("192.0.2.100", DOOR, "10.0.2.1", 3));
    assert!(!agent.ends("192.0.2.100", DOOR, "10.0.2.1", 0) && !agent.ends("10.0.1.1", "10.0.2.1:5432", "10.0.2.1", 0));
}

#[test]
fn a_slice_with_terms_that_cannot_be_read_leads_nowhere() {
    let mut agent = Agent::new();
    assert_eq!(agent.see([slice("tcp-7000", &["10.0.2.1"], json!({"sourceRanges": "}; flush ruleset"}))]), "");
}

#[test]
fn a_peer_keeps_its_number_and_a_new_one_does_not_get_the_last_that_was_freed() {
    let Agent { mut objects, mut stale, mesh, table, .. } = Agent::new();
    Change::Nodes(Update::One("node-2".into(), None)).apply(&mut objects, &mut stale);
    Change::Nodes(one(node(0))).apply(&mut objects, &mut stale);
    let next = Mesh::of("node-1", &objects.nodes, &mesh.numbers(), &table.frame.network).unwrap();
    assert_eq!(next.peers["node-3"], mesh.peers["node-3"]);
    assert!(mesh.peers.values().all(|old| old.number != next.peers["node-0"].number));
}

#[test]
fn a_peer_whose_agent_is_silent_is_outdated_and_still_reachable() {
    let (mesh, mut peers) = (Agent::new().mesh, Peers::default());
    let [second, third] = ["node-2", "node-3"].map(|name| mesh.peers[name].number);
    peers.follow(&mesh);
    assert!(!peers.does_tunnel_work(&mesh));
    for _ in 0..3 {
        assert!(peers.outdated(Instant::now()).is_empty() && peers.unreachable().is_empty());
        peers.note(second, Reply::OfKernel, Instant::now());
        peers.note(third, Reply::None, Instant::now());
    }
    assert!(peers.outdated(Instant::now()).into_keys().eq([second, third]) && peers.unreachable() == [third].into());
    assert!(peers.does_tunnel_work(&mesh));
}

#[test]
fn a_second_node_that_joins_does_not_make_the_first_ones_tunnel_count_as_broken() {
    let (mesh, mut peers) = (Agent::new().mesh, Peers::default());
    peers.follow(&Mesh { peers: BTreeMap::new(), ..mesh.clone() });
    peers.follow(&mesh);
    assert!(peers.does_tunnel_work(&mesh));
}

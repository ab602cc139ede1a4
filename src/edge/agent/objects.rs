//! What the agent keeps of the objects that it watches.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::{Protocol, SourceRanges};
use serde_json::Value;

use super::contract::{TERMS_ANNOTATION, Terms};

/// Each by its name, but pods by their UID.
#[derive(Default)]
pub struct Objects {
    pub nodes: BTreeMap<String, Node>,
    pub pods: BTreeMap<String, Pod>,
    pub services: BTreeMap<String, Service>,
    pub slices: BTreeMap<String, Slice>,
}

pub trait Kept: PartialEq + Sized {
    /// `None` for an object that is of no use.
    fn read(object: &Value) -> Option<Self>;

    fn key(object: &Value) -> Option<&str> {
        object["metadata"]["name"].as_str()
    }
}

#[derive(Debug, PartialEq)]
pub struct Node {
    /// The internal ones come first.
    pub addresses: Vec<IpAddr>,
    /// It is ready, and can run an agent.
    pub is_live: bool,
}

/// A pod of this node that has its addresses. One that has ended has lost them.
#[derive(Debug, PartialEq)]
pub struct Pod {
    pub ips: Vec<IpAddr>,
    pub is_on_host_network: bool,
    /// Their IDs. A pod whose sandbox is made again gets new ones.
    pub containers: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Service {
    /// The balancer's, and the cluster IP.
    pub addresses: Vec<IpAddr>,
    pub is_ipv4: bool,
    /// What kube-proxy enforces.
    pub ranges: SourceRanges,
    pub ports: BTreeMap<Arc<str>, ServicePort>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServicePort {
    pub protocol: Protocol,
    pub number: u16,
    pub node_port: Option<u16>,
}

/// A port of a Service, by the names of both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortName {
    pub service: Arc<str>,
    pub port: Arc<str>,
}

#[derive(Debug, PartialEq)]
pub struct Slice {
    pub of: PortName,
    /// `None` while kube-proxy carries the port.
    pub terms: Option<Box<Terms>>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// Its node's name and its UID. `None` outside the cluster.
    pub pod: Option<(Box<str>, Box<str>)>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ip(text: &Value) -> Option<IpAddr> {
    text.as_str()?.parse().ok()
}

fn port(number: &Value) -> Option<u16> {
    number.as_u64()?.try_into().ok()
}

impl Kept for Node {
    fn read(node: &Value) -> Option<Self> {
        let status = &node["status"];
        let is_ready = items(&status["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
        let of = |kind| items(&status["addresses"]).filter(move |entry| entry["type"] == kind);
        Some(Self {
            addresses: of("InternalIP").chain(of("ExternalIP")).filter_map(|entry| ip(&entry["address"])).collect(),
            is_live: is_ready && node["metadata"]["labels"]["kubernetes.io/os"].as_str().is_none_or(|it| it == "linux"),
        })
    }
}

impl Kept for Pod {
    fn read(pod: &Value) -> Option<Self> {
        let status = &pod["status"];
        let ips: Vec<_> = items(&status["podIPs"]).filter_map(|entry| ip(&entry["ip"])).collect();
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let containers = items(&status["containerStatuses"]).filter_map(|entry| entry["containerID"].as_str());
        (!has_ended && !ips.is_empty()).then(|| Self {
            ips,
            is_on_host_network: pod["spec"]["hostNetwork"] == true,
            containers: containers.map(str::to_owned).collect(),
        })
    }

    fn key(pod: &Value) -> Option<&str> {
        pod["metadata"]["uid"].as_str()
    }
}

impl Pod {
    /// The IPs that can pass to another pod.
    pub fn own_ips(&self) -> &[IpAddr] {
        if self.is_on_host_network { &[] } else { &self.ips }
    }
}

impl Kept for Service {
    fn read(service: &Value) -> Option<Self> {
        let spec = &service["spec"];
        let cluster_ip = ip(&spec["clusterIP"])?;
        // Traffic for an address in the mode Proxy has to pass through the balancer.
        let ingress = items(&service["status"]["loadBalancer"]["ingress"]).filter(|entry| entry["ipMode"] != "Proxy");
        let mut addresses: Vec<_> = ingress.filter_map(|entry| ip(&entry["ip"])).chain([cluster_ip]).collect();
        addresses.retain(|address| address.is_ipv4() == cluster_ip.is_ipv4());
        let ranges = items(&spec["loadBalancerSourceRanges"]).filter_map(|range| range.as_str()?.trim().parse().ok());
        let ports = items(&spec["ports"]).filter_map(|entry| {
            let (protocol, number) = (entry["protocol"].as_str()?.parse().ok()?, port(&entry["port"])?);
            Some((
                entry["name"].as_str()?.into(),
                ServicePort { protocol, number, node_port: port(&entry["nodePort"]) },
            ))
        });
        Some(Self {
            addresses,
            is_ipv4: cluster_ip.is_ipv4(),
            ranges: SourceRanges(ranges.collect()),
            ports: ports.collect(),
        })
    }
}

impl Kept for Slice {
    /// One whose terms cannot be read leads nowhere.
    fn read(slice: &Value) -> Option<Self> {
        let (metadata, first) = (&slice["metadata"], &slice["ports"][0]);
        let service = metadata["labels"]["kubernetes.io/service-name"].as_str()?.into();
        let number = port(&first["port"])?;
        let terms = metadata["annotations"][TERMS_ANNOTATION].as_str().map(serde_json::from_str).transpose().ok()?;
        let endpoints = items(&slice["endpoints"]).filter_map(|endpoint| {
            let node = endpoint["nodeName"].as_str().unwrap_or_default();
            Some(Endpoint {
                address: SocketAddr::new(ip(&endpoint["addresses"][0])?, number),
                pod: endpoint["targetRef"]["uid"].as_str().map(|uid| (node.into(), uid.into())),
            })
        });
        Some(Self {
            of: PortName { service, port: first["name"].as_str()?.into() },
            terms,
            endpoints: endpoints.collect(),
        })
    }
}

impl Objects {
    /// The slices of a port. Berth starts their names with the Service's and the port's.
    pub fn slices_of<'a>(&'a self, name: &'a PortName) -> impl Iterator<Item = &'a Slice> {
        let first = format!("{}-{}", name.service, name.port);
        // The others add a hyphen and a number, and a full stop sorts just after a hyphen.
        let end = format!("{first}.");
        self.slices.range(first..end).map(|(_, slice)| slice).filter(move |slice| slice.of == *name)
    }
}

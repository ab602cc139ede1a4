//! kube-proxy's part: every node answers on every Service's node ports.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::runtime::reflector::{self, ObjectRef, Store};

use super::server::{Protocol, Responder, Server};
use super::{Cluster, Complaints, RETRY_PAUSE, watch};

/// One Service's port on one node.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NodePort {
    service: ObjectRef<Service>,
    node: String,
    protocol: Protocol,
    address: SocketAddr,
}

pub(super) async fn run(cluster: Arc<Cluster>) {
    let (services, mut writer) = reflector::store();
    // In batches, since each pass looks at every Service.
    let mut batches = pin!(watch::<Service>(&cluster.client).ready_chunks(1024));
    let mut servers = HashMap::new();
    let mut complaints = Complaints::default();
    let mut must_retry = false;
    loop {
        tokio::select! {
            Some(events) = batches.next() => events.iter().for_each(|event| writer.apply_watcher_event(event)),
            () = tokio::time::sleep(RETRY_PAUSE), if must_retry => {}
            else => return,
        }
        let wanted: HashSet<_> = services.state().iter().flat_map(|service| node_ports(&cluster, service)).collect();
        servers.retain(|port, _| wanted.contains(port));
        must_retry = false;
        for port in wanted {
            if servers.contains_key(&port) {
                continue;
            }
            match Server::bind(port.protocol, port.address, responder(&cluster, &services, port.clone())) {
                Ok(server) => drop(servers.insert(port, server)),
                Err(error) => {
                    complaints.report(format!("{}: {error:#}", port.service));
                    must_retry = true;
                }
            }
        }
    }
}

fn node_ports(cluster: &Cluster, service: &Service) -> Vec<NodePort> {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    ports
        .filter_map(|port| Some((Protocol::parse(port.protocol.as_deref())?, u16::try_from(port.node_port?).ok()?)))
        .flat_map(|(protocol, port)| {
            cluster.nodes.iter().map(move |(node, &address)| NodePort {
                service: ObjectRef::from_obj(service),
                node: node.clone(),
                protocol,
                address: (address, port).into(),
            })
        })
        .collect()
}

/// Answers as each of the Service's ready pods in turn.
fn responder(cluster: &Arc<Cluster>, services: &Store<Service>, port: NodePort) -> Responder {
    let (cluster, services, turn) = (cluster.clone(), services.clone(), AtomicUsize::new(0));
    Arc::new(move || {
        let service = services.get(&port.service)?;
        let ready_pods = cluster.ready_pods.lock();
        let backends: Vec<_> = ready_pods.values().filter(|pod| is_backend(&service, pod, &port.node)).collect();
        let chosen = turn.fetch_add(1, Ordering::Relaxed).checked_rem(backends.len())?;
        Some(backends[chosen].name_any())
    })
}

fn is_backend(service: &Service, pod: &Pod, node: &str) -> bool {
    let Some(spec) = &service.spec else { return false };
    let Some(selector) = spec.selector.as_ref().filter(|selector| !selector.is_empty()) else {
        return false;
    };
    let is_local = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(node);
    pod.metadata.namespace == service.metadata.namespace
        && selector.iter().all(|(key, value)| pod.labels().get(key) == Some(value))
        && (is_local || spec.external_traffic_policy.as_deref() != Some("Local"))
}

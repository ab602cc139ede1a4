//! A stand-in for the kubelet, the scheduler and kube-proxy, whose pods are sockets in this process.

mod node_ports;
mod pod;
mod server;
mod status;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use self::pod::Worker;
use crate::Subnet;

/// Set this annotation to `"false"` on a pod to make its containers unready.
pub const READY_ANNOTATION: &str = "sandbox.berth.dev/ready";

const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CONCURRENT_REQUESTS: usize = 16;

/// Runs the cluster's pods and node ports until it is dropped.
///
/// Pods go to the nodes in turn; set `spec.nodeName` to choose. A pod on any other node is left alone.
#[derive(Debug)]
pub struct Kubelet {
    _tasks: Vec<Task>,
}

impl Kubelet {
    /// Registers Ready nodes named `node-0`, `node-1` and so on, at `subnet.node(0)`, `subnet.node(1)` and so on.
    pub async fn start(client: Client, subnet: &Subnet, nodes: u8) -> Result<Self> {
        // Every port of every pod is a file descriptor, and the usual limit is 1024.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));

        let cluster = Cluster::register(client, subnet, nodes).await?;
        let cluster = Arc::new(Cluster { has_sockets: true, ..cluster });
        Ok(Self { _tasks: vec![Task::spawn(run_pods(cluster.clone())), Task::spawn(node_ports::run(cluster))] })
    }

    /// As [`start`](Self::start), but no pod or node port answers. It suits a runtime that has no I/O.
    pub async fn start_without_sockets(client: Client, subnet: &Subnet, nodes: u8) -> Result<Self> {
        let cluster = Cluster::register(client, subnet, nodes).await?;
        Ok(Self { _tasks: vec![Task::spawn(run_pods(Arc::new(cluster)))] })
    }
}

/// What the kubelet's tasks share.
struct Cluster {
    client: Client,
    subnet: Subnet,
    nodes: BTreeMap<String, Ipv4Addr>,
    has_sockets: bool,
    pods_scheduled: AtomicUsize,
    /// By UID: the pods that node ports answer for.
    ready_pods: Mutex<BTreeMap<String, Arc<Pod>>>,
    /// Keeps a burst of pods from opening a connection each.
    requests: Semaphore,
}

impl Cluster {
    async fn register(client: Client, subnet: &Subnet, nodes: u8) -> Result<Self> {
        ensure!(nodes > 0, "the kubelet needs at least one node");
        let nodes: BTreeMap<_, _> = (0..nodes).map(|index| (format!("node-{index}"), subnet.node(index))).collect();
        for (name, &address) in &nodes {
            register(&client, name, address).await.with_context(|| format!("cannot register the node {name}"))?;
        }
        Ok(Self {
            client,
            subnet: subnet.clone(),
            nodes,
            has_sockets: false,
            pods_scheduled: AtomicUsize::new(0),
            ready_pods: Mutex::default(),
            requests: Semaphore::new(CONCURRENT_REQUESTS),
        })
    }

    fn next_node(&self) -> Option<&String> {
        self.nodes.keys().nth(self.pods_scheduled.fetch_add(1, Ordering::Relaxed) % self.nodes.len())
    }
}

async fn register(client: &Client, name: &str, address: Ipv4Addr) -> Result<()> {
    let now = Timestamp::now();
    let node: Node = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": now}],
        },
    }))?;
    let api = Api::<Node>::all(client.clone());
    match api.create(&Default::default(), &node).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            api.patch_status(name, &Default::default(), &Patch::Merge(&node)).await?
        }
        outcome => outcome?,
    };
    Ok(())
}

/// Keeps one worker for each pod.
async fn run_pods(cluster: Arc<Cluster>) {
    let mut workers: HashMap<String, Worker> = HashMap::new();
    let mut listed = HashSet::new();
    let mut events = pin!(watch::<Pod>(&cluster.client));
    while let Some(event) = events.next().await {
        if let Event::InitApply(pod) = &event {
            listed.insert(uid(pod));
        }
        match event {
            Event::Apply(pod) | Event::InitApply(pod) => match workers.get(&uid(&pod)) {
                Some(worker) => worker.update(pod),
                None => drop(workers.insert(uid(&pod), Worker::spawn(cluster.clone(), pod))),
            },
            Event::Delete(pod) => drop(workers.remove(&uid(&pod))),
            Event::Init => listed.clear(),
            Event::InitDone => workers.retain(|uid, _| listed.contains(uid)),
        }
    }
}

fn uid(pod: &Pod) -> String {
    pod.uid().unwrap_or_default()
}

/// Watches a kind in all namespaces. Retries do not back off, so a restarted API server is found at once.
fn watch<K>(client: &Client) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher::watcher(Api::all(client.clone()), watcher::Config::default()).filter_map(|event| async {
        if event.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        event.ok()
    })
}

/// A task that is aborted on drop.
#[derive(Debug)]
struct Task(JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Tells the user of a problem once, however often it is retried.
#[derive(Default)]
struct Complaints(HashSet<String>);

impl Complaints {
    fn report(&mut self, problem: String) {
        if !self.0.contains(&problem) {
            eprintln!("kubelet: {problem}");
            self.0.insert(problem);
        }
    }
}

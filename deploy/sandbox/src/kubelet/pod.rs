//! The life of one pod: scheduled, served, reported and finally deleted.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::server::{Protocol, Responder, Server};
use super::status::Report;
use super::{Cluster, Complaints, RETRY_PAUSE, Task, uid};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

/// Runs one pod until dropped.
pub(super) struct Worker {
    updates: watch::Sender<Arc<Pod>>,
    _task: Task,
}

impl Worker {
    pub(super) fn spawn(cluster: Arc<Cluster>, pod: Pod) -> Self {
        let runtime = Runtime {
            api: Api::namespaced(cluster.client.clone(), &pod.namespace().unwrap_or_default()),
            cluster,
            name: pod.name_any(),
            uid: uid(&pod),
            address: None,
            servers: None,
            terminating_since: None,
            complaints: Complaints::default(),
        };
        let (updates, receiver) = watch::channel(Arc::new(pod));
        Self { updates, _task: Task::spawn(runtime.run(receiver)) }
    }

    pub(super) fn update(&self, pod: Pod) {
        self.updates.send_replace(Arc::new(pod));
    }
}

struct Runtime {
    cluster: Arc<Cluster>,
    api: Api<Pod>,
    name: String,
    uid: String,
    address: Option<Ipv4Addr>,
    servers: Option<Vec<Server>>,
    terminating_since: Option<Instant>,
    complaints: Complaints,
}

impl Runtime {
    async fn run(mut self, mut updates: watch::Receiver<Arc<Pod>>) {
        loop {
            let pod = updates.borrow_and_update().clone();
            let wake_at = self.sync(&pod).await.unwrap_or_else(|error| {
                if !is_outage(&error) {
                    self.complaints.report(format!("pod {}: {error:#}", self.name));
                }
                Some(Instant::now() + RETRY_PAUSE)
            });
            tokio::select! {
                Ok(()) = updates.changed() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                else => return,
            }
        }
    }

    /// Takes the pod's next step, and returns when to look again even if the pod does not change.
    async fn sync(&mut self, pod: &Arc<Pod>) -> Result<Option<Instant>> {
        let spec = pod.spec.as_ref().context("it has no spec")?;
        let Some(node) = &spec.node_name else {
            if spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty) && pod.metadata.deletion_timestamp.is_none() {
                self.schedule().await?;
            }
            return Ok(None);
        };
        let Some(&node_address) = self.cluster.nodes.get(node) else { return Ok(None) };
        if pod.metadata.deletion_timestamp.is_some() {
            return self.terminate(pod, spec).await;
        }
        let status = pod.status.as_ref();
        if matches!(status.and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed")) {
            self.withdraw();
            self.servers = None;
            return Ok(None);
        }

        // A pod keeps the address that an earlier kubelet on this subnet gave it.
        let subnet = &self.cluster.subnet;
        let earlier = status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()).filter(|&ip| subnet.contains(ip));
        let address = *self.address.get_or_insert_with(|| earlier.unwrap_or_else(|| subnet.next_pod()));
        let started = self.serve(spec, address);
        let report = Report::new(pod, address, node_address, started.as_ref().err());
        if report.is_ready() {
            self.cluster.ready_pods.lock().insert(self.uid.clone(), pod.clone());
        } else {
            self.withdraw();
        }
        if let Some(status) = report.changes() {
            let patch = Patch::Strategic(json!({"metadata": {"uid": self.uid}, "status": status}));
            self.request(self.api.patch_status(&self.name, &Default::default(), &patch)).await?;
        }
        started.map(|()| None)
    }

    async fn schedule(&self) -> Result<()> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": self.name, "uid": self.uid},
            "target": {"kind": "Node", "name": self.cluster.next_node()},
        });
        self.request(self.api.create_subresource::<_, Value>("binding", &self.name, &Default::default(), &binding))
            .await
    }

    fn serve(&mut self, spec: &PodSpec, address: Ipv4Addr) -> Result<()> {
        if self.servers.is_some() {
            return Ok(());
        }
        let declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        let ports: BTreeSet<_> = declared
            .filter_map(|port| Some((Protocol::parse(port.protocol.as_deref())?, port.container_port.try_into().ok()?)))
            .collect();
        let name = self.name.clone();
        let responder: Responder = Arc::new(move || Some(name.clone()));
        let bind = |(protocol, port)| Server::bind(protocol, (address, port).into(), responder.clone());
        let servers = if self.cluster.has_sockets { ports.into_iter().map(bind).collect() } else { Ok(Vec::new()) };
        self.servers = Some(servers?);
        Ok(())
    }

    async fn terminate(&mut self, pod: &Pod, spec: &PodSpec) -> Result<Option<Instant>> {
        self.withdraw();
        let sleep = spec.containers.iter().filter_map(pre_stop_seconds).max().unwrap_or(0);
        let seconds = sleep.min(pod.metadata.deletion_grace_period_seconds.unwrap_or(0)).clamp(0, u32::MAX.into());
        let since = *self.terminating_since.get_or_insert_with(Instant::now);
        let stop_at = since + Duration::from_secs(seconds.unsigned_abs());
        if self.servers.is_some() && Instant::now() < stop_at {
            return Ok(Some(stop_at));
        }
        self.servers = None;
        let preconditions = Preconditions { uid: Some(self.uid.clone()), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(preconditions);
        self.request(self.api.delete(&self.name, &at_once)).await?;
        Ok(None)
    }

    /// Takes the pod out of its Services' node ports.
    fn withdraw(&self) {
        self.cluster.ready_pods.lock().remove(&self.uid);
    }

    async fn request<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<()> {
        let _permit = self.cluster.requests.acquire().await?;
        match timeout(REQUEST_DEADLINE, request).await? {
            // The pod has changed, and the watch is about to say how.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.withdraw();
    }
}

fn pre_stop_seconds(container: &Container) -> Option<i64> {
    Some(container.lifecycle.as_ref()?.pre_stop.as_ref()?.sleep.as_ref()?.seconds)
}

/// Tests stop the API server on purpose, so failing to reach it is not worth a message.
fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Service(_) | kube::Error::HyperError(_)))
}

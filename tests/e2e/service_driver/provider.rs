//! A provider as kubernetes/cloud-provider's controller behaves: its Events, their ration and its retries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;

const SYNC: Duration = Duration::from_secs(2);
const RATION: u32 = 25;

#[derive(Default)]
pub struct Cloud {
    /// The names of the ports that it serves.
    pub ports: BTreeSet<String>,
    /// It refuses a Service that has a port whose name starts with this.
    pub refuses: Option<&'static str>,
    /// So many of its next syncs fail.
    pub passing_errors: u32,
}

/// It serves `edge-1` until it is dropped.
pub struct Provider {
    pub cloud: Arc<Mutex<Cloud>>,
    task: JoinHandle<Result<()>>,
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Provider {
    pub fn start(cluster: &Cluster) -> Self {
        let cloud = Arc::<Mutex<Cloud>>::default();
        let controller =
            Controller { objects: Objects::new(cluster.plane.client()), cloud: cloud.clone(), said: BTreeMap::new() };
        Self { cloud, task: tokio::spawn(controller.run()) }
    }
}

struct Controller {
    objects: Objects,
    cloud: Arc<Mutex<Cloud>>,
    /// How often, by type and reason.
    said: BTreeMap<(&'static str, &'static str), u32>,
}

impl Controller {
    async fn run(mut self) -> Result<()> {
        let (mut tried, mut retry, mut failures) = (Value::Null, None, 0);
        loop {
            sleep(Duration::from_millis(50)).await;
            let Ok(service) = self.objects.get("services", &own("edge-1")).await else { continue };
            if service["spec"] == tried && retry.is_none_or(|at| at > Instant::now()) {
                continue;
            }
            tried = service["spec"].clone();
            failures = if self.sync(&service).await? { 0 } else { failures + 1 };
            retry = (failures > 0).then(|| Instant::now() + Duration::from_secs((5 << (failures - 1).min(6)).min(300)));
        }
    }

    async fn sync(&mut self, service: &Value) -> Result<bool> {
        self.say("Normal", "EnsuringLoadBalancer", "").await?;
        sleep(SYNC).await;
        if let Some(error) = self.apply(service) {
            return self.say("Warning", "SyncLoadBalancerFailed", error).await.map(|()| false);
        }
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ADDRESS}]}}});
        self.objects.patch("services", &own("edge-1/status"), status).await?;
        self.say("Normal", "EnsuredLoadBalancer", "").await.map(|()| true)
    }

    fn apply(&self, service: &Value) -> Option<&'static str> {
        let mut cloud = self.cloud.lock();
        let names = port_names(service);
        if let Some(left) = cloud.passing_errors.checked_sub(1) {
            cloud.passing_errors = left;
            return Some("the cloud's API is busy");
        } else if cloud.refuses.is_some_and(|start| names.iter().any(|name| name.starts_with(start))) {
            return Some("it cannot be done");
        }
        cloud.ports = names.into_iter().map(str::to_owned).collect();
        None
    }

    async fn say(&mut self, kind: &'static str, reason: &'static str, message: &str) -> Result<()> {
        *self.said.entry((kind, reason)).or_default() += 1;
        if self.said.iter().filter(|((other, _), _)| *other == kind).map(|(_, count)| count).sum::<u32>() > RATION {
            return Ok(());
        }
        let about = json!({"kind": "Service", "namespace": NAMESPACE, "name": "edge-1"});
        let count = self.said[&(kind, reason)];
        let fields = json!({"spec": null, "involvedObject": about, "type": kind, "reason": reason, "message": message, "count": count});
        let name = own(&format!("edge-1.{}", reason.to_lowercase()));
        self.objects.apply([object("v1", "Event", &name, Value::Null).with(fields)]).await
    }
}

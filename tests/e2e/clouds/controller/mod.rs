//! Stand-ins for the clouds' own controllers. Like the real ones, each handles one Service at a time,
//! sees it only as it is now, and never looks for orphans.
//!
//! One acts only when a test lets it, so its delay is the test's to choose.

mod alibaba;
mod closed;
mod huawei;
mod pass;

use std::collections::BTreeMap;

use self::pass::Pass;
pub use self::pass::owner_of;
use super::stand_in::{Cloud, StandIn};
use crate::support::{Cluster, Result, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Alibaba,
    HuaweiOpenSource,
    Cce,
    Tke,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Alibaba, Self::HuaweiOpenSource, Self::Cce, Self::Tke];

    pub fn cloud(self) -> Cloud {
        match self {
            Self::Alibaba => Cloud::Alibaba,
            Self::HuaweiOpenSource | Self::Cce => Cloud::Huawei,
            Self::Tke => Cloud::Tencent,
        }
    }

    /// A Service that names another cloud's instance stands for one in that cloud's cluster.
    fn serves(self, service: &Value) -> bool {
        let mut others = Self::ALL.into_iter().filter(|other| other.cloud() != self.cloud());
        let is_elsewhere = others.any(|other| service["metadata"]["annotations"][other.id_annotation()].is_string());
        service["spec"]["loadBalancerClass"].is_null() && !is_elsewhere
    }

    pub fn id_annotation(self) -> &'static str {
        match self.cloud() {
            Cloud::Alibaba => "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id",
            Cloud::Huawei => "kubernetes.io/elb.id",
            Cloud::Tencent => "service.kubernetes.io/tke-existed-lbid",
        }
    }
}

pub struct Controller {
    kind: Kind,
    /// It serves one namespace, so that one API server can stand for several clusters.
    namespace: String,
    /// Each Service as its last pass found it, by UID, and whether that pass failed.
    seen: BTreeMap<String, (Value, bool)>,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    /// The instance that a closed controller has tied each Service to, by UID.
    bindings: BTreeMap<String, String>,
    /// Each time that a pass took over or deleted another Service's listener.
    harm: Vec<String>,
}

impl Controller {
    pub fn new(kind: Kind, namespace: &str) -> Self {
        Self { kind, namespace: namespace.into(), seen: BTreeMap::new(), memory: Memory::default() }
    }

    pub fn harm(&self) -> &[String] {
        &self.memory.harm
    }

    /// Makes a pass for each Service that has changed, or whose last pass failed.
    pub async fn catch_up(&mut self, cluster: &Cluster, cloud: &StandIn) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/services", self.namespace);
        let list = cluster.request("GET", &path, "application/json", &Value::Null).await?;
        let services = list["items"].as_array().unwrap();
        let uid_of = |service: &Value| service["metadata"]["uid"].as_str().unwrap().to_owned();

        let gone: Vec<_> = self.seen.extract_if(.., |uid, _| services.iter().all(|it| uid_of(it) != *uid)).collect();
        // Without a finalizer, it cleans up from what it remembers.
        if self.kind == Kind::Tke {
            for (_, (mut last, _)) in gone {
                last["metadata"]["deletionTimestamp"] = "gone".into();
                self.pass(cloud, &last);
            }
        }

        let kind = self.kind;
        for service in services.iter().filter(|service| kind.serves(service)) {
            let known = self.seen.get(&uid_of(service));
            if known.is_some_and(|(last, has_failed)| !has_failed && orders(last) == orders(service)) {
                continue;
            }
            let (after, has_failed) = self.pass(cloud, service);
            self.seen.insert(uid_of(service), (service.clone(), has_failed));
            write_back(cluster, service, &after).await?;
        }
        Ok(())
    }

    /// Returns the Service as the pass leaves it, and whether the pass failed.
    fn pass(&mut self, cloud: &StandIn, service: &Value) -> (Value, bool) {
        let (service, account) = (service.clone(), &mut *cloud.account());
        let mut pass = Pass { kind: self.kind, service, account, memory: &mut self.memory };
        let outcome = match self.kind {
            Kind::Alibaba => alibaba::run(&mut pass),
            Kind::HuaweiOpenSource => huawei::run(&mut pass),
            Kind::Cce | Kind::Tke => closed::run(&mut pass),
        };
        (pass.service, outcome.is_err())
    }
}

/// The parts of a Service whose change starts a pass.
fn orders(service: &Value) -> [&Value; 3] {
    [&service["spec"], &service["metadata"]["annotations"], &service["metadata"]["deletionTimestamp"]]
}

/// The real ones patch without a precondition too.
async fn write_back(cluster: &Cluster, before: &Value, after: &Value) -> Result<()> {
    let (old, new) = (&before["metadata"], &after["metadata"]);
    let name = format!("{}/{}", old["namespace"].as_str().unwrap(), old["name"].as_str().unwrap());
    let mut patches = Vec::new();
    if before["status"] != after["status"] {
        patches.push((format!("{name}/status"), json!({"status": after["status"]})));
    }
    if ["finalizers", "labels"].iter().any(|key| old[key] != new[key]) {
        let metadata: serde_json::Map<_, _> = ["finalizers", "labels"]
            .into_iter()
            .filter(|key| old[key] != new[key])
            .map(|key| (key.to_owned(), new[key].clone()))
            .collect();
        patches.push((name, json!({"metadata": metadata})));
    }
    for (name, patch) in patches {
        let Err(error) = cluster.patch("services", &name, patch).await else { continue };
        // The Service has gone or changed its type meanwhile, which starts another pass.
        if !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if [404, 422].contains(&status.code)) {
            return Err(error);
        }
    }
    Ok(())
}

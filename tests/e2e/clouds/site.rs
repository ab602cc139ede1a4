//! A cloud with its controller, a pool on it, and a namespace of tenants. Several share one API server.

use berth::api::{AlibabaSpec, HuaweiSpec, TencentSpec};
use tokio::sync::Mutex;

use super::bench::{plain_request, spec};
use super::controller::{Controller, Kind, owner_of};
use super::stand_in::{Cloud, StandIn};
use crate::support::manifests::{With, pool, secret, service};
use crate::support::*;

/// For a test in which a controller may stay idle for long.
pub const PATIENT: &str = "--listener-grace=1h";

pub async fn start(args: &'static [&'static str]) -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, args, ..Setup::default() }).await
}

/// A pool on `cloud`, whose keys are in a Secret of the same name.
pub async fn add_pool(cluster: &Cluster, name: &str, cloud: &StandIn, more: Value) -> Result<()> {
    let keys = json!({"secretName": name});
    let driver = match cloud.cloud {
        Cloud::Tencent => json!({"tencent": json!(spec::<TencentSpec>(cloud)).with(keys)}),
        Cloud::Alibaba => json!({"alibaba": json!(spec::<AlibabaSpec>(cloud)).with(keys)}),
        Cloud::Huawei => json!({"huawei": json!(spec::<HuaweiSpec>(cloud)).with(keys)}),
    };
    let base = pool(name, "", json!({"driver": null, "create": {"parameters": plain_request(cloud.cloud)}}));
    let pool = base.with(json!({"spec": {"driver": driver}})).with(json!({"spec": more}));
    cluster.apply([secret(name, json!(cloud.credentials())), pool]).await
}

pub fn numbers(service: &Value) -> Vec<u64> {
    service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["port"].as_u64().unwrap()).collect()
}

pub async fn replace(cluster: &Cluster, service: &Value) -> Result<()> {
    cluster.replace("services", service).await
}

/// Lets `controller` work until a claim is Ready on these ports.
pub async fn ready_under(
    controller: &mut Controller,
    cluster: &Cluster,
    cloud: &StandIn,
    claim: &str,
    ports: &[u16],
) -> Result<Vec<Endpoint>> {
    wait_for(&format!("{claim} to have the ports {ports:?}"), async || {
        controller.catch_up(cluster, cloud).await?;
        let status = cluster.get("portclaims", claim).await?["status"].take();
        Ok(ensure!(items(&status["endpoints"]).map(|it| &it["externalPort"]).eq(ports), "it is {status}"))
    })
    .await?;
    cluster.ready_on(claim, ports).await
}

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub kind: Kind,
    /// Of the pool, and of the namespace.
    pub name: String,
    /// It is never stopped, since Berth outlives the site, and another test could get its port.
    pub cloud: &'static StandIn,
    controller: Mutex<Controller>,
}

impl<'a> Site<'a> {
    /// Its pool frees a port at once, and deletes an empty instance.
    pub async fn new(cluster: &'a Cluster, kind: Kind, mode: &str) -> Result<Self> {
        let name = format!("{:.3}-{:.2}", format!("{kind:?}"), mode).to_lowercase();
        let controller = Mutex::new(Controller::new(kind, &name));
        let cloud = Box::leak(Box::new(StandIn::start(kind.cloud())));
        cloud.account().use_own_ids();
        let site = Self { cluster, kind, name, cloud, controller };
        cluster.plane.create_namespace(&site.name).await?;
        site.add_pool(&site.name, mode).await?;
        Ok(site)
    }

    pub async fn add_pool(&self, name: &str, mode: &str) -> Result<()> {
        let mut more = json!({"mode": mode, "portCooldown": "0s", "reclaimPolicy": "Delete", "create": {"max": 20}});
        if self.kind == Kind::HuaweiOpenSource {
            more["driver"] = json!({"huawei": {"controller": "openSource"}});
        }
        add_pool(self.cluster, name, self.cloud, more).await
    }

    /// Returns once Berth has seen the edit.
    pub async fn edit_pool(&self, spec: Value) -> Result<()> {
        self.cluster.patch("balancerpools", &self.name, json!({"spec": spec})).await?;
        let is_seen = |pool: &Value| condition(pool, "Ready")["observedGeneration"] == pool["metadata"]["generation"];
        self.cluster.when("balancerpools", &self.name, is_seen).await.map(drop)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// The `PortClaim` that Berth keeps for a Service.
    pub fn claim(&self, name: &str) -> String {
        self.path(&format!("service-{name}"))
    }

    pub fn service(&self, name: &str, ports: &[&str]) -> Value {
        service(&self.path(name), &self.name, ports)
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.cluster.get("services", &self.path(name)).await
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        self.cluster.patch("services", &self.path(name), patch).await
    }

    /// The Services that carry the ports of `name`: itself, or its companions.
    pub async fn carriers(&self, name: &str) -> Result<Vec<Value>> {
        let (mut services, claim) = (self.cluster.list("services").await?, format!("service/{}", self.path(name)));
        services.retain(|service| service["metadata"]["annotations"]["berth.dev/claim"] == claim);
        Ok(services)
    }

    pub async fn let_controller_act(&self) -> Result<()> {
        self.controller.lock().await.catch_up(self.cluster, self.cloud).await
    }

    /// Lets the controller work until `check` passes.
    pub async fn until<T>(&self, what: &str, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        wait_for(&format!("{what} in {}", self.name), async || {
            self.let_controller_act().await?;
            check().await
        })
        .await
    }

    pub async fn harm(&self) -> Vec<String> {
        self.controller.lock().await.harm().to_vec()
    }

    /// Each instance's listeners, as `PORT OWNER`. A companion's name is cut down to its Service's.
    pub fn listeners(&self) -> Vec<Vec<String>> {
        let tenant = |owner: &str| owner.split('-').nth(1).unwrap_or(owner).to_owned();
        let account = self.cloud.account();
        let instances = account.instances.iter().map(|instance| {
            let mut listeners: Vec<_> = instance.listeners.iter().collect();
            listeners.sort_by_key(|listener| listener.port);
            listeners.iter().map(|listener| format!("{} {}", listener.port, tenant(owner_of(listener)))).collect()
        });
        instances.collect()
    }

    /// Lets the controller work until the cloud has exactly these instances and listeners.
    pub async fn has(&self, wanted: &[&[&str]]) -> Result<()> {
        let check = async || Ok(ensure!(self.listeners() == wanted, "the cloud has {:?}", self.listeners()));
        self.until(&format!("the listeners {wanted:?}"), check).await
    }

    /// Adds a Service, and waits until Berth has put it on these ports.
    pub async fn join(&self, name: &str, ports: &[&str], granted: &[u16]) -> Result<()> {
        self.cluster.apply([self.service(name, ports)]).await?;
        self.ready_on(&self.claim(name), granted).await.map(drop)
    }

    /// Lets the controller work until a claim is Ready on these ports.
    pub async fn ready_on(&self, claim: &str, ports: &[u16]) -> Result<Vec<Endpoint>> {
        ready_under(&mut *self.controller.lock().await, self.cluster, self.cloud, claim, ports).await
    }

    /// Waits until a claim has this condition False, with this in its message.
    pub async fn warns(&self, name: &str, kind: &str, text: &str) -> Result<()> {
        let says = |claim: &Value| {
            let found = condition(claim, kind);
            found["status"] == "False" && found["message"].as_str().is_some_and(|message| message.contains(text))
        };
        self.cluster.when("portclaims", &self.claim(name), says).await.map(drop)
    }

    pub async fn drain(&self, balancer: &str) -> Result<()> {
        self.cluster.patch("balancers", balancer, json!({"spec": {"drain": true}})).await
    }
}

/// Runs `test` on a site of each kind at once, and reports every failure.
pub async fn on_each(
    cluster: &Cluster,
    kinds: &[Kind],
    mode: &str,
    test: impl AsyncFn(&Site) -> Result<()>,
) -> Result<()> {
    let run = async |kind: &Kind| {
        let outcome = test(&Site::new(cluster, *kind, mode).await?).await;
        outcome.with_context(|| format!("{kind:?} in {mode}"))
    };
    let outcomes = futures::future::join_all(kinds.iter().map(run)).await;
    let failures: Vec<_> = outcomes.into_iter().filter_map(|outcome| Some(format!("{:#}", outcome.err()?))).collect();
    Ok(ensure!(failures.is_empty(), "{}", failures.join("\n")))
}

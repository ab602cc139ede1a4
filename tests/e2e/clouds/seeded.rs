//! A random run of joins, port edits, drains and leaves, under each cloud's controller and in each mode.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::controller::{Kind, owner_of};

use super::site::{PATIENT, Site, on_each, start};
use crate::support::manifests::annotated;
use crate::support::*;

/// Few, so that tenants clash.
const PORTS: [&str; 4] = ["80", "81", "443", "53/UDP"];
const DEEDS: [Deed; 6] = [Deed::Join, Deed::Edit, Deed::Edit, Deed::Drain, Deed::Leave, Deed::Delete];

#[derive(Clone, Copy, Debug)]
enum Deed {
    Join,
    Edit,
    Drain,
    Leave,
    Delete,
}

struct Run<'a> {
    site: &'a Site<'a>,
    mode: &'a str,
    rng: Rng,
    /// The ports that each Service asks for.
    tenants: BTreeMap<String, Vec<&'static str>>,
    joined: usize,
}

/// The id of each listener, with the tenant that it leads to.
type Listeners = BTreeMap<String, String>;

impl Run<'_> {
    fn some_ports(&mut self) -> Vec<&'static str> {
        let count = self.rng.usize(1..=3);
        self.rng.choose_multiple(PORTS, count)
    }

    /// Returns the tenants whose listeners may change.
    async fn perform(&mut self, deed: Deed) -> Result<Vec<String>> {
        let (site, ports) = (self.site, self.some_ports());
        let mut name = self.rng.choice(self.tenants.keys()).cloned().unwrap_or_default();
        match deed {
            Deed::Join => {
                self.joined += 1;
                name = format!("t{}", self.joined);
                site.cluster.apply([site.service(&name, &ports)]).await?;
                self.tenants.insert(name.clone(), ports);
            }
            Deed::Edit => {
                let spec = json!({"type": "ClusterIP", "ports": site.service(&name, &ports)["spec"]["ports"]});
                site.patch(&name, json!({"spec": spec})).await?;
                self.tenants.insert(name.clone(), ports);
            }
            Deed::Drain => return self.drain(&name).await,
            Deed::Leave => {
                site.patch(&name, annotated(json!({"berth.dev/pool": null}))).await?;
                self.tenants.remove(&name);
            }
            Deed::Delete => {
                site.cluster.delete("services", &site.path(&name)).await?;
                self.tenants.remove(&name);
            }
        }
        Ok(vec![name])
    }

    /// Drains the balancer that `name` is on.
    async fn drain(&self, name: &str) -> Result<Vec<String>> {
        let site = self.site;
        let balancer_of =
            async |name: &str| anyhow::Ok(site.cluster.ready(&site.claim(name)).await?.remove(0).balancer);
        let (balancer, mut moving) = (balancer_of(name).await?, Vec::new());
        for name in self.tenants.keys() {
            moving.extend((balancer_of(name).await? == balancer).then(|| name.clone()));
        }
        site.drain(&balancer).await?;
        for name in moving.iter().filter(|_| (site.kind, self.mode) == (Kind::Cce, "InPlace")) {
            site.warns(name, "Moved", "delete it and create it again").await?;
            site.cluster.delete("services", &site.path(name)).await?;
            site.until("its deletion", async || Ok(ensure!(site.get(name).await.is_err()))).await?;
            site.cluster.apply([site.service(name, &self.tenants[name])]).await?;
        }
        site.until("the drain", async || Ok(ensure!(site.cluster.get("balancers", &balancer).await.is_err()))).await?;
        Ok(moving)
    }

    /// Fails unless the cloud has exactly what the claims publish, each leading to its own node port.
    async fn check(&self) -> Result<Listeners> {
        let (site, mut wanted, mut tenant_of) = (self.site, BTreeSet::new(), BTreeMap::new());
        let path = format!("/api/v1/namespaces/{}/services", site.name);
        let services = site.cluster.request("GET", &path, "application/json", &Value::Null).await?;
        let mut carriers: Vec<_> = services["items"].as_array().unwrap().iter().collect();
        carriers.retain(|it| {
            let meta = &it["metadata"];
            it["spec"]["type"] != "ClusterIP"
                || meta["finalizers"].is_array()
                || meta["annotations"]["berth.dev/claim"].is_string()
        });
        ensure!(carriers.len() == self.tenants.len(), "these Services are tied to the cloud: {carriers:?}");

        for (name, ports) in &self.tenants {
            let claim = site.cluster.get("portclaims", &site.claim(name)).await?;
            ensure!(condition(&claim, "Ready")["reason"] == "Serving", "{name} is {}", claim["status"]);
            let endpoints: Vec<Endpoint> = serde_json::from_value(claim["status"]["endpoints"].clone())?;
            // A port that is given the very number to which another had shifted counts as that one, renamed.
            let serves = |(it, port): (&Endpoint, &&str)| {
                let numbers = [it.port, it.external_port].map(|number| format!("{number}/{}", it.protocol));
                numbers.iter().any(|served| served.replace("/TCP", "") == *port)
            };
            let has_all = endpoints.len() == ports.len() && endpoints.iter().zip(ports).all(serves);
            ensure!(has_all, "{name} has {endpoints:?}, not {ports:?}");

            let claim = format!("service/{}", site.path(name));
            let carrier = carriers.iter().find(|it| it["metadata"]["annotations"]["berth.dev/claim"] == claim);
            let carrier = carrier.context("nothing carries its ports")?;
            let carrier_name = carrier["metadata"]["name"].as_str().unwrap();
            tenant_of.insert(carrier_name, name);
            for Endpoint { address, external_port, protocol, .. } in endpoints {
                let mut ports = carrier["spec"]["ports"].as_array().unwrap().iter();
                let port = ports.find(|it| it["port"] == external_port && it["protocol"] == protocol);
                let node_port = &port.context("a port is not carried")?["nodePort"];
                wanted.insert(format!("{address}:{external_port}/{protocol} {carrier_name} {node_port}"));
            }
        }

        let (account, mut found, mut listeners) = (site.cloud.account(), BTreeSet::new(), Listeners::new());
        for instance in &account.instances {
            ensure!(!instance.listeners.is_empty(), "{} is empty, and still paid for", instance.id);
            for it in &instance.listeners {
                let (address, owner, node_port) = (&instance.address, owner_of(it), &it.settings["nodePort"]);
                found.insert(format!("{address}:{}/{} {owner} {node_port}", it.port, it.protocol));
                listeners.extend(tenant_of.get(owner).map(|tenant| (it.id.clone(), tenant.to_string())));
            }
        }
        ensure!(found == wanted, "the cloud has {found:?}, not {wanted:?}");
        ensure!(account.backend_groups.len() == found.len(), "a backend group is left");
        Ok(listeners)
    }
}

async fn run(site: &Site<'_>, mode: &str, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed * 4 + site.kind as u64);
    let mut deeds = [DEEDS, DEEDS].concat();
    rng.shuffle(&mut deeds);
    let (mut run, mut before) = (Run { site, mode, rng, tenants: BTreeMap::new(), joined: 0 }, Listeners::new());
    // The joins come first so that every deed finds a tenant, and in the end all are gone.
    let deeds = [Deed::Join; 4].into_iter().chain(deeds).chain([Deed::Leave, Deed::Delete]);
    for (step, deed) in deeds.enumerate() {
        let deed = if run.tenants.is_empty() { Deed::Join } else { deed };
        let touched = run.perform(deed).await.with_context(|| format!("step {step}, {deed:?}"))?;
        let after = site.until(&format!("step {step}, {deed:?} of {touched:?}"), async || run.check().await).await?;
        for (id, tenant) in before.iter().filter(|(_, tenant)| !touched.contains(tenant)) {
            ensure!(after.get(id) == Some(tenant), "step {step}, {deed:?} of {touched:?}, took a listener of {tenant}");
        }
        let harm = site.harm().await;
        ensure!(harm.is_empty(), "in step {step}, {harm:?}");
        before = after;
    }
    Ok(())
}

async fn run_side_by_side(delegate: &[Kind], in_place: &[Kind]) -> Result<()> {
    let seed = std::env::var("BERTH_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let cluster = start(&[PATIENT]).await?;
    let in_mode = async |kinds, mode| on_each(&cluster, kinds, mode, async |site| run(site, mode, seed).await).await;
    let (delegate, in_place) = tokio::join!(in_mode(delegate, "Delegate"), in_mode(in_place, "InPlace"));
    delegate.and(in_place).with_context(|| format!("BERTH_SEED={seed}"))?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_seeded_run_leaves_exactly_the_wanted_listeners_and_instances() -> Result<()> {
    run_side_by_side(&Kind::ALL, &[Kind::Alibaba, Kind::HuaweiOpenSource, Kind::Tke]).await
}

/// CCE's `InPlace` runs only here. On the rig, Berth sees a Service's deletion and creation as one change, and then
/// puts the new Service back on the instance that is being drained.
#[tokio::test]
async fn a_seeded_run_passes_the_guard() -> Result<()> {
    run_side_by_side(&[Kind::Alibaba], &[Kind::Alibaba, Kind::Cce]).await
}

//! Today's controller starts on what a release left behind: its volume, its objects and its drivers' state.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::drivers::{Drivers, PLAIN_STATE};
use super::fixture::*;
use super::objects;
use crate::support::*;

const APIS: &[&str] = &["pools", "lbcf", "clb-ingress", "gateway"];
/// However old the fixture is, its history stays. And no cloud's controller runs here.
const ARGS: &[&str] = &["--retain-age=36500d", "--listener-grace=1h"];
/// Berth is the driver of these.
const CARRIERS: [&str; 2] = ["services", "discovery.k8s.io/v1/endpointslices"];

/// A release's cluster and drivers, with today's CRDs and roles, just before today's Berth starts.
struct Upgrade {
    cluster: Cluster,
    drivers: Drivers,
    fixture: Fixture,
}

impl Upgrade {
    async fn prepare(commit: &'static str) -> Result<Self> {
        let fixture = Fixture::unpack(commit).await?;
        let setup = Setup { without_berth: true, without_kubelet: true, apis: APIS, args: ARGS, ..Setup::default() };
        let cluster = Cluster::start(setup).await?;
        cluster.apply_crds(&gateway::usual_crds()?).await?;
        cluster.install_agones().await?;
        objects::restore(&cluster, &fixture.objects()?).await?;
        let drivers = Drivers::start(&cluster, commit, Path::new(BERTH), fixture.folder()).await?;
        Ok(Self { cluster, drivers, fixture })
    }

    /// Starts Berth, and checks that all that carries traffic or tells of a port stays as it was.
    async fn start_and_change_nothing(&mut self) -> Result<()> {
        let before = self.visible().await?;
        self.cluster.start_berth().await?;
        self.cluster.settled().await?;
        let after = self.visible().await?;
        for (name, was) in &before {
            assert_eq!(after.get(name), Some(was), "{name} has changed");
        }
        assert!(after.keys().eq(before.keys()), "there are now {:?}", after.keys());

        let recorded = self.fixture.answer(&["state"])?.remove(0);
        let today = serde_json::from_str(&self.cluster.ask(&["state", "-o", "json"]).await?)?;
        assert_eq!(held_ports(&today), held_ports(&recorded));
        let grants = self.cluster.get("balancers", "edge-1").await?["status"]["grants"].take();
        assert_eq!(items(&grants).filter(|grant| grant["settings"]["scheduler"] == "ip_hash").count(), 1);
        Ok(())
    }

    async fn visible(&self) -> Result<BTreeMap<String, Value>> {
        let mut all = BTreeMap::from([("what the drivers hold".to_owned(), self.drivers.held(&self.cluster).await?)]);
        let name = |kind, object: &Value| format!("{kind} {}", object["metadata"]["name"]);
        for kind in CARRIERS {
            for object in self.cluster.list(kind).await? {
                let published = &object["metadata"]["annotations"]["berth.dev/endpoints"];
                let parts = json!([object["spec"], object["ports"], object["endpoints"], published]);
                all.insert(name(kind, &object), parts);
            }
        }
        for claim in self.cluster.list("portclaims").await? {
            all.insert(name("portclaims", &claim), claim["status"]["endpoints"].clone());
        }
        Ok(all)
    }

    /// How often drivers were asked for anything but these operations. The built-in drivers count too.
    async fn calls_besides(&self, operations: &[&str]) -> Result<BTreeMap<String, u64>> {
        let mut calls = BTreeMap::new();
        for line in self.cluster.metrics().await?.lines().filter(|line| line.starts_with("berth_driver_calls_total{")) {
            let operation = line.split("operation=\"").nth(1).unwrap().split('"').next().unwrap();
            if !operations.contains(&operation) {
                *calls.entry(operation.to_owned()).or_default() += line.rsplit(' ').next().unwrap().parse::<u64>()?;
            }
        }
        Ok(calls)
    }

    async fn finish(self) -> Result<()> {
        self.cluster.finish().await?;
        self.drivers.stop().await
    }
}

/// Each held port with its owner and backends. A port that cooled when the run was recorded may be free by now.
fn held_ports(state: &Value) -> BTreeSet<String> {
    let ports = items(&state["balancers"]).flat_map(|balancer| items(&balancer["ports"]));
    let describe = |port: &Value| {
        let backends: Vec<_> = items(&port["backends"]).map(|it| [&it["address"], &it["state"]]).collect();
        json!([port["balancer"], port["address"], port["listener"], port["state"], port["owner"], backends]).to_string()
    };
    ports.filter(|port| port["state"] != "cooling").map(describe).collect()
}

/// The first release ignored session affinity. As the changelog says, its one sticky listener is updated once.
fn announced_calls(commit: &str) -> BTreeMap<String, u64> {
    if commit == FIRST { BTreeMap::from([("update_listener".to_owned(), 1)]) } else { BTreeMap::new() }
}

async fn start_on_the_volume(commit: &'static str) -> Result<()> {
    let mut upgrade = Upgrade::prepare(commit).await?;
    copy_volume(&upgrade.fixture.path(DATA), &upgrade.cluster.data_dir())?;
    upgrade.start_and_change_nothing().await?;

    assert_eq!(upgrade.cluster.metric("berth_recoveries_total").await?, 0.0);
    assert_eq!(upgrade.calls_besides(&["survey"]).await?, announced_calls(commit));
    let mutations = upgrade.cluster.driver.take_mutations();
    assert!(mutations.is_empty(), "{mutations:?}");
    assert_eq!(upgrade.drivers.cloud.account().writes(), 0);
    upgrade.finish().await
}

async fn start_on_an_empty_volume(commit: &'static str) -> Result<()> {
    let mut upgrade = Upgrade::prepare(commit).await?;
    upgrade.start_and_change_nothing().await?;

    assert_eq!(upgrade.cluster.metric("berth_recoveries_total").await?, 1.0);
    assert_eq!(upgrade.calls_besides(&["survey", "resolve", "register"]).await?, announced_calls(commit));
    assert!(upgrade.calls_besides(&[]).await?.contains_key("register"), "the calls are not counted");
    let held: Vec<(Value, Vec<Value>)> = read_json(&upgrade.fixture.path(PLAIN_STATE))?;
    let mutations = upgrade.cluster.driver.take_mutations();
    assert!(!mutations.is_empty(), "no backend was registered again");
    for call in mutations {
        let is_held = |(info, backends): &(Value, Vec<Value>)| {
            *info == call.request["lbInfo"] && backends.contains(&call.request["backendAddr"])
        };
        assert!(call.hook == "ensureBackend" && held.iter().any(is_held), "{call:?}");
    }
    upgrade.finish().await
}

#[tokio::test]
async fn a_start_on_the_first_releases_volume_only_turns_on_session_affinity() -> Result<()> {
    start_on_the_volume(FIRST).await
}

#[tokio::test]
async fn a_start_on_the_second_releases_volume_calls_no_driver() -> Result<()> {
    start_on_the_volume(SECOND).await
}

#[tokio::test]
async fn a_start_from_the_first_releases_objects_only_registers_backends() -> Result<()> {
    start_on_an_empty_volume(FIRST).await
}

#[tokio::test]
async fn a_start_from_the_second_releases_objects_only_registers_backends() -> Result<()> {
    start_on_an_empty_volume(SECOND).await
}

//! An upgrade that closes ports, from the last release's own binary.

use std::collections::{BTreeMap, BTreeSet};

use berth_sandbox::Controller;

use super::fixture::SECOND;
use super::release::Release;
use crate::support::manifests::*;
use crate::support::*;

/// Each Service with its port, and the annotation that it gets once that port is open.
const SERVICES: [(&str, u16, &str); 4] = [
    ("open", 7000, "example.test/note"),
    ("unenforced", 7001, "service.beta.kubernetes.io/load-balancer-source-ranges"),
    ("unknown-then", 7002, "berth.dev/source-ranges"),
    ("enforced", 7003, "service.beta.kubernetes.io/load-balancer-source-ranges"),
];

/// The ports that have backends.
fn serving(drivers: [&TestDriver; 2]) -> BTreeSet<u16> {
    let listeners = drivers.into_iter().flat_map(TestDriver::listeners);
    listeners.filter(|(_, backends)| !backends.is_empty()).map(|(port, _)| port).collect()
}

async fn endpoints(cluster: &Cluster) -> Result<BTreeMap<String, Value>> {
    let claims = cluster.list("portclaims").await?;
    Ok(claims.iter().map(|it| (it["metadata"]["name"].to_string(), it["status"]["endpoints"].clone())).collect())
}

#[tokio::test]
#[ignore = "it builds the last release"]
async fn an_upgrade_moves_no_port_and_closes_just_what_its_dry_run_listed() -> Result<()> {
    let release = Release::build(SECOND)?;
    let mut cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let old = Controller::spawn(&release.berth, cluster.dir.path().join("a"), &cluster.kubeconfig, &["--apis=pools"])?;
    old.wait_ready().await?;
    let strict = TestDriver::in_memory().await;
    strict
        .react_to("describeDriver", Reaction::Reply(json!({"status": "Succ", "settings": {"TCP": ["sourceRanges"]}})));
    cluster.apply([pool("lax", &cluster.driver.url, json!({})), pool("strict", &strict.url, json!({}))]).await?;
    for (host, (name, port, annotation)) in (1..).zip(SERVICES) {
        let pool = if name == "enforced" { "strict" } else { "lax" };
        let kind = json!({"spec": {"type": "LoadBalancer"}});
        cluster.apply([service(name, pool, &[&port.to_string()]).with(kind)]).await?;
        cluster.run(pod(name, name, &[]), &format!("198.18.0.{host}")).await?;
        wait_for("its backend", async || Ok(ensure!(serving([&cluster.driver, &strict]).contains(&port)))).await?;
        cluster.ready(&format!("service-{name}")).await?;
        cluster.patch("services", name, annotated(json!({annotation: "10.0.0.0/8"}))).await?;
    }
    wait_for("the edits", async || Ok(ensure!(!strict.requests("ensureLoadBalancer").is_empty()))).await?;
    cluster.warns("service-unenforced", "Ready", "sourceRanges").await?;
    let before = endpoints(&cluster).await?;

    let kubeconfig = cluster.kubeconfig.to_str().unwrap().to_owned();
    ensure!(old.process().terminate().await?.success());
    let plan = cluster.ask(&["run", "--dry-run", "--apis=pools", "--kubeconfig", &kubeconfig]).await?;
    let is_listed = |port: &u16| plan.lines().any(|it| it.starts_with("remove") && it.contains(&format!("{port}/TCP")));
    let open = serving([&cluster.driver, &strict]);
    assert_eq!(open.len(), SERVICES.len());
    let (listed, others): (BTreeSet<_>, BTreeSet<_>) = open.into_iter().partition(is_listed);
    assert_eq!(listed, [7001, 7002].into(), "{plan}");

    cluster.start_berth().await?;
    for claim in ["service-unenforced", "service-unknown-then"] {
        cluster.shows("portclaims", claim, "NotEnforceable", "sourceRanges").await?;
    }
    cluster.settled().await?;
    assert_eq!(serving([&cluster.driver, &strict]), others);
    assert_eq!(strict.requests("deregisterBackend"), [Value::Null; 0]);
    assert_eq!(endpoints(&cluster).await?, before);
    cluster.finish().await
}

//! `helm upgrade` from each release.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use berth_sandbox::nodes::BERTH_TAG;

use crate::support::manifests::{annotated, pool, service};
use crate::support::*;

const FIRST_RELEASE: &str = "1fae184";
const LAST_RELEASE: &str = "7455c82";
const PORTS: [&str; 2] = ["8080", "7777/UDP"];
const REPLICAS: [&str; 2] = ["berth-0", "berth-1"];

#[test]
#[ignore = "it only builds ahead what the tests below would build"]
fn build_the_releases() -> Result<()> {
    Release::build(FIRST_RELEASE)?;
    Release::build(LAST_RELEASE)?;
    Ok(())
}

#[test]
fn an_upgrade_from_the_first_release_to_two_replicas_on_one_node_moves_no_port_and_calls_no_driver() -> Result<()> {
    let release = Release::build(FIRST_RELEASE)?;
    on_nodes(async |rig| {
        install(rig, &release, &[r"nodeSelector.kubernetes\.io/hostname=node-2"]).await?;
        let before = serve(rig).await?;
        let history = rig.berth(&["history", "-o", "json"]).await?;
        let mut flows = Vec::new();
        for endpoint in &before["service-shop"] {
            flows.push(rig.outside.flow(protocol(endpoint), socket_address(endpoint)).await?);
        }

        // While the second pod is pending, the old Berth leads, and its Service must reach it.
        rig.cluster.kubectl(&["cordon", "node-2"], "").await?;
        begin_upgrade(rig, "--reset-then-reuse-values").await?;
        let is_refused = |pod: &Value| condition(pod, "PodScheduled")["status"] == "False";
        rig.when("pods", &format!("{NAMESPACE}/berth-1"), is_refused).await?;
        assert_eq!(rig.leader("").await?, "berth-0");
        rig.cluster.kubectl(&["uncordon", "node-2"], "").await?;
        await_upgrade(rig).await?;
        // Only the first pod has the log, so it leads again. The Service now follows whoever leads.
        let follows_leader = |service: &Value| service["spec"]["selector"]["berth.dev/leader"] == "true";
        rig.when("services", &format!("{NAMESPACE}/berth"), follows_leader).await?;
        assert_eq!(rig.leader("").await?, "berth-0");
        // Helm can go on from what Berth has changed.
        begin_upgrade(rig, "--reuse-values").await?;
        both_in_step(rig).await?;
        // Long enough for the calls of a start to be made.
        flows[0].wait_for_answers(150).await?;

        assert_eq!(rig.all_ready(before.len()).await?, before);
        assert_eq!(rig.metric("berth_driver_calls_total").await?, 0.0);
        assert_eq!(rig.metric("berth_recoveries_total").await?, 0.0);
        assert_eq!(rig.berth(&["history", "-o", "json"]).await?.lines().next(), history.lines().next());
        for flow in flows {
            let tally = flow.stop().await?;
            tally.ensure_lossless()?;
            assert_eq!(tally.peers.len(), 1, "{tally}");
        }

        // The new Berth works with the old driver, and then the new driver takes over the old one's state.
        rig.apply([service("old/late", "edge", &["8080"]), samples::pod("old/late", "late", &["8080"])]).await?;
        rig.answers(&rig.ready("old/service-late").await?[0], "old/late").await?;
        assert!(rig.metric("berth_driver_calls_total").await? > 0.0);
        rig.cluster.kubectl(&["delete", "pod", "-n", NAMESPACE, "berth-driver-0"], "").await?;
        for (claim, endpoints) in &before {
            for endpoint in endpoints {
                rig.answers(endpoint, &format!("old/{}", claim.split_once('-').unwrap().1)).await?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_rolling_upgrade_with_a_standby_moves_no_port_and_fails_no_request() -> Result<()> {
    let release = Release::build(LAST_RELEASE)?;
    on_nodes(async |rig| {
        install(rig, &release, &["replicas=2"]).await?;
        let before = serve(rig).await?;
        both_in_step(rig).await?;
        let history = rig.berth(&["history", "-o", "json"]).await?;
        let mut traffic = Vec::new();
        for endpoint in &before["service-shop"] {
            traffic.push(rig.outside.flow(protocol(endpoint), socket_address(endpoint)).await?);
        }
        traffic.push(rig.outside.load(Protocol::Http, socket_address(&before["service-lobby"][0])));

        begin_upgrade(rig, "--reuse-values").await?;
        await_upgrade(rig).await?;
        both_in_step(rig).await?;
        // Long enough for the calls of a start to be made.
        traffic[0].wait_for_answers(150).await?;

        assert_eq!(rig.all_ready(before.len()).await?, before);
        for pod in REPLICAS {
            let now = run_in(rig, pod, &["history", "-o", "json"]).await?;
            assert_eq!(decisions(&now)?, decisions(&history)?, "in {pod}");
            assert!(!now.contains(r#""kind":"recovery""#), "{now}");
            run_in(rig, pod, &["replay", "--verify"]).await?;
        }
        for stream in traffic {
            let tally = stream.stop().await?;
            eprintln!("{tally}");
            tally.ensure_lossless()?;
        }

        rig.apply([service("old/late", "edge", &["8080"]), samples::pod("old/late", "late", &["8080"])]).await?;
        rig.answers(&rig.ready("old/service-late").await?[0], "old/late").await?;
        both_in_step(rig).await
    })
}

/// The number and kind of each decision in a history.
fn decisions(history: &str) -> Result<Vec<Value>> {
    let records = history.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let decided = records.iter().filter(|record| record["class"] == "decided");
    Ok(decided.map(|record| json!([record["seq"], record["kind"]])).collect())
}

async fn run_in(rig: &Rig, pod: &str, args: &[&str]) -> Result<String> {
    rig.cluster.kubectl(&[&["exec", "-n", NAMESPACE, pod, "--", "berth"], args].concat(), "").await
}

async fn both_in_step(rig: &Rig) -> Result<()> {
    wait_for("a leader, and a standby with all its records", async || {
        let mut heads = Vec::new();
        for pod in REPLICAS {
            // It fails on either pod while no standby is in step.
            run_in(rig, pod, &["doctor"]).await?;
            let verified: Value = serde_json::from_str(&run_in(rig, pod, &["log", "verify", "-o", "json"]).await?)?;
            heads.push(verified["head"].clone());
        }
        Ok(ensure!(heads[0] == heads[1], "their heads are {heads:?}"))
    })
    .await
}

/// Installs the release's chart, and adds its nginx driver by the manual's commands.
async fn install(rig: &Rig, release: &Release, values: &[&str]) -> Result<()> {
    rig.uninstall().await?;
    rig.cluster.kubectl(&["delete", "crds", "--all"], "").await?;
    let link = rig.cluster.home().join("deploy");
    if link.is_symlink() {
        std::fs::remove_file(&link)?;
    }
    symlink(release.source.join("deploy"), link)?;

    let tag = release.source.file_name().unwrap().to_str().unwrap();
    rig.cluster.load_berth(&release.berth, tag).await?;
    let image = format!("image.tag={tag}");
    rig.cluster.install_berth(&release.source.join("deploy/chart"), &[&[image.as_str()], values].concat()).await?;
    manual::follow(rig, &manual::blocks("install.md", "A driver in the cluster", "sh")?[1]).await
}

/// Applies the checkout's chart and image.
async fn begin_upgrade(rig: &Rig, values_flag: &str) -> Result<()> {
    let image = format!("image.tag={BERTH_TAG}");
    rig.cluster.helm(&["upgrade", "berth", CHART, "-n", NAMESPACE, values_flag, "--set", &image]).await.map(drop)
}

async fn await_upgrade(rig: &Rig) -> Result<()> {
    rig.rolled_out(NAMESPACE, "statefulset/berth").await?;
    for name in REPLICAS {
        let pod = rig.get("pods", &format!("{NAMESPACE}/{name}")).await?;
        assert!(pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(BERTH_TAG));
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{name} has crashed");
    }
    Ok(())
}

/// Two Services that want the same numbers, and two pods with ports of their own.
async fn serve(rig: &Rig) -> Result<BTreeMap<String, Vec<Endpoint>>> {
    let driver = json!({"webhook": {"secretName": "edge-token"}});
    let more = json!({"driver": driver, "reclaimPolicy": "Delete", "maxListeners": 4});
    rig.apply([pool("edge", "http://berth-driver.berth-system:9400", more)]).await?;
    rig.tenant("old").await?;
    for name in ["old/lobby", "old/shop"] {
        rig.apply([samples::pod(name, &name[4..], &PORTS), service(name, "edge", &PORTS)]).await?;
    }
    let template = annotated(json!({"berth.dev/pool": "edge"}));
    let arena = samples::workload("StatefulSet", "old/arena", 2, &["7777/UDP"]);
    rig.apply([arena.with(json!({"spec": {"template": template}}))]).await?;

    let claims = rig.all_ready(4).await?;
    for endpoint in claims.values().flatten() {
        rig.answers(endpoint, "old/").await?;
    }
    Ok(claims)
}

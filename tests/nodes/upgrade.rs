//! `helm upgrade` from the last release.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use berth_sandbox::nodes::BERTH_TAG;

use crate::support::manifests::{annotated, pool, service};
use crate::support::*;

const PORTS: [&str; 2] = ["8080", "7777/UDP"];

#[test]
fn an_upgrade_from_the_last_release_moves_no_port_and_calls_no_driver() -> Result<()> {
    let release = Release::build()?;
    on_nodes(async |rig| {
        install(rig, &release).await?;
        let before = serve(rig).await?;
        let history = rig.berth(&["history", "-o", "json"]).await?;
        let mut flows = Vec::new();
        for endpoint in &before["service-shop"] {
            flows.push(rig.outside.flow(protocol(endpoint), socket_address(endpoint)).await?);
        }

        let image = format!("image.tag={BERTH_TAG}");
        let upgrade = ["upgrade", "berth", CHART, "-n", NAMESPACE, "--reuse-values", "--wait", "--set", &image];
        rig.cluster.helm(&upgrade).await?;
        let pod = rig.get("pods", "berth-system/berth-0").await?;
        assert!(pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(BERTH_TAG));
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

/// Installs the release's chart, and adds its nginx driver by the manual's commands.
async fn install(rig: &Rig, release: &Release) -> Result<()> {
    rig.uninstall().await?;
    rig.cluster.kubectl(&["delete", "crds", "--all"], "").await?;
    rig.cluster.load_berth(&release.berth, "released").await?;
    rig.cluster.install_berth(&release.source.join("deploy/chart"), &["image.tag=released"]).await?;
    symlink(release.source.join("deploy"), rig.cluster.home().join("deploy"))?;
    manual::follow(rig, &manual::blocks("install.md", "A driver in the cluster", "sh")?[1]).await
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

//! The manual's Valkey cluster, through a drain and a rolling restart.

use berth_sandbox::Tools;
use berth_sandbox::nodes::{BERTH_REPOSITORY, BERTH_TAG, Image};

use super::*;

const PAGE: &str = "own-address.md";
const IMAGE: &str = "localhost/valkey:1";
const KEYS: usize = 30;

/// As the outside client, which follows the members' redirections.
async fn ask(rig: &Rig, member: &Endpoint, commands: &str) -> Result<String> {
    let port = member.external_port.to_string();
    rig.cluster.run("valkey-cli", &["-c", "-t", "5", "-h", &member.address, "-p", &port], commands).await
}

/// Waits until this member knows of three healthy ones, all at its own address.
async fn is_whole(rig: &Rig, member: &Endpoint) -> Result<()> {
    wait_for("the cluster to be whole", async || {
        let (state, members) = (ask(rig, member, "cluster info").await?, ask(rig, member, "cluster nodes").await?);
        let is_sound = |line: &&str| line.contains(&format!(" {}:", member.address)) && line.contains(" connected ");
        let sound = members.lines().filter(is_sound).count();
        Ok(ensure!(state.contains("cluster_state:ok") && sound == 3 && !members.contains("fail"), "{members}"))
    })
    .await
}

async fn has_every_key(rig: &Rig, member: &Endpoint) -> Result<()> {
    let answers = ask(rig, member, &(0..KEYS).map(|key| format!("get key-{key}\n")).collect::<String>()).await?;
    let values = answers.lines().filter(|line| !line.starts_with("-> Redirected"));
    Ok(ensure!(values.eq((0..KEYS).map(|key| format!("value-{key}"))), "{answers}"))
}

#[test]
#[ignore = "run `cargo test-peers`"]
fn the_manuals_cluster_survives_a_drain_and_then_a_rolling_restart() -> Result<()> {
    let server = Tools::extra("valkey-server", "valkey-server=9")?;
    let image = Image::new(IMAGE, &["valkey-server"]).user("0:0").program("valkey-server", &server)?;
    on_nodes_alone(async |rig| {
        give_client(rig, server.with_file_name("valkey-cli"))?;
        rig.cluster.load(&image).await?;
        edge_pool(rig, json!({})).await?;
        rig.tenant("cache").await?;
        let step = async |heading| {
            let in_namespace = r#"kubectl() { command kubectl --namespace cache "$@"; }"#;
            manual::follow(rig, &format!("{in_namespace}\n{}", manual::blocks(PAGE, heading, "sh")?[0])).await
        };
        let manifest = manual::blocks(PAGE, "A Valkey cluster", "yaml")?.remove(0).replace("valkey/valkey:9", IMAGE);
        let manifest = manifest.replace("registry.example/berth:0.2.0", &format!("{BERTH_REPOSITORY}:{BERTH_TAG}"));
        rig.cluster.kubectl(&["apply", "--namespace=cache", "-f", "-"], &manifest).await?;
        step("A Valkey cluster").await?;
        let old = rig.ready("cache/pod-valkey-0").await?.remove(0);
        is_whole(rig, &old).await?;
        ask(rig, &old, &(0..KEYS).map(|key| format!("set key-{key} value-{key}\n")).collect::<String>()).await?;

        rig.patch("balancers", &old.balancer, json!({"spec": {"drain": true}})).await?;
        for member in 0..3 {
            let has_moved = |pod: &Value| pod["metadata"]["annotations"]["berth.dev/public-address"] != old.address;
            rig.when("pods", &format!("cache/valkey-{member}"), has_moved).await?;
        }
        has_every_key(rig, &old).await?;
        step("In a drain").await?;
        for member in 0..3 {
            let endpoints = rig.ready(&format!("cache/pod-valkey-{member}")).await?;
            assert!(endpoints.len() == 2 && endpoints[0].address != old.address, "{endpoints:?}");
            is_whole(rig, &endpoints[0]).await?;
        }
        has_every_key(rig, &rig.ready("cache/pod-valkey-0").await?[0]).await
    })
}

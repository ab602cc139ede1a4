//! The cluster of real nodes by itself, without Berth. Run these as root, with `cargo test-nodes`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};
use berth_sandbox::nodes::addresses::{routed, routed_v6};
use berth_sandbox::nodes::{NodeCluster, Protocol, SAMPLE_IMAGE};
use berth_sandbox::wait_for;
use serde_json::json;

const NOBODY: u32 = 65534;

/// A pod on `node-2`, behind a plain Service whose addresses the client routes to `node-1`.
async fn serve(cluster: &NodeCluster, addresses: [IpAddr; 2]) -> Result<()> {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": {"app": "web"}},
        "spec": {"nodeName": "node-2", "containers": [{"name": "web", "image": SAMPLE_IMAGE}]},
    });
    let ports = json!([{"name": "tcp", "port": 8080}, {"name": "udp", "port": 8080, "protocol": "UDP"}]);
    let spec = json!({"type": "LoadBalancer", "ipFamilyPolicy": "RequireDualStack", "selector": {"app": "web"}, "ports": ports});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    cluster.apply(&format!("{pod}\n{service}")).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": addresses.map(|ip| json!({"ip": ip}))}}});
    cluster.kubectl(&["patch", "service", "web", "--subresource=status", "-p", &status.to_string()], "").await?;
    Ok(())
}

#[test]
fn without_root_it_says_what_it_needs() -> Result<()> {
    // Another user may be unable to reach the target folder.
    let dir = tempfile::tempdir()?;
    let copy = dir.path().join("berth-sandbox");
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755))?;
    assert!(Command::new("install").arg(env!("CARGO_BIN_EXE_berth-sandbox")).arg(&copy).status()?.success());

    let output = Command::new(copy).args(["--nodes", "3"]).current_dir("/").uid(NOBODY).output()?;
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr)?.starts_with("error: real nodes need root"));
    Ok(())
}

#[test]
fn traffic_crosses_the_nodes_in_both_families_and_its_losses_are_counted() -> Result<()> {
    let cluster = NodeCluster::start(2)?;
    cluster.block_on(async {
        let addresses = [routed(1).into(), routed_v6(1).into()];
        serve(&cluster, addresses).await?;
        let outside = cluster.outside();
        for address in addresses.map(|address| SocketAddr::new(address, 8080)) {
            for protocol in [Protocol::Tcp, Protocol::Udp, Protocol::Http] {
                let answer = wait_for("the pod", async || outside.ask(protocol, address).await).await?;
                assert_eq!((answer.pod.as_str(), answer.peer.is_ipv4()), ("default/web", address.is_ipv4()));
            }
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                let flow = outside.flow(protocol, address).await?;
                flow.wait_for_answers(10).await?;
                let tally = flow.stop().await?;
                tally.ensure_lossless()?;
                assert_eq!(tally.peers.len(), 1);
            }
        }

        let address = (routed(1), 8080).into();
        let traffic = [outside.flow(Protocol::Udp, address).await?, outside.load(Protocol::Udp, address)];
        traffic[0].wait_for_answers(5).await?;
        cluster.cut_off(cluster.node("node-2")?).await?;
        ensure!(outside.ask(Protocol::Udp, address).await.is_err(), "a node that is cut off answered");
        cluster.reconnect(cluster.node("node-2")?).await?;
        traffic[0].wait_for_answers(5).await?;
        for tally in futures::future::try_join_all(traffic.map(|traffic| traffic.stop())).await? {
            assert!(tally.lost() > 0 && tally.ensure_lossless().is_err(), "{tally}");
        }

        let routes = cluster.run("ip", &["route", "show", "default"], "").await?;
        assert_eq!(routes, "", "the client has a way out");
        cluster.check()
    })?;

    let dir = cluster.dir().to_owned();
    drop(cluster);
    assert!(!dir.exists());
    Ok(())
}

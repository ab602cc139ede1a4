//! The console through `kubectl port-forward`, as the manual has it.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/history/browser.rs"]
mod browser;

use berth_sandbox::{Browser, Process, free_port};

use self::browser::{Screen, Tab};
use crate::support::manifests::service;
use crate::support::*;

#[test]
fn the_console_works_through_a_port_forward_and_notices_its_end() -> Result<()> {
    // The client's network reaches no package server.
    Browser::find()?;
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        rig.nginx_pool("edge", json!({})).await?;
        rig.tenant("shop").await?;
        let (port, log) = (free_port()?, tempfile::NamedTempFile::new()?);
        let forward = async || {
            let mut command = rig.cluster.command("kubectl");
            command.args(["port-forward", "-n", NAMESPACE, "berth-0", &format!("{port}:9402")]);
            let kubectl = Process::spawn("kubectl port-forward", command, log.path())?;
            kubectl
                .wait_for("the port", async || Ok(tokio::net::TcpStream::connect(("127.0.0.1", port)).await?))
                .await?;
            anyhow::Ok(kubectl)
        };
        let mut kubectl = forward().await?;

        for (screen, name) in [(Screen::Desktop, "shop/lost"), (Screen::Phone, "shop/astray")] {
            let tab = Tab::open_in("UTC", screen).await?;
            tab.visit(&format!("http://127.0.0.1:{port}/")).await?;
            tab.sees(".pool", "edge").await?;
            rig.apply([service(name, "nowhere", &["8080"])]).await?;
            tab.sees(".problems", &format!("service/{name}")).await?;
            tab.sees_in_view("#banner", "Live").await?;

            drop(kubectl);
            tab.sees_in_view("#banner", "Cut off").await?;
            tab.sees(".problems", "no BalancerPool named").await?;
            kubectl = forward().await?;
            tab.sees_in_view("#banner", "Live").await?;
            tab.close().await?;
        }
        Ok(())
    })
}

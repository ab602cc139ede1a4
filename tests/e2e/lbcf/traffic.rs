//! Real drivers: nginx, and the example in the docs.

use std::net::SocketAddr;

use berth_sandbox::{Process, free_port};

use super::*;

#[tokio::test]
async fn a_group_carries_traffic_through_nginx_and_works_with_the_example_driver() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, without_kubelet: false, ..setup() }).await?;
    let front = SocketAddr::from((cluster.subnet.balancer(1), 18000));
    let listener = json!({"name": null, "id": front.ip(), "listenerPort": "18000", "listenerProtocol": "TCP"});
    let gate = json!({"spec": {"readinessGates": [{"conditionType": "berth.dev/registered"}]}});
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({"lbSpec": listener}))]).await?;
    cluster.apply([group("web", "web", "web", json!({}))]).await?;
    // No gate is held for a group that Berth has yet to see.
    cluster.settled().await?;
    cluster.apply([pod("web-1", "web", &["8000"]).with(gate)]).await?;
    cluster.when("pods", "web-1", |pod| condition(pod, "Ready")["status"] == "True").await?;
    assert_eq!(probe::tcp(front).await?, "web-1");
    cluster.delete(BALANCERS, "web").await?;
    cluster.gone(BALANCERS, "web").await?;
    assert_eq!(cluster.nginx_listeners().await?.len(), 0);

    let (port, folder) = (free_port()?, cluster.dir.path().join("lists"));
    let mut command = std::process::Command::new("python3");
    command.arg(format!("{}/examples/driver/driver.py", chart::ROOT)).arg(&folder).arg(format!("--port={port}"));
    let example = Process::spawn("the example driver", command, &cluster.dir.path().join("example.log"))?;
    example.wait_for("its port", async || Ok(std::net::TcpStream::connect(("127.0.0.1", port)).map(drop)?)).await?;
    let files = driver(&format!("http://127.0.0.1:{port}")).with(json!({"metadata": {"name": "lbcf-files"}}));
    cluster.apply([files]).await?;
    is_refused(&cluster, balancer("web", json!({"lbDriver": "lbcf-files", "lbSpec": {"name": "A B"}})), "lbSpec.name")
        .await?;
    cluster.apply([balancer("web", json!({"lbDriver": "lbcf-files"}))]).await?;
    let line = format!("{}:8000\n", cluster.pod_ip("web-1").await?);
    let lists = async |text: &str| {
        wait_for("the list", async || Ok(ensure!(std::fs::read_to_string(folder.join("web"))? == text))).await
    };
    lists(&line).await?;
    cluster.delete(GROUPS, "web").await?;
    lists("").await?;
    cluster.delete(BALANCERS, "web").await?;
    cluster.gone(BALANCERS, "web").await?;
    assert!(!folder.join("web").exists());
    cluster.finish().await
}

//! The nginx driver's UDP relay is a process of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use berth_sandbox::{NginxDriver, Subnet, Tools, free_port};
use nix::sys::signal::kill;
use nix::unistd::{Pid, Uid};
use tokio::net::{UdpSocket, UnixStream};
use tokio::time::timeout;

use crate::support::*;

async fn call(driver: &NginxDriver, hook: &str, request: Value) -> Result<Value> {
    let response = http_client().post(format!("{}/{hook}", driver.url())).json(&request).send().await?;
    let reply: Value = response.json().await?;
    ensure!(reply["status"] == "Succ", "{reply}");
    Ok(reply)
}

/// Where the pod sees the player's datagram come from.
async fn source(player: &UdpSocket, front: SocketAddr, pod: &UdpSocket) -> Result<SocketAddr> {
    wait_for("a datagram", async || {
        player.send_to(b"tick", front).await?;
        Ok(timeout(Duration::from_secs(1), pod.recv_from(&mut [0; 8])).await??.1)
    })
    .await
}

fn check_is_unprivileged(pid: i32) -> Result<()> {
    const NET_BIND_SERVICE: u64 = 1 << 10;
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).context(name);
    assert!(field("Uid:")?.split_whitespace().all(|id| id != "0"), "{status}");
    assert_eq!(u64::from_str_radix(field("CapPrm:")?.trim(), 16)? & !NET_BIND_SERVICE, 0, "{status}");
    Ok(())
}

#[tokio::test]
async fn the_relay_outlives_a_killed_driver_returns_when_killed_and_stops_with_the_driver() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let subnet = Subnet::reserve()?;
    // A relay that has given up root must still bind a low port.
    let port = if Uid::effective().is_root() { 777 } else { 7777 };
    let front = SocketAddr::from((subnet.balancer(1), port));
    let hooks = (Ipv4Addr::LOCALHOST, free_port()?);
    let mut driver = NginxDriver::start(BERTH, &Tools::find()?, &dir, hooks, &[subnet.balancer(1)], &[]).await?;
    let player = UdpSocket::bind("127.0.0.1:0").await?;
    let pod = UdpSocket::bind("127.0.0.1:0").await?;
    let spec = json!({"listenerProtocol": "UDP", "listenerPort": port.to_string()});
    let created = call(&driver, "createLoadBalancer", json!({"recordID": "game", "lbSpec": spec})).await?;
    call(&driver, "ensureBackend", json!({"lbInfo": created["lbInfo"], "backendAddr": pod.local_addr()?})).await?;
    let first = source(&player, front, &pod).await?;

    driver.process().kill().await?;
    assert_eq!(source(&player, front, &pod).await?, first);
    driver.restart().await?;
    assert_eq!(source(&player, front, &pod).await?, first);

    let orders = driver.data_dir().join("udp.sock");
    let relay = async || UnixStream::connect(&orders).await?.peer_cred()?.pid().context("it has no id");
    let killed = relay().await?;
    check_is_unprivileged(killed)?;
    kill(Pid::from_raw(killed), Signal::SIGKILL)?;
    wait_for("another relay", async || Ok(ensure!(relay().await? != killed))).await?;
    source(&player, front, &pod).await?;

    assert!(driver.process().terminate().await?.success());
    UdpSocket::bind(front).await?;
    wait_for("the relay to end", async || Ok(ensure!(relay().await.is_err()))).await
}

//! Tenants who share the chart's nginx driver.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::manifests::service;
use crate::support::*;

const FLAPS: usize = 10;
const CONNECTIONS_PER_FLAP: usize = 25;
/// A thousand new flows a second, for two minutes at most.
const MAX_FLOOD: usize = 120_000;
const FLOOD_BURST: usize = 20;
const FLOOD_PAUSE: Duration = Duration::from_millis(20);

#[test]
fn a_flapping_pod_and_a_udp_flood_end_no_connection_of_another_tenant() -> Result<()> {
    on_nodes_alone(async |rig| {
        rig.install(&[]).await?;
        rig.nginx_pool("edge", json!({})).await?;
        for tenant in ["noisy", "quiet", "newcomer"] {
            rig.tenant(tenant).await?;
        }
        let ports = ["8080", "7777/UDP"];
        let mut flapping = samples::pod("noisy/app", "app", &ports);
        flapping["spec"]["containers"][0]["readinessProbe"] =
            json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 1, "failureThreshold": 1});
        rig.apply([flapping, samples::pod("quiet/app", "app", &ports), samples::pod("newcomer/app", "app", &ports)])
            .await?;
        rig.apply([service("noisy/app", "edge", &ports), service("quiet/app", "edge", &ports)]).await?;
        let [noisy_tcp, noisy_udp] = served(rig, "noisy").await?;
        let [quiet_tcp, quiet_udp] = served(rig, "quiet").await?;
        let reloads = driver_metric(rig, "reloads_total").await?;

        let player = rig.outside.flow(Protocol::Udp, quiet_udp).await?;
        let (is_over, mut connections) = (Cell::new(false), Vec::new());
        let others = async {
            for _ in 0..FLAPS {
                for _ in 0..CONNECTIONS_PER_FLAP {
                    let mut connection = BufReader::new(rig.outside.tcp(quiet_tcp).await?);
                    ensure!(is_answered(&mut connection).await, "a new connection failed");
                    connections.push(connection);
                }
                flap(rig, noisy_tcp).await?;
            }
            let player = player.stop().await?;
            eprintln!("the other tenant's UDP flow: {player}");
            assert_eq!((player.peers.len(), driver_metric(rig, "reloads_total").await?), (1, reloads));
            // Each flap has ended the flood's flows.
            let is_refused = async || Ok(ensure!(driver_metric(rig, "refused_total").await? > 0));
            wait_for("the flood to reach its limit", is_refused).await?;

            let asked = Instant::now();
            rig.apply([service("newcomer/app", "edge", &ports)]).await?;
            served(rig, "newcomer").await?;
            eprintln!("a new claim was served in {:?}", asked.elapsed());
            is_over.set(true);
            Ok(())
        };
        let (flows, ()) = tokio::try_join!(flood(rig, noisy_udp, &is_over), others)?;

        let mut ended = 0;
        for connection in &mut connections {
            ended += usize::from(!is_answered(connection).await);
        }
        eprintln!("{FLAPS} flaps and {flows} UDP flows ended {ended} of {} connections", connections.len());
        assert_eq!((ended, connections.len()), (0, 250));
        Ok(())
    })
}

#[test]
fn no_port_that_the_node_uses_is_granted() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        rig.tenant("host").await?;
        let mut agent = samples::pod("host/agent", "agent", &["8125"]);
        agent["spec"]["containers"][0]["ports"][0]["hostPort"] = json!(8125);
        agent["spec"]["nodeName"] = json!("node-1");
        // A host port, the kube-proxy's health check, and a node port.
        let ports = ["8125", "10256", "30080"];
        rig.apply([agent, samples::pod("host/app", "app", &ports)]).await?;
        rig.ready_pods("host", 2).await?;
        rig.nginx_pool("edge", json!({})).await?;
        rig.apply([service("host/app", "edge", &ports)]).await?;

        let endpoints = rig.ready("host/service-app").await?;
        assert_eq!(Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.external_port)), [8126, 10257, 32768]);
        for endpoint in &endpoints {
            rig.answers(endpoint, "host/app").await?;
        }
        let hooks = SocketAddr::new(endpoints[0].address.parse()?, 9400);
        assert!(rig.outside.tcp(hooks).await.is_err(), "the hooks are served on a balancer's address");
        Ok(())
    })
}

/// The TCP and the UDP address of a tenant's Service, once its pod answers at both.
async fn served(rig: &Rig, tenant: &str) -> Result<[SocketAddr; 2]> {
    let endpoints = rig.ready(&format!("{tenant}/service-app")).await?;
    for endpoint in &endpoints {
        rig.answers(endpoint, tenant).await?;
    }
    Ok([socket_address(&endpoints[0]), socket_address(&endpoints[1])])
}

async fn is_answered(connection: &mut BufReader<TcpStream>) -> bool {
    let mut answer = String::new();
    let sent = connection.write_all(b"who\n").await;
    sent.is_ok() && connection.read_line(&mut answer).await.is_ok() && answer.contains("quiet/app")
}

/// Makes the pod unready until nginx has dropped it, and then ready until nginx serves it again.
async fn flap(rig: &Rig, address: SocketAddr) -> Result<()> {
    let mut way_back = rig.outside.tcp(address).await?;
    rig.outside.get(address, "/fail").await?;
    let is_served = async || rig.outside.ask(Protocol::Tcp, address).await.is_ok();
    wait_for("the pod to leave", async || Ok(ensure!(!is_served().await))).await?;
    way_back.write_all(b"GET /recover HTTP/1.0\r\n\r\n").await?;
    way_back.read_to_end(&mut Vec::new()).await?;
    wait_for("the pod to return", async || Ok(ensure!(is_served().await))).await
}

/// Each datagram comes from a new source port. Returns how many were sent.
async fn flood(rig: &Rig, address: SocketAddr, is_over: &Cell<bool>) -> Result<usize> {
    let mut flows = 0;
    while !is_over.get() && flows < MAX_FLOOD {
        for _ in 0..FLOOD_BURST {
            rig.outside.udp(address)?.send(b"flood\n").await?;
        }
        flows += FLOOD_BURST;
        tokio::time::sleep(FLOOD_PAUSE).await;
    }
    Ok(flows)
}

async fn driver_metric(rig: &Rig, name: &str) -> Result<u64> {
    let pods = rig.list("pods").await?;
    let driver = pods.iter().find(|pod| pod["metadata"]["name"] == "berth-driver-0").context("no driver")?;
    let address = SocketAddr::new(driver["status"]["podIP"].as_str().context("no IP")?.parse()?, 9400);
    let metrics = rig.outside.get(address, "/metrics").await?;
    let series = metrics.lines().filter(|line| line.starts_with(&format!("berth_nginx_{name}")));
    Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
}

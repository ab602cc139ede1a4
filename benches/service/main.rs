//! The `service` driver, with and without the node agent, beside a plain `LoadBalancer` Service, on the same real kube-proxy.
//!
//! `cargo bench --bench service` runs it on three nodes, and so needs root.

mod many_ports;
#[allow(dead_code, reason = "the controller's benchmark uses the rest")]
#[path = "../controller/table.rs"]
mod table;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::nodes::addresses::routed;
use berth_sandbox::nodes::{BERTH_TAG, NodeCluster, Protocol, SAMPLE_IMAGE};
use berth_sandbox::wait_for;
use serde_json::{Value, json};
use table::Samples;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const PARTS: [&str; 3] = ["first-answers", "data-path", "many-ports"];
const BOTH: &[&str] = &["TCP", "UDP"];
const TRIALS: u8 = 15;
/// kube-proxy syncs at most once a second. After this long, its next sync does not have to wait.
const REST: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_millis(2);
const DATA_ROUNDS: usize = 151;
const DOWNLOAD_BYTES: usize = 256 << 20;
const ROUND_TRIPS: usize = 500;
const PODS_NODE: &str = "node-2";
const SERVICES: &str = "/api/v1/namespaces/default/services";

const DECLARED: u8 = 1;
const UNDECLARED: u8 = 2;
const WITH_AGENT: u8 = 3;
/// The plain Services' addresses follow.
const FIRST_PLAIN: u8 = 10;

fn main() -> Result<()> {
    let parts: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    ensure!(parts.iter().all(|part| PARTS.contains(&part.as_str())), "the parts are {PARTS:?}");
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let cluster = NodeCluster::start(3)?;
    cluster.block_on(async {
        prepare(&cluster).await?;
        if is_wanted("first-answers") {
            first_answers(&cluster).await?;
        }
        if is_wanted("data-path") {
            data_path(&cluster, "a pod on another node").await?;
            cluster.route_through(cluster.node(PODS_NODE)?).await?;
            data_path(&cluster, "a pod on the entry node").await?;
            cluster.route_through(cluster.node("node-1")?).await?;
        }
        if is_wanted("many-ports") { many_ports::measure(&cluster).await } else { Ok(()) }
    })
}

fn at(address: u8, port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(routed(address)), port)
}

/// Leaves one pod, which answers on port 7000 of each pool's balancer and of a plain Service.
async fn prepare(cluster: &NodeCluster) -> Result<()> {
    let berth = Path::new(env!("CARGO_BIN_EXE_berth"));
    tokio::try_join!(cluster.load_berth(berth, BERTH_TAG), cluster.load_agent(berth, BERTH_TAG))?;
    cluster.install_berth(&Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/chart"), &["agent.enabled=true"]).await?;
    let container = json!({"name": "sample", "image": SAMPLE_IMAGE, "args": ["7777"]});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "target", "labels": {"app": "target"}},
        "spec": {"nodeName": PODS_NODE, "containers": [container]},
    });
    cluster.apply(&pod.to_string()).await?;
    for (name, address) in [("declared", DECLARED), ("undeclared", UNDECLARED), ("agent", WITH_AGENT)] {
        let driver = json!({
            "provider": "static", "addresses": [routed(address)],
            "declarePorts": address == DECLARED, "agent": address == WITH_AGENT,
        });
        let spec = json!({"driver": {"service": driver}, "create": {"max": 1}, "ports": {"from": 7000, "to": 7049}, "namespaces": ["*"]});
        let pool = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "BalancerPool", "metadata": {"name": name}, "spec": spec});
        cluster.apply(&pool.to_string()).await?;
        claim(cluster, name, 7000, BOTH).await?;
    }
    plain(cluster, FIRST_PLAIN).await?;
    for address in [DECLARED, UNDECLARED, WITH_AGENT, FIRST_PLAIN] {
        wait_for("the pod to answer", async || cluster.outside().ask(Protocol::Udp, at(address, 7000)).await).await?;
    }
    Ok(())
}

async fn send(cluster: &NodeCluster, method: &str, path: &str, body: Value) -> Result<()> {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
    cluster.client().request_text(request.body(body.to_string().into_bytes())?).await?;
    Ok(())
}

/// Asks a pool for a port, by a claim on the pod.
async fn claim(cluster: &NodeCluster, pool: &str, port: u16, protocols: &[&str]) -> Result<()> {
    let ports: Vec<_> =
        protocols.iter().map(|it| json!({"port": 7777, "protocol": it, "externalPort": port})).collect();
    let spec = json!({"pool": pool, "target": {"kind": "Pod", "name": "target"}, "ports": ports});
    let claim = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "PortClaim", "metadata": {"name": format!("{pool}-{port}")}, "spec": spec});
    send(cluster, "POST", "/apis/berth.dev/v1alpha1/namespaces/default/portclaims", claim).await
}

/// Makes a Service of its own for the pod, and gives it its address at once, as the fastest provider would.
async fn plain(cluster: &NodeCluster, address: u8) -> Result<()> {
    let ports = ["TCP", "UDP"].map(
        |protocol| json!({"name": protocol.to_lowercase(), "port": 7000, "protocol": protocol, "targetPort": 7777}),
    );
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "selector": {"app": "target"}, "ports": ports});
    send(cluster, "POST", SERVICES, json!({"metadata": {"name": format!("plain-{address}")}, "spec": spec})).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": routed(address)}]}}});
    send(cluster, "PATCH", &format!("{SERVICES}/plain-{address}/status"), status).await
}

/// Milliseconds from the start of `ask` until a datagram is answered. Each datagram is a new flow.
async fn until_answered(
    cluster: &NodeCluster,
    address: SocketAddr,
    ask: impl Future<Output = Result<()>>,
) -> Result<f64> {
    sleep(REST).await;
    let (outside, started) = (cluster.outside(), Instant::now());
    ask.await?;
    loop {
        let (answer, ()) =
            tokio::join!(timeout(PROBE_INTERVAL, outside.ask(Protocol::Udp, address)), sleep(PROBE_INTERVAL));
        if matches!(answer, Ok(Ok(_))) {
            return Ok(started.elapsed().as_secs_f64() * 1000.0);
        }
        ensure!(started.elapsed() < Duration::from_secs(60), "{address} never answered");
    }
}

async fn first_answers(cluster: &NodeCluster) -> Result<()> {
    let [mut declared, mut single, mut undeclared, mut with_agent, mut baseline] = [(); 5].map(|()| Samples::default());
    for trial in 1..=TRIALS {
        let (port, address) = (7000 + u16::from(trial), FIRST_PLAIN + trial);
        declared.0.push(until_answered(cluster, at(DECLARED, port), claim(cluster, "declared", port, BOTH)).await?);
        let other = port + u16::from(TRIALS);
        single.0.push(until_answered(cluster, at(DECLARED, other), claim(cluster, "declared", other, &["UDP"])).await?);
        undeclared
            .0
            .push(until_answered(cluster, at(UNDECLARED, port), claim(cluster, "undeclared", port, BOTH)).await?);
        with_agent.0.push(until_answered(cluster, at(WITH_AGENT, port), claim(cluster, "agent", port, BOTH)).await?);
        baseline.0.push(until_answered(cluster, at(address, 7000), plain(cluster, address)).await?);
    }
    table::row("A claim until its first answer, on declared ports", &declared, &baseline, "ms");
    table::row("The same, for a claim of one protocol", &single, &baseline, "ms");
    table::row("The same, on undeclared ports", &undeclared, &baseline, "ms");
    table::row("The same, on undeclared ports with the agent", &with_agent, &baseline, "ms");
    Ok(())
}

async fn data_path(cluster: &NodeCluster, to: &str) -> Result<()> {
    const SIDES: [u8; 3] = [DECLARED, WITH_AGENT, FIRST_PLAIN];
    let (mut rates, mut round_trips) = (<[Samples; 3]>::default(), <[Samples; 3]>::default());
    for round in 0..DATA_ROUNDS {
        // Each side goes first in turn.
        for side in (round..).take(SIDES.len()).map(|side| side % SIDES.len()) {
            rates[side].0.push(megabytes_a_second(cluster, at(SIDES[side], 7000)).await?);
            round_trips[side].0.push(round_trip_micros(cluster, at(SIDES[side], 7000)).await?);
        }
    }
    for (side, how) in ["by kube-proxy", "by the agent"].into_iter().enumerate() {
        paired_row(&format!("Throughput of one TCP connection to {to}, {how}"), &rates[side], &rates[2], "MB/s");
        paired_row(&format!("Round trip of a datagram to {to}, {how}"), &round_trips[side], &round_trips[2], "µs");
    }
    Ok(())
}

/// The machine's speed changes between rounds by more than the sides differ, so each round has a ratio of its own.
fn paired_row(work: &str, berth: &Samples, baseline: &Samples, unit: &str) {
    let ratios = Samples(berth.0.iter().zip(&baseline.0).map(|(berth, baseline)| berth / baseline).collect());
    println!(
        "| {work} | {} | {} | {:.3}×, round by round |",
        berth.spread(unit),
        baseline.spread(unit),
        ratios.median()
    );
}

async fn megabytes_a_second(cluster: &NodeCluster, address: SocketAddr) -> Result<f64> {
    let mut stream = cluster.outside().tcp(address).await?;
    let (started, mut buffer, mut received) = (Instant::now(), vec![0; 1 << 20], 0);
    stream.write_all(format!("GET /bytes/{DOWNLOAD_BYTES} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    while received < DOWNLOAD_BYTES {
        let read = stream.read(&mut buffer).await?;
        ensure!(read > 0, "the download ended after {received} bytes");
        received += read;
    }
    Ok(received as f64 / 1e6 / started.elapsed().as_secs_f64())
}

/// The median on one flow.
async fn round_trip_micros(cluster: &NodeCluster, address: SocketAddr) -> Result<f64> {
    let (socket, mut buffer, mut times) = (cluster.outside().udp(address)?, [0; 512], Samples::default());
    for _ in 0..ROUND_TRIPS {
        let sent = Instant::now();
        socket.send(b"ping").await?;
        timeout(Duration::from_secs(5), socket.recv(&mut buffer)).await??;
        times.0.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(times.median())
}

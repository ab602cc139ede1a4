//! Who gets in, and whom the pods see.

use super::*;

/// The pod must see the very socket that the client has.
async fn ensure_seen(rig: &Rig, protocol: Protocol, door: SocketAddr, pod: &str) -> Result<()> {
    let answer = wait_for(&format!("an answer at {door}"), async || rig.outside.ask(protocol, door).await).await?;
    ensure!(answer.pod == pod, "{} answered at {door}", answer.pod);
    let socket = rig.outside.udp(door)?;
    ensure!(answer.peer.ip().to_canonical() == socket.local_addr()?.ip(), "at {door}, {pod} saw {}", answer.peer);
    if protocol == Protocol::Udp {
        // It is larger than a packet. In IPv6 either end may first be told to send smaller fragments.
        let mut datagram = [0; 2000];
        let mut exchange = async || {
            socket.send(&[b'x'; 1900]).await?;
            anyhow::Ok(timeout(Duration::from_secs(2), socket.recv(&mut datagram)).await??)
        };
        let length = if door.is_ipv4() { exchange().await? } else { wait_for("a large datagram", exchange).await? };
        let answer: Answer = String::from_utf8_lossy(&datagram[..length]).parse()?;
        ensure!(answer.peer.port() == socket.local_addr()?.port(), "at {door}, {pod} saw {}", answer.peer);
    } else {
        ensure!(rig.outside.get(door, "/bytes/1000000").await?.len() == 1_000_000);
    }
    Ok(())
}

async fn ensure_seen_at_every_door(rig: &Rig, endpoints: &[Endpoint], pod: &str) -> Result<()> {
    for endpoint in endpoints {
        for (node, node_port) in NODES.iter().zip(other_doors(rig, endpoint).await?.1) {
            enter_by(rig, endpoint, node).await?;
            for door in [socket_address(endpoint), node_port] {
                ensure_seen(rig, protocol(endpoint), door, pod).await.with_context(|| format!("by {node}"))?;
            }
        }
    }
    Ok(())
}

async fn ensure_closed_at_every_door(rig: &Rig, endpoints: &[Endpoint], inside: &str) -> Result<()> {
    let (cluster_ip, node_ports) = other_doors(rig, &endpoints[0]).await?;
    let from_inside = [cluster_ip, socket_address(&endpoints[0]), node_ports[0]]
        .map(async |door| Ok(ensure!(ask_from_pod(rig, inside, door).await.is_err(), "{inside} got in at {door}")));
    try_join_all(from_inside).await?;
    for (node, node_port) in NODES.iter().zip(node_ports) {
        enter_by(rig, &endpoints[0], node).await?;
        let doors = endpoints.iter().flat_map(|it| [socket_address(it), node_port].map(|door| (protocol(it), door)));
        try_join_all(doors.map(|(protocol, door)| ensure_silent(rig, protocol, door))).await?;
    }
    Ok(())
}

async fn metric(rig: &Rig, node: &str, start: &str) -> Result<f64> {
    let text = rig.outside.get((rig.cluster.node(node)?.address(), 9404).into(), "/metrics").await?;
    let line = text.lines().find(|line| line.starts_with(start)).with_context(|| format!("no {start} in {text}"))?;
    Ok(line.rsplit(' ').next().unwrap().parse()?)
}

#[test]
fn teams_share_an_address_and_each_port_sees_its_clients_and_keeps_others_out() -> Result<()> {
    with_agents(&[], async |rig| {
        let office = format!("{CLIENT}/32");
        let (red, green, blue) = tokio::try_join!(
            team(rig, "red", "node-1", &office),
            team(rig, "green", "node-2", ELSEWHERE),
            team(rig, "blue", "node-2", "192.0.2.0/24,198.18.0.0/16"),
        )?;
        assert!(red[0].address == green[0].address && red[0].address == blue[0].address);
        rig.answers(&red[0], "red/db").await?;
        ensure_seen_at_every_door(rig, &red, "red/db").await?;
        ensure_seen_at_every_door(rig, &blue, "blue/db").await?;
        ensure_closed_at_every_door(rig, &green, "red/db").await?;

        // Pods, on the backend's node and on another, and the backend itself.
        let (cluster_ip, node_ports) = other_doors(rig, &blue[0]).await?;
        for door in [cluster_ip, socket_address(&blue[0]), node_ports[0], node_ports[1]] {
            for pod in ["red/db", "green/db"] {
                let seen = ask_from_pod(rig, pod, door).await?.peer.ip().to_canonical().to_string();
                assert_eq!(seen, rig.pod_ip(pod).await?, "at {door}");
            }
        }
        assert_eq!(ask_from_pod(rig, "blue/db", cluster_ip).await?.peer.ip().to_canonical().to_string(), "192.0.0.8");
        for node in rig.cluster.nodes() {
            assert_eq!(ask_from_node(node, cluster_ip).await?.peer.ip().to_canonical(), node.address());
            let features = node.run("ethtool", &["--show-features", "berth0"]).await?;
            assert!(features.contains("generic-receive-offload: off"), "{features}");
        }

        assert!(metric(rig, "node-3", r#"berth_agent_refusals_total{claim="service/green/db""#).await? >= 2.0);
        assert!(metric(rig, "node-3", r#"berth_agent_connections_total{claim="service/red/db""#).await? >= 2.0);
        assert!(metric(rig, "node-3", r#"berth_agent_sent_bytes_total{claim="service/red/db""#).await? > 2e6);

        for file in ["alerts.yaml", "dashboard.json"] {
            let text = std::fs::read_to_string(format!("{CHART}/files/{file}"))?;
            let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            try_join_all(words.filter(|word| word.starts_with("berth_agent_")).map(|name| metric(rig, "node-3", name)))
                .await?;
        }
        assert!(rig.berth(&["doctor"]).await?.contains("each of the 3 live nodes has a ready one"));

        // A narrower list ends the flows that it excludes.
        let flows = connect(rig, &red, "red/db").await?;
        rig.apply([listing("red/db", ELSEWHERE)]).await?;
        let is_narrowed = async || Ok(ensure!(rig.berth(&["history"]).await?.contains("the driver updated")));
        wait_for("the agents to confirm the list", is_narrowed).await?;
        ensure_silent(rig, Protocol::Udp, socket_address(&red[1])).await?;
        for tally in try_join_all(flows.into_iter().map(Traffic::stop)).await? {
            assert!(tally.lost() > 50, "{tally}");
        }
        Ok(ensure!(!rig.berth(&["history"]).await?.contains("port-emptied")))
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn ipv6_clients_are_seen_and_kept_out_too() -> Result<()> {
    with_agents(&[], async |rig| {
        add_pool(rig, "six", "IPv6", json!({"driver": {"service": {"agent": true, "nodePorts": true}}})).await?;
        let mut endpoints = Vec::new();
        for (team, list) in [("red", "2001:db8::100/128"), ("green", "2001:db8:f::/48,192.0.2.0/24")] {
            let name = format!("{team}/db");
            rig.tenant(team).await?;
            let claim = listing(&name, list).with(annotated(json!({"berth.dev/pool": "six"})));
            rig.apply([on("node-2", samples::pod(&name, "db", PORTS)), claim]).await?;
            rig.ready_pods(team, 1).await?;
            endpoints.push(serving(rig, &format!("{team}/service-db")).await?);
        }
        ensure_seen_at_every_door(rig, &endpoints[0], "red/db").await?;
        ensure_closed_at_every_door(rig, &endpoints[1], "red/db").await
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_pod_on_its_nodes_network_sees_its_clients_and_a_sticky_client_keeps_its_pod_at_every_node() -> Result<()> {
    with_agents(&[], async |rig| {
        rig.patch("balancerpools", "shared", json!({"spec": {"driver": {"service": {"allowHostNetwork": true}}}}))
            .await?;
        tokio::try_join!(rig.tenant("red"), rig.tenant("blue"))?;
        let on_host = samples::pod("red/db", "db", &["7777"]).with(json!({"spec": {"hostNetwork": true}}));
        let sticky = service("blue/web", "shared", &["7777"]).with(json!({"spec": {"sessionAffinity": "ClientIP"}}));
        let web = samples::workload("Deployment", "blue/web", 4, &["7777"]);
        rig.apply([on("node-2", on_host), service("red/db", "shared", &["7777"]), sticky, web]).await?;
        tokio::try_join!(rig.ready_pods("red", 1), rig.ready_pods("blue", 4))?;
        // Such a pod has its node's host name.
        ensure_seen_at_every_door(rig, &serving(rig, "red/service-db").await?, "red/node-2").await?;

        let web = serving(rig, "blue/service-web").await?;
        let keeps_its_pod = async || {
            let mut pods = std::collections::BTreeSet::new();
            for node in NODES.iter().cycle().take(30) {
                enter_by(rig, &web[0], node).await?;
                pods.insert(rig.outside.ask(Protocol::Tcp, socket_address(&web[0])).await?.pod);
            }
            Ok(ensure!(pods.len() == 1, "{pods:?} answered"))
        };
        wait_for("one pod to answer", keeps_its_pod).await
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_routes_weights_of_90_and_10_hold() -> Result<()> {
    const FLOWS: usize = 2000;
    let crds = gateway::usual_crds()?;
    with_agents(&[], async |rig| {
        rig.cluster.kubectl(&["apply", "--server-side", "-f", "-"], &crds).await?;
        rig.cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        rig.install_with_agent(&["apis.gateway=true", "gatewayClass.pool=shared"]).await?;
        rig.tenant("shop").await?;
        let weighted = [("stable", 90), ("canary", 10)]
            .map(|(name, weight)| json!({"name": name, "port": 7777, "weight": weight}));
        rig.apply([
            samples::workload("Deployment", "shop/stable", 2, &["7777"]),
            samples::workload("Deployment", "shop/canary", 1, &["7777"]),
            manifests::plain_service("shop/stable", &["7777"]),
            manifests::plain_service("shop/canary", &["7777"]),
            gateway::gateway("shop/edge", [gateway::listener("7100")]),
            gateway::route("TCPRoute", "shop/web", json!([{"name": "edge"}]), json!(weighted)),
        ])
        .await?;
        let has_address = |gateway: &Value| gateway["status"]["addresses"][0]["value"].is_string();
        let address =
            rig.when(gateway::GATEWAYS, "shop/edge", has_address).await?["status"]["addresses"][0]["value"].take();
        let door = SocketAddr::new(address.as_str().unwrap().parse()?, 7100);
        for pod in rig.ready_pods("shop", 3).await? {
            wait_for(&pod, async || Ok(ensure!(rig.outside.ask(Protocol::Tcp, door).await?.pod == pod))).await?;
        }
        let mut canarys = 0;
        for _ in 0..FLOWS {
            canarys += usize::from(rig.outside.ask(Protocol::Tcp, door).await?.pod.starts_with("shop/canary"));
        }
        eprintln!("the canary got {canarys} of {FLOWS}");
        // That is five standard deviations.
        Ok(ensure!(canarys.abs_diff(FLOWS / 10) < 67))
    })
}

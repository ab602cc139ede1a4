//! Agents, Berths, tables and tunnels that fail.

use std::time::Instant;

use super::*;

/// A claim names a node that lacks its agent within this time.
const NOTICE: Duration = Duration::from_secs(15);

async fn ensure_told(rig: &Rig, claim: &str, node: &str, since: Instant) -> Result<()> {
    let names_it = |it: &Value| it["reason"] == "AgentUnavailable" && it["message"].as_str().unwrap().contains(node);
    rig.when("portclaims", claim, |claim| {
        ["Ready", "AgentAvailable"].iter().any(|kind| names_it(condition(claim, kind)))
    })
    .await?;
    eprintln!("{claim} named {node} after {:?}", since.elapsed());
    Ok(ensure!(since.elapsed() < NOTICE))
}

/// Replaces `red/db` by `green/db` at the same IP and port, which a claim of its own opens to everyone.
async fn pass_address_to_stranger(rig: &Rig, node: &str) -> Result<()> {
    let ip = rig.pod_ip("red/db").await?;
    rig.delete("pods", "red/db").await?;
    rig.gone("pods", "red/db").await?;
    rig.apply([on(node, samples::pod("green/db", "db", PORTS))]).await?;
    rig.ready_pods("green", 1).await?;
    // The node may still send to the old pod's hardware address, which would hide a packet that goes astray.
    rig.cluster.node(node)?.run("ip", &["neigh", "flush", "to", &ip]).await?;
    Ok(ensure!(rig.pod_ip("green/db").await? == ip))
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn no_flow_loses_a_packet_while_neighbours_churn_and_agents_and_berth_restart() -> Result<()> {
    with_agents(&[], async |rig| {
        let (near, far, ()) = tokio::try_join!(
            team(rig, "near", "node-1", EVERYONE),
            team(rig, "far", "node-2", EVERYONE),
            rig.tenant("noisy")
        )?;
        enter_by(rig, &near[0], "node-1").await?;
        let mut flows = connect(rig, &near, "near/db").await?;
        flows.extend(connect(rig, &far, "far/db").await?);

        for (round, node) in NODES.into_iter().enumerate() {
            let name = format!("noisy/guest-{round}");
            rig.apply([claiming(&name, "shared", PORTS)]).await?;
            restart_agent(rig, &agent_on(rig, node).await?).await?;
            rig.answers(&rig.ready(&name.replace('/', "/pod-")).await?[1], &name).await?;
            rig.delete("pods", &name).await?;
        }
        kill_berth(rig).await?;
        // Both get new pods, as in an upgrade.
        rig.install_with_agent(&["log.level=info\\,berth=info"]).await?;
        ensure_undisturbed(flows).await?;

        for node in ["node-1", "node-2"] {
            let flush = "nft flush table inet berth_a || nft delete table inet berth_b; ip rule delete pref 41";
            rig.cluster.node(node)?.run("sh", &["-c", flush]).await?;
            assert_eq!(rig.answers(&far[0], "far/db").await?.peer.ip().to_canonical(), CLIENT);
        }
        rig.cluster.node("node-1")?.run("ip", &["link", "delete", "berth0"]).await?;
        rig.answers(&far[0], "far/db").await.map(drop)
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_terminating_pod_keeps_its_flows_and_they_pass_to_another_when_it_has_gone() -> Result<()> {
    with_agents(&[], async |rig| {
        rig.tenant("red").await?;
        let mut old = on("node-2", samples::pod("red/old", "db", PORTS));
        old["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 10}}});
        rig.apply([old, listing("red/db", EVERYONE)]).await?;
        let endpoints = rig.ready("red/service-db").await?;
        enter_by(rig, &endpoints[0], "node-1").await?;
        rig.answers(&endpoints[0], "red/old").await?;
        // A pod that is no backend for a while, as when it is not ready, keeps its connection.
        let label = async |app: &str| rig.patch("pods", "red/old", json!({"metadata": {"labels": {"app": app}}})).await;
        let connection = rig.outside.flow(Protocol::Tcp, socket_address(&endpoints[0])).await?;
        label("out").await?;
        wait_for("it to leave", async || ensure_silent(rig, Protocol::Tcp, socket_address(&endpoints[0])).await)
            .await?;
        ensure_undisturbed(vec![connection]).await?;
        label("db").await?;

        let flows = connect(rig, &endpoints, "red/old").await?;
        let player = rig.outside.flow(Protocol::Udp, socket_address(&endpoints[1])).await?;
        rig.apply([on("node-3", samples::pod("red/new", "db", PORTS))]).await?;
        rig.answers(&endpoints[0], "red/new").await?;

        rig.delete("pods", "red/old").await?;
        let has_only_new = async || {
            for _ in 0..30 {
                ensure!(rig.outside.ask(Protocol::Tcp, socket_address(&endpoints[0])).await?.pod == "red/new");
            }
            Ok(())
        };
        wait_for("new flows to go to the new pod", has_only_new).await?;
        ensure_undisturbed(flows).await?;
        rig.gone("pods", "red/old").await?;
        player.wait_for_answers(50).await?;
        Ok(ensure!(player.stop().await?.pods.contains_key("red/new")))
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_frozen_agent_is_named_and_its_old_rules_reach_no_stranger_and_no_excluded_client() -> Result<()> {
    with_agents(&[], async |rig| {
        let (entry, third) = (rig.cluster.node("node-1")?, rig.cluster.node("node-3")?);
        third.limit_pod_addresses(Some(1))?;
        let (red, blue) =
            tokio::try_join!(team(rig, "red", "node-3", EVERYONE), team(rig, "blue", "node-2", EVERYONE))?;
        rig.tenant("green").await?;
        rig.apply([listing("green/db", EVERYONE)]).await?;
        enter_by(rig, &red[0], "node-1").await?;
        let mut clients = connect(rig, &red, "red/db").await?;
        clients.extend(red.iter().map(|it| rig.outside.load(protocol(it), socket_address(it))));
        rig.answers(&blue[0], "blue/db").await?;

        let (frozen, since) = (agent_on(rig, "node-1").await?, Instant::now());
        entry.signal_container(container_of(&frozen), "SIGSTOP").await?;
        ensure_told(rig, "red/service-db", "node-1", since).await?;
        pass_address_to_stranger(rig, "node-3").await?;
        let green = rig.ready("green/service-db").await?;
        let by_node_port = other_doors(rig, &green[0]).await?.1[1];
        wait_for("the stranger's own port", async || rig.outside.ask(Protocol::Tcp, by_node_port).await).await?;

        // The pod's own node enforces the new list.
        rig.apply([listing("blue/db", ELSEWHERE)]).await?;
        wait_for("the list to hold", async || ensure_silent(rig, Protocol::Tcp, socket_address(&blue[0])).await)
            .await?;
        rig.shows("portclaims", "blue/service-db", "DriverFailing", "no agent on node-1 has confirmed").await?;
        ensure_only_answered_by("red/db", clients).await?;

        entry.signal_container(container_of(&frozen), "SIGCONT").await?;
        third.limit_pod_addresses(None)?;
        rig.answers(&green[0], "green/db").await?;
        serving(rig, "blue/service-db").await.map(drop)
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_node_without_its_agent_or_its_tunnel_is_named_and_refuses() -> Result<()> {
    with_agents(&[], async |rig| {
        let third = rig.cluster.node("node-3")?;
        let (red, blue) =
            tokio::try_join!(team(rig, "red", "node-3", EVERYONE), team(rig, "blue", "node-3", EVERYONE))?;
        rig.apply([on("node-2", samples::pod("blue/second", "db", PORTS))]).await?;
        enter_by(rig, &red[0], "node-1").await?;
        rig.answers(&blue[0], "blue/second").await?;

        let block = "add table inet test; add chain inet test in { type filter hook input priority -1; }; \
            add rule inet test in udp dport 4799 drop";
        let since = Instant::now();
        third.run("nft", &[block]).await?;
        tokio::try_join!(
            ensure_told(rig, "red/service-db", "node-3", since),
            ensure_told(rig, "blue/service-db", "node-3", since)
        )?;
        assert_eq!(condition(&rig.get("portclaims", "red/service-db").await?, "Ready")["status"], "False");
        for _ in 0..20 {
            assert_eq!(rig.outside.ask(Protocol::Tcp, socket_address(&blue[0])).await?.pod, "blue/second");
        }
        third.run("nft", &["delete table inet test"]).await?;
        serving(rig, "red/service-db").await?;

        let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node-3"]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}});
        let since = Instant::now();
        let leave = patch_agents(rig, json!({"spec": {"affinity": {"nodeAffinity": required}}}));
        tokio::try_join!(leave, ensure_told(rig, "red/service-db", "node-3", since))?;
        third.run(BERTH, &["agent", "--remove"]).await?;
        let left =
            third.run("sh", &["-c", "nft list tables; ip link; ip rule; ip -6 rule; ip route show table all"]).await?;
        assert!(["berth", "fwmark", "table 480"].iter().all(|ours| !left.contains(ours)), "{left}");
        for node in ["node-3", "node-1"] {
            enter_by(rig, &red[0], node).await?;
            try_join_all(red.iter().map(|it| ensure_silent(rig, protocol(it), socket_address(it)))).await?;
        }
        patch_agents(rig, json!({"spec": {"affinity": null}})).await?;
        rig.answers(&red[0], "red/db").await.map(drop)
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn with_both_berths_stopped_a_dead_pods_port_is_not_answered_by_the_next_pod_at_its_address() -> Result<()> {
    with_agents(&["replicas=2"], async |rig| {
        let node = rig.cluster.node("node-1")?;
        node.limit_pod_addresses(Some(1))?;
        let (red, ()) = tokio::try_join!(team(rig, "red", "node-1", EVERYONE), rig.tenant("green"))?;
        enter_by(rig, &red[0], "node-2").await?;
        let mut clients = connect(rig, &red, "red/db").await?;
        clients.extend(red.iter().map(|it| rig.outside.load(protocol(it), socket_address(it))));
        let on_its_node = other_doors(rig, &red[1]).await?.1[0];
        clients.extend([
            rig.outside.flow(Protocol::Udp, on_its_node).await?,
            rig.outside.load(Protocol::Udp, on_its_node),
        ]);

        let scale = async |count: &str| {
            rig.cluster.kubectl(&["scale", "-n", NAMESPACE, "statefulset/berth", count], EVERYONE).await
        };
        scale("--replicas=0").await?;
        tokio::try_join!(rig.gone("pods", "berth-system/berth-0"), rig.gone("pods", "berth-system/berth-1"))?;
        pass_address_to_stranger(rig, "node-1").await?;
        ensure_silent(rig, Protocol::Udp, socket_address(&red[1])).await?;
        ensure_only_answered_by("red/db", clients).await?;

        node.limit_pod_addresses(None)?;
        scale("--replicas=2").await?;
        rig.rolled_out(NAMESPACE, "statefulset/berth").await
    })
}

//! A pod's IP passes to another pod while the agent of its node cannot see that.

use std::net::{Ipv4Addr, Ipv6Addr};

use futures::future::join_all;

use super::*;

/// Where the network plugin of a node notes which sandbox has each IP. `HOME` is the node's own folder.
const LEASES: &str = "$HOME/var/lib/cni/networks/pods";

async fn ips_of(rig: &Rig, pod: &str) -> Result<Vec<IpAddr>> {
    let pod = rig.get("pods", pod).await?;
    pod["status"]["podIPs"].as_array().unwrap().iter().map(|it| Ok(it["ip"].as_str().unwrap().parse()?)).collect()
}

/// Has the node's next sandbox get these IPs, if they are free by then.
async fn hand_out_next(node: &Node, ips: &[IpAddr]) -> Result<()> {
    for (range, ip) in ips.iter().enumerate() {
        let previous: IpAddr = match ip {
            IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits() - 1).into(),
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() - 1).into(),
        };
        node.run("sh", &["-c", &format!("printf {previous} > {LEASES}/last_reserved_ip.{range}")]).await?;
    }
    Ok(())
}

/// Gives a team a pod `db` on `node-3`. Returns its endpoints for TCP and UDP, in IPv4 and IPv6.
async fn dual_stack_team(rig: &Rig, name: &str) -> Result<Vec<Endpoint>> {
    let db = format!("{name}/db");
    let mut pod = on("node-3", samples::pod(&db, "db", PORTS));
    // On a busy machine, a pod that asks for no CPU waits so long that its UDP socket overflows.
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "500m"}});
    let six = service(&format!("{name}/six"), "six", PORTS).with(json!({"spec": {"selector": {"app": "db"}}}));
    rig.tenant(name).await?;
    rig.apply([pod, listing(&db, EVERYONE), six]).await?;
    rig.ready_pods(name, 1).await?;
    let mut endpoints = serving(rig, &format!("{name}/service-db")).await?;
    endpoints.extend(serving(rig, &format!("{name}/service-six")).await?);
    Ok(endpoints)
}

async fn add_ipv6_pool(rig: &Rig) -> Result<()> {
    add_pool(rig, "six", "IPv6", json!({"driver": {"service": {"agent": true, "nodePorts": true}}})).await
}

/// Each endpoint's node port on `node-3`, and on `node-1`, from where a flow takes the tunnel.
async fn near_and_far_doors(rig: &Rig, endpoints: &[Endpoint]) -> Result<Vec<(Protocol, SocketAddr)>> {
    let mut doors = Vec::new();
    for endpoint in endpoints {
        let node_ports = other_doors(rig, endpoint).await?.1;
        doors.extend([node_ports[2], node_ports[0]].map(|door| (protocol(endpoint), door)));
    }
    Ok(doors)
}

async fn wait_until_answered(rig: &Rig, doors: &[(Protocol, SocketAddr)], pod: &str) -> Result<()> {
    for &(protocol, door) in doors {
        let answers = async || Ok(ensure!(rig.outside.ask(protocol, door).await?.pod == pod));
        wait_for(&format!("{pod} to answer {protocol:?} at {door}"), answers).await?;
    }
    Ok(())
}

/// At each door, one long flow and a stream of new ones.
async fn old_and_new_flows(rig: &Rig, doors: &[(Protocol, SocketAddr)], pod: &str) -> Result<Vec<Traffic>> {
    wait_until_answered(rig, doors, pod).await?;
    let mut traffic = Vec::new();
    for &(protocol, door) in doors {
        traffic.extend([rig.outside.flow(protocol, door).await?, rig.outside.load(protocol, door)]);
    }
    try_join_all(traffic.iter().map(|it| it.wait_for_answers(1))).await?;
    Ok(traffic)
}

/// Waits until the agent has tied each IP to a device.
async fn wait_until_tied(node: &Node, ips: &[IpAddr]) -> Result<()> {
    wait_for("the agent to find the pod's device", async || {
        let routes = node.run("ip", &["route", "show", "table", "all"]).await?;
        Ok(ensure!(ips.iter().all(|ip| routes.contains(&format!("{ip} dev veth"))), "{routes}"))
    })
    .await
}

/// Waits until the agent has heard every other since its node's pods came. It would keep a silent one from a newer pod.
async fn wait_until_settled(rig: &Rig, node: &Node) -> Result<()> {
    let mut pods = rig.list("pods").await?;
    pods.retain(|pod| pod["spec"]["nodeName"] == node.name() && pod["spec"]["hostNetwork"] != true);
    wait_for("the other agents to answer", async || {
        let set =
            node.run("sh", &["-c", "nft list set inet berth_a settled || nft list set inet berth_b settled"]).await?;
        let elements = set.split([' ', ',']).filter(|word| word.parse::<Ipv6Addr>().is_ok());
        Ok(ensure!(elements.count() == 2 * pods.len(), "{set}"))
    })
    .await
}

/// Replaces `red/db` by `green/db` at the same IPs, and sees that the node can reach it there.
async fn pass_ips_to_stranger(rig: &Rig, node: &Node) -> Result<()> {
    let ips = ips_of(rig, "red/db").await?;
    rig.delete("pods", "red/db").await?;
    rig.gone("pods", "red/db").await?;
    hand_out_next(node, &ips).await?;
    rig.apply([on(&node.name(), samples::pod("green/db", "db", PORTS))]).await?;
    rig.ready_pods("green", 1).await?;
    for ip in ips {
        // The node may still send to the old pod's hardware address, which would hide a packet that goes astray.
        node.run("ip", &["neigh", "flush", "to", &ip.to_string()]).await?;
        ensure!(
            wait_for("the stranger", async || ask_from_node(node, (ip, 7777).into()).await).await?.pod == "green/db"
        );
    }
    Ok(())
}

/// Asks at each door from the node itself, and from its pod `blue/db`.
async fn ask_from_inside(rig: &Rig, node: &Node, doors: [SocketAddr; 2]) -> Vec<Result<Answer>> {
    let from_node = join_all(doors.map(|door| ask_from_node(node, door)));
    let from_pod = join_all(doors.map(|door| ask_from_pod(rig, "blue/db", door)));
    let (from_node, from_pod) = tokio::join!(from_node, from_pod);
    from_node.into_iter().chain(from_pod).collect()
}

/// Waits until Berth has written a slice with this pod for each of its ports.
async fn wait_until_listed(rig: &Rig, pod: &str) -> Result<()> {
    let uid = rig.get("pods", pod).await?["metadata"]["uid"].take();
    wait_for(&format!("the slices of {pod}"), async || {
        let mut slices = rig.list("discovery.k8s.io/v1/endpointslices").await?;
        slices.retain(|it| it["metadata"]["namespace"] == NAMESPACE && it["endpoints"][0]["targetRef"]["uid"] == uid);
        Ok(ensure!(slices.len() == PORTS.len()))
    })
    .await
}

async fn ensure_all_silent(rig: &Rig, doors: &[(Protocol, SocketAddr)]) -> Result<()> {
    try_join_all(doors.iter().map(|&(protocol, door)| ensure_silent(rig, protocol, door))).await.map(drop)
}

/// A client that `green/db` has just answered at its own door sends to another, from the same source port.
async fn ensure_open_flow_lets_nobody_in(rig: &Rig, own_door: SocketAddr, other_door: SocketAddr) -> Result<()> {
    let socket = rig.outside.udp(own_door)?;
    let ask = async || -> Result<Answer> {
        let mut buffer = [0; 512];
        socket.send(b"who\n").await?;
        let length = timeout(Duration::from_secs(2), socket.recv(&mut buffer)).await??;
        String::from_utf8_lossy(&buffer[..length]).parse()
    };
    ensure!(wait_for("the stranger", async || ask().await).await?.pod == "green/db");
    socket.connect(other_door).await?;
    match ask().await {
        Ok(answer) => bail!("{} answered at {other_door}", answer.pod),
        Err(_) => Ok(()),
    }
}

/// `node-1` keeps the rules that it has, and the other agents run on.
async fn take_first_agent_away(rig: &Rig) -> Result<()> {
    let agent = agent_on(rig, "node-1").await?;
    let template = json!({"spec": {"nodeSelector": {"role": "berth"}}});
    let spec = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": template});
    rig.patch("apps/v1/daemonsets", &format!("{AGENT_NAMESPACE}/berth-agent"), json!({"spec": spec})).await?;
    rig.gone("pods", &format!("{AGENT_NAMESPACE}/{}", agent["metadata"]["name"].as_str().unwrap())).await
}

async fn give_first_agent_back(rig: &Rig) -> Result<()> {
    let template = json!({"spec": {"nodeSelector": {"role": null}}});
    let spec = json!({"updateStrategy": {"type": "RollingUpdate"}, "template": template});
    rig.patch("apps/v1/daemonsets", &format!("{AGENT_NAMESPACE}/berth-agent"), json!({"spec": spec})).await?;
    rig.rolled_out(AGENT_NAMESPACE, "daemonset/berth-agent").await
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn no_flow_reaches_the_next_pod_at_an_ip_while_its_nodes_agent_is_frozen_or_after_it_restarts() -> Result<()> {
    with_agents(&[], async |rig| {
        let node = rig.cluster.node("node-3")?;
        add_ipv6_pool(rig).await?;
        let (red, blue, ()) =
            tokio::try_join!(dual_stack_team(rig, "red"), dual_stack_team(rig, "blue"), rig.tenant("green"))?;
        let cluster_ips = [other_doors(rig, &red[0]).await?.0, other_doors(rig, &red[2]).await?.0];
        let (red, blue) = (near_and_far_doors(rig, &red).await?, near_and_far_doors(rig, &blue).await?);
        let clients = old_and_new_flows(rig, &red, "red/db").await?;
        let neighbours = old_and_new_flows(rig, &blue, "blue/db").await?;
        wait_until_tied(node, &ips_of(rig, "red/db").await?).await?;
        wait_until_settled(rig, node).await?;
        for answer in ask_from_inside(rig, node, cluster_ips).await {
            assert_eq!(answer?.pod, "red/db");
        }
        take_first_agent_away(rig).await?;

        let mut agent = agent_on(rig, "node-3").await?;
        node.signal_container(container_of(&agent), "SIGSTOP").await?;
        pass_ips_to_stranger(rig, node).await?;
        ensure_all_silent(rig, &red).await?;
        for answer in ask_from_inside(rig, node, cluster_ips).await {
            assert!(answer.is_err(), "{answer:?}");
        }

        // The stranger becomes a backend on the same port, and only node-1's old rules still lead to its IP.
        rig.apply([listing("green/db", EVERYONE)]).await?;
        wait_until_listed(rig, "green/db").await?;
        // The first agent finds the stranger there, and the second has to know that node-1 never did.
        for _ in 0..2 {
            restart_agent(rig, &agent).await?;
            agent = agent_on(rig, "node-3").await?;
            let green = &rig.ready("green/service-db").await?[1];
            let by_second_node = other_doors(rig, green).await?.1[1];
            let (_, by_first_node) = red[3];
            ensure_open_flow_lets_nobody_in(rig, by_second_node, by_first_node).await?;
            ensure_all_silent(rig, &red).await?;
        }

        let tallies = try_join_all(neighbours.into_iter().map(Traffic::stop)).await?;
        for tally in &tallies {
            eprintln!("{tally}; slowest: {:?}", tally.round_trips.iter().max());
        }
        tallies.iter().try_for_each(|tally| tally.ensure_lossless())?;
        ensure_only_answered_by("red/db", clients).await?;
        give_first_agent_back(rig).await
    })
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn a_pod_whose_sandbox_is_made_again_at_the_same_ips_is_reached_again() -> Result<()> {
    with_agents(&[], async |rig| {
        let node = rig.cluster.node("node-3")?;
        add_ipv6_pool(rig).await?;
        let doors = near_and_far_doors(rig, &dual_stack_team(rig, "red").await?).await?;
        let (before, ips) = (rig.get("pods", "red/db").await?, ips_of(rig, "red/db").await?);
        wait_until_tied(node, &ips).await?;

        hand_out_next(node, &ips).await?;
        let sandbox = node.run("sh", &["-c", &format!("head -1 {LEASES}/{}", ips[0])]).await?;
        node.kill_container(sandbox.trim()).await?;
        let runs_again =
            |pod: &Value| condition(pod, "Ready")["status"] == "True" && container_of(pod) != container_of(&before);
        rig.when("pods", "red/db", runs_again).await?;
        assert_eq!(ips_of(rig, "red/db").await?, ips);
        wait_until_answered(rig, &doors, "red/db").await?;
        wait_until_tied(node, &ips).await
    })
}

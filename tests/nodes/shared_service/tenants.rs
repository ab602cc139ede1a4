//! Many tenants on one address.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use super::*;
use crate::support::manifests::service;

/// Makes ten pods in each namespace, and returns the pod behind each port once all answer.
async fn move_in(rig: &Rig, namespaces: &[&str]) -> Result<BTreeMap<SocketAddr, String>> {
    try_join_all(namespaces.iter().map(|namespace| rig.tenant(namespace))).await?;
    let pods: Vec<_> =
        namespaces.iter().flat_map(|namespace| (0..10).map(move |index| format!("{namespace}/p{index}"))).collect();
    rig.apply_many(pods.iter().map(|pod| claiming(pod, "games", &["7777/UDP"]))).await?;
    let mut owners = BTreeMap::new();
    for pod in pods {
        let endpoint = rig.ready(&pod.replace('/', "/pod-")).await?.remove(0);
        rig.answers(&endpoint, &pod).await?;
        assert_eq!(owners.insert(socket_address(&endpoint), pod), None);
    }
    Ok(owners)
}

/// Asks every port again and again, and returns the pods that answered on each, in turn.
async fn watch_ports(rig: &Rig, ports: &[SocketAddr], is_over: &AtomicBool) -> BTreeMap<SocketAddr, Vec<String>> {
    let mut answered = BTreeMap::<_, Vec<_>>::new();
    let mut pace = tokio::time::interval(Duration::from_millis(200));
    loop {
        let is_last = is_over.load(Ordering::Relaxed);
        // A closed port may say nothing, and the other ports should not wait for it.
        let patience = Duration::from_millis(if is_last { 5000 } else { 200 });
        let asks = ports.iter().map(|port| tokio::time::timeout(patience, rig.outside.ask(Protocol::Udp, *port)));
        for (port, answer) in ports.iter().zip(join_all(asks).await) {
            let pods = answered.entry(*port).or_default();
            pods.extend(answer.ok().and_then(Result::ok).map(|answer| answer.pod));
            pods.dedup();
        }
        if is_last {
            return answered;
        }
        pace.tick().await;
    }
}

#[test]
fn fifty_pods_answer_on_their_own_ports_and_no_port_ever_reaches_another_tenant() -> Result<()> {
    on_nodes_alone(async |rig| {
        // The range has no spare number, so the newcomers must take those that were just freed.
        shared_pool(rig, "games", "IPv4", json!({"create": {"max": 1}, "ports": {"to": 7049}})).await?;
        let first = move_in(rig, &["red", "green", "blue", "white", "black"]).await?;
        let ports: Vec<_> = first.keys().copied().collect();
        assert!(ports.len() == 50 && ports.iter().all(|port| port.ip() == ports[0].ip()));

        let is_over = AtomicBool::new(false);
        let churn = async {
            let leave = rig.cluster.kubectl(&["delete", "pods", "--namespace", "red", "--all"], "");
            let moved = tokio::try_join!(leave, move_in(rig, &["pink"]));
            is_over.store(true, Ordering::Relaxed);
            moved
        };
        let (answered, moved) = tokio::join!(watch_ports(rig, &ports, &is_over), churn);
        let (_, second) = moved?;
        for (port, pods) in answered {
            let owners: Vec<_> = [first.get(&port), second.get(&port)].into_iter().flatten().cloned().collect();
            assert!(
                !pods.is_empty() && owners.ends_with(&pods),
                "{port} was answered by {pods:?}, and held by {owners:?}"
            );
        }
        Ok(())
    })
}

#[test]
fn five_hundred_ports_work_and_a_quiet_restart_writes_nothing() -> Result<()> {
    on_nodes_alone(async |rig| {
        shared_pool(rig, "games", "IPv4", json!({})).await?;
        rig.tenant("wide").await?;
        let ports: Vec<_> = (7000..7500)
            .map(|port| json!({"name": format!("p{port}"), "port": port, "protocol": "UDP", "targetPort": 7777}))
            .collect();
        let wide = service("wide/arena", "games", &[]).with(json!({"spec": {"ports": ports}}));
        rig.apply([samples::pod("wide/arena", "arena", &["7777/UDP"]), wide]).await?;
        let endpoints = rig.ready("wide/service-arena").await?;
        assert_eq!(endpoints.len(), 500);
        for endpoint in &endpoints {
            rig.answers(endpoint, "wide/arena").await?;
        }

        kill_berth(rig).await?;
        // Putting this slice back shows that Berth has compared all of them.
        let (slices, slice) =
            ("discovery.k8s.io/v1/endpointslices", format!("{NAMESPACE}/{}-udp-7499", endpoints[0].balancer));
        rig.delete(slices, &slice).await?;
        rig.when(slices, &slice, |_| true).await?;
        rig.answers(&endpoints[499], "wide/arena").await?;
        assert_eq!(rig.metric("berth_api_writes_total").await?, 1.0);
        Ok(())
    })
}

#[test]
fn an_ipv6_pool_reaches_a_dual_stack_pod_at_its_ipv6_address() -> Result<()> {
    on_nodes(async |rig| {
        shared_pool(rig, "six", "IPv6", json!({})).await?;
        rig.tenant("dual").await?;
        rig.apply([claiming("dual/arena", "six", &["7777", "7777/UDP"])]).await?;
        for endpoint in rig.ready_on("dual/pod-arena", &[7777, 7777]).await? {
            assert!(socket_address(&endpoint).is_ipv6());
            assert!(rig.answers(&endpoint, "dual/arena").await?.peer.ip().to_canonical().is_ipv6());
        }
        let report = wait_for("the doctor to find no problem", async || rig.berth(&["doctor"]).await).await?;
        assert!(report.contains("pool six: its driver answers"), "{report}");
        Ok(())
    })
}

//! Traffic that must not notice what happens around it.

use super::*;
use crate::support::manifests::service;

#[test]
fn open_flows_lose_nothing_while_neighbours_churn_and_berth_is_killed() -> Result<()> {
    on_nodes(async |rig| {
        shared_pool(rig, "games", "IPv4", json!({})).await?;
        tokio::try_join!(rig.tenant("calm"), rig.tenant("noisy"))?;
        rig.apply([claiming("calm/arena", "games", &["7777", "7777/UDP"])]).await?;
        let mut flows = Vec::new();
        for (endpoint, protocol) in rig.ready("calm/pod-arena").await?.iter().zip([Protocol::Tcp, Protocol::Udp]) {
            rig.answers(endpoint, "calm/arena").await?;
            flows.push(rig.outside.flow(protocol, socket_address(endpoint)).await?);
        }

        // Its label makes it a backend, so a change of label is as quick a flap as there can be.
        rig.apply([samples::pod("noisy/flapping", "web", &["7777/UDP"]), service("noisy/web", "games", &["7777/UDP"])])
            .await?;
        let flapping = rig.ready("noisy/service-web").await?.remove(0);
        for round in 0..4 {
            let name = format!("noisy/guest-{round}");
            rig.apply([claiming(&name, "games", &["7777", "7777/UDP"])]).await?;
            for app in ["out", "web", "out", "web"] {
                rig.patch("pods", "noisy/flapping", json!({"metadata": {"labels": {"app": app}}})).await?;
                flows[1].wait_for_answers(10).await?;
            }
            rig.answers(&flapping, "noisy/flapping").await?;
            rig.answers(&rig.ready(&name.replace('/', "/pod-")).await?[1], &name).await?;
            rig.delete("pods", &name).await?;
            if round == 1 {
                kill_berth(rig).await?;
            }
        }

        for flow in flows {
            flow.wait_for_answers(100).await?;
            let tally = flow.stop().await?;
            eprintln!("{tally}");
            tally.ensure_lossless()?;
            assert_eq!((tally.peers.len(), tally.pods.len()), (1, 1), "{:?}", tally.peers);
        }
        Ok(())
    })
}

#[test]
fn a_drain_and_a_lost_volume_fail_no_request() -> Result<()> {
    on_nodes(async |rig| {
        shared_pool(rig, "edge", "IPv4", json!({})).await?;
        rig.tenant("shop").await?;
        rig.apply([samples::workload("Deployment", "shop/web", 2, &["7080"]), service("shop/web", "edge", &["7080"])])
            .await?;
        let old = rig.ready("shop/service-web").await?.remove(0);
        for pod in rig.ready_pods("shop", 2).await? {
            rig.answers(&old, &pod).await?;
        }

        // A client follows the claim, and turns to the new endpoint while both are published.
        let on_old = rig.outside.load(Protocol::Http, socket_address(&old));
        rig.patch("balancers", &old.balancer, json!({"spec": {"unschedulable": true, "drain": true}})).await?;
        let has_both = |claim: &Value| claim["status"]["endpoints"].as_array().is_some_and(|all| all.len() == 2);
        let new: Endpoint = serde_json::from_value(
            rig.when("portclaims", "shop/service-web", has_both).await?["status"]["endpoints"][0].take(),
        )?;
        assert_ne!(new.address, old.address);
        rig.answers(&new, "shop/web").await?;
        let on_new = rig.outside.load(Protocol::Http, socket_address(&new));
        on_old.stop().await?.ensure_lossless()?;
        rig.patch("balancers", &old.balancer, annotated(json!({"berth.dev/move-grace": "0"}))).await?;
        rig.gone("services", &format!("{NAMESPACE}/{}", old.balancer)).await?;

        let kubectl = async |command: &str| {
            rig.cluster
                .kubectl(&[&["--namespace", NAMESPACE][..], &command.split(' ').collect::<Vec<_>>()].concat(), "")
                .await
        };
        kubectl("scale statefulset/berth --replicas=0").await?;
        kubectl("delete persistentvolumeclaims --all").await?;
        kubectl("scale statefulset/berth --replicas=1").await?;
        rig.apply([samples::pod("shop/late", "web", &["7080"])]).await?;
        rig.answers(&new, "shop/late").await?;
        rig.rolled_out(NAMESPACE, "statefulset/berth").await?;
        assert_eq!(rig.metric("berth_recoveries_total").await?, 1.0);
        assert_eq!(rig.ready("shop/service-web").await?, [new]);

        let tally = on_new.stop().await?;
        eprintln!("{tally}");
        tally.ensure_lossless()
    })
}

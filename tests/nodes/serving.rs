//! From `helm install` to traffic.

use crate::support::manifests::{annotated, service};
use crate::support::*;

#[test]
fn the_chart_serves_a_deployment_and_its_doctor_finds_nothing() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        rig.nginx_pool("edge", json!({})).await?;
        rig.tenant("shop").await?;
        let ports = ["8080", "7777/UDP"];
        rig.apply([samples::workload("Deployment", "shop/web", 3, &ports), service("shop/web", "edge", &ports)])
            .await?;

        let endpoints = rig.ready("shop/service-web").await?;
        assert_eq!(endpoints.len(), 2);
        for pod in rig.ready_pods("shop", 3).await? {
            for endpoint in &endpoints {
                rig.answers(endpoint, &pod).await?;
            }
        }

        // A port answers a moment before its status says so.
        wait_for("the doctor to find no problem", async || {
            let report = rig.berth(&["doctor"]).await?;
            Ok(ensure!(report.contains("edge") && report.lines().all(|line| line.starts_with("ok")), "{report}"))
        })
        .await?;
        let root = samples::pod("berth-system/unrestricted", "none", &[]);
        assert!(rig.apply([root]).await.unwrap_err().to_string().contains("restricted"));
        Ok(())
    })
}

#[test]
fn a_gated_rollout_fails_no_request() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        rig.nginx_pool("edge", json!({})).await?;
        rig.tenant("rollout").await?;
        // The Service comes first, since the gate of a pod that no claim wants opens at once.
        rig.apply([service("rollout/web", "edge", &["8080"])]).await?;
        let endpoint = rig.ready("rollout/service-web").await?.remove(0);
        rig.apply([samples::gated(samples::workload("Deployment", "rollout/web", 3, &["8080"]))]).await?;
        let mut served = rig.ready_pods("rollout", 3).await?;

        let load = rig.outside.load(Protocol::Http, socket_address(&endpoint));
        load.wait_for_answers(30).await?;
        for version in ["2", "3"] {
            let template = annotated(json!({"version": version}));
            rig.patch("deployments", "rollout/web", json!({"spec": {"template": template}})).await?;
            rig.rolled_out("rollout", "deployment/web").await?;
            served.extend(rig.ready_pods("rollout", 3).await?);
            load.wait_for_answers(30).await?;
        }

        let tally = load.stop().await?;
        eprintln!("{tally}");
        tally.ensure_lossless()?;
        served.sort();
        assert_eq!(served.len(), 9);
        assert_eq!(tally.pods.into_keys().collect::<Vec<_>>(), served);
        Ok(())
    })
}

#[test]
fn a_pod_reads_its_own_address_from_a_file() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        rig.nginx_pool("edge", json!({})).await?;
        rig.tenant("games").await?;
        let mut arena = samples::workload("StatefulSet", "games/arena", 2, &["7777/UDP", "8080"]);
        let template = &mut arena["spec"]["template"];
        template["metadata"]["annotations"] = json!({"berth.dev/pool": "edge"});
        let field = json!({"fieldPath": "metadata.annotations['berth.dev/endpoints']"});
        let items = json!([{"path": "endpoints", "fieldRef": field}]);
        template["spec"]["volumes"] = json!([{"name": "berth", "downwardAPI": {"items": items}}]);
        template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "berth", "mountPath": "/etc/berth"}]);
        rig.apply([arena]).await?;

        for pod in ["arena-0", "arena-1"] {
            let published = rig.ready(&format!("games/pod-{pod}")).await?;
            let web = published.iter().find(|endpoint| endpoint.protocol == "TCP").unwrap();
            wait_for("the pod's file to fill", async || {
                let file = rig.outside.get(socket_address(web), "/endpoints").await?;
                ensure!(serde_json::from_str::<Vec<Endpoint>>(&file)? == published, "it has {file}");
                Ok(())
            })
            .await?;
            for endpoint in &published {
                rig.answers(endpoint, &format!("games/{pod}")).await?;
            }
        }
        Ok(())
    })
}

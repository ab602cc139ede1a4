//! The chart's optional listeners, each reached through its Service.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use crate::support::manifests::{object, plain_service, secret};
use crate::support::*;

#[test]
fn admission_history_the_audit_log_and_the_old_api_work_from_a_pod() -> Result<()> {
    on_nodes(async |rig| {
        let config =
            json!({"port": 9000, "labels": {"tier": "game"}, "cloud": {"name": "fake", "max": 5, "config": {}}});
        let config = secret("shared-lb", json!({"config.json": config.to_string()}));
        rig.apply([config, secret("history", json!({"tokens": "ops sesame\n"}))]).await?;
        let values = [
            "apis.lbcf=true,extraArgs={--admission-rotate-every=6s}",
            "history.tokenSecret=history,history.auditLog=true",
            "sharedLbConfigSecret=shared-lb,sharedLbPort=9000",
        ];
        rig.install(&values).await?;
        rig.tenant("arena").await?;
        rig.apply([plain_service("arena/lobby", &["80"]).with(json!({"metadata": {"labels": {"tier": "game"}}}))])
            .await?;
        rig.ready("arena/service-lobby").await?;

        the_old_api_answers(rig).await?;
        history_needs_a_token_and_a_known_host(rig).await?;
        the_pods_output_has_every_record(rig).await?;
        admission_never_lapses_while_its_certificate_rotates(rig).await
    })
}

/// Lets the outside client reach a Service of Berth's, as a pod would.
async fn reach(rig: &Rig, service: &str, port: u16) -> Result<SocketAddr> {
    let service = rig.get("services", &format!("{NAMESPACE}/{service}")).await?;
    let address = service["spec"]["clusterIP"].as_str().unwrap().parse()?;
    rig.cluster.route(address, rig.cluster.node("node-1")?).await?;
    Ok(SocketAddr::new(address, port))
}

async fn the_old_api_answers(rig: &Rig) -> Result<()> {
    let address = reach(rig, "berth-shared-lb", 9000).await?;
    let projects = wait_for("the old API", async || rig.outside.get(address, "/api/project").await).await?;
    assert_eq!(serde_json::from_str::<Value>(&projects)?, json!({"code": 200, "data": ["arena"]}));
    Ok(())
}

async fn history_needs_a_token_and_a_known_host(rig: &Rig) -> Result<()> {
    let url = format!("http://{}", reach(rig, "berth", 9402).await?);
    fs::write(rig.cluster.home().join("token"), "sesame\n")?;
    let why = ["why", "service/arena/lobby", "--server", &url, "--token-file", "token"];
    let answer = wait_for("the history API", async || rig.cluster.run(BERTH, &why, "").await).await?;
    assert!(answer.contains("80/TCP"), "{answer}");

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    for (host, token, status) in [
        ("berth.berth-system:9402", "sesame", 200),
        ("berth.berth-system.svc:9402", "sesame", 200),
        ("berth.berth-system.svc.cluster.local:9402", "sesame", 200),
        ("berth.berth-system:9402", "wrong", 401),
        ("other.example", "sesame", 403),
    ] {
        let request = client.get(format!("{url}/api/v1/state")).header("host", host).bearer_auth(token);
        assert_eq!(request.send().await?.status(), status, "{host} {token}");
    }
    Ok(())
}

async fn the_pods_output_has_every_record(rig: &Rig) -> Result<()> {
    let records = |text: String| -> Vec<Value> {
        text.lines().filter(|line| line.starts_with('{')).map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    wait_for("the audit log", async || {
        let (shipped, logged) =
            (records(rig.berth_log().await?), records(rig.berth(&["history", "-o", "json"]).await?));
        ensure!(!logged.is_empty() && shipped == logged, "it has {} of {} records", shipped.len(), logged.len());
        Ok(())
    })
    .await
}

/// Admission fails open, so a certificate that the API server does not trust shows as a bad object let in.
async fn admission_never_lapses_while_its_certificate_rotates(rig: &Rig) -> Result<()> {
    let spec = json!({"lbDriver": "none", "lbSpec": {"name": "web"}});
    let balancer = object("lbcf.tkestack.io/v1beta1", "LoadBalancer", "arena/web", spec);
    let is_refused = async || {
        let path = "/apis/lbcf.tkestack.io/v1beta1/namespaces/arena/loadbalancers?dryRun=All";
        let reply = format!("{:?}", rig.request("POST", path, "application/json", &balancer).await);
        ensure!(reply.contains("there is no LoadBalancerDriver"), "{reply}");
        Ok(())
    };
    wait_for("admission", is_refused).await?;

    // By the third bundle, the certificate that was served at first is no longer trusted.
    let mut bundles = BTreeSet::new();
    let mut lapses = Vec::new();
    wait_for("three rotations", async || {
        let configuration =
            rig.list("admissionregistration.k8s.io/v1/validatingwebhookconfigurations").await?.remove(0);
        let client = &configuration["webhooks"][0]["clientConfig"];
        assert_eq!(client["service"]["name"], "berth");
        bundles.insert(client["caBundle"].to_string());
        lapses.extend(is_refused().await.err());
        ensure!(bundles.len() > 3, "there have been {} bundles", bundles.len());
        Ok(())
    })
    .await?;
    ensure!(lapses.is_empty(), "{lapses:?}");
    Ok(())
}

//! Starting on what LBCF, or a Berth whose volume is lost, left behind.

use md5::{Digest, Md5};

use super::*;

const VALIDATING: &str = "admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

#[tokio::test]
async fn live_backends_are_taken_over_without_a_driver_call() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..setup() }).await?;
    let finalized = |name: &str| json!({"metadata": {"finalizers": [format!("{NEW}/{name}")]}});
    let holding = |kinds: &[&str]| kinds.iter().map(|kind| json!({"type": kind, "status": "True"})).collect::<Vec<_>>();
    let creation = json!({"recordID": "earlier", "lbSpec": {"name": "web"}});
    let info = cluster.driver.by_hand("createLoadBalancer", creation).await["lbInfo"].take();
    let web = balancer("web", json!({})).with(finalized("delete-load-loadbalancer"));
    cluster.apply([driver(&cluster.driver.url), web, group("pods", "web", "web", json!({}))]).await?;
    set_status(
        &cluster,
        BALANCERS,
        "web",
        json!({"lbInfo": info, "conditions": holding(&["Created", "AttributesSynced"])}),
    )
    .await?;
    let (owner, mut ids) = (cluster.get(GROUPS, "pods").await?["metadata"]["uid"].take(), Vec::new());
    for host in 1..=3 {
        let (pod, address) = (format!("web-{host}"), format!("127.0.8.{host}:8000"));
        run_pod(&cluster, &pod, "web", host).await?;
        let uid = cluster.get("pods", &pod).await?["metadata"]["uid"].take();
        let name = hex::encode(Md5::digest(format!("web_pods_{}_8000_TCP", uid.as_str().unwrap())));
        let backend = json!({"name": pod, "port": {"port": 8000, "protocol": "TCP"}});
        let spec = json!({"lbName": "web", "lbDriver": "lbcf-driver", "lbInfo": info, "podBackend": backend});
        let metadata = json!({"metadata": {
            "labels": {format!("{NEW}/lb-name"): "web", format!("{NEW}/backend-group"): "pods"},
            "ownerReferences": [{"apiVersion": format!("{NEW}/v1beta1"), "kind": "BackendGroup", "name": "pods", "uid": owner}],
        }});
        cluster
            .apply([lbcf("BackendRecord", &name, spec).with(metadata).with(finalized("deregister-backend"))])
            .await?;
        let status =
            json!({"backendAddr": address, "injectedInfo": {"ticket": pod}, "conditions": holding(&["Registered"])});
        set_status(&cluster, RECORDS, &name, status).await?;
        cluster.driver.by_hand("ensureBackend", json!({"lbInfo": info, "backendAddr": address})).await;
        ids.push(format!(
            "deregisterBackend({})",
            cluster.get(RECORDS, &name).await?["metadata"]["uid"].as_str().unwrap()
        ));
    }
    let closed = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "lbcf-validate"},
        "webhooks": [{
            "name": "lb.lbcf.tkestack.io", "clientConfig": {"url": cluster.driver.url.replace("http", "https")},
            "rules": [{"apiGroups": [NEW], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
            "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }],
    });
    cluster.apply([closed]).await?;

    let data_dir = format!("--data-dir={}", cluster.dir.path().join("none").display());
    let plan = cluster.operate(&["run", "--dry-run", &data_dir, "-v=3", "-logtostderr", "--client-qps", "200"]).await?;
    assert!(plan.contains("2 to adopt, 0 to create") && plan.contains("lbcf-validate"), "{plan}");
    assert_eq!(cluster.list(VALIDATING).await?.len(), 1);

    cluster.start_berth().await?;
    let configurations = cluster.list(VALIDATING).await?;
    assert!(configurations.iter().map(|found| &found["metadata"]["name"]).eq(["berth-lbcf"]), "{configurations:?}");
    cluster.when(GROUPS, "pods", |group| group["status"]["registeredBackends"] == 3).await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.calls().len(), 0);
    cluster.delete("pods", "web-1").await?;
    has_pods(&cluster, "web", &[2, 3]).await?;
    let removal = cluster.driver.take_mutations().remove(0).request;
    assert_eq!((&removal["recordID"], &removal["injectedInfo"]), (&json!(ids[0]), &json!({"ticket": "web-1"})));

    cluster.apply([bind("game", &["edge"], "web")]).await?;
    records(&cluster, RECORDS, 4).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.settled().await?;
    // It writes only its new certificate, into its two webhook configurations.
    for step in ["mutating", "validating"] {
        let writes = format!("berth_api_writes_total{{resource=\"{step}webhookconfigurations");
        assert_eq!(cluster.metric(&writes).await?, 1.0);
    }
    assert_eq!(cluster.metric("berth_api_writes_total").await?, 2.0);

    cluster.kill_berth().await?;
    std::fs::remove_dir_all(cluster.data_dir())?;
    cluster.delete("pods", "web-2").await?;
    // As if only the lost log knew of this removal, and the pod were wanted again.
    cluster.driver.by_hand("deregisterBackend", json!({"lbInfo": info, "backendAddr": "127.0.8.3:8000"})).await;
    cluster.start_berth().await?;
    records(&cluster, RECORDS, 2).await?;
    has_pods(&cluster, "web", &[3]).await?;
    has_pods(&cluster, "edge", &[3]).await?;
    let hooks = cluster.driver.take_mutations().into_iter().map(|call| call.hook);
    let hooks: Vec<_> = hooks.filter(|hook| hook != "ensureBackend").collect();
    assert_eq!(hooks, ["deregisterBackend"; 2]);
    cluster.finish().await
}

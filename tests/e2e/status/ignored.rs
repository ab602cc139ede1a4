//! What a tenant is told who can read only one namespace.

use super::{console, lacks, sound};
use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
async fn a_tenant_learns_what_is_ignored_and_which_pools_would_do() -> Result<()> {
    let cluster = Cluster::with_nginx().await?;
    let url = &cluster.driver.url;
    let edge = pool("edge", url, json!({})).with(annotated(json!({"berth.dev/adopt": "true"})));
    cluster.apply([edge, pool("private", url, json!({"namespaces": ["other"]}))]).await?;
    says_which_pools_would_do(&cluster).await?;
    warns_of_keys_that_do_nothing(&cluster).await?;
    keeps_a_client_on_one_pod_or_says_why_not(&cluster).await?;
    cluster.event("edge", "SettingIgnored", "annotation berth.dev/adopt on a").await?;
    cluster.finish().await
}

async fn says_which_pools_would_do(cluster: &Cluster) -> Result<()> {
    let kubectl = async |line: &str| cluster.plane.kubectl(&line.split(' ').collect::<Vec<_>>(), "").await;
    kubectl("create role tenant --verb=get,list --resource=services,events,portclaims").await?;
    kubectl("create rolebinding tenant --role=tenant --user=tenant").await?;
    assert!(kubectl("get balancerpools --as=tenant").await.is_err());
    let describes = async |object: &str, text: &str| {
        wait_for(&format!("{object} to be described"), async || {
            let said = kubectl(&format!("describe {object} --as=tenant")).await?;
            let words: Vec<_> = said.split_whitespace().collect();
            Ok(ensure!(words.join(" ").contains(text), "{said}"))
        })
        .await
    };

    cluster.apply([service("shop", "private", &["8000"])]).await?;
    describes("service/shop", "these pools admit namespace default: edge").await?;
    cluster.apply([pool("later", &cluster.driver.url, json!({}))]).await?;
    describes("portclaim/service-shop", "these pools admit namespace default: edge, later").await?;
    cluster.apply([service("shop", "edge", &["8000"])]).await?;
    describes("portclaim/service-shop", "no pod matches the selector app=shop").await
}

async fn warns_of_keys_that_do_nothing(cluster: &Cluster) -> Result<()> {
    let plain = |name, more| plain_service(name, &["8000"]).with(more);
    let gated = json!({"spec": {"readinessGates": [{"conditionType": "berth.dev/registred"}]}});
    let bystanders = [
        (plain("misspelt", annotated(json!({"berth.dev/pol": "edge"}))), "it knows berth.dev/pool"),
        (plain("capital", annotated(json!({"Berth.dev/pool": "edge"}))), "annotation Berth.dev/pool"),
        (plain("poolless", annotated(json!({"berth.dev/ports": "8000"}))), "without the annotation berth.dev/pool"),
        (plain("labelled", json!({"metadata": {"labels": {"berth.dev/pool": "edge"}}})), "must be an annotation"),
        (
            plain("classy", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "berth.dev/edge"}})),
            "its own is berth.dev/berth",
        ),
        (pod("gated", "gated", &[]).with(gated), "berth.dev/registred will never open"),
    ];
    cluster.apply(bystanders.iter().map(|(object, _)| object.clone())).await?;
    for (object, text) in &bystanders {
        let (kind, name) = (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        cluster.event(name, "SettingIgnored", text).await?;
        let why = cluster.ask(&["why", &format!("{kind}/default/{name}")]).await?;
        assert!(why.contains("has a warning") && why.contains(text), "{why}");
    }
    let warnings = async || {
        cluster.settled().await?;
        cluster.metric(r#"berth_problems{pool="",reason="SettingIgnored""#).await
    };
    assert_eq!(warnings().await?, 6.0);
    cluster.apply([plain_service("misspelt", &["8000"])]).await?;
    cluster.delete("services", "classy").await?;
    assert_eq!(warnings().await?, 4.0);

    let fields = json!({"spec": {"loadBalancerIP": "192.0.2.1"}});
    let odd = service("odd", "edge", &["8001"]).with(annotated(json!({"berth.dev/exact-port": "true"}))).with(fields);
    cluster.apply([pod("odd", "odd", &["8001"]), odd]).await?;
    let message =
        lacks(cluster, "service-odd", "SettingsEnforced", "SettingIgnored", "berth.dev/exact-port on").await?;
    assert!(message.contains("loadBalancerIP has no effect"), "{message}");
    cluster.event("odd", "SettingIgnored", "berth.dev/exact-port on").await?;
    cluster.answers(&cluster.ready("service-odd").await?[0], "odd").await?;
    cluster.settled().await?;
    assert_eq!(console(cluster, "why?object=service/default/odd").await?["waits"][0]["warning"], true);
    cluster.apply([service("odd", "edge", &["8001"])]).await?;
    sound(cluster, "service-odd").await
}

async fn keeps_a_client_on_one_pod_or_says_why_not(cluster: &Cluster) -> Result<()> {
    let sticky = service("sticky", "edge", &["8002"]).with(json!({"spec": {"sessionAffinity": "ClientIP"}}));
    cluster.apply(["sticky-1", "sticky-2"].map(|name| pod(name, "sticky", &["8002"]))).await?;
    cluster.apply([sticky]).await?;
    let endpoint = cluster.ready("service-sticky").await?.remove(0);
    wait_for("both backends", async || {
        let listener = cluster.nginx_listeners().await?.remove(&format!("{}:8002/TCP", endpoint.address));
        Ok(ensure!(listener.context("no listener")?["backends"].as_array().unwrap().len() == 2))
    })
    .await?;
    wait_for("ten connections to reach one pod", async || {
        let pods = futures::future::try_join_all((0..10).map(|_| Cluster::dial(&endpoint))).await?;
        Ok(ensure!(pods.iter().all(|pod| *pod == pods[0]), "{pods:?}"))
    })
    .await?;
    assert!(cluster.driver.requests("createLoadBalancer").iter().any(|it| it["attributes"]["scheduler"] == "ip_hash"));
    sound(cluster, "service-sticky").await?;

    cluster.patch("balancerpools", "edge", json!({"spec": {"listener": {"scheduler": "least_conn"}}})).await?;
    lacks(cluster, "service-sticky", "SettingsEnforced", "SettingIgnored", "sessionAffinity").await.map(drop)
}

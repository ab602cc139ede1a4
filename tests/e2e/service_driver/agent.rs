//! What the controller does for a pool with `agent: true`. No agent runs, so none confirms anything.

use std::time::Duration;

use super::*;

const OFFICE: &str = "192.0.2.0/24";

pub fn with_agent(is_on: bool) -> Value {
    static_pool("edge", json!({"driver": {"service": {"agent": is_on}}}))
}

fn listing(name: &str, port: &str, list: &str) -> Value {
    service(name, "edge", &[port]).with(annotated(json!({"berth.dev/source-ranges": list})))
}

fn terms(slice: &Value) -> Value {
    slice["metadata"]["annotations"]["berth.dev/agent"].as_str().map_or(Value::Null, |it| it.parse().unwrap())
}

async fn slice_when(cluster: &Cluster, port: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    cluster.when(SLICES, &own(&format!("edge-1-{port}")), holds).await
}

pub async fn set_node(cluster: &Cluster, name: &str, ready: &str) -> Result<()> {
    cluster.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})]).await?;
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    cluster.patch("nodes", &format!("/{name}/status"), status).await
}

/// It is on `node-1`.
pub async fn run_agent_in(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.plane.create_namespace(namespace).await?;
    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/component": "agent"}}});
    cluster.run(pod(&format!("{namespace}/agent"), "agent", &["9404"]).with(labels), "198.18.9.1").await
}

#[apply(on_the_rig)]
async fn lists_share_a_balancer_and_kube_proxy_is_kept_from_the_pods() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([with_agent(true), listing("web", "7000", OFFICE), listing("db", "7001", "10.0.0.0/8")]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    cluster.all_ready(2).await?;
    let is_hidden = |slice: &Value| slice["endpoints"][0]["conditions"]["ready"] == false;
    let slice = slice_when(&cluster, "tcp-7000", is_hidden).await?;
    assert_eq!(terms(&slice), json!({"claim": "service/default/web", "sourceRanges": OFFICE}));
    assert_eq!(cluster.get("services", &own("edge-1")).await?["spec"]["loadBalancerSourceRanges"], Value::Null);

    let mut shown = slice.clone();
    shown["endpoints"][0]["conditions"]["ready"] = true.into();
    cluster.replace(SLICES, &shown).await?;
    slice_when(&cluster, "tcp-7000", is_hidden).await?;

    cluster.apply([with_agent(false)]).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "different source ranges").await?;
    cluster.kill_berth().await?;
    cluster.start_berth().await?;
    cluster.apply([with_agent(true)]).await?;
    cluster.all_ready(2).await?;
    assert_eq!(writes(&cluster, "endpointslices").await?, 0.0);
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_claim_names_each_live_node_without_an_agent_and_gets_its_ports_all_the_same() -> Result<()> {
    let cluster = start().await?;
    set_node(&cluster, "node-1", "True").await?;
    run_agent_in(&cluster, "tenant").await?;
    cluster.apply([with_agent(true), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    cluster.shows("portclaims", "service-web", "AgentUnavailable", "node-1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    assert_eq!(cluster.get("portclaims", "service-web").await?["status"]["endpoints"][0]["externalPort"], 7000);

    run_agent_in(&cluster, "berth-agent").await?;
    cluster.ready("service-web").await?;
    set_node(&cluster, "node-2", "True").await?;
    cluster.warns("service-web", "AgentAvailable", "no ready agent on node-2,").await?;
    cluster.ready("service-web").await?;
    set_node(&cluster, "node-2", "Unknown").await?;
    cluster.when("portclaims", "service-web", |claim| claim["status"]["conditions"][1].is_null()).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_narrower_list_and_a_closed_port_count_only_once_no_live_node_may_have_the_old_rules() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([with_agent(true), service("web", "edge", &["7000"]), service("old", "edge", &["7001"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.all_ready(2).await?;
    set_node(&cluster, "node-2", "True").await?;
    cluster.settled().await?;

    cluster.delete("services", "old").await?;
    let exact = service("new", "edge", &["7001"]).with(annotated(json!({"berth.dev/exact-ports": "true"})));
    cluster.apply([listing("web", "7000", OFFICE), exact]).await?;
    slice_when(&cluster, "tcp-7000", |slice| terms(slice)["sourceRanges"] == OFFICE).await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "no agent on node-2 has confirmed").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &[]).await?;
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(!cluster.ask(&["history"]).await?.contains("port-freed"));

    set_node(&cluster, "node-2", "False").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.when("portclaims", "service-new", |claim| claim["status"]["endpoints"][0]["externalPort"] == 7001).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn kube_proxy_never_has_ready_pods_near_the_time_when_it_has_no_list() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([with_agent(false), listing("web", "7000", OFFICE)]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    let has_list = async |has_it: bool| {
        let holds = |service: &Value| service["spec"]["loadBalancerSourceRanges"].is_array() == has_it;
        cluster.when("services", &own("edge-1"), holds).await.map(|_| tokio::time::Instant::now())
    };
    let is_shown = async |is_shown: bool| {
        let holds = |slice: &Value| slice["endpoints"][0]["conditions"]["ready"] == is_shown;
        slice_when(&cluster, "tcp-7000", holds).await.map(|_| tokio::time::Instant::now())
    };

    cluster.apply([with_agent(true)]).await?;
    let (hidden, widened) = tokio::try_join!(is_shown(false), has_list(false))?;
    assert!(widened > hidden + Duration::from_secs(4));
    cluster.apply([with_agent(false)]).await?;
    let (narrowed, shown) = tokio::try_join!(has_list(true), is_shown(true))?;
    assert!(shown > narrowed + Duration::from_secs(4));
    assert!(!cluster.ask(&["history"]).await?.contains("port-emptied"));
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_list_that_was_given_under_the_agent_passes_to_the_service() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([with_agent(true), listing("web", "7000", OFFICE)]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.apply([with_agent(false)]).await?;
    slice_when(&cluster, "tcp-7000", |slice| slice["endpoints"][0]["conditions"]["ready"] == true).await?;
    assert_eq!(cluster.get("services", &own("edge-1")).await?["spec"]["loadBalancerSourceRanges"], json!([OFFICE]));
    assert!(!cluster.ask(&["history"]).await?.contains("port-emptied"));
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_pool_that_serves_is_switched_only_while_every_live_node_has_its_agent() -> Result<()> {
    let cluster = start().await?;
    set_node(&cluster, "node-1", "True").await?;
    cluster.apply([with_agent(false), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    let is_shown = async |it: bool| {
        slice_when(&cluster, "tcp-7000", |slice| slice["endpoints"][0]["conditions"]["ready"] == it).await
    };
    is_shown(true).await?;
    cluster.apply([with_agent(true)]).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "close the pool's ports on node-1").await?;
    is_shown(true).await?;
    run_agent_in(&cluster, "berth-agent").await?;
    is_shown(false).await?;

    set_node(&cluster, "node-2", "True").await?;
    cluster.settled().await?;
    cluster.apply([with_agent(false)]).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "its rules would stay on node-2").await?;
    set_node(&cluster, "node-2", "False").await?;
    is_shown(true).await?;
    cluster.when("balancerpools", "edge", |pool| condition(pool, "Ready")["status"] == "True").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_cluster_where_cilium_replaces_kube_proxy_refuses_the_agent() -> Result<()> {
    let cluster = start().await?;
    let labels = json!({"metadata": {"labels": {"k8s-app": "cilium"}}});
    cluster.run(pod("kube-system/cilium-1", "cilium", &[]).with(labels), "198.18.9.1").await?;
    cluster.settled().await?;
    cluster.apply([with_agent(true)]).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "forwarding-mode: dsr").await?;
    cluster.finish().await
}

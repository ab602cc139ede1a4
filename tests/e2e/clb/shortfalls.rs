//! Valid rules that cannot do what they say.

use super::*;
use crate::service_driver::agent::{run_agent_in, set_node, with_agent};
use crate::service_driver::{leads_to, static_pool};
use crate::support::manifests::{plain_service, pod, pool};

#[apply(on_the_rig)]
async fn a_rule_that_leads_nowhere_is_abnormal() -> Result<()> {
    let cluster = Cluster::start(Setup { apis: APIS, ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({"create": {"max": 1}}))]).await?;
    cluster.apply([ingress("shop", "edge", json!({"tcp": [rule("web", 7000)]}))]).await?;
    says(&cluster, "shop", "Abnormal", "7000/TCP leads nowhere: service/default/web does not exist").await?;
    cluster.event("shop", "BackendNotFound", "does not exist").await?;
    cluster.apply([plain_service("web", &["80"])]).await?;
    says(&cluster, "shop", "Abnormal", "has no port 8000").await?;
    cluster.apply([plain_service("web", &["8000"])]).await?;
    says(&cluster, "shop", "Normal", "").await?;
    cluster.delete("services", "web").await?;
    says(&cluster, "shop", "Abnormal", "does not exist").await?;
    assert!(cluster.driver.listeners().contains_key(&7000));

    let range = json!({"serviceName": "peers", "namespace": "default", "startPort": 3000});
    cluster.apply([ingress("game", "edge", json!({"statefulset": {"udp": [range]}}))]).await?;
    says(&cluster, "game", "Abnormal", "no StatefulSet in default has the serviceName peers").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn without_weights_only_the_heaviest_pods_get_traffic() -> Result<()> {
    let cluster = Cluster::start(Setup { apis: APIS, without_kubelet: true, ..Setup::default() }).await?;
    for (track, ip) in [("stable", "10.0.0.1"), ("canary", "10.0.0.2"), ("drained", "10.0.0.3")] {
        cluster.run(pod(track, "web", &["8000"]).with(json!({"metadata": {"labels": {"track": track}}})), ip).await?;
    }
    let weight = |track: &str, weight: u8| json!({"labelSelector": {"track": track}, "weight": weight});
    let policy = json!({"strategy": "wrr", "backendWeights": [weight("canary", 1), weight("drained", 0)]});
    let weighted = rule("web", 7000).with(json!({"lbPolicy": policy}));
    let with_rules = |rules: &[&Value]| ingress("shop", "shared", json!({"tcp": rules}));
    cluster
        .apply([static_pool("shared", json!({})), plain_service("web", &["8000"]), with_rules(&[&weighted])])
        .await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.1:8000"]).await?;
    says(&cluster, "shop", "Normal", "only the heaviest pods get traffic").await?;

    // A bad edit hides the weights, and must not let the others in.
    cluster.apply([with_rules(&[&weighted, &weighted])]).await?;
    says(&cluster, "shop", "Abnormal", "conflicts with").await?;
    cluster.settled().await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.1:8000"]).await?;

    cluster.apply([with_rules(&[&weighted])]).await?;
    cluster.end_pod("stable").await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.2:8000"]).await?;
    cluster.end_pod("canary").await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &[]).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn an_ingress_names_each_live_node_without_an_agent() -> Result<()> {
    let cluster = Cluster::start(Setup { apis: APIS, without_kubelet: true, ..Setup::default() }).await?;
    set_node(&cluster, "node-1", "True").await?;
    run_agent_in(&cluster, "berth-agent").await?;
    cluster.run(pod("web", "web", &["8000"]), "10.0.0.1").await?;
    let shop = ingress("shop", "edge", json!({"tcp": [rule("web", 7000)]}));
    cluster.apply([with_agent(true), plain_service("web", &["8000"]), shop]).await?;
    says(&cluster, "shop", "Normal", "").await?;

    set_node(&cluster, "node-2", "True").await?;
    says(&cluster, "shop", "Abnormal", "no ready agent on node-2,").await?;
    set_node(&cluster, "node-2", "Unknown").await?;
    says(&cluster, "shop", "Normal", "").await?;
    cluster.finish().await
}

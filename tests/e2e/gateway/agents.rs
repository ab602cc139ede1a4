//! A Gateway on a pool with the node agent.

use super::*;
use crate::service_driver::agent::{run_agent_in, set_node, with_agent};
use crate::service_driver::leads_to;

#[apply(only_on_the_rig)]
async fn a_gateway_names_each_live_node_without_an_agent() -> Result<()> {
    let cluster = start(Setup { without_kubelet: true, ..Setup::default() }, &usual_crds()?, json!({})).await?;
    set_node(&cluster, "node-1", "True").await?;
    let pool = with_agent(true).with(json!({"metadata": {"name": "shared"}}));
    cluster.apply([pool, class("berth", "shared"), plain_service("web", &["8000"])]).await?;
    cluster.run(pod("web", "web", &["8000"]), "10.0.0.1").await?;
    cluster.settled().await?;
    cluster.apply([gateway("door", [listener("7000")]), tcp_route("web", "door", "web")]).await?;
    let door = says(&cluster, GATEWAYS, "door", "", &["Programmed=False/AgentUnavailable"]).await?;
    assert!(door["status"].to_string().contains("no ready agent on node-1"), "{door}");
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.1:8000"]).await?;

    run_agent_in(&cluster, "berth-agent").await?;
    address_of(&cluster, "door").await?;
    set_node(&cluster, "node-2", "True").await?;
    let door = says(&cluster, GATEWAYS, "door", "", &["Programmed=True", "berth.dev/AgentAvailable=False"]).await?;
    assert!(door["status"].to_string().contains("no ready agent on node-2,"), "{door}");
    set_node(&cluster, "node-2", "Unknown").await?;
    cluster.when(GATEWAYS, "door", |door| !door["status"].to_string().contains("AgentAvailable")).await?;
    cluster.finish().await
}

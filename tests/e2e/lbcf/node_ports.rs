//! Groups whose backends are the node ports of a Service.

use super::*;

fn node(name: &str, zone: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"zone": zone, "role": "edge"}}})
}

async fn has_nodes(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    let wanted: BTreeSet<_> = nodes.iter().map(|node| format!("{node}:30080")).collect();
    wait_for("the backends", async || {
        let (_, found) = cluster.driver.made().pop().context("there is no balancer")?;
        Ok(ensure!(found == wanted, "they are {found:?}, not {wanted:?}"))
    })
    .await?;
    records(cluster, RECORDS, nodes.len()).await.map(drop)
}

#[apply(on_the_rig)]
async fn a_node_selector_follows_the_labels_of_nodes_and_its_own_edits() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]});
    let selecting = |labels: Value| {
        let service = json!({"name": "shop", "port": {"port": 80}, "nodeSelector": labels});
        lbcf("BackendGroup", "shop", json!({"loadBalancers": ["web"], "service": service}))
    };
    cluster
        .apply([node("a", "east"), node("b", "west"), plain_service("shop", &[]).with(json!({"spec": spec}))])
        .await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    cluster.apply([selecting(json!({"zone": "east", "role": "edge"}))]).await?;
    has_nodes(&cluster, &["a"]).await?;

    cluster.apply([node("b", "east"), node("c", "east"), node("d", "west")]).await?;
    has_nodes(&cluster, &["a", "b", "c"]).await?;
    cluster.apply([node("a", "west")]).await?;
    cluster.delete("nodes", "c").await?;
    has_nodes(&cluster, &["b"]).await?;

    cluster.apply([selecting(json!({"zone": "west"}))]).await?;
    has_nodes(&cluster, &["a", "d"]).await?;
    cluster.apply([selecting(json!({"zone": "north"}))]).await?;
    has_nodes(&cluster, &[]).await?;
    cluster.apply([selecting(json!({}))]).await?;
    has_nodes(&cluster, &["a", "b", "d"]).await?;
    cluster.finish().await
}

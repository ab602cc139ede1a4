//! A log is lost while the copies of a joint claim's balancers are behind, each in its own way.

use super::*;

fn backends_at(cluster: &Cluster, balancer: &Value) -> Vec<String> {
    let made = cluster.driver.made().into_iter();
    made.filter(|(info, _)| info["id"] == *balancer).flat_map(|(_, backends)| backends).collect()
}

#[apply(on_the_rig)]
async fn a_listener_that_only_a_lost_log_saw_open_follows_its_pods_though_the_other_pool_lacks_it() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply(["east", "west"].map(|name| pool(name, &cluster.driver.url, json!({})))).await?;
    cluster.run(pod("web", "web", &[]), "198.18.0.1").await?;
    cluster.apply([service("web", "east,west", &["7000"])]).await?;
    cluster.ready("service-web").await?;
    cluster.settled().await?;
    let west = cluster.get("balancers", "west-1").await?["status"].take();
    assert_eq!(backends_at(&cluster, &west["handle"]["id"]), ["198.18.0.1:7000"]);

    cluster.kill_berth().await?;
    let listener = json!({
        "port": 7000,
        "protocol": "TCP",
        "recordID": west["grants"][0]["recordID"],
        "backends": ["198.18.0.1:7000"],
    });
    let listing = Reaction::Reply(json!({"status": "Succ", "listeners": [listener]}));
    let id = west["handle"]["id"].clone();
    cluster.driver.react(move |hook, request| {
        (hook == "listLoadBalancer" && request["lbInfo"]["id"] == id).then(|| listing.clone())
    });
    cluster.lose_volume()?;
    let unopened = west["grants"][0].clone().with(json!({"handle": null, "serving": null}));
    cluster.patch("balancers", "/west-1/status", json!({"status": {"grants": [unopened]}})).await?;
    cluster.patch("balancers", "/east-1/status", json!({"status": {"grants": []}})).await?;
    // The mistake keeps east from granting the port again.
    cluster.patch("services", "web", annotated(json!({"berth.dev/exact-ports": "eats"}))).await?;
    cluster.end_pod("web").await?;
    cluster.run(pod("web-2", "web", &[]), "198.18.0.2").await?;
    cluster.start_berth().await?;

    wait_for("the new pod alone", async || {
        let backends = backends_at(&cluster, &west["handle"]["id"]);
        Ok(ensure!(backends == ["198.18.0.2:7000"], "they are {backends:?}"))
    })
    .await?;
    cluster.finish().await
}

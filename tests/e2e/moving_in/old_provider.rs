//! Nothing that a chart wrote for its old provider is ignored in silence.

use super::*;

const SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";

#[apply(on_the_rig)]
async fn a_private_service_is_opened_only_once_its_owner_or_the_pool_says_so() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let private = annotated(json!({SCHEME: "internal"}));
    let selecting = json!({"serviceSelector": {"matchLabels": {"public": "yes"}}});
    let selected = load_balancer("selected", &["81"]).with(json!({"metadata": {"labels": {"public": "yes"}}}));
    let ends_tls = annotated(json!({"service.beta.kubernetes.io/aws-load-balancer-ssl-cert": "arn:1"}));
    cluster.apply([pool("edge", &cluster.driver.url, selecting), classed("tls", &["443"]).with(ends_tls)]).await?;
    cluster.apply([classed("classed", &["80"]), selected].map(|service| service.with(private.clone()))).await?;
    for claim in ["service-classed", "service-selected"] {
        cluster
            .shows("portclaims", claim, "PoolNotNamed", "aws-load-balancer-scheme asks for a private balancer")
            .await?;
    }
    cluster.shows("portclaims", "service-tls", "PoolNotNamed", "a balancer that ends TLS").await?;
    cluster.settled().await?;
    assert!(cluster.list("balancers").await?.is_empty());

    cluster.patch("services", "classed", annotated(json!({"berth.dev/pool": "edge"}))).await?;
    cluster.ready_on("service-classed", &[80]).await?;
    cluster.warns("service-classed", "SettingsEnforced", "asks for a private balancer").await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"private": true}})).await?;
    cluster.ready_on("service-selected", &[81]).await?;
    lacks(&cluster, "service-classed", "SettingsEnforced").await?;
    cluster.shows("portclaims", "service-tls", "PoolNotNamed", "ends TLS").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_open_port_stays_open_but_not_for_a_new_port_or_a_new_service_of_its_name() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let private = classed("web", &["80"]).with(annotated(json!({SCHEME: "internal"})));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), classed("web", &["80"])]).await?;
    cluster.apply([pod("web", "web", &["80"])]).await?;
    let backend = [format!("{}:80", cluster.pod_ip("web").await?)];
    cluster.backends(80, &backend).await?;
    cluster.apply([private.clone()]).await?;
    cluster.warns("service-web", "SettingsEnforced", "asks for a private balancer").await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    cluster.ready_on("service-web", &[80]).await?;
    cluster.backends(80, &backend).await?;
    cluster.apply([classed("web", &["80", "81"]).with(annotated(json!({SCHEME: "internal"})))]).await?;
    cluster.shows("portclaims", "service-web", "PoolNotNamed", "private").await?;
    cluster.settled().await?;
    assert_eq!(cluster.get("portclaims", "service-web").await?["status"]["ports"], "80:80/TCP");
    cluster.backends(80, &backend).await?;

    cluster.kill_berth().await?;
    cluster.delete("services", "web").await?;
    cluster.apply([private]).await?;
    cluster.start_berth().await?;
    cluster.shows("portclaims", "service-web", "PoolNotNamed", "private").await?;
    cluster.backends(80, &[]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_address_is_followed_or_reported() -> Result<()> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    let zoned = "service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled";
    let on_pool = json!({"driver": {"service": {"annotations": {zoned: "true"}}}});
    cluster.apply([static_pool("edge", 4, on_pool)]).await?;
    let asking = |service: Value, key: &str, value: &str| service.with(annotated(json!({key: value})));
    let services = [
        asking(classed("metal", &["80"]), "metallb.io/loadBalancerIPs", "203.0.113.3"),
        asking(classed("cilium", &["81"]), "lbipam.cilium.io/ips", "2001:db8::2, 203.0.113.2"),
        asking(classed("far", &["82"]), "kube-vip.io/loadbalancerIPs", "198.51.100.1"),
    ];
    cluster.apply(services).await?;
    assert_eq!(cluster.ready("service-metal").await?[0].address, "203.0.113.3");
    lacks(&cluster, "service-metal", "SettingsEnforced").await?;
    assert_eq!(cluster.ready("service-cilium").await?[0].address, "203.0.113.2");
    cluster.warns("service-cilium", "SettingsEnforced", "lbipam.cilium.io/ips lists more addresses").await?;
    cluster.shows("portclaims", "service-far", "AddressUnavailable", "").await?;

    cluster.apply([classed("later", &["83"])]).await?;
    let granted = cluster.ready("service-later").await?;
    cluster.apply([asking(classed("later", &["83"]), "metallb.universe.tf/loadBalancerIPs", "203.0.113.4")]).await?;
    cluster.warns("service-later", "AddressHonoured", "metallb.universe.tf/loadBalancerIPs is 203.0.113.4").await?;
    assert_eq!(cluster.ready("service-later").await?, granted);

    let left_over =
        json!({"metallb.io/loadBalancerIPs": "203.0.113.4", "metallb.io/allow-shared-ip": "a", zoned: "True"});
    cluster.apply([service("moved", "edge", &["84"]).with(annotated(left_over))]).await?;
    let message = "metallb.io/loadBalancerIPs does not choose the address of Berth's ports; berth.dev/address does; \
        the pool's balancers do not follow metallb.io/allow-shared-ip";
    cluster.when("portclaims", "service-moved", |it| condition(it, "SettingsEnforced")["message"] == message).await?;
    cluster.finish().await
}

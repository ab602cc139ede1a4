//! Exact public numbers, ports by name, and which pool a Service gets.

use super::*;

#[apply(on_the_rig)]
async fn three_brokers_on_one_number_share_an_address_each_on_the_number_that_it_advertises() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    let first: Value = serde_saphyr::from_str(&manual::blocks(PAGE, "Several Services on one number", "yaml")?[0])?;
    for (broker, typed) in [(1, "19091:9094"), (2, "19092: external"), (3, "１９０９３：９０９４／ｔｃｐ，")]
    {
        let name = format!("broker-{broker}");
        let metadata = json!({"namespace": "default", "name": name, "annotations": {"berth.dev/ports": typed}});
        let service =
            first.clone().with(json!({"metadata": metadata, "spec": {"selector": {"broker": null, "app": name}}}));
        cluster.apply([service, pod(&name, &name, &["9094"])]).await?;

        let public = 19090 + broker;
        assert_eq!(cluster.ready_on(&format!("service-{name}"), &[public]).await?[0].balancer, "edge-1");
        cluster.backends(public, &[format!("{}:9094", cluster.pod_ip(&name).await?)]).await?;
        let ports = json!([{"port": public, "protocol": "TCP"}]);
        cluster.when("services", &name, |it| it["status"]["loadBalancer"]["ingress"][0]["ports"] == ports).await?;
        cluster.event(&name, "PublicPortsDiffer", &format!("clients must use {public}/TCP")).await?;
    }

    cluster.apply([classed("own", &["9094"])]).await?;
    let own = cluster.when("services", "own", |it| it["status"]["loadBalancer"]["ingress"].is_array()).await?;
    assert!(own["status"]["loadBalancer"]["ingress"][0]["ports"].is_null());
    cluster.apply([classed("any", &["9094"]).with(annotated(json!({"berth.dev/exact-ports": "False"})))]).await?;
    assert_eq!(cluster.ready_on("service-any", &[9095]).await?[0].balancer, "edge-1");
    cluster.event("any", "PublicPortsDiffer", "9095/TCP").await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_claim_names_a_port_and_keeps_its_number_when_that_port_is_renumbered() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let ports = json!({"ports": [{"port": "sql", "externalPort": 15432}, {"port": "dns"}, {"port": "8000"}]});
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), claim("named", "edge", "db", ports)]).await?;
    cluster.shows("portclaims", "named", "TargetNotFound", "service/default/db").await?;

    let with_sql_on = |number: u16| {
        let dns = json!({"name": "dns", "port": 53, "protocol": "UDP"});
        let ports = json!([{"name": "sql", "port": number}, dns, {"name": "web", "port": 8000}]);
        plain_service("db", &[]).with(json!({"spec": {"ports": ports}}))
    };
    cluster.apply([with_sql_on(5432)]).await?;
    assert_eq!(cluster.ready_on("named", &[15432, 53, 8000]).await?[1].protocol, "UDP");
    cluster.apply([with_sql_on(6432)]).await?;
    cluster.when("portclaims", "named", |it| it["status"]["ports"] == "15432:6432/TCP,53:53/UDP,8000:8000/TCP").await?;
    cluster.delete("services", "db").await?;
    cluster.warns("named", "BackendsAvailable", "").await?;
    cluster.ready_on("named", &[15432, 53, 8000]).await?;

    cluster.apply([with_sql_on(5432), claim("typo", "edge", "db", json!({"ports": [{"port": "sqll"}]}))]).await?;
    cluster.shows("portclaims", "typo", "PortNotFound", "no port named \"sqll\"").await?;
    assert!(cluster.apply([claim("zero", "edge", "db", json!({"ports": [{"port": 0}]}))]).await.is_err());
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_namespace_names_the_pool_of_its_new_services_and_moves_none() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.plane.create_namespace("shop").await?;
    cluster.apply(["east", "west"].map(|name| pool(name, &cluster.driver.url, json!({})))).await?;
    cluster.apply([classed("shop/first", &["80"])]).await?;
    cluster.shows("portclaims", "shop/service-first", "UnknownPool", "on the Service or on its namespace").await?;

    let name_pool =
        async |name: Value| cluster.patch("namespaces", "shop", annotated(json!({"berth.dev/pool": name}))).await;
    name_pool(" West\n".into()).await?;
    let first = cluster.ready("shop/service-first").await?;
    assert_eq!(first[0].balancer, "west-1");
    name_pool("east".into()).await?;
    cluster.settled().await?;
    let own = annotated(json!({"berth.dev/pool": "west"}));
    cluster.apply([classed("shop/second", &["81"]), classed("shop/third", &["82"]).with(own)]).await?;
    cluster.apply([plain_service("shop/inside", &["83"])]).await?;
    assert_eq!(cluster.ready("shop/service-second").await?[0].balancer, "east-1");
    assert_eq!(cluster.ready("shop/service-third").await?[0].balancer, "west-1");
    name_pool(Value::Null).await?;
    cluster.settled().await?;
    assert_eq!(cluster.all_ready(3).await?["service-first"], first);

    cluster.patch("namespaces", "shop", annotated(json!({"berth.dev/source-ranges": "10.0.0.0/8"}))).await?;
    cluster.warns("shop/service-first", "SettingsEnforced", "has no effect on a namespace").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_selector_takes_only_its_types_and_keeps_a_service_whose_type_changes() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let selecting = json!({"serviceSelector": {}, "serviceTypes": ["LoadBalancer"]});
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    cluster.apply([pool("edge", &cluster.driver.url, selecting), plain_service("inside", &["80"])]).await?;
    cluster.apply([load_balancer("outside", &["80"]).with(local)]).await?;
    let endpoints = cluster.all_ready(1).await?;
    cluster.warns("service-outside", "OwnBalancerReleased", "may be billed").await?;
    cluster.warns("service-outside", "SettingsEnforced", "externalTrafficPolicy: Local has no effect").await?;

    cluster.apply([plain_service("outside", &["80"])]).await?;
    lacks(&cluster, "service-outside", "OwnBalancerReleased").await?;
    cluster.settled().await?;
    assert_eq!(cluster.all_ready(1).await?, endpoints);
    cluster.finish().await
}

#[tokio::test]
async fn a_class_that_comes_later_moves_no_port_and_the_status_lists_only_its_own() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("first", "edge", &["5432", "80"])]).await?;
    cluster.ready("service-first").await?;
    cluster.apply([service("shifted", "edge", &["5432"]), classed("growing", &["443"])]).await?;
    let endpoints = cluster.ready_on("service-shifted", &[5433]).await?;
    cluster.ready_on("service-growing", &[443]).await?;
    let lists = async |name, number: u16| {
        let ports = json!([{"port": number, "protocol": "TCP"}]);
        cluster.when("services", name, |it| it["status"]["loadBalancer"]["ingress"][0]["ports"] == ports).await
    };

    cluster.apply([classed("shifted", &["5432"]), classed("growing", &["443", "80"])]).await?;
    lists("shifted", 5433).await?;
    lists("growing", 443).await?;
    cluster.settled().await?;
    assert_eq!(cluster.ready("service-shifted").await?, endpoints);
    cluster.patch("services", "shifted", annotated(json!({"berth.dev/exact-ports": "true"}))).await?;
    cluster.ready_on("service-shifted", &[5432]).await?;
    cluster.finish().await
}

//! Edits by others, a lost log, and an account without the driver's rights.

use super::*;

#[tokio::test]
async fn what_someone_edits_or_deletes_is_put_back() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000", "7001/UDP"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    let (service, slice, ports) = (own("edge-1"), own("edge-1-tcp-7000"), ["tcp-7000", "udp-7001"]);
    let is_whole = async |cluster: &Cluster| {
        leads_to(cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
        let is_right = |found: &Value| {
            let (spec, ingress) = (&found["spec"], &found["status"]["loadBalancer"]["ingress"]);
            port_names(found) == ports
                && spec["ports"][0]["port"] == 7000
                && spec["selector"].is_null()
                && ingress[0]["ip"] == ADDRESS
        };
        cluster.when("services", &service, is_right).await.map(drop)
    };
    is_whole(&cluster).await?;

    cluster.delete(SLICES, &slice).await?;
    is_whole(&cluster).await?;
    cluster.patch(SLICES, &slice, json!({"endpoints": [{"addresses": ["198.18.9.9"]}]})).await?;
    is_whole(&cluster).await?;
    cluster.patch(SLICES, &slice, json!({"metadata": {"labels": null}})).await?;
    is_whole(&cluster).await?;
    let renumbered = json!({"selector": {"a": "b"}, "ports": [{"name": "tcp-7000", "port": 7040}]});
    cluster.patch("services", &service, json!({"spec": renumbered})).await?;
    is_whole(&cluster).await?;
    // The record follows the repair, and the kill must not come between them.
    cluster.tells(&["history", "--balancer", "edge-1"], "since it differed from edge-1").await?;
    cluster.kill_berth().await?;
    cluster.delete("services", &service).await?;
    cluster.start_berth().await?;
    is_whole(&cluster).await?;

    for repair in ["rewrote the EndpointSlices of 7000/TCP", "since it differed from edge-1", "may charge for a new"] {
        cluster.tells(&["history", "--balancer", "edge-1"], repair).await?;
    }

    let intruder = object("discovery.k8s.io/v1", "EndpointSlice", &own("extra"), Value::Null).with(json!({
        "spec": null, "metadata": {"labels": {"kubernetes.io/service-name": "edge-1"}}, "addressType": "IPv4",
        "ports": [{"name": "tcp-7000", "port": 22}], "endpoints": [{"addresses": ["198.18.9.9"]}],
    }));
    cluster.apply([intruder]).await?;
    cluster.warns("service-web", "DriverReachable", "the EndpointSlice extra is not Berth's").await?;
    cluster.delete(SLICES, &own("extra")).await?;
    cluster.when("balancers", "edge-1", |balancer| condition(balancer, "Ready")["status"] == "True").await?;

    // A lost log empties no slice, and a pod that went meanwhile is taken out.
    cluster.run(pod("web-2", "web", &[]), "198.18.0.2").await?;
    leads_to(&cluster, "edge-1", "udp-7001", &["198.18.0.1:7001", "198.18.0.2:7001"]).await?;
    cluster.settled().await?;
    cluster.kill_berth().await?;
    std::fs::remove_dir_all(cluster.data_dir())?;
    cluster.end_pod("web-2").await?;
    cluster.start_berth().await?;
    is_whole(&cluster).await?;
    cluster.settled().await?;
    assert_eq!(writes(&cluster, "endpointslices").await?, 2.0);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_slice_of_the_wrong_family_is_made_again_at_once() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.settled().await?;
    let name = own("edge-1-tcp-7000");
    let labels = cluster.get(SLICES, &name).await?["metadata"]["labels"].take();
    let wrong = object("discovery.k8s.io/v1", "EndpointSlice", &name, Value::Null).with(json!({
        "spec": null, "metadata": {"labels": labels}, "addressType": "IPv6",
        "ports": [{"name": "tcp-7000", "port": 7000}], "endpoints": [{"addresses": ["2001:db8::1"]}],
    }));

    cluster.kill_berth().await?;
    cluster.delete(SLICES, &name).await?;
    cluster.apply([wrong]).await?;
    cluster.start_berth().await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_slice_that_arrives_after_its_port_was_closed_opens_nothing() -> Result<()> {
    let cluster = start().await?;
    for (name, address, is_declared) in [("edge", ADDRESS, false), ("declared", "203.0.113.8", true)] {
        let driver = json!({"provider": "static", "addresses": [address], "declarePorts": is_declared});
        let (balancer, stays) = (format!("{name}-1"), format!("stays-in-{name}"));
        cluster
            .apply([shared(name, driver, json!({})), service(&stays, name, &["7000"]), service(name, name, &["7001"])])
            .await?;
        cluster.run(pod(name, name, &[]), "198.18.0.1").await?;
        leads_to(&cluster, &balancer, "tcp-7001", &["198.18.0.1:7001"]).await?;
        let slice = own(&format!("{balancer}-tcp-7001"));
        let mut late = cluster.get(SLICES, &slice).await?;
        late = late.with(json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}}));
        cluster.delete("services", name).await?;
        cluster.tells(&["history", "--balancer", &balancer], "the driver closed 7001/TCP").await?;

        cluster.apply([late]).await?;
        leads_to(&cluster, &balancer, "tcp-7001", &[]).await?;
    }
    cluster.settled().await?;
    has_ports(&cluster, "edge-1", &["tcp-7000"]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn an_account_without_the_drivers_rights_still_starts_and_says_what_it_lacks() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await?;
    let (roles, role) = ("rbac.authorization.k8s.io/v1/roles", own("berth"));
    let rules = cluster.get(roles, &role).await?["rules"].take();
    let mut fewer = rules.as_array().unwrap().clone();
    fewer.retain(|rule| rule["resources"][0] != "endpointslices");
    cluster.patch(roles, &role, json!({"rules": fewer})).await?;
    cluster.start_berth().await?;

    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000"])]).await?;
    cluster
        .shows("portclaims", "service-web", "DriverFailing", "endpointslices.discovery.k8s.io in berth-system")
        .await?;
    cluster.patch(roles, &role, json!({"rules": rules})).await?;
    cluster.ready("service-web").await?;
    cluster.finish().await
}

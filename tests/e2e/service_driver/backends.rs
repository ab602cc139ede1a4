//! From claims to ports and slices, and back to nothing.

use futures::{StreamExt, TryStreamExt};

use super::*;

#[tokio::test]
async fn claims_become_ports_and_slices_and_leave_nothing_behind() -> Result<()> {
    let mut cluster = start().await?;
    let selecting = json!({"serviceSelector": {}, "namespaces": [NAMESPACE]});
    cluster.apply([static_pool("edge", json!({})), service("dns", "edge", &["7000", "7000/UDP"])]).await?;
    cluster.run(pod("dns-1", "dns", &[]), "198.18.0.1").await?;
    assert_eq!(cluster.ready_on("service-dns", &[7000, 7000]).await?[0].address, ADDRESS);

    cluster
        .run(pod("arena", "arena", &["7000/UDP"]).with(annotated(json!({"berth.dev/pool": "edge"}))), "198.18.0.2")
        .await?;
    cluster.ready_on("pod-arena", &[7001]).await?;
    let stored = has_ports(&cluster, "edge-1", &["tcp-7000", "udp-7000", "udp-7001"]).await?;
    assert_eq!(
        stored["spec"]["ports"][2],
        json!({"name": "udp-7001", "port": 7001, "protocol": "UDP", "targetPort": "udp-7001"})
    );
    assert_eq!(
        (&stored["spec"]["selector"], &stored["spec"]["loadBalancerClass"]),
        (&Value::Null, &json!("berth.dev/static"))
    );
    assert_eq!(stored["status"]["loadBalancer"]["ingress"][0]["ip"], ADDRESS);
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    leads_to(&cluster, "edge-1", "udp-7001", &["198.18.0.2:7000"]).await?;
    let endpoint = cluster.get(SLICES, &own("edge-1-udp-7001")).await?["endpoints"][0].take();
    assert_eq!(endpoint["conditions"], json!({"ready": true, "serving": true, "terminating": false}));
    assert_eq!((&endpoint["nodeName"], &endpoint["targetRef"]["name"]), (&json!("node-1"), &json!("arena")));
    assert_eq!(cluster.metric("berth_driver_calls_total{driver=\"service\",operation=\"resolve\"").await?, 0.0);

    // Its own Service is no claim, even for a pool that selects every Service.
    cluster.apply([pool("greedy", &cluster.driver.url, selecting)]).await?;
    cluster.settled().await?;
    assert_eq!(cluster.list("portclaims").await?.len(), 2);
    let report = cluster
        .operate(&[
            "doctor",
            "--namespace",
            NAMESPACE,
            "--apis=pools",
            "--data-dir",
            cluster.data_dir().to_str().unwrap(),
        ])
        .await?;
    assert!(report.contains("ok    pool edge: its driver answers"), "{report}");

    cluster.start_berth().await?;
    cluster.run(pod("dns-2", "dns", &[]), "198.18.0.3").await?;
    leads_to(&cluster, "edge-1", "udp-7000", &["198.18.0.1:7000", "198.18.0.3:7000"]).await?;
    cluster.settled().await?;
    assert_eq!((writes(&cluster, "services").await?, writes(&cluster, "endpointslices").await?), (0.0, 2.0));

    cluster.delete("services", "dns").await?;
    has_ports(&cluster, "edge-1", &["udp-7001"]).await?;
    cluster.end_pod("arena").await?;
    cluster.gone("balancers", "edge-1").await?;
    cluster.gone("services", &own("edge-1")).await?;
    assert!(cluster.list(SLICES).await?.iter().all(|slice| slice["metadata"]["namespace"] != NAMESPACE));
    cluster.finish().await
}

#[tokio::test]
#[ignore = "a test of size; run `cargo test-size`"]
async fn a_port_takes_more_than_a_thousand_backends_in_few_writes() -> Result<()> {
    let cluster = start().await?;
    let ips: Vec<_> = (0..1010).map(|index| format!("198.18.{}.{}", index / 250, index % 250 + 1)).collect();
    let pods = ips.iter().enumerate().map(|(index, ip)| cluster.run(pod(&format!("web-{index}"), "web", &[]), ip));
    futures::stream::iter(pods).buffer_unordered(8).try_collect::<()>().await?;
    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000"])]).await?;

    let sockets: Vec<_> = ips.iter().map(|ip| format!("{ip}:7000")).collect();
    leads_to(&cluster, "edge-1", "tcp-7000", &sockets.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    cluster.settled().await?;
    assert_eq!(writes(&cluster, "endpointslices").await?, 11.0);
    cluster.finish().await
}

/// After a pod's change the driver compares only that pod's address, which must not hide another's edit.
#[apply(on_the_rig)]
async fn slices_follow_pods_that_come_and_go_between_edits_by_others() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000", "7001"])]).await?;
    cluster.run(pod("web-0", "web", &[]), "198.18.0.100").await?;
    leads_to(&cluster, "edge-1", "tcp-7001", &["198.18.0.100:7001"]).await?;
    let (mut rng, mut hosts) = (fastrand::Rng::with_seed(1), BTreeSet::from([100]));
    for step in 0..40 {
        if step % 5 == 4 {
            let stranger = json!({"endpoints": [{"addresses": ["198.18.9.9"]}]});
            cluster.patch(SLICES, &own("edge-1-tcp-7001"), stranger).await?;
        }
        let host = rng.u8(1..8);
        if hosts.insert(host) {
            cluster.run(pod(&format!("web-{host}"), "web", &[]), &format!("198.18.0.{host}")).await?;
        } else {
            hosts.remove(&host);
            cluster.end_pod(&format!("web-{host}")).await?;
        }
        for port in [7000, 7001] {
            let sockets: Vec<_> = hosts.iter().map(|host| format!("198.18.0.{host}:{port}")).collect();
            let sockets: Vec<_> = sockets.iter().map(String::as_str).collect();
            leads_to(&cluster, "edge-1", &format!("tcp-{port}"), &sockets).await?;
        }
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn what_cannot_hold_for_one_port_is_reported_and_never_reaches_the_others() -> Result<()> {
    let cluster = start().await?;
    let ranges = |ranges: &[&str]| json!({"listener": {"sourceRanges": ranges}});
    let tcp_only = json!({"driver": {"service": {"protocols": ["TCP"]}}});
    let pool = |allowed| static_pool("edge", tcp_only.clone().with(ranges(&[allowed])));
    cluster.apply([pool("192.0.2.0/25"), plain_service("web", &["7000", "7001", "7002", "7003"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    let on = |name, port: u16, more: Value| claim(name, "edge", "web", more.with(json!({"ports": [{"port": port}]})));
    cluster.apply([on("plain", 7000, json!({}))]).await?;
    cluster.ready("plain").await?;
    cluster
        .apply([
            on("sticky", 7001, json!({"listener": {"scheduler": "ip_hash", "idleTimeout": "1m"}})),
            on("narrower", 7002, ranges(&["192.0.2.0/28"])),
            on("same", 7003, ranges(&["192.0.2.0/25"])),
            service("game", "edge", &["7010/UDP"]),
        ])
        .await?;
    cluster.warns("sticky", "SettingsEnforced", "idleTimeout for TCP, scheduler for TCP").await?;
    cluster.shows("portclaims", "narrower", "NoRoomForRanges", "the same source ranges").await?;
    cluster.shows("portclaims", "service-game", "UnsupportedProtocol", "offers no UDP").await?;
    let stored = has_ports(&cluster, "edge-1", &["tcp-7000", "tcp-7001", "tcp-7003"]).await?;
    assert_eq!(
        (&stored["spec"]["loadBalancerSourceRanges"], &stored["spec"]["sessionAffinity"]),
        (&json!(["192.0.2.0/25"]), &json!("None"))
    );
    leads_to(&cluster, "edge-1", "tcp-7003", &["198.18.0.1:7003"]).await?;

    // The pool widens. The claim that named the old range is closed, and the others never notice.
    let untouched = cluster.get(SLICES, &own("edge-1-tcp-7000")).await?;
    cluster.apply([pool("192.0.2.0/24")]).await?;
    cluster
        .when("services", &own("edge-1"), |found| found["spec"]["loadBalancerSourceRanges"] == json!(["192.0.2.0/24"]))
        .await?;
    assert!(cluster.get(SLICES, &own("edge-1-tcp-7003")).await?["endpoints"].as_array().is_none_or(Vec::is_empty));
    cluster.shows("portclaims", "same", "NoRoomForRanges", "source ranges").await?;
    let story = cluster.tells(&["why", "portclaim/default/same"], "Berth took the backends of").await?;
    assert!(
        story.contains("only for 192.0.2.0/24, up to 1 new balancer (balancerpool/edge was changed by test)"),
        "{story}"
    );
    assert!(!story.contains("someone") && !story.contains("Next retry"), "{story}");
    assert_eq!(cluster.get(SLICES, &own("edge-1-tcp-7000")).await?, untouched);

    cluster.run(pod("web-2", "web", &[]).with(json!({"spec": {"hostNetwork": true}})), "192.0.2.10").await?;
    cluster.warns("plain", "BackendsRegistered", "allowHostNetwork").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster
        .patch("balancerpools", "edge", json!({"spec": {"driver": {"service": {"allowHostNetwork": true}}}}))
        .await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000", "192.0.2.10:7000"]).await?;
    cluster.finish().await
}

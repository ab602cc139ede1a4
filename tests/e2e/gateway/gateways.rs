use super::*;
use crate::history::browser::Tab;

fn at(address: &str, port: u16, protocol: &str) -> Endpoint {
    let (address, protocol) = (address.to_owned(), protocol.to_owned());
    Endpoint { protocol, port, address, external_port: port, ..Endpoint::default() }
}

#[tokio::test]
async fn two_namespaces_share_an_address_and_a_taken_port_goes_elsewhere() -> Result<()> {
    let setup = Setup { nginx: true, ..Setup::default() };
    let mut cluster = start(setup, &usual_crds()?, json!({"create": {"max": 2}})).await?;
    app(&cluster, "team-a/db").await?;
    app(&cluster, "team-b/dns").await?;
    let to_dns = route("UDPRoute", "team-b/dns", json!([{"name": "door"}]), json!([{"name": "dns", "port": 8000}]));
    cluster.apply([gateway("team-a/door", [listener("5432")]), tcp_route("team-a/db", "door", "db")]).await?;
    let shared = address_of(&cluster, "team-a/door").await?;
    cluster.apply([gateway("team-b/door", [listener("5432/UDP")]), to_dns]).await?;
    assert_eq!(address_of(&cluster, "team-b/door").await?, shared);
    cluster.answers(&at(&shared, 5432, "TCP"), "db").await?;
    cluster.answers(&at(&shared, 5432, "UDP"), "dns").await?;

    cluster.apply([gateway("team-b/second", [listener("5432")])]).await?;
    assert_ne!(address_of(&cluster, "team-b/second").await?, shared);
    cluster.apply([gateway("team-b/third", [listener("5432")])]).await?;
    says(&cluster, GATEWAYS, "team-b/third", "", &["Programmed=False/NoResources"]).await?;

    // A port that is added and taken harms no other listener.
    cluster.apply([gateway("team-b/door", [listener("5432/UDP"), listener("5432")])]).await?;
    says(&cluster, GATEWAYS, "team-b/door", "/listeners/1", &["Accepted=False/PortUnavailable"]).await?;
    says(&cluster, GATEWAYS, "team-b/door", "/listeners/0", &["Accepted=True", "Programmed=True"]).await?;
    cluster.answers(&at(&shared, 5432, "UDP"), "dns").await?;

    cluster.settled().await?;
    let holder = cluster.ask(&["who", &format!("{shared}:5432/TCP")]).await?;
    assert!(holder.contains("gateway/team-a/door") && holder.contains("by tcproute/team-a/db"), "{holder}");
    assert!(cluster.ask(&["why", "TCPRoute/team-a/db"]).await?.contains("gateway/team-a/door"));
    assert!(cluster.ask(&["why", "gateway/team-b/second"]).await?.contains("no route is attached"));
    let tab = Tab::open(false).await?;
    tab.visit(&format!("{}/#who={shared}:5432/TCP", cluster.berth().history_url())).await?;
    tab.sees("main table a[href*=tcproute]", "tcproute/team-a/db").await?;
    tab.close().await?;

    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!((cluster.metric("berth_api_writes_total").await?, cluster.driver.take_mutations().len()), (0.0, 0));

    cluster.delete(GATEWAYS, "team-a/door").await?;
    cluster.when(TCP_ROUTES, "team-a/db", |route| route["status"]["parents"] == json!([])).await?;
    wait_for("the port to close", async || Ok(ensure!(Cluster::dial(&at(&shared, 5432, "TCP")).await.is_err())))
        .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn what_cannot_be_served_says_why_and_harms_no_other_listener() -> Result<()> {
    let rules = json!({"namespaces": ["default", "team-a"], "maxPortsPerNamespace": 3, "ports": {"blocked": [22]}});
    let cluster = start(Setup::default(), &usual_crds()?, rules).await?;
    let found = says(&cluster, CLASSES, "berth", "", &["Accepted=True", "SupportedVersion=True"]).await?;
    assert_eq!(found["status"]["supportedFeatures"][3]["name"], "TCPRoute");
    let foreign = class("foreign", "edge").with(json!({"spec": {"controllerName": "example.com/other"}}));
    let of_class = |class: &str| json!({"spec": {"gatewayClassName": class}});
    cluster
        .apply([class("poolless", "missing"), foreign, gateway("foreign", [listener("1")]).with(of_class("foreign"))])
        .await?;
    says(&cluster, CLASSES, "poolless", "", &["Accepted=False/InvalidParameters"]).await?;

    let wrong_kinds = listener("9000").with(json!({"allowedRoutes": {"kinds": [{"kind": "UDPRoute"}]}}));
    cluster.apply([gateway("mixed", [listener("8000"), listener("80/HTTP"), listener("22"), wrong_kinds])]).await?;
    let mixed = async |pointer, wanted: &[&str]| says(&cluster, GATEWAYS, "mixed", pointer, wanted).await;
    mixed("", &["Accepted=True/ListenersNotValid", "Programmed=True"]).await?;
    mixed("/listeners/0", &["Programmed=True", "berth.dev/BackendsAvailable=False/NoRoutes"]).await?;
    mixed("/listeners/1", &["Accepted=False/UnsupportedProtocol", "Programmed=False/Invalid"]).await?;
    mixed("/listeners/2", &["Accepted=False/PortUnavailable"]).await?;
    let found = mixed("/listeners/3", &["ResolvedRefs=False/InvalidRouteKinds"]).await?;
    assert_eq!(found["status"]["listeners"][0]["supportedKinds"][0]["kind"], "TCPRoute");
    assert_eq!(found["status"]["listeners"][3]["supportedKinds"], json!([]));

    let one = |name: &str, more: Value| gateway(name, [listener("7000")]).with(json!({"spec": more}));
    let parameters = json!({"parametersRef": {"group": "", "kind": "ConfigMap", "name": "x"}});
    let cases = [
        (gateway("web", [listener("80/HTTP")]), "Accepted=False/ListenersNotValid"),
        (one("team-b/outsider", json!({})), "Accepted=False/Invalid"),
        (one("poolless", json!({"gatewayClassName": "poolless"})), "Accepted=False/Invalid"),
        (one("tuned", json!({"infrastructure": parameters})), "Accepted=False/InvalidParameters"),
        (
            one("named", json!({"addresses": [{"type": "NamedAddress", "value": "x"}]})),
            "Accepted=False/UnsupportedAddress",
        ),
        (one("team-a/far", json!({"addresses": [{"value": "192.0.2.9"}]})), "Programmed=False/AddressNotUsable"),
        (gateway("greedy", [listener("7001"), listener("7002")]), "Programmed=False/NoResources"),
    ];
    for (gateway, wanted) in cases {
        let name = format!("{}/{}", gateway["metadata"]["namespace"], gateway["metadata"]["name"]).replace('"', "");
        cluster.apply([gateway]).await?;
        says(&cluster, GATEWAYS, &name, "", &[wanted, "Programmed=False"]).await?;
    }
    let address = address_of(&cluster, "mixed").await?;
    cluster.apply([one("team-a/far", json!({"addresses": [{"value": address}]}))]).await?;
    assert_eq!(address_of(&cluster, "team-a/far").await?, address);
    assert_eq!(condition(&cluster.get(GATEWAYS, "foreign").await?, "Accepted")["reason"], "Pending");

    // Only its owner's edit closes a port.
    cluster.patch("balancerpools", "edge", json!({"spec": {"ports": {"blocked": [8000]}}})).await?;
    cluster.delete(CLASSES, "berth").await?;
    mixed("", &["Accepted=False/Invalid"]).await?;
    cluster.settled().await?;
    assert!(cluster.driver.requests("deleteLoadBalancer").is_empty());
    cluster.patch(GATEWAYS, "mixed", of_class("foreign")).await?;
    wait_for("its ports to go", async || Ok(ensure!(!cluster.driver.listeners().contains_key(&8000)))).await?;
    cluster.finish().await
}

#[tokio::test]
async fn the_example_serves_and_follows_a_drain() -> Result<()> {
    let setup = Setup { nginx: true, controllers: true, ..Setup::default() };
    let cluster = start(setup, &usual_crds()?, json!({})).await?;
    cluster.delete(CLASSES, "berth").await?;
    cluster.plane.apply(&std::fs::read_to_string(format!("{}/examples/gateway/orders.yaml", chart::ROOT))?).await?;
    let first = address_of(&cluster, "orders").await?;
    cluster.answers(&at(&first, 5432, "TCP"), "orders").await?;

    cluster.operate(&["drain", "edge-1"]).await?;
    let has_moved =
        |it: &Value| it["status"]["addresses"][0]["value"] != first && it["status"]["addresses"][1].is_null();
    cluster.when(GATEWAYS, "orders", has_moved).await?;
    cluster.answers(&at(&address_of(&cluster, "orders").await?, 5432, "TCP"), "orders").await?;
    cluster.finish().await
}

#[tokio::test]
async fn installed_crds_do_not_switch_the_door_on() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..Setup::default() }).await?;
    (cluster.kubeconfig, cluster.args) = (cluster.plane.kubeconfig().to_owned(), vec!["--apis=pools,gateway".into()]);
    let early = cluster.spawn_berth("a")?;
    assert!(!early.process().wait().await.success() && early.process().log().contains("install Gateway API's CRDs"));

    cluster.apply_crds(&usual_crds()?).await?;
    cluster.args.clear();
    cluster.start_berth().await?;
    assert!(!cluster.metrics().await?.contains("gateway"));
    cluster.finish().await
}

#[tokio::test]
async fn a_gateway_is_told_what_has_no_effect_on_it() -> Result<()> {
    let cluster = start(Setup::default(), &usual_crds()?, json!({})).await?;
    let spec = json!({
        "allowedListeners": {"namespaces": {"from": "All"}},
        "infrastructure": {"annotations": {"metallb.io/loadBalancerIPs": "203.0.113.7"}},
    });
    let door = gateway("team-a/door", [listener("5432")]);
    let asking = door.clone().with(annotated(json!({"berth.dev/address": "203.0.113.7"}))).with(json!({"spec": spec}));
    cluster.apply([asking]).await?;
    let wanted = ["Programmed=True", "berth.dev/SettingsEnforced=False/SettingIgnored"];
    let told = says(&cluster, GATEWAYS, "team-a/door", "", &wanted).await?;
    let message = condition(&told, "berth.dev/SettingsEnforced")["message"].as_str().unwrap();
    for part in ["use spec.addresses", "allowedListeners has no effect", "metallb.io/loadBalancerIPs"] {
        assert!(message.contains(part), "{message}");
    }
    cluster.apply([door]).await?;
    cluster.when(GATEWAYS, "team-a/door", |it| condition(it, "berth.dev/SettingsEnforced").is_null()).await?;
    cluster.finish().await
}

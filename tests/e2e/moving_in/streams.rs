//! ingress-nginx's `tcp-services` and `udp-services`.

use super::*;

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "ingress-nginx", "name": name}, "data": data})
}

/// As ingress-nginx's chart writes it. Each port is its public number, its key and its protocol.
fn controller(ports: &[(u16, u16, &str)]) -> Value {
    let port = |(public, key, protocol): &(u16, u16, &str)| {
        let name = format!("{key}-{}", protocol.to_lowercase());
        json!({"name": name, "port": public, "targetPort": name, "protocol": protocol})
    };
    let ports: Vec<_> =
        ports.iter().map(port).chain([json!({"name": "https", "port": 443, "targetPort": "https"})]).collect();
    let spec = json!({"ports": ports, "loadBalancerSourceRanges": ["198.51.100.0/24"]});
    load_balancer("ingress-nginx/ingress-nginx-controller", &[]).with(json!({"spec": spec}))
}

#[tokio::test]
async fn each_entry_becomes_a_claim_that_does_the_same_or_is_named_with_its_cause() -> Result<()> {
    let mut cluster = without_berth().await?;
    for namespace in ["ingress-nginx", "shop"] {
        cluster.plane.create_namespace(namespace).await?;
    }
    let refused = [
        ("443", "shop/db:5432", "NotServedToday"),
        ("7001", "shop/db:5432:PROXY", "ProxyHeaderFromClients"),
        ("7002", "shop/db:5432::proxy", "NotEnforceable"),
        ("7003", "shop/gone:5432", "TargetNotFound"),
        ("7004", "shop/db:53", "PortNotFound"),
        ("7005", "db:5432", "InvalidEntry"),
        ("7006", "shop/db:5432:PORXY", "InvalidEntry"),
        ("7007", "shop/guarded:80", "SourceRangesDiffer"),
        ("7008", "shop/elsewhere:80", "NoSelector"),
        ("7009", " Shop／db：tcp-5432\n", "NotServedToday"),
        ("7999", "shop/db:5432", "NotServedToday"),
        ("postgres", "shop/db:5432", "InvalidEntry"),
    ];
    let mut tcp = json!({"5432": "shop/db:5432", "5433": "shop/db:tcp-5432", "2222": "shop/db:22"});
    for (key, value, _) in refused {
        tcp[key] = value.into();
    }
    let mut published = vec![(5432, 5432, "TCP"), (5433, 5433, "TCP"), (22, 2222, "TCP"), (53, 53, "UDP")];
    published.extend((7001..=7009).map(|number| (number, number, "TCP")));
    let elsewhere = json!({"type": "ExternalName", "externalName": "db.example", "ports": [{"port": 80}]});
    let objects = [
        config_map("tcp-services", tcp),
        config_map("udp-services", json!({"53": "shop/db:53:PROXY"})),
        controller(&published),
        plain_service("shop/db", &["5432", "22", "53/UDP"]),
        plain_service("shop/guarded", &["80"]).with(annotated(json!({"berth.dev/source-ranges": "10.0.0.0/8"}))),
        object("v1", "Service", "shop/elsewhere", elsewhere),
    ];
    cluster.apply(objects).await?;
    let pool = static_pool("edge", 3, json!({}));
    let file = save(&cluster, "pool.yaml", pool.to_string())?;

    let both = ["--tcp-services", "ingress-nginx/tcp-services", "--udp-services", "ingress-nginx/udp-services"];
    let planned = plan(&cluster, &[&both[..], &["--pool", &file]].concat()).await?;
    for (key, _, reason) in refused {
        let entry = items(&planned["entries"]).find(|entry| entry["key"] == key).unwrap();
        assert_eq!((&entry["hindrances"][0]["reason"], &entry["claim"]), (&json!(reason), &Value::Null), "{entry}");
    }
    // The controller's Service keeps only the ports that were not converted, and so fits beside them.
    assert_eq!(planned["balancers_same_ports"], 1);

    cluster.start_berth().await?;
    cluster.apply([pool]).await?;
    let commands = manual::blocks(PAGE, "The TCP and UDP ports of ingress-nginx", "sh")?.remove(0);
    cluster.follow(&commands.replace(" -o yaml", " --udp-services ingress-nginx/udp-services -o yaml")).await?;
    let claims = std::fs::read_to_string(cluster.dir.path().join("claims.yaml"))?;
    assert_eq!(claims.matches(" is not converted: ").count(), refused.len(), "{claims}");
    let served = cluster.all_ready(4).await?;
    let served =
        served.iter().map(|(name, it)| format!("{name} {}:{}>{}", it[0].address, it[0].external_port, it[0].port));
    let wanted = ["tcp-22 203.0.113.1:22>22", "tcp-5432 203.0.113.1:5432>5432", "tcp-5433 203.0.113.1:5433>5432"];
    assert_eq!(served.collect::<Vec<_>>(), [&wanted[..], &["udp-53 203.0.113.1:53>53"]].concat());
    let shared = cluster.get("services", &format!("{NAMESPACE}/edge-1")).await?;
    assert_eq!(shared["spec"]["loadBalancerSourceRanges"], json!(["198.51.100.0/24"]));

    // The controller's own Service may have moved in first.
    let moved = json!({
        "metadata": {"annotations": {"berth.dev/pool": "edge", "berth.dev/source-ranges": "198.51.100.0/24"}},
        "spec": {"type": "ClusterIP", "loadBalancerSourceRanges": null},
    });
    cluster.patch("services", "ingress-nginx/ingress-nginx-controller", moved).await?;
    let later = plan(&cluster, &[&both[..], &["--pool", &file]].concat()).await?;
    let claims = |plan: &Value| items(&plan["entries"]).map(|entry| entry["claim"].clone()).collect::<Vec<_>>();
    assert_eq!(claims(&later), claims(&planned));
    assert!(later["notes"][0].as_str().unwrap().contains("Berth runs here already"), "{later}");

    let webhook = save(&cluster, "webhook.json", manifests::pool("edge", &cluster.driver.url, json!({})).to_string())?;
    let planned = plan(&cluster, &[&both[..2], &["--pool", &webhook, "--address", "203.0.113.9"]].concat()).await?;
    let spec = &items(&planned["entries"]).find(|entry| entry["key"] == "7002").unwrap()["claim"]["spec"];
    assert_eq!((&spec["listener"]["proxyProtocol"], &spec["address"]), (&json!(true), &json!("203.0.113.9")));
    let missing = plan(&cluster, &["--tcp-services", "ingress-nginx/tcp"]).await.unwrap_err().to_string();
    assert!(missing.contains("there is no configmap/ingress-nginx/tcp"), "{missing}");
    cluster.finish().await
}

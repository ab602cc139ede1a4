//! `berth plan`, on a cluster that has no Berth.

use super::*;

fn row<'a>(plan: &'a Value, name: &str) -> &'a Value {
    items(&plan["services"]).find(|row| row["name"] == name).unwrap()
}

fn figures(plan: &Value) -> [u64; 3] {
    ["balancers_now", "balancers_same_ports", "balancers_shifted_ports"].map(|key| plan[key].as_u64().unwrap())
}

/// Each as its reason, with a `!` if it blocks.
fn hindrances(plan: &Value, name: &str) -> Vec<String> {
    let brief =
        |it: &Value| format!("{}{}", it["reason"].as_str().unwrap(), if it["blocks"] == true { "!" } else { "" });
    items(&row(plan, name)["hindrances"]).map(brief).collect()
}

#[tokio::test]
async fn it_counts_the_balancers_and_names_what_is_in_each_services_way() -> Result<()> {
    let cluster = without_berth().await?;
    let with = |name, ports, spec| load_balancer(name, ports).with(json!({"spec": spec}));
    let asking = |name, annotations| load_balancer(name, &["8443"]).with(annotated(annotations));
    let sctp = json!({"ports": [{"port": 9000, "protocol": "SCTP"}]});
    let services = [
        load_balancer("db-1", &["5432"]),
        load_balancer("db-2", &["5432"]),
        load_balancer("db-3", &["5432"]),
        load_balancer("dns-tcp", &["53"]),
        load_balancer("dns-udp", &["53/UDP"]),
        with("local", &["80"], json!({"externalTrafficPolicy": "Local", "loadBalancerIP": "192.0.2.77"})),
        with("office", &["22"], json!({"loadBalancerSourceRanges": ["198.51.100.0/24"]})),
        load_balancer("on-host", &["81"]),
        asking("private", json!({"service.beta.kubernetes.io/aws-load-balancer-scheme": "internal"})),
        with("signalling", &[], sctp),
    ];
    let on_host = pod("on-host", "on-host", &["81"]).with(json!({"spec": {"hostNetwork": true}}));
    let speaker = pod("speaker", "metallb", &[]);
    cluster.apply(services.into_iter().chain([on_host, speaker, plain_service("inside", &["80"])])).await?;
    for (index, name) in ["db-1", "db-2", "db-3"].into_iter().enumerate() {
        provide(&cluster, name, &format!("192.0.2.{index}")).await?;
    }
    for name in ["dns-tcp", "dns-udp"] {
        provide(&cluster, name, "192.0.2.53").await?;
    }

    let planned = plan(&cluster, &[]).await?;
    assert_eq!((figures(&planned), &planned["provider"]), ([9, 7, 5], &json!("metallb")));
    let shifted = json!({"balancer": "edge-1", "ports": [{"name": "tcp-5432", "protocol": "TCP", "port": 5432, "external_port": 5434}]});
    assert_eq!(row(&planned, "db-3")["shifted_ports"], shifted);
    assert_eq!(row(&planned, "db-3")["same_ports"]["balancer"], "edge-3");
    assert_eq!(hindrances(&planned, "local"), ["AddressChanges", "SettingIgnored"]);
    assert_eq!(hindrances(&planned, "office"), ["SourceRanges"]);
    assert_eq!(hindrances(&planned, "on-host"), ["HostNetwork!"]);
    assert_eq!(hindrances(&planned, "private"), ["SafeguardLost!"]);
    assert_eq!(hindrances(&planned, "signalling"), ["UnsupportedProtocol!"]);
    let table = cluster.operate(&["plan"]).await?;
    println!("{table}");
    assert!(table.contains("if ports may shift: 5 (2 shared, and 3 for Services that stay)"), "{table}");
    assert!(table.contains("default/private stays: service.beta.kubernetes.io/aws-load-balancer-scheme asks"));

    let small = json!({"driver": {"service": {"provider": "generic", "addresses": null}}, "private": true, "ports": {"from": 53}});
    let file = save(&cluster, "small.json", static_pool("small", 2, small).to_string())?;
    let planned = plan(&cluster, &["--pool", &file]).await?;
    assert_eq!(hindrances(&planned, "db-3"), ["PoolFull!"]);
    assert_eq!(row(&planned, "db-3")["shifted_ports"]["balancer"], "small-1");
    assert_eq!(hindrances(&planned, "office"), ["NotEnforceable!"]);
    assert!(hindrances(&planned, "private").is_empty());
    cluster.hand_on().await
}

#[tokio::test]
async fn it_needs_only_the_right_to_list_services() -> Result<()> {
    let cluster = without_berth().await?;
    cluster.apply([load_balancer("a", &["80"]), load_balancer("b", &["80"])]).await?;
    let token = cluster.follow("kubectl create serviceaccount reader >&2; kubectl create token reader").await?;
    let kubeconfig = cluster.plane.kubeconfig_for(token.trim(), "default")?;
    let plan = async || berth(&["plan", "-o", "json", "--kubeconfig", kubeconfig.to_str().unwrap()]).await;
    assert!(plan().await.unwrap_err().to_string().contains("cannot list the Services of all namespaces"));

    let grant = "kubectl create clusterrole reader --verb=list --resource=services
        kubectl create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader";
    cluster.follow(grant).await?;
    let planned: Value = serde_json::from_str(&wait_for("the right to count", plan).await?)?;
    assert_eq!(figures(&planned), [2, 2, 1]);
    assert!(planned["notes"][0].as_str().unwrap().contains("cannot list nodes"), "{planned}");
    cluster.follow("kubectl delete clusterrole,clusterrolebinding reader").await?;
    cluster.hand_on().await
}

#[tokio::test]
async fn a_pool_gives_the_same_plan_however_its_file_was_saved() -> Result<()> {
    let cluster = without_berth().await?;
    cluster.apply([load_balancer("a", &["80"]), load_balancer("b", &["81"])]).await?;
    let clean = manual::blocks(PAGE, "Plan", "yaml")?.remove(0) + "  maxListeners: 1\n";
    let plan_with = async |content: &[u8]| plan(&cluster, &["--pool", &save(&cluster, "pool.yaml", content)?]).await;
    let wanted = plan_with(clean.as_bytes()).await?;
    assert_eq!(figures(&wanted), [2, 2, 2]);

    let as_json: Value = serde_saphyr::from_str(&clean)?;
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# ours\n---\nkind: Namespace\n---\n{clean}  existing:\n---\n").into_bytes(),
        json!({"kind": "List", "items": [as_json]}).to_string().into_bytes(),
    ];
    for content in saved {
        assert_eq!(plan_with(&content).await?, wanted);
    }
    for (content, cause) in [
        (clean.replace("maxListeners", "maxListener"), "there is no field spec.maxListener"),
        (clean.replace("max: 10", "max: ten"), "create.max"),
        (clean.replace("maxListeners: 1", "maxListeners: 0"), "maxListeners must be from 1 to 1000"),
        (format!("{clean}---\n{clean}"), "must have one object of kind BalancerPool, and has 2"),
        (clean.replace("{service: {}}", "{service: {provider: MetalLB}}"), "unknown variant `MetalLB`"),
        (clean.replace("edge", "Edge_2"), "its name may have only"),
        (clean.replace("v1alpha1", "v1"), "its apiVersion must be"),
        (format!("{clean}  ports: {{from: 30000, to: 20000}}"), "ports.from must not be above ports.to"),
        (clean.replace("  driver", "\tdriver"), "is not YAML"),
    ] {
        let refusal = plan_with(content.as_bytes()).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(plan(&cluster, &["--pool", "edge"]).await.unwrap_err().to_string().contains("--pool takes a file"));
    cluster.hand_on().await
}

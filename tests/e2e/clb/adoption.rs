//! Moving from a running clb-controller.

use super::*;
use crate::clouds::stand_in::Cloud;
use crate::support::manifests::{plain_service, pod};

const STALE: &str = "127.0.3.1";
const BY_HAND: &str = "127.0.3.2";

/// Makes what clb-controller would have left in the cloud, and returns its records of that.
fn leave_behind(cloud: &StandIn, live: &str) -> [Value; 2] {
    let mut account = cloud.account();
    let instance = account.add_instance("old-clb").id.clone();
    let targets = |ips: &[&str]| {
        ips.iter().map(|ip| Target { ip: (*ip).into(), port: 8000, weight: 10, machine: None }).collect()
    };
    let group =
        json!({"backends": [{"ip": live, "port": 8000, "weight": 10}, {"ip": STALE, "port": 8000, "weight": 10}]});
    let record = |protocol: &str, port: u16, id: &str, more: Value| {
        let spec = json!({"listenerId": id, "loadbalanceId": instance, "protocol": protocol, "listenPort": port});
        object("network.bmsf.tencent.com/v1", "CloudListener", &format!("old-clb{protocol}{port}"), spec.with(more))
            .with(labelled("old-clb"))
    };
    account.add_listener(&instance, "TCP", 22);
    let tcp = account.add_listener(&instance, "TCP", 7000);
    (tcp.targets, tcp.settings) = (targets(&[live, STALE, BY_HAND]), json!({}));
    let tcp = record("tcp", 7000, &tcp.id, json!({"targetGroup": group}));
    let http = account.add_listener(&instance, "HTTP", 80).id.clone();
    let rules = ["shop.test", "blog.test"].map(|host| {
        let rule = account.add_rule(&instance, 80, host, "/");
        rule.targets = targets(&[live, STALE]);
        json!({"id": rule.id, "domain": host, "url": "/", "targetGroup": group})
    });
    [tcp, record("http", 80, &http, json!({"rules": rules}))]
}

#[tokio::test(flavor = "multi_thread")]
async fn recorded_listeners_are_adopted_without_a_gap() -> Result<()> {
    let cloud = StandIn::start(Cloud::Tencent);
    let mut cluster = Cluster::start(Setup { without_berth: true, apis: APIS, ..Setup::default() }).await?;
    cluster.apply([plain_service("web", &["8000"]), pod("web-a", "web", &["8000"])]).await?;
    let live = cluster.pod_ip("web-a").await?;
    cluster.apply(leave_behind(&cloud, &live)).await?;
    let routes = [route("web", 80, "shop.test", "/"), route("web", 80, "shop.test", "/new")];
    let shop = ingress("shop", "old-clb", json!({"tcp": [rule("web", 7000)], "http": routes}));
    let blog = ingress("blog", "old-clb", json!({"http": [route("web", 80, "blog.test", "/")]}));
    cluster.apply([shop, blog, ingress("ssh", "old-clb", json!({"tcp": [rule("web", 22)]}))]).await?;

    let dry_run = async |net_type: &str, more: &[&str]| {
        let (flags, folder) = (flags(&cloud, "old-clb", net_type), cluster.dir.path().join("dry"));
        let command = ["server", "--dry-run", "--namespace", NAMESPACE, "--data-dir", folder.to_str().unwrap()];
        let args: Vec<_> =
            command.into_iter().chain(flags.iter().map(String::as_str)).chain(more.iter().copied()).collect();
        cluster.operate(&args).await
    };
    assert!(dry_run("private", &[]).await.unwrap_err().to_string().contains("has the network type OPEN"));
    assert!(dry_run("public", &["--apis=clb-ingress"]).await.unwrap_err().to_string().contains("needs the pools API"));
    let plan = dry_run("public", &[]).await?;
    assert!(plan.contains("Dry run: 3 to adopt") && plan.contains("3 to remove"), "{plan}");
    assert!(cluster.list("balancerpools").await?.is_empty());
    assert_eq!(cloud.account().writes(), 0);

    cluster.args.extend(flags(&cloud, "old-clb", "public"));
    cluster.start_berth().await?;
    let (web, by_hand) = (&*format!("{live}:8000"), &*format!("{BY_HAND}:8000"));
    let wanted = [
        ("TCP 22", &[][..]),
        ("TCP 7000", &[web, by_hand]),
        ("HTTP 80 shop.test/", &[web]),
        ("HTTP 80 shop.test/new", &[web]),
        ("HTTP 80 blog.test/", &[web]),
    ];
    holds(&cloud, "old-clb", &wanted).await?;
    says(&cluster, "shop", "Normal", "").await?;
    says(&cluster, "blog", "Normal", "").await?;
    says(&cluster, "ssh", "Abnormal", "a listener that Berth did not make").await?;
    wait_for("the adopted listeners' settings", async || {
        let updates = cloud.account().calls("ModifyRule");
        ensure!(updates >= 2 && !json!(cluster.list("balancers").await?).to_string().contains(r#""outdated":true"#));
        Ok(())
    })
    .await?;
    let writes = {
        let account = cloud.account();
        let calls = [
            "CreateLoadBalancer",
            "CreateListener",
            "DeleteListener",
            "DeleteLoadBalancerListeners",
            "DeleteRule",
            "CreateRule",
        ];
        assert_eq!(calls.map(|action| account.calls(action)), [0, 0, 0, 0, 0, 1]);
        let mut removals = account.exchanges.iter().filter(|exchange| exchange.action == "BatchDeregisterTargets");
        assert!(!removals.any(|removal| removal.body.contains(&format!("\"{live}\""))));
        account.writes()
    };

    let objects = cluster.list(INGRESSES).await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.list(INGRESSES).await?, objects);
    assert_eq!(cloud.account().writes(), writes);

    cluster.delete(INGRESSES, "shop").await?;
    holds(&cloud, "old-clb", &[("TCP 22", &[]), ("HTTP 80 blog.test/", &[web])]).await?;
    cluster.delete(INGRESSES, "blog").await?;
    holds(&cloud, "old-clb", &[("TCP 22", &[])]).await?;
    cluster.finish().await
}

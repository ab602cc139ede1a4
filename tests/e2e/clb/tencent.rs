//! Rules become the right listeners and targets on the Tencent stand-in.

use super::*;
use crate::clouds::stand_in::Cloud;
use crate::support::manifests::{plain_service, pod, secret, workload};

#[tokio::test(flavor = "multi_thread")]
async fn rules_become_listeners_and_targets() -> Result<()> {
    let cloud = StandIn::start(Cloud::Tencent);
    let mut cluster = Cluster::start(Setup { without_berth: true, apis: APIS, ..Setup::default() }).await?;
    cluster.args.extend(flags(&cloud, "Test_CLB", "private"));
    cluster.start_berth().await?;
    cluster.plane.create_namespace("other").await?;
    let service = plain_service("web", &["8000", "8000/UDP"]).with(json!({"spec": {"type": "NodePort"}}));
    cluster.apply([service, pod("web-a", "web", &["8000"]).with(json!({"spec": {"nodeName": "node-1"}}))]).await?;

    every_kind_of_rule(&cluster, &cloud).await?;
    conflicts_and_bad_edits(&cluster, &cloud).await?;
    overlay_and_custom_registries(&cluster, &cloud).await?;
    for secret in ["dummy-key-secret", "dummy-key-id", "INLINE-KEY"] {
        never_shows(&cluster, secret).await?;
    }
    cluster.finish().await
}

async fn every_kind_of_rule(cluster: &Cluster, cloud: &StandIn) -> Result<()> {
    let check = json!({"enabled": true, "timeout": 50, "intervalTime": 150, "healthNum": 5, "unHealthNum": 6});
    let policy = json!({"strategy": "least_conn", "backendWeights": [{"labelSelector": {"app": "web"}, "weight": 40}]});
    let http_check = json!({"enabled": true, "httpCode": 6, "httpCheckPath": "/list"});
    let tls = json!({
        "mode": "mutual", "certServerName": "shop", "certServerKey": "INLINE-KEY", "certServerContent": "chain",
        "certClientCaName": "clients", "certCilentCaContent": "ca",
    });
    let range = json!({"serviceName": "peers", "namespace": "default", "startPort": 3000, "startIndex": 1, "endIndex": 2, "segmentLength": 2});
    let spec = json!({
        "tcp": [rule("web", 7000).with(json!({"sessionTime": 90, "lbPolicy": policy, "healthCheck": check})), rule("absent", 7001)],
        "udp": [rule("web", 7000).with(json!({"healthCheck": {"timeout": 3}}))],
        "http": [route("web", 80, "shop.test", "/").with(json!({"lbPolicy": {"strategy": "ip_hash"}, "healthCheck": http_check}))],
        "https": [route("web", 443, "shop.test", "/").with(json!({"tls": tls}))],
        "statefulset": {"udp": [range]},
    });
    let set = workload("StatefulSet", "game", 3, &[]).with(json!({"spec": {"serviceName": "peers"}}));
    let across = ingress("other/blog", "Test_CLB", json!({"http": [route("web", 80, "blog.test", "/")]}));
    let elsewhere = ingress("elsewhere", "another-controllers", json!({"tcp": [rule("web", 7002)]}));
    cluster.apply([set, pod("game-1", "game", &[]), elsewhere, ingress("shop", "Test_CLB", spec), across]).await?;

    let (web, game) = (format!("{}:8000", cluster.pod_ip("web-a").await?), cluster.pod_ip("game-1").await?);
    let (web, first, second) = (&[&*web][..], format!("{game}:3002"), format!("{game}:3003"));
    let wanted = [
        ("TCP 7000", web),
        ("TCP 7001", &[]),
        ("UDP 7000", web),
        ("HTTP 80 shop.test/", web),
        ("HTTP 80 blog.test/", web),
        ("HTTPS 443 shop.test/", web),
        ("UDP 3002", &[&*first]),
        ("UDP 3003", &[&*second]),
        ("UDP 3004", &[]),
        ("UDP 3005", &[]),
    ];
    holds(cloud, "Test_CLB", &wanted).await?;
    says(cluster, "shop", "Abnormal", "7001/TCP leads nowhere: service/default/absent does not exist").await?;
    cluster.apply([plain_service("absent", &["8000"])]).await?;
    assert_eq!(says(cluster, "shop", "Normal", "").await?["status"]["message"], "");
    assert_eq!(cluster.get(INGRESSES, "elsewhere").await?["status"], Value::Null);
    assert_eq!(cluster.get("balancerpools", "test-clb").await?["spec"]["batchWindow"], "1s");

    let instance = cloud.account().instances[0].clone();
    let includes = |all: &Value, part: Value| assert_eq!(all.clone().with(part), *all);
    includes(
        &instance.request,
        json!({"LoadBalancerType": "INTERNAL", "ProjectId": 7, "VpcId": "vpc-1", "SubnetId": "subnet-1"}),
    );
    let listener = |protocol, port| instance.listener(protocol, port).unwrap();
    let check = json!({"HealthSwitch": 1, "TimeOut": 50, "IntervalTime": 150, "HealthNum": 5, "UnHealthNum": 6});
    includes(
        &listener("TCP", 7000).settings,
        json!({"Scheduler": "LEAST_CONN", "SessionExpireTime": 90, "HealthCheck": check}),
    );
    let check = json!({"HealthSwitch": 1, "TimeOut": 2, "IntervalTime": 5, "HealthNum": 3, "UnHealthNum": 3});
    includes(
        &listener("TCP", 7001).settings,
        json!({"Scheduler": "WRR", "SessionExpireTime": 0, "HealthCheck": check}),
    );
    includes(&listener("UDP", 7000).settings, json!({"HealthCheck": {"HealthSwitch": 0}}));
    assert_eq!([listener("TCP", 7000).targets[0].weight, listener("UDP", 7000).targets[0].weight], [40, 10]);
    let rule = |domain| &listener("HTTP", 80).rules.iter().find(|rule| rule.domain == domain).unwrap().settings;
    includes(
        rule("shop.test"),
        json!({"Scheduler": "IP_HASH", "HealthCheck": {"HttpCode": 6, "HttpCheckPath": "/list"}}),
    );
    includes(rule("blog.test"), json!({"HealthCheck": {"HttpCode": 31, "HttpCheckPath": "/"}}));
    let certificate =
        json!({"SSLMode": "MUTUAL", "CertKey": "INLINE-KEY", "CertContent": "chain", "CertCaContent": "ca"});
    includes(&listener("HTTPS", 443).rules[0].settings, json!({"Certificate": certificate}));
    Ok(())
}

async fn conflicts_and_bad_edits(cluster: &Cluster, cloud: &StandIn) -> Result<()> {
    let late = |spec| ingress("other/late", "Test_CLB", spec);
    for session_time in [0, 29, 3601] {
        let refused =
            cluster.apply([late(json!({"tcp": [rule("web", 1).with(json!({"sessionTime": session_time}))]}))]).await;
        assert!(refused.unwrap_err().to_string().contains("sessionTime"));
    }
    cluster.apply([late(json!({"http": [route("web", 80, "shop.test", "/admin")]}))]).await?;
    says(cluster, "other/late", "Abnormal", "80/TCP is held by an object of another namespace").await?;
    cluster.apply([late(json!({"tcp": [rule("web", 7000)]}))]).await?;
    says(cluster, "other/late", "Abnormal", "7000/TCP is held by an object of another namespace").await?;
    cluster.event("late", "PortTaken", "7000/TCP").await?;
    assert_eq!(cluster.get(INGRESSES, "shop").await?["status"]["status"], "Normal");
    cluster.delete(INGRESSES, "shop").await?;
    cluster.delete(INGRESSES, "other/blog").await?;
    says(cluster, "other/late", "Normal", "").await?;

    cluster.apply([late(json!({"tcp": [rule("web", 7005), rule("web", 7005)]}))]).await?;
    says(cluster, "other/late", "Abnormal", "tcp[1]: 7005/TCP conflicts with tcp[0]").await?;
    cluster.apply([pod("web-b", "web", &["8000"]).with(json!({"spec": {"nodeName": "node-1"}}))]).await?;
    let (a, b) = (cluster.pod_ip("web-a").await? + ":8000", cluster.pod_ip("web-b").await? + ":8000");
    holds(cloud, "Test_CLB", &[("TCP 7000", &[&a, &b])]).await?;
    cluster.delete(INGRESSES, "other/late").await
}

async fn overlay_and_custom_registries(cluster: &Cluster, cloud: &StandIn) -> Result<()> {
    let pool = |name: &str, target_type: &str, registry: &str| {
        let id = cloud.account().add_instance(name).id.clone();
        let spec = json!({
            "driver": {"tencent": {"region": "ap-test", "secretName": "tencent", "endpoint": cloud.url}},
            "existing": [{"id": id}], "namespaces": ["default"], "targetType": target_type, "rules": {"registry": registry},
        });
        object("berth.dev/v1alpha1", "BalancerPool", name, spec).with(json!({"metadata": {"namespace": null}}))
    };
    let app_node = |name, ip: u8, proxy_port: u16| {
        let ports =
            json!([{"name": "other", "nodeport": 1}, {"name": "main", "nodeport": 31000, "proxyport": proxy_port}]);
        let spec = json!({"index": name, "nodeIP": format!("127.0.1.{ip}"), "proxyIP": format!("127.0.2.{ip}"), "ports": ports});
        object("mesh.bmsf.tencent.com/v1", "AppNode", name, spec).with(json!({"metadata": {"labels": {"app": "web"}}}))
    };
    let app = json!({"selector": {"app": "web"}, "ports": [{"name": "main", "serviceport": 8000, "proxyport": 32000}]});
    let node = cluster.subnet.node(1).to_string();
    cloud.account().machines.insert(node.clone(), "ins-1".into());
    cluster
        .apply([secret("tencent", json!(cloud.credentials())), app_node("a", 1, 0), app_node("b", 2, 31500)])
        .await?;
    cluster
        .apply([object("mesh.bmsf.tencent.com/v1", "AppSvc", "web", app), pool("overlay", "NodePort", "Kubernetes")])
        .await?;
    cluster.apply([ingress("all", "all", json!({"tcp": [rule("web", 9000)]}))]).await?;
    cluster.apply([pool("apps", "Pod", "Custom"), pool("proxies", "NodePort", "Custom")]).await?;

    let node_port = format!("{node}:{}", cluster.get("services", "web").await?["spec"]["ports"][0]["nodePort"]);
    holds(cloud, "overlay", &[("TCP 9000", &[&node_port])]).await?;
    holds(cloud, "apps", &[("TCP 9000", &["127.0.1.1:31000", "127.0.2.2:31500"])]).await?;
    holds(cloud, "proxies", &[("TCP 9000", &["127.0.2.1:32000", "127.0.2.2:32000"])]).await?;
    says(cluster, "all", "Normal", "").await?;

    let listener = || cloud.account().instances[1].listeners[0].clone();
    let before = listener();
    assert_eq!(before.targets[0].machine.as_deref(), Some("ins-1"));
    cluster.patch(INGRESSES, "all", labelled("overlay")).await?;
    for instance in ["Test_CLB", "apps", "proxies"] {
        holds(cloud, instance, &[]).await?;
    }
    assert_eq!(listener().id, before.id);
    Ok(())
}

//! `berth run -c config.json`, on Services as enforce-shared-lb leaves them.

use berth_sandbox::free_port;

use crate::clouds::controller::{Controller, Kind};
use crate::clouds::site::ready_under;
use crate::clouds::stand_in::{Cloud, StandIn};
use crate::support::manifests::{With, annotated, plain_service, pool, service};
use crate::support::*;

const POOL: &str = "enforce-shared-lb";
const ID: &str = "service.kubernetes.io/fake-cloud-loadbalancer-id";

fn labelled(name: &str, ports: Value) -> Value {
    plain_service(name, &[]).with(json!({"metadata": {"labels": {"tier": "game"}}, "spec": {"ports": ports}}))
}

fn placed(name: &str, id: &str, ports: Value) -> Value {
    let spec = json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}});
    labelled(name, ports).with(spec).with(annotated(json!({ID: id})))
}

/// A cluster whose Berth is to start with this `cloud`, and the URL of the old API.
async fn cluster_with(cloud: Value) -> Result<(Cluster, String)> {
    let mut cluster = Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await?;
    let values = "sharedLbConfigSecret=old,apis.lbcf=false,apis.lbcf-old=false,apis.clb-ingress=false";
    let roles = chart::helm(&cluster.tools, "template", &["--set", values, "-s", "templates/rbac.yaml"]).await?;
    cluster.plane.kubectl(&["apply", "-f", "-"], &roles).await?;
    let (path, port) = (cluster.dir.path().join("config.json"), free_port()?);
    let file =
        json!({"addr": "127.0.0.1", "port": port, "auto_clean": true, "labels": {"tier": "game"}, "cloud": cloud});
    std::fs::write(&path, file.to_string())?;
    cluster.args.push(format!("--config={}", path.display()));
    Ok((cluster, format!("http://127.0.0.1:{port}")))
}

async fn reply(url: &str, route: &str) -> Result<Value> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    Ok(client.get(format!("{url}{route}")).send().await?.error_for_status()?.json().await?)
}

async fn specs(cluster: &Cluster) -> Result<Vec<Value>> {
    Ok(cluster.list("services").await?.into_iter().map(|mut service| service["spec"].take()).collect())
}

#[tokio::test]
async fn its_services_are_adopted_once_where_they_are() -> Result<()> {
    let (mut cluster, url) = cluster_with(json!({"name": "fake", "max": 5, "config": {}})).await?;
    cluster.plane.create_namespace("arena").await?;
    let shop = json!([{"name": "tls", "port": 444, "targetPort": 443}, {"name": "web", "port": 81, "targetPort": 80}]);
    let services = [
        placed("chat", "lb-a", json!([{"name": "80", "port": 82, "targetPort": 80}])),
        placed("shop", "lb-a", shop),
        placed("voice", "lb-b", json!([{"name": "rtp", "port": 5004, "protocol": "UDP"}])),
        placed("arena/lobby", "lb-c", json!([{"name": "web", "port": 80, "targetPort": "game"}])),
        placed("twin", "lb-a", json!([{"name": "web", "port": 81}])),
        labelled("by-node", json!([{"port": 80}])).with(json!({"spec": {"type": "NodePort"}})),
    ];
    cluster.apply(services).await?;
    let before = specs(&cluster).await?;

    let data_dir = format!("--data-dir={}", cluster.data_dir().display());
    let plan = cluster.operate(&["run", "--dry-run", &data_dir, cluster.args.last().unwrap()]).await?;
    assert!(plan.contains("3 to adopt") && plan.contains("BalancerPool enforce-shared-lb"), "{plan}");
    assert!(!plan.contains("(spec)") && cluster.list("balancerpools").await?.is_empty(), "{plan}");

    cluster.start_berth().await?;
    cluster.all_ready(4).await?;
    assert_eq!(specs(&cluster).await?, before);
    let history = cluster.tells(&["history"], "Berth took over the balancers of enforce-shared-lb").await?;
    assert!(!history.contains("recovered") && cluster.metric("berth_recoveries_total").await? == 0.0, "{history}");
    assert!(cluster.berth().process().log().contains("service/default/twin is left as it is"));
    assert_eq!(reply(&url, "/health").await?, json!({"code": 200, "message": "running"}));
    let port = |name, port, target| json!({"name": name, "protocol": "TCP", "port": port, "target_port": target});
    let replies = [
        ("project", json!(["arena", "default"])),
        ("default/loadbalancer", json!({"lb-a": 1, "lb-b": 3})),
        ("default/loadbalancer/lb-b", json!(["UDP"])),
        ("default/loadbalancer/lb-a/TCP", json!(["81", "82", "444"])),
        ("default/backend", json!({"chat": "lb-a", "shop": "lb-a", "voice": "lb-b"})),
        ("default/backend/shop", json!([port("tls", 444, 443), port("web", 81, 80)])),
        ("arena/backend/lobby", json!([port("web", 80, 0)])),
        ("none/loadbalancer", json!({})),
        ("arena/loadbalancer/lb-a", json!(null)),
        ("none/loadbalancer/none/TCP", json!([])),
        ("none/backend", json!({})),
        ("none/backend/none", json!(null)),
    ];
    for (route, data) in replies {
        assert_eq!(reply(&url, &format!("/api/{route}")).await?, json!({"code": 200, "data": data}), "{route}");
    }

    // The original gets the same port back, and a pinned target port stays.
    let pin = annotated(json!({"service.kubernetes.io/q1-enable-target_port": "true"}));
    for target in [8080, 9090] {
        let original = labelled("chat", json!([{"port": 80, "targetPort": target}])).with(pin.clone());
        cluster.plane.kubectl(&["replace", "-f", "-"], &original.to_string()).await?;
        let chat = cluster.when("services", "chat", |chat| chat["metadata"]["annotations"][ID] == "lb-a").await?;
        let port = &chat["spec"]["ports"][0];
        assert_eq!((&port["name"], &port["port"], &port["targetPort"]), (&json!("80"), &json!(82), &json!(8080)));
    }
    cluster.patch("services", "shop", json!({"metadata": {"labels": null}})).await?;
    let shop = cluster.when("services", "shop", |shop| shop["spec"]["type"] == "ClusterIP").await?;
    assert_eq!((&shop["spec"]["ports"][1]["port"], &shop["metadata"]["annotations"]), (&json!(81), &Value::Null));

    // A later start adopts nothing, and keeps an operator's edits.
    cluster.patch("balancerpools", POOL, json!({"spec": {"portCooldown": "0s"}})).await?;
    cluster.apply([placed("late", "lb-d", json!([{"port": 80}]))]).await?;
    cluster.start_berth().await?;
    cluster.delete("services", "voice").await?;
    cluster.gone("balancers", "enforce-shared-lb-2").await?;
    let pool = cluster.get("balancerpools", POOL).await?;
    assert_eq!(pool["spec"]["existing"], json!([{"id": "lb-a"}, {"id": "lb-c"}]));
    assert_eq!(cluster.list("balancers").await?.len(), 2);
    cluster.finish().await
}

#[tokio::test]
async fn a_real_cloud_gets_the_files_credentials_and_keeps_its_balancers() -> Result<()> {
    let cloud = StandIn::start(Cloud::Alibaba);
    let keys = cloud.credentials();
    cloud.account().key_secret = "another".into();
    let (mut cluster, _) = cluster_with(json!({
        "name": "alibaba", "max": 51, "endpoint": cloud.url,
        "access_key_id": keys["accessKeyId"], "access_key_secret": keys["accessKeySecret"],
        "config": {"RegionId": "test-1", "AddressType": "internet", "Bandwidth": 10},
    }))
    .await?;
    cluster.start_berth().await?;
    cluster.patch("balancerpools", POOL, json!({"spec": {"portCooldown": "0s"}})).await?;
    cluster.apply([labelled("lobby", json!([{"port": 80}]))]).await?;
    cluster.shows("balancerpools", POOL, "DriverFailing", "SignatureDoesNotMatch").await?;
    cloud.account().key_secret = keys["accessKeySecret"].clone();
    let mut controller = Controller::new(Kind::Alibaba, "default");
    ready_under(&mut controller, &cluster, &cloud, "service-lobby", &[80]).await?;

    let history = cluster.ask(&["history", "-o", "json"]).await?;
    let told = [history, cluster.berth().process().log(), json!(cluster.list("balancerpools").await?).to_string()];
    assert!(told.iter().all(|text| text.contains(POOL) && !text.contains(&keys["accessKeySecret"])));

    cluster.delete("services", "lobby").await?;
    controller.catch_up(&cluster, &cloud).await?;
    cluster.event(POOL, "BalancerRetained", "left running").await?;
    assert_eq!(cloud.account().instances.len(), 1);
    cluster.finish().await
}

#[tokio::test]
async fn the_config_leaves_the_pools_that_berth_has_as_they_are() -> Result<()> {
    let (mut cluster, _) = cluster_with(json!({"name": "fake", "max": 5, "config": {}})).await?;
    let config = cluster.args.pop().unwrap();
    cluster.start_berth().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;
    cluster.apply([placed("chat", "lb-a", json!([{"name": "web", "port": 82}]))]).await?;
    cluster.ready("service-web").await?;
    let (listener, _) = cluster.driver.made().into_iter().find(|(info, _)| info["listenerPort"] == "80").unwrap();
    let request = json!({"owner": cluster.id().await?, "lbInfo": listener, "backendAddr": "198.18.0.9:80"});
    cluster.driver.by_hand("ensureBackend", request).await;
    cluster.settled().await?;
    cluster.driver.take_mutations();

    cluster.args.push(config);
    cluster.start_berth().await?;
    cluster.ready_on("service-chat", &[82]).await?;
    cluster.settled().await?;
    let history = cluster.ask(&["history"]).await?;
    assert!(history.contains("Berth took over") && !history.contains("recover"), "{history}");
    assert!(cluster.driver.take_mutations().is_empty());
    cluster.backends(80, &["198.18.0.9:80".into()]).await?;
    cluster.finish().await
}

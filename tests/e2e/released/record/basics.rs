//! What every release can do.

use super::run::Run;
use crate::clb::{ingress, labelled, route, rule, says};
use crate::clouds::stand_in::Target;
use crate::support::manifests::*;
use crate::support::*;

const GROUPS: &str = "lbcf.tkestack.io/v1beta1/backendgroups";
const WEB_POD: &str = "127.8.0.1";

pub async fn populate(run: &Run) -> Result<()> {
    run.apply([plain_service("web", &["8000"])]).await?;
    run.run(pod("web-1", "web", &["8000"]), WEB_POD).await?;
    rules_on_nginx(run).await?;
    services_on_nginx(run).await?;
    a_plain_driver(run).await?;
    node_ports(run).await?;
    delegated_modes(run).await?;
    a_cloud(run).await?;
    lbcf_objects(run).await
}

async fn rules_on_nginx(run: &Run) -> Result<()> {
    let existing = json!({"create": null, "existing": [{"id": run.drivers.nginx_addresses[2]}]});
    let weighted = json!({"lbPolicy": {"strategy": "least_conn"}});
    let rules = json!({
        "tcp": [rule("web", 17100)],
        "http": [route("web", 17180, "shop.test", "/"), route("web", 17180, "shop.test", "/blog").with(weighted)],
    });
    run.apply([pool("rules", &run.drivers.nginx.url(), existing), ingress("site", "rules", rules)]).await?;
    says(run, "site", "Normal", "").await?;
    Ok(())
}

async fn services_on_nginx(run: &Run) -> Result<()> {
    let settings = json!({
        "create": {"max": 1}, "ports": {"from": 17000, "to": 17499, "blocked": [17001]},
        "listener": {"sourceRanges": ["127.0.0.0/8", "198.51.100.0/24"], "idleTimeout": "90s"},
    });
    run.apply([pool("edge", &run.drivers.nginx.url(), settings)]).await?;
    run.run(pod("lobby-1", "lobby", &["17000", "17000/UDP"]), "127.8.0.2").await?;
    run.apply([service("lobby", "edge", &["17000", "17000/UDP"])]).await?;
    run.ready_on("service-lobby", &[17000, 17000]).await?;

    let ranges = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["198.51.100.128/25"]});
    let shop =
        service("shop", "edge", &["17000"]).with(json!({"spec": ranges.with(json!({"sessionAffinity": "ClientIP"}))}));
    run.run(pod("shop-1", "shop", &["17000"]), "127.8.0.3").await?;
    run.apply([shop]).await?;
    run.ready_on("service-shop", &[17002]).await?;

    let exact =
        json!({"ports": [{"port": 8000, "externalPort": 17432}], "listener": {"sourceRanges": ["127.1.0.0/16"]}});
    run.apply([claim("orders", "edge", "web", exact.clone())]).await?;
    run.ready_on("orders", &[17432]).await?;
    run.apply([claim("rival", "edge", "web", exact)]).await?;
    run.has_recorded(&["rival", "is held by"]).await?;

    for (name, port) in [("early", "17010"), ("late", "17020")] {
        run.apply([service(name, "edge", &[port])]).await?;
        run.ready(&format!("service-{name}")).await?;
    }
    run.delete("services", "early").await?;
    run.when("balancers", "edge-1", |balancer| balancer["status"]["cooling"].is_array()).await?;
    Ok(())
}

/// A pod that claims 7777/UDP for itself.
pub fn arena(name: &str, pools: &str) -> Value {
    pod(name, "arena", &["7777/UDP"]).with(annotated(json!({"berth.dev/pool": pools})))
}

async fn a_plain_driver(run: &Run) -> Result<()> {
    let url = &run.drivers.plain_url;
    let games = json!({"portCooldown": "0s", "reclaimPolicy": "Delete", "create": {"parameters": {"zone": "a"}}});
    run.apply([pool("plain", url, json!({})), pool("games", url, games)]).await?;
    run.run(pod("blue", "blue", &["17300"]), "127.8.0.4").await?;
    run.apply([service("flipped", "plain", &["17300"]).with(json!({"spec": {"selector": {"app": "blue"}}}))]).await?;
    run.backends(17300, &["127.8.0.4:17300".to_owned()]).await?;

    for (name, ip, port) in [("first", "127.8.0.5", 7777), ("second", "127.8.0.6", 7778)] {
        run.run(arena(name, "games"), ip).await?;
        run.ready_on(&format!("pod-{name}"), &[port]).await?;
    }
    run.end_pod("first").await?;
    run.has_recorded(&["pod/default/first", "left pool"]).await?;
    drain(run, "games-1").await
}

async fn drain(run: &Run, balancer: &str) -> Result<()> {
    run.patch("balancers", balancer, json!({"spec": {"drain": true}})).await?;
    run.gone("balancers", balancer).await
}

async fn node_ports(run: &Run) -> Result<()> {
    run.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}})]).await?;
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.8.1.1"}],
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    run.patch("nodes", "/node-1/status", json!({"status": status})).await?;
    let on_nodes = service("on-nodes", "nodes", &["17400"]).with(json!({"spec": {"type": "NodePort"}}));
    run.apply([pool("nodes", &run.drivers.plain_url, json!({"targetType": "NodePort"})), on_nodes]).await?;
    run.ready("service-on-nodes").await?;
    Ok(())
}

async fn delegated_modes(run: &Run) -> Result<()> {
    let fake = |mode| json!({"driver": {"webhook": null, "fake": {}}, "mode": mode});
    run.apply([pool("delegate", "", fake("Delegate")), pool("in-place", "", fake("InPlace"))]).await?;
    let pin = annotated(json!({"service.kubernetes.io/q1-enable-target_port": "true"}));
    let pinned = |name, target: Value| {
        let ports = json!([{"name": "http", "port": 80, "targetPort": target}]);
        service(name, "in-place", &[]).with(pin.clone()).with(json!({"spec": {"ports": ports}}))
    };
    let services =
        [pinned("pinned", json!(8080)), pinned("pinned-by-name", json!("http")), service("guest", "delegate", &["80"])];
    for service in services {
        let claim = format!("service-{}", service["metadata"]["name"].as_str().unwrap());
        run.apply([service]).await?;
        run.ready(&claim).await?;
    }
    Ok(())
}

/// An instance that Berth creates, and one on which clb-controller has left listeners.
async fn a_cloud(run: &Run) -> Result<()> {
    let cloud = &run.drivers.cloud;
    let url = &run.drivers.cloud_url;
    let tencent = json!({"region": "test-1", "secretName": "keys", "endpoint": url, "cvmEndpoint": url});
    let on_cloud =
        |name, more| pool(name, "", more).with(json!({"spec": {"driver": {"webhook": null, "tencent": tencent}}}));
    let create = json!({"create": {"max": 1, "parameters": {"LoadBalancerType": "OPEN", "VpcId": "vpc-1"}}});
    run.apply([secret("keys", json!(cloud.credentials())), on_cloud("cloud", create)]).await?;
    run.apply([claim("billed", "cloud", "web", json!({}))]).await?;
    run.ready("billed").await?;

    let (instance, listener) = {
        let mut account = cloud.account();
        let instance = account.add_instance("old-clb").id.clone();
        account.add_listener(&instance, "TCP", 22);
        let listener = account.add_listener(&instance, "TCP", 7000);
        listener.settings = json!({});
        listener.targets = vec![Target { ip: WEB_POD.into(), port: 8000, weight: 10, machine: None }];
        (instance, listener.id.clone())
    };
    let record = json!({
        "listenerId": listener, "loadbalanceId": instance, "protocol": "tcp", "listenPort": 7000,
        "targetGroup": {"backends": [{"ip": WEB_POD, "port": 8000, "weight": 10}]},
    });
    let record = object("network.bmsf.tencent.com/v1", "CloudListener", "old-clbtcp7000", record);
    let adopting = on_cloud("old-clb", json!({"create": null, "existing": [{"id": instance}]}))
        .with(annotated(json!({"berth.dev/adopt-listeners": "true"})));
    run.apply([record.with(labelled("old-clb")), adopting]).await?;
    run.wait_until_quiet().await?;
    let rules = json!({"tcp": [rule("web", 7000)], "http": [route("web", 80, "shop.test", "/")]});
    run.apply([ingress("adopter", "old-clb", rules)]).await?;
    says(run, "adopter", "Normal", "").await?;
    Ok(())
}

fn lbcf(kind: &str, name: &str, spec: Value) -> Value {
    object(if kind == "Bind" { "lbcf.tkestack.io/v1" } else { "lbcf.tkestack.io/v1beta1" }, kind, name, spec)
}

fn group(name: &str, more: Value) -> Value {
    lbcf("BackendGroup", name, json!({"loadBalancers": ["web"]}).with(more))
}

async fn has_registered(run: &Run, group: &str) -> Result<()> {
    run.when(GROUPS, group, |group| group["status"]["registeredBackends"] == 1).await?;
    Ok(())
}

async fn lbcf_objects(run: &Run) -> Result<()> {
    let pods = |app| json!({"ports": [{"port": 8000, "protocol": "TCP"}], "byLabel": {"selector": {"app": app}}});
    let driver = json!({"driverType": "Webhook", "url": run.drivers.plain_url});
    let balancer = json!({"lbDriver": "lbcf-driver", "lbSpec": {"lbPort": "443"}, "attributes": {"tier": "gold"}});
    // To Berth's own backends, this key means something. Here a tenant has typed it.
    let typed = json!({"weight": "5", "berth.dev/terminating": "true"});
    let bound = json!({"name": "bound", "driver": "lbcf-driver", "spec": {"lbPort": "444"}});
    run.apply([
        lbcf("LoadBalancerDriver", "kube-system/lbcf-driver", driver),
        lbcf("LoadBalancer", "web", balancer),
        group("typed", json!({"pods": pods("web"), "parameters": typed})),
        group("fixed", json!({"static": ["192.0.2.50:80"]})),
        lbcf("Bind", "game", json!({"loadBalancers": [bound], "pods": pods("web")})),
    ])
    .await?;
    has_registered(run, "typed").await?;
    has_registered(run, "fixed").await
}

/// Leaves calls failing in each way: refused, unanswered, answered with an unknown status, and still running.
pub async fn break_the_driver(run: &Run) -> Result<()> {
    run.driver.react(|hook, request| {
        let port = request["lbSpec"]["listenerPort"].as_str();
        match (hook, port, request["backendAddr"].as_str()) {
            ("createLoadBalancer", Some("17501"), _) => Some(Reaction::fail("quota exceeded")),
            ("createLoadBalancer", Some("17502"), _) => Some(Reaction::Status(500)),
            ("createLoadBalancer", Some("17503"), _) => Some(Reaction::Reply(json!({"status": "Maybe"}))),
            ("createLoadBalancer", Some("17504"), _) => {
                Some(Reaction::Reply(json!({"status": "Running", "msg": "still at work"})))
            }
            ("ensureBackend", _, Some("127.8.0.7:17300")) => Some(Reaction::fail("no room for a backend")),
            ("ensureBackend", _, Some("192.0.2.51:80")) => Some(Reaction::fail("address not allowed")),
            ("ensureBackend", _, Some("192.0.2.52:80")) => Some(Reaction::Status(503)),
            ("ensureBackend", _, Some("192.0.2.53:80")) => Some(Reaction::Reply(json!({"status": "Perhaps"}))),
            _ => None,
        }
    });
    for (name, port) in [("refused", "17501"), ("unanswered", "17502"), ("garbled", "17503"), ("slow", "17504")] {
        run.apply([service(name, "plain", &[port])]).await?;
    }
    run.apply([group("failing", json!({"static": ["192.0.2.51:80", "192.0.2.52:80", "192.0.2.53:80"]}))]).await?;

    run.run(pod("green", "green", &["17300"]), "127.8.0.7").await?;
    run.patch("services", "flipped", json!({"spec": {"selector": {"app": "green"}}})).await?;
    for word in
        ["quota exceeded", "HTTP 500", "Maybe", "still at work", "no room for a", "not allowed", "HTTP 503", "Perhaps"]
    {
        run.has_recorded(&[word]).await?;
    }
    Ok(())
}

pub async fn mend_and_carry_on(run: &Run) -> Result<()> {
    run.driver.heal();
    for name in ["refused", "unanswered", "garbled", "slow"] {
        run.ready(&format!("service-{name}")).await?;
    }
    run.backends(17300, &["127.8.0.7:17300".to_owned()]).await?;
    run.when(GROUPS, "failing", |group| group["status"]["registeredBackends"] == 3).await?;

    run.delete("services", "late").await?;
    run.patch("portclaims", "orders", json!({"spec": {"listener": {"sourceRanges": ["127.2.0.0/16"]}}})).await?;
    run.ready("orders").await?;
    run.run(pod("web-2", "web", &["8000"]), "127.8.0.8").await?;
    run.when(GROUPS, "typed", |group| group["status"]["registeredBackends"] == 2).await?;
    drain(run, "games-2").await
}

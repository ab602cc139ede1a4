//! What tenants do not learn of each other, nor a pool's webhook of their pods.

use crate::clb::{ingress, rule, says};
use crate::support::gateway::{GATEWAYS, class, gateway, listener};
use crate::support::manifests::*;
use crate::support::*;

const STRANGER: &str = "an object of another namespace";

#[apply(on_the_rig)]
async fn a_holder_is_named_only_in_its_own_namespace_and_in_the_history() -> Result<()> {
    let mut cluster =
        Cluster::start(Setup { apis: &["pools", "clb-ingress", "gateway"], without_berth: true, ..Setup::default() })
            .await?;
    cluster.apply_crds(&gateway::usual_crds()?).await?;
    cluster.start_berth().await?;
    cluster.plane.create_namespace("acme").await?;
    let exact = |name| service(name, "edge", &["8000"]).with(annotated(json!({"berth.dev/exact-ports": "true"})));
    cluster.apply([pool("edge", &cluster.driver.url, json!({"create": {"max": 1}})), class("berth", "edge")]).await?;
    cluster.apply([exact("acme/payroll"), pod("acme/payroll-0", "payroll", &["8000"])]).await?;
    cluster.backends(8000, &[cluster.pod_ip("acme/payroll-0").await? + ":8000"]).await?;

    let rules = ingress("rules", "edge", json!({"tcp": [rule("web", 8000)]}));
    cluster.apply([exact("web"), exact("acme/twin"), rules, gateway("door", [listener("8000")])]).await?;
    let held = format!("8000/TCP is held by {STRANGER}");
    cluster.shows("portclaims", "service-web", "PortTaken", &held).await?;
    says(&cluster, "rules", "Abnormal", &held).await?;
    cluster.when(GATEWAYS, "door", |door| door["status"].to_string().contains(&held)).await?;
    cluster.shows("portclaims", "acme/service-twin", "PortTaken", "held by service/acme/payroll").await?;
    let why = cluster.tells(&["why", "service/default/web"], "held by service/acme/payroll").await?;
    assert!(!why.contains(STRANGER), "{why}");

    // A pool's Events are in `default`, and a failure names what it is about.
    cluster.driver.react_to("deregisterBackend", Reaction::fail("not now"));
    cluster.delete("services", "acme/twin").await?;
    cluster.delete("services", "acme/payroll").await?;
    cluster.event("edge", "DriverFailing", STRANGER).await?;
    cluster.when("balancerpools", "edge", |pool| pool["status"].to_string().contains("pod/acme/payroll-0")).await?;
    cluster.driver.heal();
    cluster.shows("portclaims", "service-web", "PortCooling", &format!("after {STRANGER}")).await?;

    cluster.settled().await?;
    for kind in ["portclaims", "services", "events", GATEWAYS, "clb.bmsf.tencent.com/v1/clbingresses"] {
        let readable = cluster.list(kind).await?.into_iter().filter(|it| it["metadata"]["namespace"] == "default");
        for object in readable.map(|object| object.to_string()) {
            assert!(!object.contains("acme") && !object.contains("payroll"), "{object}");
        }
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn only_lbcfs_own_drivers_get_the_whole_pod() -> Result<()> {
    let cluster = Cluster::start(Setup { apis: &["pools", "lbcf"], ..Setup::default() }).await?;
    let plain = |name: &str| {
        let env = json!([{"name": "KEY", "value": "s3cret"}]);
        let from = json!([{"secretRef": {"name": "s3cret"}}]);
        json!({"name": name, "image": "app", "env": env, "envFrom": from, "command": ["s3cret"], "args": ["s3cret"]})
    };
    let run = json!({"exec": {"command": ["s3cret"]}});
    let get = json!({"httpGet": {"port": 8000, "path": "/up", "httpHeaders": [{"name": "Key", "value": "s3cret"}]}});
    let app = plain("app").with(json!({"livenessProbe": run, "lifecycle": {"preStop": run}, "startupProbe": get}));
    let copies = json!({"kubectl.kubernetes.io/last-applied-configuration": "s3cret", "team": "a"});
    let private = json!({"spec": {"containers": [app], "initContainers": [plain("setup")]}}).with(annotated(copies));
    cluster.apply([pod("web", "web", &[]).with(private)]).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    cluster.backends(8000, &[cluster.pod_ip("web").await? + ":8000"]).await?;
    let told = cluster.driver.requests("generateBackendAddr").remove(0)["podBackend"]["pod"].take();
    assert!(!told.to_string().contains("s3cret"), "{told}");
    assert_eq!(told["metadata"]["annotations"], json!({"team": "a"}));
    assert_eq!(told["spec"]["containers"][0]["startupProbe"]["httpGet"]["path"], "/up");

    let lbcf = |kind, name, spec| object("lbcf.tkestack.io/v1beta1", kind, name, spec);
    let pods = json!({"ports": [{"port": 8000, "protocol": "TCP"}], "byLabel": {"selector": {"app": "web"}}});
    cluster
        .apply([
            lbcf(
                "LoadBalancerDriver",
                "kube-system/lbcf-own",
                json!({"driverType": "Webhook", "url": cluster.driver.url}),
            ),
            lbcf("LoadBalancer", "own", json!({"lbDriver": "lbcf-own", "lbSpec": {"name": "own"}})),
            lbcf("BackendGroup", "own", json!({"loadBalancers": ["own"], "pods": pods})),
        ])
        .await?;
    let asked = async || cluster.driver.requests("generateBackendAddr").get(1).cloned().context("not yet");
    let told = wait_for("LBCF's driver to be asked", asked).await?["podBackend"]["pod"].take();
    assert_eq!(told["spec"], cluster.get("pods", "web").await?["spec"]);
    cluster.finish().await
}

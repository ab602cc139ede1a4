//! The steps of LBCF's how-to, with admission, in both API groups.

use super::*;

#[tokio::test]
async fn the_walk_through_passes() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    walk(&cluster).await?;
    refusals(&cluster).await?;
    cluster.finish().await
}

#[tokio::test]
async fn the_walk_through_passes_on_kubernetes_1_21_over_schemaless_crds() -> Result<()> {
    let mut cluster = Cluster::start(Setup { kubernetes: Some("1.21.2"), without_berth: true, ..setup() }).await?;
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("loadbalancers.{NEW}")},
        "spec": {
            "group": NEW, "version": "v1beta1", "scope": "Namespaced", "subresources": {"status": {}},
            "names": {"kind": "LoadBalancer", "plural": "loadbalancers"},
        },
    });
    cluster.plane.apply(&crd.to_string()).await?;
    let mut stored = balancer("stored", json!({"lbDriver": "none", "extra": {"a": 1}}));
    stored["spec"]["attributes"] = Value::Null;
    let path = format!("/apis/{NEW}/v1beta1/namespaces/default/loadbalancers");
    wait_for("LBCF's CRD", async || cluster.request("POST", &path, "application/json", &stored).await).await?;
    let crds = berth(&["crds", "lbcf", "lbcf-old"]).await?;
    cluster.apply_crds(&crds).await?;

    cluster.start_berth().await?;
    walk(&cluster).await?;
    let kept = cluster.when(BALANCERS, "stored", |lb| condition(lb, "Created")["reason"] == "DriverNotFound").await?;
    assert_eq!(kept["spec"], stored["spec"]);
    cluster.finish().await
}

async fn walk(cluster: &Cluster) -> Result<()> {
    let node = |name: &str| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    let service = plain_service("kube-system/shop", &["80"]).with(json!({"spec": {"type": "NodePort"}}));
    cluster.apply([node("node-a"), node("node-b"), service]).await?;
    run_pod(cluster, "kube-system/web-0", "web", 1).await?;
    for (api, name) in [(NEW, "new"), (OLD, "old")] {
        let mut polls = 0;
        cluster.driver.react(move |hook, request| match hook {
            "validateLoadBalancer" if request["lbSpec"]["name"] == "kube-system/absent" => {
                Some(Reaction::fail("no such id"))
            }
            "createLoadBalancer" if polls < 3 => {
                polls += 1;
                Some(Reaction::Reply(json!({"Status": "Running", "msg": "creating"})))
            }
            _ => None,
        });
        let in_group = |object: Value| object.with(json!({"apiVersion": format!("{api}/v1beta1")}));
        let (kind, path) = (|plural| format!("{api}/v1beta1/{plural}"), format!("kube-system/{name}"));
        cluster.apply([in_group(driver(&cluster.driver.url))]).await?;
        is_refused(cluster, in_group(balancer("kube-system/absent", json!({}))), "invalid LoadBalancer: no such id")
            .await?;
        cluster.apply([in_group(balancer(&path, json!({})))]).await?;
        let created =
            cluster.when(&kind("loadbalancers"), &path, |lb| condition(lb, "Created")["status"] == "True").await?;
        assert_eq!(condition(&created, "AttributesSynced")["status"], "True");
        assert_eq!(created["metadata"]["finalizers"], json!([format!("{api}/delete-load-loadbalancer")]));
        let id = format!("createLoadBalancer({})", created["metadata"]["uid"].as_str().unwrap());
        assert_eq!(
            cluster.driver.requests("createLoadBalancer").iter().filter(|call| call["recordID"] == id).count(),
            4
        );
        cluster.event(name, "RunningCreateLoadBalancer", "msg: creating").await?;
        cluster.event(name, "SuccCreateLoadBalancer", "msg: ").await?;

        let nodes = json!({"lbName": name, "service": {"name": "shop", "port": {"portNumber": 80}}});
        let pods =
            json!({"lbName": name, "pods": {"port": {"portNumber": 80}, "byLabel": {"selector": {"app": "web"}}}});
        for (group, spec, count) in [("kube-system/nodes", nodes, 2), ("kube-system/pods", pods, 1)] {
            cluster
                .apply([in_group(lbcf("BackendGroup", group, spec.with(json!({"parameters": {"weight": "3"}}))))])
                .await?;
            let status = json!({"backends": count, "registeredBackends": count});
            let group = cluster.when(&kind("backendgroups"), group, |group| group["status"] == status).await?;
            assert_eq!(group["metadata"]["labels"][format!("{api}/lb-name")], name);
        }
        for record in records(cluster, &kind("backendrecords"), 3).await? {
            assert_eq!(record["status"]["injectedInfo"]["ticket"], record["status"]["backendAddr"]);
            let name = record["metadata"]["name"].as_str().unwrap();
            cluster.event(name, "SuccGenerateAddr", "addr: ").await?;
            cluster.event(name, "SuccEnsureBackend", "msg: ").await?;
        }

        cluster.driver.take_mutations();
        cluster.delete(&kind("loadbalancers"), &path).await?;
        cluster.gone(&kind("loadbalancers"), &path).await?;
        records(cluster, &kind("backendrecords"), 0).await?;
        let hooks: Vec<_> = cluster.driver.take_mutations().into_iter().map(|call| call.hook).collect();
        assert_eq!(hooks, ["deregisterBackend", "deregisterBackend", "deregisterBackend", "deleteLoadBalancer"]);
    }
    let calls = "webhook_calls{driver_name=\"kube-system/lbcf-driver\",webhook_name=\"createLoadBalancer\"}";
    assert_eq!(cluster.metric(calls).await?, 8.0);
    Ok(())
}

async fn refusals(cluster: &Cluster) -> Result<()> {
    let protected = json!({"metadata": {"labels": {format!("{NEW}/do-not-delete"): ""}}});
    cluster.apply([balancer("kube-system/lbcf-shared", json!({"scope": ["team"]})).with(protected)]).await?;
    let tenant = driver(&cluster.driver.url).with(json!({"metadata": {"namespace": "default", "name": "own"}}));
    for (object, cause) in [
        (tenant, "--tenant-driver-allow"),
        (driver("http://127.0.0.1:1"), "url cannot change"),
        (balancer("scoped", json!({"scope": ["*"]})), "scope needs a name"),
        (balancer("often", json!({"ensurePolicy": {"policy": "Always", "minPeriod": "1s"}})), "at least 30s"),
        (balancer("typed", json!({"attributes": {"size": 1}})), "string"),
        (group("outside", "lbcf-shared", "web", json!({})), "lacks default"),
        (group("early", "later", "web", json!({})), "there is no LoadBalancer later"),
        (group("vague", "later", "web", json!({"pods": {"byLabel": null}})), "exactly one of byLabel and byName"),
        (bind("twice", &["a", "a"], "web"), "two balancers are named a"),
    ] {
        is_refused(cluster, object, cause).await?;
    }
    let refusal = async |kind, name| cluster.delete(kind, name).await.unwrap_err().to_string();
    assert!(refusal(BALANCERS, "kube-system/lbcf-shared").await.contains("do-not-delete"));
    assert!(refusal(DRIVERS, "kube-system/lbcf-driver").await.contains("driver-draining"));
    cluster.when(BALANCERS, "kube-system/lbcf-shared", |lb| condition(lb, "Created")["status"] == "True").await?;
    let draining = json!({"metadata": {"labels": {format!("{NEW}/driver-draining"): "True"}}});
    cluster.patch(DRIVERS, "kube-system/lbcf-driver", draining).await?;
    assert!(refusal(DRIVERS, "kube-system/lbcf-driver").await.contains("still in use"));
    is_refused(cluster, balancer("late", json!({})), "is draining").await
}

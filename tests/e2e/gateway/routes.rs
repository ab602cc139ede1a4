use std::collections::BTreeMap;

use super::*;

const OLD_TCP_ROUTES: &str = "gateway.networking.k8s.io/v1alpha2/tcproutes";

async fn route_says(cluster: &Cluster, name: &str, wanted: &[&str]) -> Result<Value> {
    says(cluster, TCP_ROUTES, name, "/parents/0", wanted).await
}

#[apply(on_the_rig)]
async fn routes_attach_where_they_are_allowed_and_the_oldest_gets_the_traffic() -> Result<()> {
    let cluster = start(Setup::default(), &usual_crds()?, json!({})).await?;
    let (own, theirs) = ([app(&cluster, "own").await?], [app(&cluster, "team-a/theirs").await?]);
    let from = |namespaces: Value| json!({"allowedRoutes": {"namespaces": namespaces}});
    let selected = from(json!({"from": "Selector", "selector": {"matchLabels": {"door": "yes"}}}));
    let listeners =
        [listener("7000"), listener("7001").with(selected), listener("7002").with(from(json!({"from": "All"})))];
    cluster.apply([gateway("door", listeners)]).await?;
    let attach = |name, parent: Value, service| {
        let parent = json!({"namespace": "default", "name": "door"}).with(parent);
        route("TCPRoute", name, json!([parent]), json!([{"name": service, "port": 8000}]))
    };
    cluster.apply([attach("team-a/guest", json!({"port": 7001}), "theirs")]).await?;
    route_says(&cluster, "team-a/guest", &["Accepted=False/NotAllowedByListeners"]).await?;
    cluster.patch("namespaces", "team-a", json!({"metadata": {"labels": {"door": "yes"}}})).await?;
    route_says(&cluster, "team-a/guest", &["Accepted=True", "ResolvedRefs=True"]).await?;
    cluster.backends(7001, &theirs).await?;
    cluster.apply([attach("lost", json!({"sectionName": "tcp-7000", "port": 7002}), "own")]).await?;
    route_says(&cluster, "lost", &["Accepted=False/NoMatchingParent"]).await?;

    // The older one also comes first by name, since both may be from the same second.
    cluster.apply([attach("everywhere", json!({}), "own")]).await?;
    cluster.backends(7002, &own).await?;
    cluster.apply([attach("team-a/later", json!({"sectionName": "tcp-7002"}), "theirs")]).await?;
    route_says(&cluster, "team-a/later", &["Accepted=True"]).await?;
    cluster.when(GATEWAYS, "door", |found| found["status"]["listeners"][2]["attachedRoutes"] == 2).await?;
    cluster.settled().await?;
    for (port, backends) in [(7000, &own), (7001, &theirs), (7002, &own)] {
        cluster.backends(port, backends).await?;
    }
    cluster.delete(TCP_ROUTES, "everywhere").await?;
    cluster.backends(7002, &theirs).await?;
    cluster.backends(7000, &[]).await?;

    cluster.delete("pods", "team-a/theirs").await?;
    says(&cluster, GATEWAYS, "door", "/listeners/2", &["berth.dev/BackendsAvailable=False/NoReadyPods"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_backend_in_another_namespace_lasts_as_long_as_its_grant() -> Result<()> {
    let cluster = start(Setup::default(), &usual_crds()?, json!({})).await?;
    let theirs = [app(&cluster, "team-a/db").await?];
    let to = |backends: Value| route("TCPRoute", "db", json!([{"name": "door"}]), backends);
    let db = json!({"namespace": "team-a", "name": "db", "port": 8000});
    cluster.apply([gateway("door", [listener("7000")])]).await?;
    for (backend, reason) in [
        (json!({"name": "missing", "port": 8000}), "BackendNotFound"),
        (json!({"name": "kubernetes", "port": 1}), "BackendNotFound"),
        (json!({"group": "example.com", "kind": "Bucket", "name": "b"}), "InvalidKind"),
        (json!({"namespace": "team-a", "name": "missing", "port": 8000}), "RefNotPermitted"),
        (db.clone(), "RefNotPermitted"),
    ] {
        cluster.apply([to(json!([backend]))]).await?;
        route_says(&cluster, "db", &["Accepted=True", &format!("ResolvedRefs=False/{reason}")]).await?;
    }
    cluster.apply([grant("team-a/other", "default", Some("other")), grant("team-a/b", "team-b", None)]).await?;
    cluster.settled().await?;
    cluster.backends(7000, &[]).await?;
    cluster.apply([grant("team-a/db", "default", Some("db"))]).await?;
    route_says(&cluster, "db", &["ResolvedRefs=True"]).await?;
    cluster.backends(7000, &theirs).await?;

    // The access ends although the backend that would replace it cannot be registered.
    cluster.driver.react_to("ensureBackend", Reaction::fail("not now"));
    app(&cluster, "own").await?;
    cluster.apply([to(json!([db, {"name": "own", "port": 8000}]))]).await?;
    cluster.delete(GRANTS, "team-a/db").await?;
    route_says(&cluster, "db", &["ResolvedRefs=False/RefNotPermitted"]).await?;
    cluster.backends(7000, &[]).await?;
    cluster.settled().await?;
    assert!(cluster.ask(&["why", "tcproute/default/db"]).await?.contains("no ReferenceGrant in team-a"));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn weights_reach_the_driver_and_other_controllers_entries_stay() -> Result<()> {
    let cluster = start(Setup::default(), &usual_crds()?, json!({})).await?;
    let (most, some) = (app(&cluster, "most").await?, app(&cluster, "some").await?);
    app(&cluster, "none").await?;
    let backends = [("most", 70), ("some", 30), ("none", 0)];
    let backends = backends.map(|(name, weight)| json!({"name": name, "port": 8000, "weight": weight}));
    cluster.apply([route("TCPRoute", "split", json!([{"name": "theirs"}, {"name": "door"}]), json!(backends))]).await?;
    let time = "2026-01-01T00:00:00Z";
    let note = json!({"type": "example.com/Seen", "status": "True", "reason": "Seen", "message": "", "lastTransitionTime": time});
    let entry = json!({"parentRef": {"name": "theirs"}, "controllerName": "example.com/other", "conditions": [note]});
    cluster.patch(TCP_ROUTES, "default/split/status", json!({"status": {"parents": [entry]}})).await?;
    let entry = cluster.get(TCP_ROUTES, "split").await?["status"]["parents"][0].take();

    cluster.apply([gateway("door", [listener("7000")])]).await?;
    let found = says(&cluster, TCP_ROUTES, "split", "/parents/1", &["Accepted=True"]).await?;
    assert_eq!(found["status"]["parents"][0], entry);
    cluster.backends(7000, &[most.clone(), some.clone()]).await?;
    let told = |request: Value| (request["backendAddr"].as_str().unwrap().to_owned(), request["parameters"].clone());
    let weights: BTreeMap<_, _> = cluster.driver.requests("ensureBackend").into_iter().map(told).collect();
    assert_eq!(weights, [(most, json!({"weight": "100"})), (some, json!({"weight": "43"}))].into());

    cluster.patch(GATEWAYS, "default/door/status", json!({"status": {"conditions": [note]}})).await?;
    let found = says(&cluster, GATEWAYS, "door", "", &["Programmed=True"]).await?;
    assert_eq!(found["status"]["conditions"][0], note);
    cluster.delete(GATEWAYS, "door").await?;
    cluster.when(TCP_ROUTES, "split", |route| route["status"]["parents"] == json!([entry])).await?;
    cluster.finish().await
}

#[tokio::test]
async fn routes_are_read_in_whichever_version_the_cluster_serves() -> Result<()> {
    let cluster = start(Setup::default(), &crds("standard", &["gatewayclasses", "gateways"])?, json!({})).await?;
    let (first, second) = ([app(&cluster, "first").await?], [app(&cluster, "second").await?]);
    cluster.apply([gateway("door", [listener("7000")])]).await?;
    says(&cluster, GATEWAYS, "door", "/listeners/0", &["berth.dev/BackendsAvailable=False/NoRoutes"]).await?;

    let serve_only = async |version: &str| {
        let mut crd: Value = serde_saphyr::from_str(&crds("experimental", &["tcproutes"])?)?;
        for found in crd["spec"]["versions"].as_array_mut().unwrap() {
            found["served"] = (found["name"] == version).into();
        }
        cluster.apply_crds(&crd.to_string()).await
    };
    serve_only("v1alpha2").await?;
    let old = tcp_route("db", "door", "first").with(json!({"apiVersion": "gateway.networking.k8s.io/v1alpha2"}));
    wait_for("the new CRD", async || cluster.apply([old.clone()]).await).await?;
    says(&cluster, OLD_TCP_ROUTES, "db", "/parents/0", &["Accepted=True"]).await?;
    cluster.backends(7000, &first).await?;

    serve_only("v1").await?;
    wait_for("the new version", async || cluster.apply([tcp_route("db", "door", "second")]).await).await?;
    route_says(&cluster, "db", &["Accepted=True"]).await?;
    cluster.backends(7000, &second).await?;
    cluster.finish().await
}

//! DNS names. The test plays external-dns, and `tests/nodes/peers/` runs the real one.

use super::*;

const DNS_ENDPOINTS: &str = "externaldns.k8s.io/v1alpha1/dnsendpoints";
const HOST: &str = "service-db.default.ports.example";

/// The part of external-dns's CRD that Berth relies on.
async fn install_crd(cluster: &Cluster) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let metadata =
        json!({"name": "dnsendpoints.externaldns.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    let spec = json!({
        "group": "externaldns.k8s.io", "scope": "Namespaced", "names": {"kind": "DNSEndpoint", "plural": "dnsendpoints"},
        "versions": [version],
    });
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    cluster.apply_crds(&crd.to_string()).await
}

fn own(name: &str) -> String {
    format!("{NAMESPACE}/{name}.default")
}

fn named_pool(cluster: &Cluster, more: Value) -> Value {
    pool("edge", &cluster.driver.url, json!({"dns": {"domain": "Ports.example."}}).with(more))
}

async fn points_at(cluster: &Cluster, claim: &str, address: &str) -> Result<Value> {
    cluster.when(DNS_ENDPOINTS, &own(claim), |it| it["spec"]["endpoints"][0]["targets"] == json!([address])).await
}

async fn play_external_dns(cluster: &Cluster, claim: &str) -> Result<()> {
    let generation = cluster.get(DNS_ENDPOINTS, &own(claim)).await?["metadata"]["generation"].take();
    let status = json!({"status": {"observedGeneration": generation}});
    cluster.patch(DNS_ENDPOINTS, &format!("{}/status", own(claim)), status).await
}

#[tokio::test]
async fn a_name_comes_with_the_crd_is_put_back_and_goes_with_its_claim() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.apply([named_pool(&cluster, json!({})), service("db", "edge", &["5432"])]).await?;
    let nameless = cluster.ready("service-db").await?.remove(0);
    assert_eq!(nameless.host, "");
    cluster.event("edge", "CrdMissing", "install external-dns").await?;

    install_crd(&cluster).await?;
    let written = points_at(&cluster, "service-db", &nameless.address).await?;
    let record = json!({"dnsName": HOST, "recordType": "A", "targets": [nameless.address], "recordTTL": 60});
    assert_eq!(written["spec"]["endpoints"], json!([record]));
    cluster.when("portclaims", "service-db", |it| it["status"]["endpoints"][0]["host"] == HOST).await?;
    assert_eq!(cluster.ready("service-db").await?, [Endpoint { host: HOST.into(), ..nameless.clone() }]);
    cluster.when("balancerpools", "edge", |it| condition(it, "NamesPublished").is_null()).await?;

    cluster.patch("balancerpools", "edge", json!({"spec": {"dns": {"ttl": "5m"}}})).await?;
    cluster.when(DNS_ENDPOINTS, &own("service-db"), |it| it["spec"]["endpoints"][0]["recordTTL"] == 300).await?;
    cluster.delete(DNS_ENDPOINTS, &own("service-db")).await?;
    points_at(&cluster, "service-db", &nameless.address).await?;

    cluster.apply([claim("written", "edge", "db", json!({})), service("other", "edge", &["80"])]).await?;
    points_at(&cluster, "written", &nameless.address).await?;
    points_at(&cluster, "service-other", &nameless.address).await?;
    cluster.delete("portclaims", "written").await?;
    cluster.gone(DNS_ENDPOINTS, &own("written")).await?;
    cluster.kill_berth().await?;
    cluster.delete("services", "other").await?;
    let kept = cluster.get(DNS_ENDPOINTS, &own("service-db")).await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    cluster.gone(DNS_ENDPOINTS, &own("service-other")).await?;
    cluster.settled().await?;
    assert_eq!(cluster.get(DNS_ENDPOINTS, &own("service-db")).await?, kept);

    cluster.patch("balancerpools", "edge", json!({"spec": {"dns": null}})).await?;
    cluster.gone(DNS_ENDPOINTS, &own("service-db")).await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_name_follows_a_drain_on_the_same_number_and_the_old_port_waits_for_external_dns() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..Setup::default() }).await?;
    install_crd(&cluster).await?;
    cluster.start_berth().await?;
    let exact = annotated(json!({"berth.dev/exact-ports": "true"}));
    cluster.apply([named_pool(&cluster, json!({"create": {"max": 2}})), service("db", "edge", &["5432"])]).await?;
    cluster.apply([pod("db", "db", &["5432"])]).await?;
    let old = cluster.ready("service-db").await?.remove(0);
    cluster.apply([service("rival", "edge", &["5432"]).with(exact)]).await?;
    assert_eq!(cluster.ready("service-rival").await?[0].balancer, "edge-2");
    points_at(&cluster, "service-db", &old.address).await?;
    play_external_dns(&cluster, "service-db").await?;

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    cluster.warns("service-db", "Moved", "5432/TCP").await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"create": {"max": 3}}})).await?;
    let moving = cluster.when("portclaims", "service-db", |it| it["status"]["endpoints"][1].is_object()).await?;
    let [new, leaving]: [Endpoint; 2] = serde_json::from_value(moving["status"]["endpoints"].clone())?;
    assert_eq!((&*new.balancer, new.external_port, &*new.host, new.leaving), ("edge-3", 5432, HOST, false));
    assert_eq!(leaving, Endpoint { leaving: true, ..old.clone() });

    // The name waits for longer than the grace of a second, so the old port would have closed by now.
    points_at(&cluster, "service-db", &new.address).await?;
    cluster.settled().await?;
    assert!(cluster.get("portclaims", "service-db").await?["status"]["endpoints"][1].is_object());
    let during = cluster.ask(&["who", &format!("{HOST}:5432")]).await?;
    assert!(during.contains("edge-1") && during.contains("edge-3") && !during.contains("rival"), "{during}");
    play_external_dns(&cluster, "service-db").await?;
    assert_eq!(cluster.ready("service-db").await?, [new]);

    let json = cluster.ask(&["who", &format!("{}.:5432/TCP", HOST.to_uppercase()), "--since=1h", "-o", "json"]).await?;
    let periods = serde_json::from_str::<Value>(&json)?["periods"].take();
    let mut balancers: Vec<_> = items(&periods).map(|period| period["balancer"].as_str().unwrap()).collect();
    balancers.dedup();
    assert_eq!(balancers, ["edge-1", "edge-3"], "{json}");
    let refusal = cluster.ask(&["who", &format!("{HOST}:80")]).await.unwrap_err().to_string();
    assert!(refusal.contains("the name of service/default/db, which did not have port 80"), "{refusal}");
    let search = format!("{}/api/v1/search?text={HOST}", cluster.berth().history_url());
    let hits: Value = http_client().get(search).send().await?.json().await?;
    assert_eq!(hits["ports"][0]["owner"], "service/default/db", "{hits}");
    cluster.finish().await
}

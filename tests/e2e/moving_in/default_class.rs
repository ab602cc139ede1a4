//! The chart's `defaultClass`, with a chart that knows nothing of Berth.

use super::*;

const POLICIES: &[&str] =
    &["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];

async fn class_of(cluster: &Cluster, service: Value) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{}/services?dryRun=All", service["metadata"]["namespace"].as_str().unwrap());
    Ok(cluster.request("POST", &path, "application/json", &service).await?["spec"]["loadBalancerClass"].take())
}

async fn install_policies(cluster: &Cluster) -> Result<()> {
    let kubeconfig = cluster.plane.kubeconfig().to_str().unwrap();
    let only = ["--set=defaultClass=true", "--show-only=templates/default-class.yaml", "--dry-run=server"];
    let flags = [&only[..], &["--take-ownership", "--kubeconfig", kubeconfig]].concat();
    cluster.plane.apply(&chart::helm(&cluster.tools, "template", &flags).await?).await
}

#[tokio::test]
async fn a_chart_installs_upgrades_and_survives_a_whole_replacement() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, api_server_flags: POLICIES, ..Setup::default() }).await?;
    cluster.plane.create_namespace("shop").await?;
    cluster.apply(["edge", "other"].map(|name| pool(name, &cluster.driver.url, json!({})))).await?;
    cluster.apply([load_balancer("shop/old", &["80"])]).await?;
    install_policies(&cluster).await?;
    cluster.follow(&manual::blocks(PAGE, "New Services", "sh")?[0]).await?;
    cluster.follow(&format!("kubectl label namespace {NAMESPACE} berth.dev/default-class=true")).await?;
    let probe = async || class_of(&cluster, load_balancer("shop/probe", &["80"])).await;
    wait_for("the policy to hold", async || Ok(ensure!(probe().await? == "berth.dev/berth"))).await?;

    let declining = json!({"metadata": {"labels": {"berth.dev/default-class": "false"}}});
    let left_alone = [
        load_balancer("unlabelled", &["80"]),
        load_balancer(&format!("{NAMESPACE}/own"), &["80"]),
        load_balancer("shop/declining", &["80"]).with(declining),
        plain_service("shop/inside", &["80"]),
    ];
    for service in left_alone {
        assert_eq!(class_of(&cluster, service.clone()).await?, Value::Null, "{service}");
    }
    let others = load_balancer("shop/others", &["80"]).with(json!({"spec": {"loadBalancerClass": "example.com/lb"}}));
    assert_eq!(class_of(&cluster, others).await?, "example.com/lb");
    cluster.replace("services", &load_balancer("shop/old", &["80", "81"])).await?;

    std::fs::create_dir_all(cluster.dir.path().join("web/templates"))?;
    save(&cluster, "web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")?;
    save(&cluster, "web/templates/service.yaml", load_balancer("shop/web", &["8000"]).to_string())?;
    cluster.apply([pod("shop/web", "web", &["8000", "8001"])]).await?;
    cluster.follow("helm install web ./web -n shop --wait=legacy --timeout=2m").await?;
    let status = cluster.get("services", "shop/web").await?["status"].take();
    let endpoint = cluster.ready_on("shop/service-web", &[8000]).await?.remove(0);
    assert_eq!(
        (&status["loadBalancer"]["ingress"][0]["ip"], &*endpoint.balancer),
        (&json!(endpoint.address), "edge-1")
    );
    cluster.answers(&endpoint, "web").await?;

    save(&cluster, "web/templates/service.yaml", load_balancer("shop/web", &["8000", "8001"]).to_string())?;
    cluster.follow("helm upgrade web ./web -n shop --wait --timeout=2m").await?;
    let endpoints = cluster.ready_on("shop/service-web", &[8000, 8001]).await?;
    assert_eq!(endpoints[0], endpoint);

    cluster.follow("kubectl label namespace shop berth.dev/default-class-").await?;
    wait_for("the label to be gone", async || Ok(ensure!(probe().await?.is_null()))).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.replace("services", &load_balancer("shop/web", &["8000", "8001"])).await?;
    let has_endpoints = |it: &Value| it["metadata"]["annotations"]["berth.dev/endpoints"].is_string();
    let replaced = cluster.when("services", "shop/web", has_endpoints).await?;
    assert_eq!((&replaced["spec"]["loadBalancerClass"], &replaced["status"]), (&json!("berth.dev/berth"), &status));
    cluster.settled().await?;
    assert!(cluster.driver.take_mutations().is_empty());
    assert_eq!(cluster.all_ready(1).await?["service-web"], endpoints);
    cluster.finish().await
}

#[tokio::test]
async fn the_chart_says_what_an_api_server_lacks() -> Result<()> {
    let tools = berth_sandbox::Tools::find()?;
    let render =
        async |version| chart::helm(&tools, "template", &["--set=defaultClass=true", "--kube-version", version]).await;
    assert!(render("1.33.0").await.unwrap_err().to_string().contains("defaultClass needs Kubernetes 1.36"));
    assert!(render("1.36.0").await?.contains("admissionregistration.k8s.io/v1\nkind: MutatingAdmissionPolicy\n"));
    Ok(())
}

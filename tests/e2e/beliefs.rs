//! Berth does not act on what is no longer true.

use std::time::Duration;

use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
async fn no_queued_call_leaves_once_the_lease_is_in_doubt() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let paced = json!({"driver": {"webhook": {"callsPerSecond": 1}}});
    let ports: Vec<_> = (8000..8024).map(|port| port.to_string()).collect();
    let wide = service("wide", "edge", &ports.iter().map(String::as_str).collect::<Vec<_>>());
    cluster.apply([pool("edge", &cluster.driver.url, paced), wide]).await?;
    wait_for("the first listener", async || Ok(ensure!(!cluster.driver.listeners().is_empty()))).await?;

    // The Lease cannot be renewed while an admission policy refuses it, and nothing else changes.
    let rule = json!({"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["leases"], "resourceNames": ["berth"]});
    let admission = |kind, spec| {
        object("admissionregistration.k8s.io/v1", kind, "no-lease", spec).with(json!({"metadata": {"namespace": null}}))
    };
    let policy = admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}),
    );
    let binding =
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "no-lease", "validationActions": ["Deny"]}));
    cluster.plane.kubectl(&["apply", "-f", "-"], &format!("{policy}\n{binding}")).await?;
    // It tries twice a second, so these counts measure time as Berth sees it.
    let refusals = async |count| {
        let counted = || cluster.berth().process().log().matches("cannot renew the Lease").count();
        wait_for("failed renewals", async || Ok(ensure!(counted() >= count))).await
    };
    refusals(10).await?;
    let fenced = cluster.driver.calls().len();
    refusals(16).await?;
    assert_eq!(cluster.driver.calls().len(), fenced);
    assert!(cluster.driver.listeners().len() < ports.len(), "nothing was queued");

    cluster.plane.kubectl(&["delete", "validatingadmissionpolicybinding", "no-lease"], "").await?;
    wait_for("the queue to move again", async || Ok(ensure!(cluster.driver.calls().len() > fenced))).await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"driver": {"webhook": {"callsPerSecond": null}}}})).await?;
    cluster.start_berth().await?;
    cluster.ready("service-wide").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_claim_that_an_edit_of_its_pool_breaks_goes_on_following_its_pods() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let edge = pool("edge", &cluster.driver.url, json!({}));
    cluster.apply([edge, service("web", "edge", &["8000"]), pod("web-1", "web", &[])]).await?;
    let first = [format!("{}:8000", cluster.pod_ip("web-1").await?)];
    cluster.backends(8000, &first).await?;

    cluster.patch("balancerpools", "edge", json!({"spec": {"targetType": "NodePort"}})).await?;
    cluster.shows("portclaims", "service-web", "NoNodePort", "").await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.requests("deregisterBackend").len(), 0);

    cluster.delete("pods", "web-1").await?;
    cluster.backends(8000, &[]).await?;
    cluster.apply([pod("web-2", "web", &[])]).await?;
    cluster.backends(8000, &[format!("{}:8000", cluster.pod_ip("web-2").await?)]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn catching_up_after_a_pause_buys_no_balancers_for_what_is_gone() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let edge = pool("edge", &cluster.driver.url, json!({"maxListeners": 10, "create": {"max": 20}}));
    let names = |round| (0..10).map(move |index| format!("app-{round}-{index}"));
    cluster.apply([edge].into_iter().chain(names(0).map(|name| service(&name, "edge", &["8000"])))).await?;
    cluster.all_ready(10).await?;

    cluster.set_paused(true)?;
    for round in 1..=6 {
        for name in names(round - 1) {
            cluster.delete("services", &name).await?;
        }
        cluster.apply(names(round).map(|name| service(&name, "edge", &["8000"]))).await?;
    }
    cluster.set_paused(false)?;
    for name in names(6) {
        cluster.ready(&format!("service-{name}")).await?;
    }
    let balancers = cluster.list("balancers").await?.len();
    println!("it has {balancers} balancers");
    assert!(balancers <= 2, "{balancers}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_copy_that_an_earlier_leader_wrote_after_this_start_is_written_over() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    cluster.ready("service-web").await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    let own = cluster.get("balancers", "edge-1").await?["status"].take();
    assert_eq!(own["epoch"], 1);

    let late = json!({"sequence": own["sequence"].as_u64().unwrap() + 1000, "grants": []});
    cluster.patch("balancers", "/edge-1/status", json!({"status": late})).await?;
    cluster.when("balancers", "edge-1", |copy| copy["status"] == own).await?;
    cluster.finish().await
}

/// The claim takes its port's name from the Service, and keeps the last one once that has gone.
#[apply(on_the_rig)]
async fn a_claim_whose_service_goes_within_a_commit_of_its_coming_comes_to_rest() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.apply([claim("web", "edge", "web", json!({"ports": [{"port": 8000}]}))]).await?;
    cluster.ready("web").await?;
    cluster.slow_down_disk(Duration::from_millis(500));
    for round in 0..10 {
        let ports = json!([{"name": format!("name-{round}"), "port": 8000}]);
        cluster.apply([plain_service("web", &[]).with(json!({"spec": {"ports": ports}}))]).await?;
        // Long enough for Berth to see the Service, and mostly too short to record its port's name.
        tokio::time::sleep(Duration::from_millis(50)).await;
        cluster.delete("services", "web").await?;
        cluster.settled().await?;
    }
    assert!(cluster.metric("berth_log_sequence").await? < 500.0);
    cluster.finish().await
}

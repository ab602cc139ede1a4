//! Every way in which balancers and backends go.

use super::*;

async fn strip_finalizers(cluster: &Cluster, group: &str) -> Result<Vec<String>> {
    let mut all = cluster.list(RECORDS).await?;
    all.retain(|record| record["metadata"]["labels"][format!("{NEW}/backend-group")] == group);
    let names: Vec<_> = all.iter().map(|record| record["metadata"]["name"].as_str().unwrap().to_owned()).collect();
    for name in &names {
        cluster.patch(RECORDS, name, json!({"metadata": {"finalizers": null}})).await?;
    }
    Ok(names)
}

/// Admission would refuse the deletion of the protected balancer, which the controller must hold back too.
#[tokio::test]
async fn forced_records_cause_no_driver_call_and_other_deletions_do() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_admission: true, ..setup() }).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    for (name, host) in ["running", "down", "stuck", "plain"].into_iter().zip(1..) {
        run_pod(&cluster, name, name, host).await?;
        cluster.apply([group(name, "web", name, json!({}))]).await?;
    }
    records(&cluster, RECORDS, 4).await?;

    strip_finalizers(&cluster, "running").await?;
    cluster.delete(GROUPS, "running").await?;
    records(&cluster, RECORDS, 3).await?;

    cluster.kill_berth().await?;
    let collected = strip_finalizers(&cluster, "down").await?;
    cluster.delete(GROUPS, "down").await?;
    cluster.delete(RECORDS, &collected[0]).await?;
    cluster.delete(GROUPS, "plain").await?;
    cluster.start_berth().await?;
    let stuck = records(&cluster, RECORDS, 1).await?[0]["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.settled().await?;
    has_pods(&cluster, "web", &[1, 2, 3]).await?;

    cluster.driver.react_to("deregisterBackend", Reaction::fail("busy"));
    cluster.delete(BALANCERS, "web").await?;
    cluster.event(&stuck, "FailedDeregister", "msg: busy").await?;
    assert_eq!(cluster.driver.requests("deleteLoadBalancer").len(), 0);
    strip_finalizers(&cluster, "stuck").await?;
    cluster.gone(BALANCERS, "web").await?;
    assert_eq!(cluster.driver.made().len(), 0);

    cluster.driver.heal();
    cluster.apply([bind("game", &["a", "b"], "plain")]).await?;
    records(&cluster, RECORDS, 2).await?;
    cluster.apply([bind("game", &["a"], "plain")]).await?;
    cluster.when(BINDS, "game", |bind| bind["status"]["loadBalancerStatuses"].as_array().unwrap().len() == 1).await?;
    assert_eq!(cluster.driver.made().len(), 1);
    cluster.apply([bind("game", &["a", "b"], "plain")]).await?;
    has_pods(&cluster, "b", &[4]).await?;
    cluster.delete(BINDS, "game").await?;
    cluster.gone(BINDS, "game").await?;
    records(&cluster, RECORDS, 0).await?;
    assert_eq!(cluster.driver.made().len(), 0);

    let label = |value: Value| json!({"metadata": {"labels": {format!("{NEW}/do-not-delete"): value}}});
    cluster.apply([balancer("kept", json!({})).with(label(json!("")))]).await?;
    has_pods(&cluster, "kept", &[]).await?;
    cluster.delete(BALANCERS, "kept").await?;
    cluster.event("kept", "DoNotDelete", "label").await?;
    assert_eq!(cluster.driver.made().len(), 1);
    cluster.patch(BALANCERS, "kept", label(Value::Null)).await?;
    cluster.gone(BALANCERS, "kept").await?;
    assert_eq!(cluster.driver.made().len(), 0);
    cluster.finish().await
}

/// The collector deletes a group's records too, before or after Berth sees that the group is gone.
#[tokio::test]
async fn force_delete_holds_under_the_garbage_collector() -> Result<()> {
    let mut cluster = Cluster::start(Setup { controllers: true, ..setup() }).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    let names = ["background", "foreground", "down", "plain", "plain-foreground", "plain-down"];
    for (name, host) in names.into_iter().zip(1..) {
        run_pod(&cluster, name, name, host).await?;
        cluster.apply([group(name, "web", name, json!({}))]).await?;
    }
    records(&cluster, RECORDS, 6).await?;

    for (forced, plain, cascade) in
        [("background", "plain", "background"), ("foreground", "plain-foreground", "foreground")]
    {
        strip_finalizers(&cluster, forced).await?;
        let (kind, cascade) = (format!("backendgroups.{NEW}"), format!("--cascade={cascade}"));
        cluster.plane.kubectl(&["delete", &kind, forced, plain, &cascade], "").await?;
    }
    records(&cluster, RECORDS, 2).await?;
    cluster.settled().await?;
    has_pods(&cluster, "web", &[1, 2, 3, 6]).await?;

    cluster.kill_berth().await?;
    let collected = strip_finalizers(&cluster, "down").await?;
    cluster.delete(GROUPS, "down").await?;
    cluster.delete(GROUPS, "plain-down").await?;
    cluster.gone(RECORDS, &collected[0]).await?;
    cluster.start_berth().await?;
    records(&cluster, RECORDS, 0).await?;
    cluster.settled().await?;
    has_pods(&cluster, "web", &[1, 2, 3]).await?;
    assert_eq!(cluster.driver.requests("deregisterBackend").len(), 3);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_creation_that_only_a_lost_log_knew_of_is_found_and_deleted() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    cluster.driver.react_to("createLoadBalancer", Reaction::LoseReply);
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    wait_for("the creation", async || Ok(ensure!(cluster.driver.made().len() == 1))).await?;
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.delete(BALANCERS, "web").await?;
    cluster.driver.heal();
    cluster.start_berth().await?;
    cluster.gone(BALANCERS, "web").await?;
    assert_eq!(cluster.driver.made(), []);
    cluster.finish().await
}

#[tokio::test]
async fn a_backup_knows_which_records_were_written() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_admission: true, ..setup() }).await?;
    cluster
        .apply([driver(&cluster.driver.url), balancer("web", json!({})), group("app", "web", "app", json!({}))])
        .await?;
    run_pod(&cluster, "app", "app", 1).await?;
    records(&cluster, RECORDS, 1).await?;
    cluster.tells(&["history"], "Berth has put its finalizer on").await?;
    let backup = cluster.dir.path().join("backup.tar");
    cluster.ask(&["log", "backup", backup.to_str().unwrap()]).await?;

    cluster.kill_berth().await?;
    let forced = strip_finalizers(&cluster, "app").await?;
    cluster.delete(GROUPS, "app").await?;
    cluster.delete(RECORDS, &forced[0]).await?;
    std::fs::remove_dir_all(cluster.data_dir())?;
    cluster.ask(&["log", "restore", backup.to_str().unwrap()]).await?;
    cluster.start_berth().await?;
    cluster.tells(&["history"], "was abandoned behind").await?;
    cluster.settled().await?;
    has_pods(&cluster, "web", &[1]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_force_delete_holds_without_the_log() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    for (name, host) in ["collected", "left", "stuck"].into_iter().zip(1..) {
        run_pod(&cluster, name, name, host).await?;
        cluster.apply([group(name, "web", name, json!({}))]).await?;
    }
    records(&cluster, RECORDS, 3).await?;

    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    let collected = strip_finalizers(&cluster, "collected").await?;
    cluster.delete(RECORDS, &collected[0]).await?;
    let left = strip_finalizers(&cluster, "left").await?;
    for record in cluster.list(RECORDS).await?.iter().filter(|record| record["metadata"]["name"] != left[0]) {
        cluster.delete(RECORDS, record["metadata"]["name"].as_str().unwrap()).await?;
    }
    for name in ["collected", "left", "stuck"] {
        cluster.delete(GROUPS, name).await?;
    }

    // The last record is forced only when its driver has failed to remove the backend.
    cluster.driver.react_to("deregisterBackend", Reaction::fail("not now"));
    cluster.start_berth().await?;
    cluster.tells(&["history"], "not now").await?;
    strip_finalizers(&cluster, "stuck").await?;
    cluster.tells(&["why", "backendgroup/default/stuck"], "was abandoned behind").await?;
    cluster.driver.heal();
    records(&cluster, RECORDS, 0).await?;
    cluster.settled().await?;
    has_pods(&cluster, "web", &[1, 2, 3]).await?;
    cluster.finish().await
}

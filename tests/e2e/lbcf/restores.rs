//! LBCF's objects in a cluster that is rebuilt from a backup, or put back from a snapshot.

use super::*;

const OWNERS: [(&str, &str); 2] = [(BALANCERS, "web"), (BINDS, "game")];

/// A LoadBalancer and a Bind, as a backup has them.
async fn back_up(cluster: &Cluster) -> Result<Vec<Value>> {
    run_pod(cluster, "one", "app", 1).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({})), bind("game", &["a", "b"], "app")]).await?;
    has_pods(cluster, "b", &[1]).await?;
    let mut backup = Vec::new();
    for (kind, name) in OWNERS {
        backup.push(cluster.when(kind, name, has_own_origin).await?);
    }
    cluster.settled().await?;
    Ok(backup)
}

fn has_own_origin(object: &Value) -> bool {
    let origin = object["metadata"]["annotations"]["berth.dev/origin"].as_str().unwrap_or_default();
    origin.contains(object["metadata"]["uid"].as_str().unwrap())
}

async fn restore_without_statuses(cluster: &Cluster, backup: &[Value]) -> Result<()> {
    let metadata = json!({"uid": null, "resourceVersion": null, "generation": null, "managedFields": null});
    cluster.apply(backup.iter().map(|object| object.clone().with(json!({"metadata": metadata, "status": null})))).await
}

/// Berth runs before the restore, on an empty volume.
async fn rebuild(cluster: &mut Cluster, backup: &[Value]) -> Result<()> {
    cluster.kill_berth().await?;
    for kind in [RECORDS, BALANCERS, BINDS] {
        for object in cluster.list(kind).await? {
            let name = object["metadata"]["name"].as_str().unwrap();
            cluster.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
            cluster.delete(kind, name).await?;
        }
    }
    cluster.delete("coordination.k8s.io/v1/leases", &format!("{NAMESPACE}/berth")).await?;
    cluster.lose_volume()?;
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    restore_without_statuses(cluster, backup).await?;
    for (kind, name) in OWNERS {
        cluster.when(kind, name, |object| object["status"].to_string().contains("BalancerUnknown")).await?;
        cluster.event(name, "BalancerUnknown", "restore the status").await?;
    }
    cluster.settled().await?;
    assert!(cluster.driver.take_mutations().is_empty());
    Ok(())
}

#[apply(on_the_rig)]
async fn restored_objects_wait_for_their_statuses_and_then_have_their_balancers() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    let backup = back_up(&cluster).await?;
    rebuild(&mut cluster, &backup).await?;
    for ((kind, name), object) in OWNERS.into_iter().zip(&backup) {
        set_status(&cluster, kind, name, object["status"].clone()).await?;
        cluster.when(kind, name, has_own_origin).await?;
    }
    run_pod(&cluster, "two", "app", 2).await?;
    has_pods(&cluster, "b", &[1, 2]).await?;
    assert_eq!(cluster.driver.made().len(), 3);

    for (kind, name) in OWNERS {
        cluster.delete(kind, name).await?;
        cluster.gone(kind, name).await?;
    }
    assert_eq!(cluster.driver.made().len(), 0);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn restored_objects_get_new_balancers_only_once_they_are_created_anew() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    let backup = back_up(&cluster).await?;
    rebuild(&mut cluster, &backup).await?;
    for (kind, name) in OWNERS {
        // As `kubectl apply` of the first manifest does, if kubectl made the restore.
        cluster.patch(kind, name, annotated(json!({"berth.dev/origin": null}))).await?;
    }
    cluster.kill_berth().await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert!(cluster.driver.take_mutations().is_empty());

    for (kind, name) in OWNERS {
        cluster.delete(kind, name).await?;
        cluster.gone(kind, name).await?;
    }
    cluster.apply([balancer("web", json!({})), bind("game", &["a", "b"], "app")]).await?;
    for (kind, name) in OWNERS {
        cluster.when(kind, name, has_own_origin).await?;
    }
    cluster.settled().await?;
    assert_eq!(cluster.driver.made().len(), 6);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn records_and_groups_wait_with_a_restored_object_so_that_the_old_clusters_backends_go() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    let backup = back_up(&cluster).await?;
    cluster.apply([group("pods", "web", "app", json!({}))]).await?;
    let saved = records(&cluster, RECORDS, 3).await?;
    rebuild(&mut cluster, &backup).await?;
    cluster
        .when(GROUPS, "pods", |group| condition(group, "Ready").to_string().contains("waits for its status"))
        .await?;

    cluster.delete("pods", "one").await?;
    run_pod(&cluster, "two", "app", 2).await?;
    restore_without_statuses(&cluster, &saved).await?;
    cluster.settled().await?;
    for record in &saved {
        set_status(&cluster, RECORDS, record["metadata"]["name"].as_str().unwrap(), record["status"].clone()).await?;
    }
    cluster.settled().await?;
    assert!(!json!(cluster.list("events").await?).to_string().contains("FailedDeregister"));

    for ((kind, name), object) in OWNERS.into_iter().zip(&backup) {
        set_status(&cluster, kind, name, object["status"].clone()).await?;
    }
    for name in ["web", "a", "b"] {
        has_pods(&cluster, name, &[2]).await?;
    }
    records(&cluster, RECORDS, 3).await?;
    cluster.when(GROUPS, "pods", |group| condition(group, "Ready").is_null()).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn objects_that_are_saved_deleted_and_applied_again_do_not_wait() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let saved = back_up(&cluster).await?;
    for (kind, name) in OWNERS {
        cluster.delete(kind, name).await?;
        cluster.gone(kind, name).await?;
    }
    restore_without_statuses(&cluster, &saved).await?;
    has_pods(&cluster, "web", &[]).await?;
    has_pods(&cluster, "b", &[1]).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn each_balancer_whose_object_a_snapshot_lacks_is_named_on_its_driver() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    cluster.apply([driver(&cluster.driver.url)]).await?;
    cluster.settled().await?;
    let api_server = cluster.plane.simulated_api_server().unwrap();
    let snapshot = api_server.fork();
    back_up(&cluster).await?;

    api_server.go_back_to(&snapshot);
    for name in ["web", "a", "b"] {
        cluster.event("lbcf-driver", "BalancerRetained", &format!(r#""name":"{name}""#)).await?;
    }
    assert_eq!(cluster.driver.made().len(), 3);
    cluster.finish().await
}

//! A cluster is rebuilt as Velero does it: each object is created anew, with another UID and perhaps no status.

use std::collections::BTreeMap;

use super::*;

const KINDS: [&str; 4] = ["balancers", "balancerpools", "services", "portclaims"];
const NAMES: [&str; 3] = ["c", "b", "a"];

struct Backup {
    objects: BTreeMap<&'static str, Vec<Value>>,
    endpoints: BTreeMap<String, Vec<Endpoint>>,
}

impl Backup {
    async fn of(cluster: &Cluster) -> Result<Self> {
        cluster.settled().await?;
        let mut objects = BTreeMap::new();
        for kind in KINDS {
            let mut listed = cluster.list(kind).await?;
            listed.retain(|object| object["metadata"]["name"] != "kubernetes");
            objects.insert(kind, listed);
        }
        Ok(Self { objects, endpoints: cluster.all_ready(NAMES.len()).await? })
    }
}

/// Three Services on two balancers, whose numbers a new pool would give out in another order.
async fn back_up(cluster: &Cluster) -> Result<Backup> {
    cluster.apply([webhook_pool(cluster).with(json!({"spec": {"maxListeners": 2}}))]).await?;
    for (host, name) in (1..).zip(NAMES) {
        join(cluster, name, host).await?;
    }
    Backup::of(cluster).await
}

/// Leaves the pods, the driver and Berth's volume.
async fn wipe(cluster: &mut Cluster, backup: &Backup) -> Result<()> {
    cluster.kill_berth().await?;
    for (kind, objects) in &backup.objects {
        for name in objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()) {
            cluster.patch(kind, name, json!({"metadata": {"finalizers": null}})).await?;
            cluster.delete(kind, name).await?;
        }
    }
    cluster.delete("coordination.k8s.io/v1/leases", &format!("{NAMESPACE}/berth")).await?;
    cluster.driver.take_mutations();
    Ok(())
}

async fn restore(cluster: &Cluster, backup: &Backup, kind: &str, has_statuses: bool) -> Result<()> {
    for object in &backup.objects[kind] {
        let name = object["metadata"]["name"].as_str().unwrap();
        // As Velero does, it leaves an object that is there.
        if cluster.get(kind, name).await.is_ok() {
            continue;
        }
        let dropped = ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "ownerReferences"];
        let dropped: serde_json::Map<_, _> = dropped.map(|field| (field.to_owned(), Value::Null)).into_iter().collect();
        let mut bare = object.clone().with(json!({"metadata": dropped, "status": null}));
        if kind == "services" {
            bare = bare
                .with(json!({"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": null, "clusterIPs": null}}));
        }
        cluster.apply([bare]).await?;
        if has_statuses && kind == "balancers" {
            cluster.patch(kind, &format!("/{name}/status"), json!({"status": object["status"]})).await?;
        }
    }
    Ok(())
}

async fn has_moved_nothing(cluster: &Cluster, backup: &Backup) -> Result<()> {
    settle(cluster).await?;
    assert_eq!(cluster.all_ready(NAMES.len()).await?, backup.endpoints);
    let hooks: Vec<_> = cluster.driver.take_mutations().into_iter().map(|call| call.hook).collect();
    assert!(hooks.iter().all(|hook| hook.ends_with("Backend")), "{hooks:?}");
    let backends = cluster.driver.made().into_iter().flat_map(|(_, backends)| backends);
    assert_eq!(backends.count(), NAMES.len());
    Ok(())
}

/// Also waits until Berth has started again for each balancer that it did not know.
async fn settle(cluster: &Cluster) -> Result<()> {
    for balancer in cluster.list("balancers").await? {
        let is_noted = |it: &Value| {
            let origin = it["metadata"]["annotations"]["berth.dev/origin"].as_str().unwrap_or_default();
            origin.contains(it["metadata"]["uid"].as_str().unwrap())
        };
        cluster.when("balancers", balancer["metadata"]["name"].as_str().unwrap(), is_noted).await?;
    }
    cluster.settled().await
}

/// Berth runs throughout, and does all that it can after each kind.
async fn rebuild_in_order(order: [&str; 4], has_statuses: bool) -> Result<Cluster> {
    let mut cluster = start().await?;
    let backup = back_up(&cluster).await?;
    wipe(&mut cluster, &backup).await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    for kind in order {
        restore(&cluster, &backup, kind, has_statuses).await?;
        settle(&cluster).await?;
    }
    has_moved_nothing(&cluster, &backup).await?;
    cluster.tells(&["history"], "the cluster was rebuilt").await?;
    Ok(cluster)
}

/// Runs the manual's `kubectl` command that starts with these words.
async fn follow_manual(cluster: &Cluster, start: &str, name: &str) -> Result<String> {
    let page = std::fs::read_to_string(format!("{}/docs/disaster-recovery.md", chart::ROOT))?;
    let command = page.split(['`', '\n']).find(|text| text.starts_with(start)).context("the manual lacks it")?;
    cluster.plane.kubectl(&Vec::from_iter(command.replace("NAME", name).split(' ').skip(1)), "").await
}

#[test]
fn no_order_of_objects_moves_a_port_with_or_without_statuses() -> Result<()> {
    let [balancers, pools, services, claims] = KINDS;
    let orders = [
        [balancers, pools, services, claims],
        [balancers, claims, services, pools],
        [pools, balancers, claims, services],
        [pools, services, claims, balancers],
        [services, balancers, pools, claims],
        [claims, services, pools, balancers],
    ];
    for (order, has_statuses) in orders.into_iter().flat_map(|order| [(order, false), (order, true)]) {
        let rebuilding = async { rebuild_in_order(order, has_statuses).await?.finish().await };
        run_on_the_rig(rebuilding).with_context(|| format!("{order:?} {has_statuses}"))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_real_api_server_is_rebuilt_by_the_manual_with_its_balancers_last() -> Result<()> {
    let mut cluster = rebuild_in_order(["balancerpools", "services", "portclaims", "balancers"], false).await?;
    assert!(follow_manual(&cluster, "kubectl get balancerpools", "").await?.contains("True"));

    // Once more, from a backup that knows no ports, which are then given up.
    let backup = Backup::of(&cluster).await?;
    rebuild_without_ports(&mut cluster, &backup).await?;
    assert!(follow_manual(&cluster, "kubectl get balancerpools", "").await?.contains("PortsUnknown"));
    follow_manual(&cluster, "kubectl annotate balancerpool", "edge").await?;
    cluster.all_ready(NAMES.len()).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn its_own_volume_is_taken_in_a_rebuilt_cluster_and_drivers_see_the_old_mark() -> Result<()> {
    let mut cluster = start().await?;
    let backup = back_up(&cluster).await?;
    let mark = cluster.id().await?;
    wipe(&mut cluster, &backup).await?;
    cluster.plane.simulated_api_server().unwrap().change_cluster_id();
    assert_ne!(cluster.id().await?, mark);
    let refusal = cluster.start_berth().await.unwrap_err();
    assert!(format!("{refusal:#}").contains(mark.as_str().unwrap()), "{refusal:#}");

    restore(&cluster, &backup, "balancerpools", false).await?;
    // It has ended, so there is nothing to kill.
    cluster.kill_berth().await.unwrap_err();
    cluster.start_berth().await?;
    cluster.settled().await?;
    restore(&cluster, &backup, "services", false).await?;
    has_moved_nothing(&cluster, &backup).await?;
    join(&cluster, "late", 9).await?;
    assert_eq!(cluster.driver.requests("createLoadBalancer")[0]["owner"], mark);
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_claim_that_never_comes_back_keeps_its_port_without_backends_for_ten_minutes() -> Result<()> {
    let mut cluster = start().await?;
    let backup = back_up(&cluster).await?;
    wipe(&mut cluster, &backup).await?;
    cluster.lose_volume()?;
    for kind in ["balancers", "balancerpools"] {
        restore(&cluster, &backup, kind, false).await?;
    }
    for _ in 0..2 {
        cluster.start_berth().await?;
        settle(&cluster).await?;
        assert_eq!(cluster.driver.requests("deleteLoadBalancer"), [Value::Null; 0]);
    }
    tokio::time::sleep(std::time::Duration::from_mins(10)).await;
    wait_for("the ports to go", async || Ok(ensure!(cluster.driver.made().is_empty()))).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn where_nothing_knows_the_ports_the_pool_says_so_and_grants_none() -> Result<()> {
    let mut cluster = start().await?;
    let backup = back_up(&cluster).await?;
    rebuild_without_ports(&mut cluster, &backup).await?;
    cluster.shows("portclaims", "service-a", "InvalidPool", "restored from a backup").await?;

    // As 0.1.0 left it, without its status.
    let annotations = json!({"metadata": {"annotations": null}});
    let old = BTreeMap::from([("balancers", vec![backup.objects["balancers"][0].clone().with(annotations)])]);
    restore(&cluster, &Backup { objects: old, endpoints: BTreeMap::new() }, "balancers", false).await?;
    cluster.settled().await?;
    cluster.patch("balancerpools", "edge", annotated(json!({"berth.dev/origin": null}))).await?;
    cluster.shows("balancerpools", "edge", "PortsUnknown", "the Balancer edge-1").await?;
    cluster.settled().await?;
    assert!(cluster.driver.take_mutations().is_empty());

    cluster.delete("balancers", "edge-1").await?;
    cluster.all_ready(NAMES.len()).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_slices_of_a_balancer_that_nothing_knows_carry_no_traffic() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([service_pool()]).await?;
    join(&cluster, "web", 1).await?;
    cluster.settled().await?;
    let mut objects = BTreeMap::new();
    for kind in ["balancers", "balancerpools"] {
        objects.insert(kind, cluster.list(kind).await?);
    }
    let backup = Backup { objects, endpoints: BTreeMap::new() };
    wipe(&mut cluster, &backup).await?;
    cluster.lose_volume()?;
    restore(&cluster, &backup, "balancerpools", false).await?;
    cluster.start_berth().await?;
    let slice = format!("{NAMESPACE}/edge-1-tcp-7000");
    cluster.gone(SLICES, &slice).await?;

    restore(&cluster, &backup, "balancers", false).await?;
    cluster.ready_on("service-web", &[7000]).await?;
    wait_for("the slice", async || cluster.get(SLICES, &slice).await).await?;
    cluster.finish().await
}

/// Leaves out the log and the `Balancer` objects, and waits for the pool to say so.
async fn rebuild_without_ports(cluster: &mut Cluster, backup: &Backup) -> Result<()> {
    wipe(cluster, backup).await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    for kind in ["balancerpools", "services"] {
        restore(cluster, backup, kind, false).await?;
    }
    cluster.shows("balancerpools", "edge", "PortsUnknown", "edge-1, edge-2").await?;
    Ok(())
}

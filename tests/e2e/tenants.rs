//! No object that the API server accepts lets one tenant hurt another.

use tokio::time::Instant;

use crate::support::manifests::*;
use crate::support::*;

fn ranges(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("10.{}.{}.0/24", index / 256, index % 256)).collect()
}

/// A Service that needs no node ports, however many ports it has.
fn restricted(name: &str, ports: usize, source_ranges: usize) -> Value {
    let ports: Vec<_> = (10_000..10_000 + ports).map(|port| port.to_string()).collect();
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "loadBalancerSourceRanges": ranges(source_ranges)});
    service(name, "edge", &ports.iter().map(String::as_str).collect::<Vec<_>>()).with(json!({"spec": spec}))
}

fn enforce_source_ranges(driver: &TestDriver) {
    driver
        .react_to("describeDriver", Reaction::Reply(json!({"status": "Succ", "settings": {"TCP": ["sourceRanges"]}})));
}

/// An object that is past one limit, the path of its kind, and the words that name the limit.
fn past_a_limit(rng: &mut fastrand::Rng, which: usize, name: &str) -> (Value, &'static str, &'static str) {
    let lbcf = |kind, spec| object("lbcf.tkestack.io/v1beta1", kind, name, spec);
    let group = |more| lbcf("BackendGroup", json!({"loadBalancers": ["none"], "static": ["10.0.0.1:80"]}).with(more));
    let groups = "lbcf.tkestack.io/v1beta1/backendgroups";
    let mut past = |limit: usize, most: usize| if rng.bool() { limit + 1 } else { rng.usize(limit + 1..=most) };
    match which {
        0 => (restricted(name, 10, past(100, 12_000)), "portclaims", "source ranges, and the limit is 100"),
        1 => (restricted(name, 1000, 35_000), "portclaims", "source ranges, and the limit is 100"),
        2 => (restricted(name, past(1000, 3000), 0), "portclaims", "ports, and the limit is 1000"),
        3 => (restricted(name, past(700, 1000), 100), "portclaims", "the limit is 1024 KiB"),
        4 => (group(json!({"parameters": {"a": "x".repeat(past(4096, 500_000))}})), groups, "the limit is 4 KiB"),
        5 => (group(json!({"static": ["x".repeat(past(1024, 500_000))]})), groups, "the limit is 1 KiB"),
        6 => {
            let names: Vec<_> = (0..past(100, 5000)).map(|index| format!("lb-{index}")).collect();
            (group(json!({"loadBalancers": names})), groups, "load balancers, and the limit is 100")
        }
        7 => {
            let spec = json!({"lbDriver": "none", "lbSpec": {"a": "b"}, "attributes": {"a": "x".repeat(past(65_536, 500_000))}});
            (lbcf("LoadBalancer", spec), "events", "the limit is 64 KiB")
        }
        _ => {
            let rule = |path| json!({"serviceName": "web", "namespace": "default", "clbPort": 80, "servicePort": 80, "host": "a.example", "path": format!("/{path}")});
            let ingress = object(
                "clb.bmsf.tencent.com/v1",
                "ClbIngress",
                name,
                json!({"http": (0..past(1700, 3000)).map(rule).collect::<Vec<_>>()}),
            );
            let label = json!({"metadata": {"labels": {"bmsf.tencent.com/clbname": "edge"}}});
            (ingress.with(label), "events", "the limit is 1024 KiB")
        }
    }
}

#[tokio::test]
async fn input_past_a_limit_is_refused_on_its_own_object_at_every_door() -> Result<()> {
    let apis = &["pools", "lbcf", "clb-ingress"];
    let cluster =
        Cluster::start(Setup { apis, without_kubelet: true, without_admission: true, ..Setup::default() }).await?;
    enforce_source_ranges(&cluster.driver);
    cluster.apply([pool("edge", &cluster.driver.url, json!({"maxListeners": 1000, "create": {"max": 1}}))]).await?;
    let mut rng = fastrand::Rng::with_seed(std::env::var("BERTH_SEED").map_or(Ok(0), |seed| seed.parse())?);
    for which in 0..9 {
        let name = format!("large-{which}");
        let (object, kind, limit) = past_a_limit(&mut rng, which, &name);
        cluster.apply([object]).await?;
        let accepted = Instant::now();
        match kind {
            "events" => cluster.event(&name, if which == 7 { "InvalidSpec" } else { "ClaimTooLarge" }, limit).await?,
            _ => {
                let name = if kind == "portclaims" { format!("service-{name}") } else { name };
                cluster.when(kind, &name, |found| found["status"].to_string().contains(limit)).await?;
            }
        }
        println!("case {which} was refused after {:?}", accepted.elapsed());
        cluster.apply([service(&format!("good-{which}"), "edge", &["80"])]).await?;
        cluster.ready(&format!("service-good-{which}")).await?;
    }

    // At the limits, and near all that a balancer holds.
    cluster.apply([restricted("largest", 450, 100)]).await?;
    assert_eq!(cluster.ready("service-largest").await?.len(), 450);
    cluster.apply([service("last", "edge", &["80"]), restricted("no-room", 100, 100)]).await?;
    cluster.ready("service-last").await?;
    cluster.shows("portclaims", "service-no-room", "PoolFull", "").await?;
    cluster.apply([restricted("good-0", 100, 100)]).await?;
    cluster.shows("portclaims", "service-good-0", "BalancerFull", "1 MiB").await?;
    cluster.delete("services", "largest").await?;
    cluster.ready("service-no-room").await?;
    assert_eq!(cluster.ready("service-good-0").await?.len(), 100);

    let status = std::fs::read_to_string(format!("/proc/{}/status", cluster.berth().process().pid()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    println!("the most memory in use was {}", peak.trim());
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>()? < 512 << 10);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_balancer_that_two_pools_list_stays_with_the_first() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let listing =
        |name, url: &str| pool(name, url, json!({"create": null, "existing": [{"id": "one"}], "portCooldown": "0"}));
    cluster.apply([listing("old", &cluster.driver.url), service("a", "old", &["80"])]).await?;
    cluster.ready_on("service-a", &[80]).await?;
    cluster.apply([listing("new", &format!("{}/", cluster.driver.url)), service("b", "new", &["80"])]).await?;
    cluster.shows("balancerpools", "new", "BalancerInUse", "pool old has it").await?;
    cluster.shows("portclaims", "service-b", "PoolFull", "").await?;

    cluster.delete("balancerpools", "old").await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.requests("createLoadBalancer").len(), 1);
    cluster.delete("services", "a").await?;
    cluster.ready_on("service-b", &[80]).await?;
    cluster.when("balancerpools", "new", |pool| condition(pool, "Ready")["status"] == "True").await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_driver_that_lost_its_state_gives_no_tenants_port_to_another() -> Result<()> {
    let mut cluster = Cluster::with_nginx().await?;
    let edge = pool("edge", &cluster.driver.url, json!({"maxListeners": 1}));
    cluster.apply([edge, service("first", "edge", &["8000"]), pod("first-1", "first", &["8000"])]).await?;
    let first = cluster.ready("service-first").await?.remove(0);
    cluster.answers(&first, "first").await?;

    let nginx = cluster.nginx.as_mut().context("no nginx")?;
    nginx.process().terminate().await?;
    std::fs::remove_dir_all(nginx.data_dir())?;
    nginx.restart().await?;
    cluster.apply([service("second", "edge", &["8000"]), pod("second-1", "second", &["8000"])]).await?;
    let second = cluster.ready("service-second").await?.remove(0);
    assert_ne!(first.address, second.address);
    cluster.answers(&second, "second").await?;
    cluster.answers(&first, "first").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_removal_goes_ahead_of_every_other_balancers_queued_calls() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let paced = json!({"driver": {"webhook": {"callsPerSecond": 10}}, "maxListeners": 1, "create": {"max": 8}});
    cluster.apply([pool("edge", &cluster.driver.url, paced), pod("old", "app-0", &[])]).await?;
    cluster.apply((0..8).map(|app| service(&format!("app-{app}"), "edge", &[&format!("800{app}")]))).await?;
    cluster.all_ready(8).await?;
    let old = format!("{}:8000", cluster.pod_ip("old").await?);
    cluster.backends(8000, std::slice::from_ref(&old)).await?;

    cluster.apply_many((0..96).map(|index| pod(&format!("new-{index}"), &format!("app-{}", index % 8), &[]))).await?;
    cluster.pod_ip("new-95").await?;
    let (before, deleted) = (cluster.driver.calls().len(), Instant::now());
    cluster.delete("pods", "old").await?;
    wait_for("the removal", async || Ok(ensure!(!cluster.driver.listeners()[&8000].contains(&old)))).await?;
    println!("the removal took {:?}", deleted.elapsed());
    // Counted in calls, which a busy machine slows as much as the removal.
    let ahead = cluster.driver.calls()[before..].iter().position(|call| call.hook == "deregisterBackend");
    assert!(ahead < Some(20), "{ahead:?} calls went first");
    assert!(cluster.driver.requests("ensureBackend").len() < 97, "nothing was queued");
    cluster.finish().await
}

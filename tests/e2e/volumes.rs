//! A volume that is lost, old, damaged, full, or another cluster's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::manifests::*;
use crate::support::*;

type Ports = BTreeMap<String, Vec<Endpoint>>;

/// Five Services on two balancers.
async fn populate(cluster: &Cluster) -> Result<Ports> {
    cluster.apply([pool("edge", &cluster.driver.url, json!({"maxListeners": 4}))]).await?;
    // Against the order of a list, so that allocating afresh would give other numbers.
    for name in ["e", "d", "c", "b", "a"] {
        cluster.apply([service(name, "edge", &["8000"]), pod(&format!("{name}-1"), name, &["8000"])]).await?;
        cluster.ready(&format!("service-{name}")).await?;
    }
    cluster.all_ready(5).await
}

/// Berth's own state, and not only the statuses from before, has these ports.
async fn holds(cluster: &Cluster, ports: &Ports) -> Result<()> {
    cluster.settled().await?;
    assert_eq!(cluster.all_ready(ports.len()).await?, *ports);
    let mut granted = BTreeMap::new();
    for balancer in cluster.list("balancers").await? {
        for grant in
            balancer["status"]["grants"].as_array().into_iter().flatten().filter(|grant| grant["released"].is_null())
        {
            granted.insert(
                grant["claim"].as_str().unwrap().replace("/default/", "-"),
                (balancer["status"]["address"].clone(), grant["externalPort"].clone()),
            );
        }
    }
    assert_eq!(
        granted,
        ports
            .iter()
            .map(|(claim, all)| (claim.clone(), (json!(all[0].address), json!(all[0].external_port))))
            .collect()
    );
    let mutations = cluster.driver.take_mutations();
    assert!(mutations.iter().all(|call| call.hook.ends_with("Backend")), "{mutations:?}");
    Ok(())
}

#[tokio::test]
async fn a_lost_or_old_volume_moves_no_port() -> Result<()> {
    let mut cluster = Cluster::with_nginx().await?;
    populate(&cluster).await?;
    let backup = cluster.dir.path().join("backup");
    cluster.ask(&["log", "backup", backup.to_str().unwrap()]).await?;
    cluster.kill_berth().await?;
    let snapshot = cluster.dir.path().join("snapshot");
    copy_volume(&cluster.data_dir(), &snapshot)?;

    cluster.start_berth().await?;
    cluster.delete("services", "d").await?;
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["cooling"].is_array()).await?;
    cluster.apply([service("f", "edge", &["8000"]), pod("e-2", "e", &["8000"])]).await?;
    cluster.ready_on("service-f", &[8004]).await?;
    let ports = cluster.all_ready(5).await?;
    cluster.answers(&ports["service-e"][0], "e-2").await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();

    for (volume, why) in
        [("snapshot", "the log is stale"), ("none", "the log is missing"), ("backup", "the log is stale")]
    {
        cluster.kill_berth().await?;
        fs::remove_dir_all(cluster.data_dir())?;
        match volume {
            "snapshot" => copy_volume(&snapshot, &cluster.data_dir())?,
            "backup" => drop(cluster.ask(&["log", "restore", backup.to_str().unwrap()]).await?),
            // Nothing but the driver's list knows of this backend now.
            _ => cluster.delete("pods", "e-2").await?,
        }
        cluster.start_berth().await?;
        cluster.event("edge", "Recovered", why).await?;
        assert!(cluster.ask(&["history"]).await?.contains(why));
        assert_eq!(cluster.metric("berth_recoveries_total").await?, 1.0);
        holds(&cluster, &ports).await?;
    }
    let (endpoint, only) = (&ports["service-e"][0], json!([format!("{}:8000", cluster.pod_ip("e-1").await?)]));
    wait_for("the forgotten backend to go", async || {
        Ok(ensure!(cluster.nginx_listeners().await?[&format!("{}:8000/TCP", endpoint.address)]["backends"] == only))
    })
    .await?;
    cluster.apply([service("g", "edge", &["8001"]), pod("g-1", "g", &["8001"])]).await?;
    assert_ne!(cluster.ready("service-g").await?[0].balancer, "edge-1", "it is full, and 8001 still cools there");

    // A problem takes seconds to reach the log, so every Service gets its pod.
    cluster.apply([pod("f-1", "f", &["8000"])]).await?;
    for name in ["f", "g"] {
        cluster.answers(&cluster.ready(&format!("service-{name}")).await?[0], name).await?;
    }
    cluster.settled().await?;
    wait_for("the end of every recorded problem", async || {
        let history = cluster.ask(&["history", "-o", "json"]).await?;
        Ok(ensure!(history.matches("problem-began").count() == history.matches("problem-ended").count()))
    })
    .await?;
    let running = cluster.ask(&["state", "-o", "json"]).await?;
    cluster.kill_berth().await?;
    assert_eq!(cluster.ask(&["state", "-o", "json"]).await?, running);
    cluster.finish().await
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = entries
        .filter(|path| !path.ends_with("damaged"))
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    found.filter(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)).collect()
}

#[tokio::test]
async fn random_damage_moves_no_port_and_is_never_silent() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let ports = populate(&cluster).await?;
    let seed = std::env::var("BERTH_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    let (mut random, mut recoveries) = (fastrand::Rng::with_seed(seed), 0);
    let trials = std::env::var("BERTH_DAMAGE_TRIALS").map_or(12, |trials| trials.parse().unwrap());
    for trial in 0..trials {
        cluster.settled().await?;
        cluster.driver.take_mutations();
        cluster.kill_berth().await?;
        let last = cluster.ask(&["history", "-o", "json"]).await?.lines().last().context("no history")?.to_owned();
        fs::write(cluster.data_dir().with_extension("log"), "")?;

        // Every other trial aims at sled's file, which would otherwise be one among many.
        let mut all = files(&cluster.data_dir());
        all.retain(|path| trial % 2 == 1 || path.ends_with("db"));
        let file = random.choice(all).unwrap();
        let mut bytes = fs::read(&file)?;
        let place = random.usize(..bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1);
        if trial % 3 == 0 {
            bytes.truncate(place)
        } else {
            bytes[place] ^= 1 << random.u8(..8)
        }
        fs::write(&file, bytes)?;
        eprintln!("BERTH_SEED={seed}, trial {trial}: byte {place} of {}", file.display());

        cluster.start_berth().await?;
        holds(&cluster, &ports).await?;
        wait_for("the log to be sound again", async || cluster.ask(&["log", "verify"]).await).await?;
        let is_whole = cluster.ask(&["history", "-o", "json"]).await?.contains(&last);
        assert!(is_whole || cluster.berth().process().log().contains("is damaged"), "the loss was silent");
        recoveries += cluster.metric("berth_recoveries_total").await? as u32;
    }
    eprintln!("{trials} trials, {recoveries} recoveries");
    assert!(recoveries > 0 && cluster.data_dir().join("damaged").is_dir());
    assert_eq!(cluster.driver.made().len(), 7);
    cluster.finish().await
}

#[tokio::test]
async fn a_volume_that_cannot_be_written_stops_decisions_until_it_can() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..Setup::default() }).await?;
    // With the signal ignored, a write past the size limit fails as one to a full disk does.
    let wrapper = cluster.dir.path().join("berth-limited");
    fs::write(&wrapper, format!("#!/bin/sh\ntrap '' XFSZ\nexec {BERTH} \"$@\" 2> /dev/null\n"))?;
    fs::set_permissions(&wrapper, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let args: Vec<_> = cluster.args.iter().map(String::as_str).collect();
    cluster.berth = Some(
        berth_sandbox::Controller::start(&wrapper, cluster.dir.path().join("a"), &cluster.kubeconfig, &args).await?,
    );
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    cluster.ready("service-a").await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();

    let pid = cluster.berth().process().pid().to_string();
    let limit = |size| {
        Ok::<_, anyhow::Error>(ensure!(
            std::process::Command::new("prlimit").args(["--pid", &pid, size]).status()?.success()
        ))
    };
    limit("--fsize=1:")?;
    cluster.apply([service("b", "edge", &["8000"])]).await?;
    let readiness = async || http_client().get(format!("{}/readyz", cluster.berth().url())).send().await;
    wait_for("/readyz to fail", async || Ok(ensure!(readiness().await?.status() == 503))).await?;
    assert_eq!((cluster.metric("berth_log_failing").await?, cluster.driver.take_mutations().len()), (1.0, 0));
    limit("--fsize=unlimited:")?;
    cluster.ready_on("service-b", &[8001]).await?;
    assert_eq!(readiness().await?.status(), 200);
    cluster.finish().await
}

#[tokio::test]
async fn another_clusters_volume_is_refused_before_any_driver_call() -> Result<()> {
    let mut first = Cluster::plain().await?;
    first.driver.react_to("createLoadBalancer", Reaction::Hang);
    first.apply([pool("edge", &first.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    wait_for("unfinished work", async || Ok(ensure!(!first.driver.calls().is_empty()))).await?;
    first.kill_berth().await?;
    first.driver.take_mutations();

    let second = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let stray =
        berth_sandbox::Controller::spawn(BERTH, first.dir.path().join("a"), &second.kubeconfig, &["--apis=pools"])?;
    assert!(!stray.process().wait().await.success());
    assert!(stray.process().log().contains("belongs to cluster"), "{}", stray.process().log());
    assert_eq!(first.driver.calls().len(), 0);
    second.hand_on().await?;
    first.finish().await
}

use std::time::{Duration, Instant};

use super::*;
use crate::support::churn::{Churn, pool_for_churn};
use crate::support::manifests::*;

#[tokio::test]
async fn a_standby_takes_over_in_time_and_in_silence() -> Result<()> {
    let mut pair = Pair::start(Setup { args: &["--lease-duration=15s"], ..Setup::default() }).await?;
    let cluster = &pair.cluster;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    cluster.apply([pod("a-1", "a", &[])]).await?;
    cluster.backends(8000, &[format!("{}:8000", cluster.pod_ip("a-1").await?)]).await?;
    let granted = cluster.ready("service-a").await?;
    let (_, metrics) = probe_of(&pair.standby, "/metrics").await?;
    assert!(metrics.contains("\nberth_standby 1") && metrics.contains("\nberth_ready 0"), "{metrics}");
    assert!(!metrics.contains("berth_driver_calls_total{") && !metrics.contains("berth_api_writes_total{"));
    assert_eq!(probe_of(&pair.standby, "/readyz").await?.0, 503);
    let alerts = include_str!("../../../deploy/chart/files/alerts.yaml");
    let named: Vec<_> = alerts.split_whitespace().filter(|word| word.starts_with("berth_standby")).collect();
    assert!(named.len() >= 3 && named.iter().all(|name| metrics.contains(&format!("\n{name} "))), "{named:?}");

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        pair.cluster.settled().await?;
        pair.in_step().await?;
        pair.cluster.driver.take_mutations();
        let started = Instant::now();
        pair.cluster.berth().process().signal(signal)?;
        pair.taken_over().await?;
        eprintln!("after {signal}, the standby acted in {:?}", started.elapsed());
        // Waiting out the Lease takes 10 s or more. The benchmark has the exact times, on a quiet machine.
        assert_eq!(started.elapsed() < Duration::from_secs(9), signal == Signal::SIGTERM);
        pair.cluster.settled().await?;
        assert!(pair.cluster.driver.take_mutations().is_empty());
        // The check for backends that a killed leader may have left is recorded, and so copied.
        let writes = pair.cluster.metrics().await?;
        let mut writes = writes.lines().filter(|line| line.starts_with("berth_api_writes_total"));
        assert_eq!(writes.find(|line| signal == Signal::SIGTERM || !line.contains("\"balancers\"")), None);
        assert_eq!(pair.cluster.metric("berth_recoveries_total").await?, 0.0);
        pair.restart_standby().await?;
    }
    assert_eq!(pair.cluster.ready("service-a").await?, granted);
    let story = pair.cluster.tells(&["why", "service/default/a"], "Berth failed over").await?;
    assert_eq!(story.matches("Berth failed over").count(), 2, "{story}");
    assert!(story.contains("had stopped in order") && story.contains("had stopped renewing the Lease"), "{story}");
    pair.finish().await
}

#[tokio::test]
async fn a_standby_whose_watches_stalled_lists_again_before_it_decides() -> Result<()> {
    let (mut cluster, sites) = leader_alone(Setup { args: &["--watch-timeout=280s"], ..Setup::default() }).await?;
    cluster.args.retain(|arg| !arg.starts_with("--watch-timeout"));
    cluster.args.push("--watch-timeout=1s".into());
    let mut pair = Pair { standby: sites[1].spawn(&cluster)?, sites, cluster };
    pair.cluster.apply([pool("edge", &pair.cluster.driver.url, json!({}))]).await?;
    pair.in_step().await?;

    // A watch that is open outlives its permission, so only the standby's stalls.
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth";
    let set_rules = async |cluster: &Cluster, rules: &Value| {
        cluster.request("PATCH", path, "application/merge-patch+json", &json!({"rules": rules})).await
    };
    let rules = pair.cluster.request("GET", path, "application/json", &Value::Null).await?["rules"].take();
    let is_to_watch_services = |rule: &&Value| rule["resources"][0] == "services" && rule.to_string().contains("watch");
    set_rules(
        &pair.cluster,
        &rules.as_array().unwrap().iter().filter(|it| !is_to_watch_services(it)).cloned().collect(),
    )
    .await?;
    wait_for("the stall", async || Ok(ensure!(pair.standby.process().log().contains("services is forbidden")))).await?;
    pair.cluster.apply([service("unseen", "edge", &["8000"])]).await?;
    let granted = pair.cluster.ready("service-unseen").await?;
    pair.cluster.settled().await?;
    pair.in_step().await?;

    pair.cluster.driver.take_mutations();
    pair.cluster.berth().process().terminate().await?;
    says(&pair.standby, "/readyz", "waiting for the watches to list").await?;
    set_rules(&pair.cluster, &rules).await?;
    pair.taken_over().await?;
    std::fs::write(pair.sites[0].data_dir().with_extension("log"), "")?;
    pair.cluster.settled().await?;
    assert!(pair.cluster.driver.take_mutations().is_empty());
    assert_eq!(pair.cluster.ready("service-unseen").await?, granted);
    pair.cluster.finish().await
}

#[tokio::test]
async fn an_empty_standby_leaves_the_lease_to_a_leader_that_restarts() -> Result<()> {
    let mut cluster = Cluster::start(Setup { args: &["--lease-duration=15s"], ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    cluster.ready("service-a").await?;
    let sites = [Site::new(&cluster, "a").await?, Site::new(&cluster, "b").await?];
    let standby = sites[1].spawn(&cluster)?;
    // As in an upgrade from one replica to two, which waits for this.
    says(&standby, "/availablez", "ok").await?;
    cluster.berth().process().terminate().await?;
    says(&standby, "/availablez", "has not yet caught up").await?;

    cluster.berth = Some(sites[0].spawn(&cluster)?);
    cluster.berth().wait_ready().await?;
    let pair = Pair { standby, sites, cluster };
    pair.in_step().await?;
    assert!(ask(&pair.sites[1].data_dir(), &["history"]).await?.contains("started epoch 1"));
    pair.finish().await
}

#[tokio::test]
async fn a_backend_that_the_log_lacks_is_removed_after_the_leader_is_lost() -> Result<()> {
    let mut pair = Pair::start(Setup { nginx: true, ..Setup::default() }).await?;
    let (cluster, churn) = (&pair.cluster, Churn::new());
    cluster.apply([pool_for_churn(cluster), service("a", "edge", &["8000"]), pod("a-1", "a", &[])]).await?;
    churn.converge(cluster).await?;
    cluster.settled().await?;
    let listener = cluster.nginx_listeners().await?.pop_first().context("no listener")?.1;
    let stray = format!("{}:9", cluster.pod_ip("a-1").await?);
    let request = json!({"owner": cluster.id().await?, "lbInfo": listener["lbInfo"], "backendAddr": stray});
    cluster.driver.by_hand("ensureBackend", request).await;

    pair.in_step().await?;
    pair.cluster.driver.take_mutations();
    pair.cluster.berth().process().kill().await?;
    let leaderless = jiff::Timestamp::now().to_string();
    pair.taken_over().await?;
    churn.converge(&pair.cluster).await?;
    let then = pair.cluster.ask(&["state", "--at", &leaderless, "-o", "json"]).await?;
    assert!(then.contains("the leader was lost, so changes of backends up to"), "{then}");
    let mutations = pair.cluster.driver.take_mutations();
    assert!(mutations.len() == 1 && mutations[0].request["backendAddr"] == stray, "{mutations:?}");
    pair.restart_standby().await?;
    pair.in_step().await?;
    pair.finish().await
}

#[derive(Clone, Copy, Debug)]
enum Blow {
    Kill,
    Stop,
    Pause,
    CutBothLinks,
    CutPeerLinkThenKill,
}

/// `BERTH_KILL_ROUNDS=n` makes it longer.
#[tokio::test]
async fn kills_pauses_and_cut_links_under_churn_move_no_port() -> Result<()> {
    let (mut pair, churn) = (Pair::start(Setup { nginx: true, ..Setup::default() }).await?, Churn::new());
    pair.cluster.apply([pool_for_churn(&pair.cluster)]).await?;
    let blows = [Blow::Kill, Blow::Stop, Blow::Pause, Blow::CutBothLinks, Blow::CutPeerLinkThenKill];
    let rounds = std::env::var("BERTH_KILL_ROUNDS").map_or(blows.len(), |rounds| rounds.parse().unwrap());
    for blow in blows.into_iter().cycle().take(rounds) {
        eprintln!("{} leads, and gets {blow:?}", pair.sites[0].name);
        churn.run(&pair.cluster).await?;
        strike(&pair, blow, &churn).await?;
        churn.run(&pair.cluster).await?;
        pair.taken_over().await?;
        if matches!(blow, Blow::CutBothLinks) {
            assert_eq!(probe_of(&pair.standby, "/readyz").await?.0, 503, "both act");
        }
        churn.converge(&pair.cluster).await?;
        pair.cluster.settled().await?;

        // The old leader comes back with whatever it still had to do.
        pair.cluster.driver.take_mutations();
        pair.sites[1].api.mend();
        pair.sites[1].peers.mend();
        match blow {
            Blow::Pause => pair.standby.process().signal(Signal::SIGCONT)?,
            Blow::CutBothLinks => {}
            _ => pair.restart_standby().await?,
        }
        pair.in_step().await?;
        let mutations = pair.cluster.driver.take_mutations();
        assert!(mutations.is_empty(), "after {blow:?}, both acted: {mutations:?}");
    }
    pair.finish().await
}

async fn strike(pair: &Pair, blow: Blow, churn: &Churn) -> Result<()> {
    let (leader, site) = (pair.cluster.berth().process(), &pair.sites[0]);
    match blow {
        Blow::Kill => leader.kill().await,
        Blow::Stop => leader.signal(Signal::SIGTERM),
        Blow::Pause => leader.signal(Signal::SIGSTOP),
        Blow::CutBothLinks => Ok([&site.peers, &site.api].into_iter().for_each(Relay::cut)),
        Blow::CutPeerLinkThenKill => {
            site.peers.cut();
            churn.run(&pair.cluster).await?;
            leader.kill().await
        }
    }
}

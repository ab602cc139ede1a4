use super::*;
use crate::history::browser::Tab;
use crate::support::manifests::*;

/// What a command says on standard error.
async fn remarks(data_dir: &Path, args: &[&str]) -> Result<String> {
    let output = tokio::process::Command::new(BERTH).args(args).arg("--data-dir").arg(data_dir).output().await?;
    ensure!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

async fn doctor(pair: &Pair, site: usize) -> String {
    let data_dir = pair.sites[site].data_dir();
    let args = ["doctor", "--namespace", NAMESPACE, "--data-dir", data_dir.to_str().unwrap()];
    pair.cluster.operate(&args).await.unwrap_or_else(|error| error.to_string())
}

#[tokio::test]
async fn a_standby_answers_and_says_how_far_behind_it_is() -> Result<()> {
    let pair = Pair::start(Setup::default()).await?;
    let (cluster, copy) = (&pair.cluster, pair.sites[1].data_dir());
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    let endpoint = format!("{}:8000", cluster.ready("service-a").await?[0].address);
    pair.in_step().await?;
    assert!(ask(&copy, &["who", &endpoint]).await?.contains("service/default/a"));
    assert!(remarks(&copy, &["who", &endpoint]).await?.contains("note: this is a standby"));
    assert_eq!(remarks(&pair.sites[0].data_dir(), &["who", &endpoint]).await?, "");
    assert!(doctor(&pair, 0).await.contains("ok    standby: this is the leader; in step with it: 127.0.0.1"));
    let tab = Tab::open(false).await?;
    tab.visit(&pair.standby.history_url()).await?;
    tab.sees_in_view("#banner", "Live: this is a standby, less than a second behind").await?;

    pair.sites[0].peers.cut();
    tab.sees_in_view("#banner", "Not live: this is a standby").await?;
    says(&pair.standby, "/availablez", "cannot follow the leader at").await?;
    says(cluster.berth(), "/metrics", "\nberth_standbys 0").await?;
    assert!(remarks(&copy, &["history"]).await?.contains(" s behind"));
    assert!(ask(&copy, &["who", &endpoint, "-o", "json"]).await?.contains("this answer may be out of date"));
    for site in [0, 1] {
        assert!(doctor(&pair, site).await.contains("FAIL  standby"));
    }
    let (_, metrics) = probe_of(&pair.standby, "/metrics").await?;
    let lag = metrics.lines().find_map(|line| line.strip_prefix("berth_standby_lag_seconds "));
    assert!(lag.unwrap().parse::<f64>()? >= 5.0);

    // The port passes to another owner, which the standby hears of only later.
    cluster.delete("services", "a").await?;
    let address = annotated(json!({"berth.dev/address": endpoint.trim_end_matches(":8000")}));
    cluster
        .apply([service("b", "edge", &["8000"])
            .with(address)
            .with(annotated(json!({"berth.dev/exact-ports": "true"})))])
        .await?;
    cluster.ready_on("service-b", &[8000]).await?;
    let url = pair.standby.history_url();
    tab.visit(&format!("{url}/#who={endpoint}&at={}", jiff::Timestamp::now())).await?;
    tab.sees("main", "may be out of date").await?;

    pair.sites[0].peers.mend();
    tab.waits_for("!/out of date/.test(document.querySelector('main').innerText)").await?;
    tab.sees("main", "service/default/b").await?;
    tab.visit(&url).await?;
    tab.sees_in_view("#banner", "Live: this is a standby").await?;
    tab.close().await?;
    pair.finish().await
}

#[tokio::test]
async fn a_former_leader_sets_its_tail_aside_and_the_history_says_so() -> Result<()> {
    let mut pair = Pair::start(Setup::default()).await?;
    pair.cluster.apply([pool("edge", &pair.cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    pair.cluster.ready("service-a").await?;
    pair.in_step().await?;
    pair.sites[0].peers.cut();
    pair.cluster.apply([service("b", "edge", &["8000"])]).await?;
    let granted = pair.cluster.ready_on("service-b", &[8001]).await?;
    // Only a memory of the grant can keep the second port now that the first is free.
    pair.cluster.delete("services", "a").await?;
    pair.cluster.settled().await?;

    pair.cluster.berth().process().kill().await?;
    pair.taken_over().await?;
    pair.cluster.event("edge", "Recovered", "").await?;
    assert_eq!(pair.cluster.ready("service-b").await?, granted);
    for _ in 0..2 {
        pair.restart_standby().await?;
        pair.in_step().await?;
    }

    let history = pair.cluster.ask(&["history"]).await?;
    let [told] = history.lines().filter(|line| line.contains("has set aside")).collect::<Vec<_>>()[..] else {
        panic!("{history}")
    };
    let tail = Path::new(told.rsplit(' ').next().unwrap());
    assert!(tail.starts_with(pair.sites[1].data_dir()), "{told}");
    assert!(ask(tail, &["why", "service/default/b"]).await?.contains("is held by service/default/a"));
    ask(tail, &["log", "verify"]).await?;
    pair.finish().await
}

#[tokio::test]
async fn a_paused_standby_holds_up_no_pruning_and_starts_again_from_the_files() -> Result<()> {
    let mut pair = Pair::start(Setup { args: &["--retain-size=1KiB"], ..Setup::default() }).await?;
    let (cluster, log) = (&pair.cluster, pair.sites[0].data_dir());
    cluster
        .apply([pool("edge", &cluster.driver.url, json!({"portCooldown": "0s"})), service("early", "edge", &["7000"])])
        .await?;
    let early = format!("{}:7000", cluster.ready("service-early").await?[0].address);
    pair.in_step().await?;

    pair.standby.process().signal(Signal::SIGSTOP)?;
    cluster.delete("services", "early").await?;
    let (seq, mut round) = (cluster.metric("berth_log_sequence").await? as u64, 0);
    wait_for("the leader to prune past the standby", async || {
        for _ in 0..20 {
            round += 1;
            let parameters = json!({"round": format!("{round}{}", "x".repeat(3000))});
            cluster.patch("balancerpools", "edge", json!({"spec": {"create": {"parameters": parameters}}})).await?;
        }
        let extent = http_client().get(format!("{}/api/v1/extent", cluster.berth().history_url())).send().await?;
        let pruned = extent.json::<Value>().await?["complete_from"]["seq"].as_u64();
        ensure!(!files_ending(&log, "kept")?.is_empty(), "the ended tenure is not pruned yet");
        Ok(ensure!(pruned > Some(seq), "history starts at {pruned:?}"))
    })
    .await?;

    pair.restart_standby().await?;
    pair.in_step().await?;
    assert!(ask(&pair.sites[1].data_dir(), &["who", &early]).await?.contains("service/default/early"));
    assert!(!pair.sites[1].data_dir().join("set-aside").exists());
    pair.finish().await
}

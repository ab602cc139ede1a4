//! Each thing that Berth decides or puts off has a record, and what a change costs stays the same.

use crate::support::manifests::*;
use crate::support::*;

async fn with_pools(names: &[&str]) -> Result<Cluster> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    cluster.apply(names.iter().map(|name| pool(name, &cluster.driver.url, json!({})))).await?;
    Ok(cluster)
}

#[apply(on_the_rig)]
async fn a_named_address_and_an_edit_are_not_told_as_a_lack_of_room() -> Result<()> {
    let cluster = with_pools(&["edge"]).await?;
    cluster.apply([service("first", "edge", &["80"])]).await?;
    cluster.ready("service-first").await?;
    let elsewhere = annotated(json!({"berth.dev/address": "203.0.113.99"}));
    cluster.apply([service("far", "edge", &["80"]).with(elsewhere), service("web", "edge", &["90"])]).await?;
    let far = cluster.tells(&["why", "service/default/far"], "saw no place at 203.0.113.99").await?;
    cluster.ready("service-web").await?;
    cluster.apply([service("web", "edge", &["90", "91"])]).await?;
    let web = cluster.tells(&["why", "service/default/web"], "got 91/TCP").await?;
    assert!(!far.contains("no free balancer") && !web.contains("no free balancer"), "{far}\n{web}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_second_pool_is_named_and_so_is_the_wait_for_it() -> Result<()> {
    let cluster = with_pools(&["east", "west"]).await?;
    cluster.apply([service("web", "east", &["80"])]).await?;
    cluster.ready("service-web").await?;
    cluster.apply([service("web", "east,west", &["80"])]).await?;
    cluster.tells(&["why", "service/default/web"], "its list of pools changes from none to east and west").await?;

    cluster.apply([service("both", "east,west", &["90"])]).await?;
    let story =
        cluster.tells(&["why", "service/default/both"], "until service/default/both has that number in").await?;
    assert!(story.contains("Berth does not open 90/TCP"), "{story}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_build_and_a_claim_past_a_limit_are_recorded() -> Result<()> {
    let cluster = with_pools(&["edge"]).await?;
    let wide = annotated(json!({"berth.dev/pool": "edge", "berth.dev/ports": "1-2000"}));
    cluster.apply([pod("wide", "wide", &[]).with(wide)]).await?;
    let history = cluster.tells(&["history"], "pod/default/wide has the problem").await?;
    assert!(
        history.contains("at most 1000 ports") && history.contains("(balancerpool/edge was added by test)"),
        "{history}"
    );
    let build = option_env!("BERTH_COMMIT")
        .filter(|commit| !commit.is_empty())
        .map(|commit| format!(" (build {commit})"))
        .unwrap_or_default();
    assert!(history.contains(&format!("Berth {}{build} started", env!("CARGO_PKG_VERSION"))), "{history}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn changes_that_are_recorded_together_are_all_named() -> Result<()> {
    let cluster = with_pools(&["edge"]).await?;
    cluster.apply([service("web", "edge", &["80"])]).await?;
    let pods = ["web-1", "web-2", "web-3"];
    for (index, name) in pods.into_iter().enumerate() {
        cluster.run(pod(name, "web", &[]), &format!("198.18.0.{}", index + 1)).await?;
    }
    cluster.settled().await?;
    cluster.set_paused(true)?;
    for name in pods {
        cluster.end_pod(name).await?;
    }
    cluster.set_paused(false)?;
    cluster.backends(80, &[]).await?;
    let history = cluster.ask(&["history", "--object", "service/default/web"]).await?;
    for name in pods {
        let is_told = |line: &str| {
            let Some((change, cause)) = line.split_once(" (") else { return false };
            change.contains("no longer wants") && change.contains(name) && cause.contains(name)
        };
        assert!(history.lines().any(is_told), "{name}: {history}");
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_pod_joins_after_two_commits_and_leaves_after_one() -> Result<()> {
    let cluster = with_pools(&["edge"]).await?;
    cluster.apply([service("web", "edge", &["80"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    cluster.backends(80, &["198.18.0.1:80".into()]).await?;
    cluster.settled().await?;
    let commits = async || cluster.metric("berth_log_commit_seconds_count").await;
    let until_called = async |hook: &str, before: usize| {
        wait_for(hook, async || Ok(ensure!(cluster.driver.requests(hook).len() > before))).await?;
        commits().await
    };

    cluster.driver.react_to("ensureBackend", Reaction::Hang);
    let before = commits().await?;
    cluster.run(pod("web-2", "web", &[]), "198.18.0.2").await?;
    assert_eq!(until_called("ensureBackend", 1).await? - before, 2.0);
    cluster.driver.heal();
    cluster.tells(&["history"], "the driver put pod/default/web-2").await?;
    cluster.settled().await?;

    cluster.driver.react_to("deregisterBackend", Reaction::Hang);
    let before = commits().await?;
    cluster.end_pod("web-2").await?;
    assert_eq!(until_called("deregisterBackend", 0).await? - before, 1.0);
    cluster.driver.heal();
    cluster.finish().await
}

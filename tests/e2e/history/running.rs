//! The console of a real controller, which knows more than its log, and which can stop.

use super::browser::{Screen, Tab};
use crate::support::manifests::{With, annotated, pool, service};
use crate::support::pair::leader_alone;
use crate::support::*;

#[tokio::test]
async fn the_console_shows_refused_services_and_outlasts_its_controller() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let typo = service("typo", "edge", &["80"]).with(annotated(json!({"berth.dev/ports": "eighty"})));
    let edge = pool("edge", &cluster.driver.url, json!({}));
    cluster.apply([edge, service("web", "edge", &["80"]), service("lost", "nowhere", &["80"]), typo]).await?;
    let hollow = service("hollow", "nodes", &["80"]).with(json!({"spec": {"type": "NodePort"}}));
    cluster.apply([pool("nodes", &cluster.driver.url, json!({"targetType": "NodePort"})), hollow]).await?;
    cluster.ready("service-web").await?;
    cluster.shows("portclaims", "service-lost", "UnknownPool", "nowhere").await?;
    cluster.settled().await?;
    let why = cluster.ask(&["why", "service/default/lost"]).await?;
    assert!(why.contains("UnknownPool") && why.contains("no BalancerPool named \"nowhere\""), "{why}");

    let url = cluster.berth().history_url();
    let past = format!("{url}/#balancer=edge-1&at={}", jiff::Timestamp::now());
    let (desk, phone) = tokio::try_join!(Tab::open_in("UTC", Screen::Desktop), Tab::open_in("UTC", Screen::Phone))?;
    let both_see =
        async |selector: &str, text: &str| tokio::try_join!(desk.sees(selector, text), phone.sees(selector, text));
    let both_notice =
        async |text: &str| tokio::try_join!(desk.sees_in_view("#banner", text), phone.sees_in_view("#banner", text));
    desk.visit(&format!("{url}/#why=service/default/hollow")).await?;
    desk.sees(".ports", "3 of 3").await?;
    desk.sees(".ports .badge", "no backends").await?;
    tokio::try_join!(desk.visit(&url), phone.visit(&url))?;
    for text in ["service/default/lost", "no BalancerPool named", "service/default/typo", "eighty", "app=hollow"] {
        both_see(".problems", text).await?;
    }

    phone.eval("scrollTo(0, document.body.scrollHeight)").await?;
    cluster.berth().process().signal(Signal::SIGSTOP)?;
    both_notice("Cut off").await?;
    cluster.berth().process().signal(Signal::SIGCONT)?;
    both_notice("Live").await?;

    cluster.tells(&["history", "--object", "service/default/lost"], "has the problem UnknownPool").await?;
    cluster.berth().process().signal(Signal::SIGKILL)?;
    both_notice("Cut off").await?;
    both_see(".problems", "service/default/lost").await?;
    phone.visit(&past).await?;
    phone.sees("h1", "Not loaded yet").await?;
    let watch = "window.wasClear = false; new MutationObserver(() => { \
                 window.wasClear ||= /Nothing is failing/.test(document.body.innerText) \
                 }).observe(document.body, {childList: true, subtree: true})";
    desk.eval(watch).await?;
    cluster.berth.as_mut().unwrap().restart().await?;
    let first_answer = wait_for("an answer", async || cluster.ask(&["state"]).await).await?;
    assert!(first_answer.contains("no BalancerPool named"), "{first_answer}");
    desk.sees_in_view("#banner", "Live").await?;
    assert_eq!(desk.eval("window.wasClear").await?, false);
    desk.visit(&past).await?;
    both_see(".bar", "default/web").await?;
    both_notice("In the past").await?;

    cluster.delete("services", "lost").await?;
    cluster.delete("services", "typo").await?;
    desk.click("#live").await?;
    desk.click("#home").await?;
    desk.sees(".pool", "edge-1").await?;
    desk.waits_for("!/lost|typo/.test(document.querySelector('.problems')?.innerText)").await?;

    let failing = TestDriver::in_memory().await;
    failing.react(|hook, request| {
        let is_listener = hook == "createLoadBalancer" && request["lbSpec"]["listenerPort"].is_string();
        is_listener.then(|| Reaction::fail("no quota"))
    });
    cluster.apply([pool("west", &failing.url, json!({})), service("both", "edge,west", &["7000"])]).await?;
    cluster.shows("portclaims", "service-both", "DriverFailing", "no quota").await?;
    desk.sees(".problems", "no quota").await?;
    let rows = "[...document.querySelectorAll('.problems tr')].filter(row => /no quota/.test(row.innerText))";
    desk.waits_for(&format!("{rows}.length && {rows}.every(row => /west-1/.test(row.innerText))")).await?;
    assert_eq!(desk.eval(&format!("{rows}.some(row => /edge-1/.test(row.innerText))")).await?, false);
    failing.heal();
    tokio::try_join!(desk.close(), phone.close())?;
    cluster.finish().await
}

#[tokio::test]
async fn the_console_is_not_live_while_berth_is_cut_off_from_the_cluster() -> Result<()> {
    let (cluster, sites) =
        leader_alone(Setup { args: &["--lease-duration=60s", "--watch-timeout=2s"], ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;
    cluster.ready("service-web").await?;
    let tab = Tab::open(false).await?;
    tab.visit(&format!("{}/#search=web", cluster.berth().history_url())).await?;
    tab.sees(".ports", "service/default/web").await?;

    sites[0].api.cut();
    tab.sees_in_view("#banner", "Not live").await?;
    sites[0].api.mend();
    tab.sees_in_view("#banner", "Live").await?;
    tab.close().await?;
    cluster.finish().await
}

use std::path::Path;

use anyhow::Result;
use berth::history::ServerArgs;
use berth_actors::runtime::now;

use super::browser::{ENTER, TAB, Tab};
use super::chronicle::{Chronicle, deleted, pool, service};
use super::rig::{HOUR, Rig, defaults};

#[tokio::test]
async fn follows_the_log_searches_and_travels_by_keyboard() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (data, token) = (dir.path().join("data"), dir.path().join("token"));
    std::fs::write(&token, "s3cret")?;
    let rig = Rig::start(&data, ServerArgs { history_token_file: Some(token), ..defaults() }).await?;
    rig.serve("a/lobby", 7777, 1).await?;
    let earlier = rig.moment().await?;

    let tab = Tab::open(false).await?;
    tab.visit(&rig.url).await?;
    tab.click("#token").await?;
    tab.press(&format!("s3cret{ENTER}")).await?;
    tab.sees(".tile", "1/3").await?;

    tab.press(&format!("/lobby{ENTER}")).await?;
    tab.sees(".ports", "203.0.113.1:7777/TCP").await?;
    tab.press(&format!("{TAB}{TAB}{TAB}{ENTER}")).await?;
    tab.sees(".bar", "a/lobby").await?;

    tab.press(TAB).await?;
    let focus = tab.eval("document.activeElement.hash").await?;
    rig.delete("a/lobby").await?;
    rig.serve_exactly("a/arena", 7777, 2).await?;
    tab.sees(".bar", "a/arena").await?;
    assert!(focus.is_string() && tab.eval("document.activeElement.hash").await? == focus, "a redraw keeps the focus");

    tab.visit(&format!("{}/#who=203.0.113.1:7777&at={earlier}", rig.url)).await?;
    tab.sees(".holder", "Held by service/a/lobby").await?;
    tab.sees(".holder", "10.0.0.1:8080").await?;
    tab.click("#live").await?;
    tab.sees(".holder", "Held by service/a/arena").await?;
    tab.click("#slider").await?;
    tab.sees("#banner", "how things stood").await?;
    tab.click("#live").await?;

    let hostile = "<img src=x onerror=alert(1)>";
    rig.get_stuck("a/<b>bold", hostile).await?;
    tab.click("#home").await?;
    tab.sees("main > section:first-of-type.problems", hostile).await?;
    tab.click(".problems a").await?;
    tab.sees("h1", "service/a/<b>bold").await?;
    tab.sees(".problems", "next retry at").await?;
    assert_eq!(tab.eval("document.querySelectorAll('main img, main b').length").await?, 0);
    let foreign = "performance.getEntriesByType('resource').some(file => !file.name.startsWith(location.origin))";
    assert_eq!(tab.eval(foreign).await?, false);
    tab.close().await?;
    rig.stop().await
}

/// A day on which game servers come and go, and that ends with a failing driver.
fn a_day(data_dir: &Path) -> Result<Chronicle> {
    let mut chronicle = Chronicle::begin(data_dir, now() - 24 * HOUR)?;
    chronicle.desire([pool("games", 4, 10), pool("databases", 1, 4)]);
    for (name, port) in [("shop/orders-db", 5432), ("shop/stock-db", 5432), ("auth/redis", 6379)] {
        chronicle.desire([service(name, "databases", &[port], &[1])]);
    }
    chronicle
        .desire([service("play/lobby", "games", &[443], &[1, 2, 3]), service("play/voice", "games", &[3478], &[4])]);
    let (mut random, mut running) = (fastrand::Rng::with_seed(7), Vec::<String>::new());
    for round in 0..46 {
        chronicle.now += HOUR / 2;
        if running.len() > 5 {
            chronicle.desire([deleted(&running.swap_remove(random.usize(..running.len())))]);
        } else {
            let name = format!("play/{}-{round}", ["arena", "raid", "duel"][random.usize(..3)]);
            chronicle.desire([service(&name, "games", &[7777], &[10 + round])]);
            running.push(name);
        }
    }
    chronicle.failure = Some("LimitExceeded: the account's listener quota is used up");
    chronicle.desire([service("play/finals", "games", &[9000], &[99])]);
    chronicle.desire([service("data/kafka", "databases", &[9092, 9093], &[5])]);
    Ok(chronicle)
}

#[tokio::test]
async fn shows_a_day_in_light_and_dark() -> Result<()> {
    let dir = tempfile::tempdir()?;
    a_day(dir.path())?.close().await?;
    let rig = Rig::resume(dir.path(), defaults()).await?;
    let mut backgrounds = Vec::new();
    for (scheme, is_dark) in [("light", false), ("dark", true)] {
        let tab = Tab::open(is_dark).await?;
        for (name, view, selector, text) in [
            ("overview", "", ".problems", "no balancer has room"),
            ("balancer", "balancer=games-1", ".bar", "play/lobby"),
            ("why", "why=service/play/finals", ".records", "by helm"),
            ("who", "who=203.0.113.1:443", ".holder", "pod/play/lobby-3"),
        ] {
            tab.visit(&format!("{}/#{view}", rig.url)).await?;
            tab.sees(selector, text).await?;
            tab.screenshot(&format!("{name}-{scheme}")).await?;
        }
        backgrounds.push(tab.eval("getComputedStyle(document.body).backgroundColor").await?);
        tab.close().await?;
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    rig.stop().await
}

#[tokio::test]
#[ignore = "a test of size; run `cargo test-size`"]
async fn stays_small_with_200_balancers_and_10_000_ports() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    let ports: Vec<_> = (7000..7050).collect();
    chronicle.desire([pool("games", 250, 50)]);
    chronicle.desire((0..200).map(|number| service(&format!("play/fleet-{number:03}"), "games", &ports, &[])));
    chronicle.snapshot().await?;
    chronicle.close().await?;
    let (rig, tab) = (Rig::resume(dir.path(), defaults()).await?, Tab::open(false).await?);
    tab.visit(&rig.url).await?;
    tab.sees(".pool", "10,000 of 12,500 ports").await?;
    tab.screenshot("large").await?;
    assert_eq!(tab.eval("document.querySelectorAll('.tile').length").await?, 200);
    assert_eq!(tab.eval("document.querySelectorAll('*').length < 2000").await?, true);
    tab.press(&format!("/7049{ENTER}")).await?;
    tab.sees(".ports", "The first 100 of 200 ports").await?;
    tab.press(&format!("/203.0.113.200:7049{ENTER}")).await?;
    tab.sees(".holder", "Held by service/play/fleet-199").await?;
    tab.close().await?;
    rig.stop().await
}

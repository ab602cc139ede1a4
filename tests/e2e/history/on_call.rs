//! The console as someone on call uses it, at a desk and on a phone.

use std::path::Path;

use anyhow::Result;
use berth::history::ServerArgs;
use berth_actors::Desired;
use berth_actors::model::balancer::Controls;
use berth_actors::model::{Millis, Seen};
use berth_actors::runtime::now;

use super::browser::{DOWN, ENTER, Screen, Tab};
use super::chronicle::{Chronicle, claim_for, deleted, exactly, pool, restricted, service};
use super::rig::{HOUR, Rig, defaults, rfc3339};
use crate::support::Relay;

const QUOTA: &str = "LimitExceeded: the account's listener quota is used up, see https://cloud.example/help/quotas/clb";
const NO_TARGET: &str = "the target group does not exist";

/// Ten hours ago `a/old` had 203.0.113.1:80. Five hours ago `a/web` took its place, and the rest went wrong.
fn a_bad_night(data_dir: &Path, start: Millis) -> Result<Chronicle> {
    let mut chronicle = Chronicle::begin(data_dir, start)?;
    chronicle.desire([pool("games", 12, 1), service("a/old", "games", &[80], &[1])]);
    chronicle.now = start + 5 * HOUR;
    chronicle.desire([deleted("a/old")]);
    chronicle.desire([restricted(exactly(claim_for("a/web", "games", 80)), "198.51.100.0/24")]);
    for number in 2..=12 {
        chronicle.desire([service(&format!("a/game-{number}"), "games", &[80], &[number])]);
    }
    chronicle.desire((0..229).map(|number| service(&format!("queue/game-{number}"), "games", &[80], &[])));
    chronicle.desire([claim_for("queue/orders", "games", 80)]);

    chronicle.desire([pool("edge", 2, 5), service("shop/a", "edge", &[1, 2, 3, 4, 5], &[1])]);
    chronicle.backend_failure = Some(NO_TARGET);
    chronicle.desire([service("shop/cart", "edge", &[6], &[2])]);
    let cordon = Controls { unschedulable: true, ..Controls::default() };
    chronicle.desire([Desired::Controls("edge-2".into(), cordon, Seen::new("cordoned"))]);
    chronicle.failure = Some(QUOTA);
    chronicle
        .desire([pool("payments", 1, 5), service("payments-production/checkout-gateway", "payments", &[443], &[3])]);
    Ok(chronicle)
}

struct Console<'a> {
    tab: &'a Tab,
    url: &'a str,
    start: Millis,
}

#[tokio::test]
async fn finds_the_cause_at_a_desk_and_on_a_phone() -> Result<()> {
    let (dir, start) = (tempfile::tempdir()?, now() / 1000 * 1000 - 10 * HOUR);
    a_bad_night(dir.path(), start)?.close().await?;
    let rig = Rig::resume(dir.path(), defaults()).await?;
    for screen in [Screen::Desktop, Screen::Phone] {
        let tab = Tab::open_in("Asia/Kolkata", screen).await?;
        let console = Console { tab: &tab, url: &rig.url, start };
        console.shows_the_cause_and_its_owner().await?;
        console.searches().await?;
        console.counts_alike().await?;
        console.reads_times().await?;
        console.goes_back().await?;
        tab.close().await?;
    }
    rig.stop().await
}

impl Console<'_> {
    async fn open(&self, view: &str) -> Result<()> {
        self.tab.visit(&format!("{}/#{view}", self.url)).await
    }

    async fn search(&self, text: &str) -> Result<()> {
        self.tab.eval("document.querySelector('main').focus()").await?;
        self.tab.press(&format!("/{text}{ENTER}")).await
    }

    async fn shows_the_cause_and_its_owner(&self) -> Result<()> {
        let tab = self.tab;
        self.open("why=service/payments-production/checkout-gateway").await?;
        tab.sees_in_view(".problems code", QUOTA).await?;
        tab.sees_in_view(".problems a", "service/payments-production/checkout-gateway").await?;
        tab.sees_in_view("#banner", "Live").await?;
        for (name, view, selector, text) in [
            ("failing", "why=service/payments-production/checkout-gateway", ".ports", "failing"),
            ("night", "", ".problems", NO_TARGET),
            ("backends", "balancer=edge-2", ".ports .badge.bad", "failing"),
            ("balancer", "balancer=edge-2", "h1 + .badge.bad", "failing"),
            ("search", "search=cart", ".ports .badge.bad", "failing"),
            ("pool", "why=pool/edge", ".pool .tile", "edge-2"),
            ("alias", "why=portclaim/shop/service-cart", ".ports", "service/shop/cart"),
            ("own-port", "search=cart", ".ports td[data-label='Service port']", "6"),
            ("ports-pool", "search=cart", ".ports a[href*='pool']", "edge"),
            ("full", "why=service/queue/game-1", ".problems a[href*='pool']", "games"),
            ("gone", "why=service/a/old", ".gone", "It is gone"),
            ("target", "who=203.0.113.1:80", ".holder dl", "service/a/web"),
            ("allowed", "who=203.0.113.1:80", ".holder dl", "198.51.100.0/24"),
        ] {
            self.open(view).await?;
            tab.sees(selector, text).await?;
            tab.screenshot(&format!("{name}-{:?}", tab.screen)).await?;
            let scrolls = "[...document.querySelectorAll('html, section')].some(e => e.scrollWidth > e.clientWidth)";
            assert_eq!(tab.eval(scrolls).await?, false, "{name} scrolls sideways");
        }
        Ok(())
    }

    async fn searches(&self) -> Result<()> {
        for (typed, first, text) in [
            ("orders", "main > section:first-of-type.problems", "portclaim/queue/orders-port for service/queue/orders"),
            ("pool/edge", "h1", "pool/edge"),
            ("balancer/edge-1", "h1", "edge-1"),
            ("203.0.113.2", ".tile:first-child", "games-2"),
            ("game-1", ".problems tbody tr:first-child", "service/queue/game-1"),
            ("service-cart", ".ports tbody tr:first-child", "service/shop/cart"),
            ("svc/cart", ".ports tbody tr:first-child", "service/shop/cart"),
            ("a/old", ".former", "service/a/old"),
            ("uid-old", ".former", "203.0.113.1:80"),
            (" A/Game-2 ", ".ports tbody tr:first-child", "service/a/game-2"),
        ] {
            self.search(typed).await?;
            self.tab.sees(first, text).await?;
        }
        Ok(())
    }

    async fn counts_alike(&self) -> Result<()> {
        for (view, selector, text) in [
            ("", ".pool", "6 of 6 ports"),
            ("why=pool/edge", ".pool", "6 of 6 ports"),
            ("why=pool/games", ".problems", "8 of 230"),
            ("search=queue/", ".problems", "8 of 230"),
        ] {
            self.open(view).await?;
            self.tab.sees(selector, text).await?;
        }
        self.tab.click(".problems .row a").await?;
        self.tab.waits_for("document.querySelectorAll('.problems tbody tr').length === 230").await
    }

    /// The browser is five and a half hours ahead of UTC.
    async fn reads_times(&self) -> Result<()> {
        let utc = rfc3339(self.start + 4 * HOUR)?;
        let local = rfc3339(self.start + 4 * HOUR + 11 * HOUR / 2)?.replace('T', " ").replace('Z', "");
        for at in [&utc, &local, &format!("{local} +05:30"), &format!("\"{local}\""), "6h"] {
            self.open("who=203.0.113.1:80&at=now").await?;
            self.tab.sees(".holder", "Held by portclaim/a/web-port").await?;
            self.tab.sees("#banner", "Live").await?;
            self.open(&format!("who=203.0.113.1:80&at={at}")).await?;
            self.tab.sees(".holder", "Held by service/a/old").await?;
            self.tab.sees_in_view("#banner", if at == "6h" { "In the past" } else { &local }).await?;
        }
        self.open("balancer=games-1&at=12").await?;
        self.tab.sees("#banner", &rfc3339(self.start + 11 * HOUR / 2)?.replace('T', " ").replace('Z', "")).await?;
        self.tab.sees(".bar", "a/old").await?;
        self.open("who=203.0.113.1:80&at=tuesday").await?;
        self.tab.sees("main", "is not a time").await?;

        self.open("who=203.0.113.1:80").await?;
        self.tab.sees(".holder", "Held by portclaim/a/web-port").await?;
        self.type_dates(&["2099-01-01T10:00:00"]).await?;
        self.tab.sees("#banner", "is in the future").await?;
        self.tab.sees("h1", "This time is in the future").await
    }

    /// Browsers differ in the order of a date's fields, so this gives the values that typing passes through.
    async fn type_dates(&self, dates: &[&str]) -> Result<()> {
        self.tab.eval("document.querySelector('#moment').focus({preventScroll: true})").await?;
        for date in dates {
            let field = "document.querySelector('#moment')";
            self.tab.eval(&format!("{field}.value = {date:?}, {field}.dispatchEvent(new Event('change'))")).await?;
            self.tab.sees("#banner", &date.replace('T', " ")).await?;
        }
        Ok(())
    }

    async fn goes_back(&self) -> Result<()> {
        let tab = self.tab;
        self.open("").await?;
        self.search("a/game").await?;
        tab.sees(".ports", "11 ports").await?;
        self.search("game").await?;
        tab.sees("h1", "Search for game").await?;
        tab.eval("scrollTo(0, 200)").await?;
        let before = tab.eval("location.hash").await?;
        self.type_dates(&["2002-01-01T10:00:00", "2020-01-01T10:00:00", "2021-01-01T10:00:00"]).await?;
        tab.press(DOWN).await?;
        tab.sees("main", "before the log begins").await?;

        tab.back().await?;
        assert_eq!(tab.eval("location.hash").await?, before);
        tab.sees_in_view("#banner", "Live").await?;
        tab.waits_for("scrollY === 200 && document.querySelector('#moment').value > '2025'").await?;
        tab.back().await?;
        tab.waits_for("document.querySelector('#search').value === 'a/game'").await
    }
}

#[tokio::test]
async fn says_when_it_is_not_live_at_a_desk() -> Result<()> {
    says_when_it_is_not_live(Screen::Desktop).await
}

#[tokio::test]
async fn says_when_it_is_not_live_on_a_phone() -> Result<()> {
    says_when_it_is_not_live(Screen::Phone).await
}

async fn says_when_it_is_not_live(screen: Screen) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (data, tokens) = (dir.path().join("data"), dir.path().join("tokens"));
    std::fs::write(&tokens, "s3cret")?;
    let history_listen = ([127, 0, 0, 1], berth_sandbox::free_port()?).into();
    let args = ServerArgs { history_token_file: Some(tokens.clone()), history_listen, ..defaults() };
    let rig = Rig::start(&data, args).await?;
    rig.serve("a/lobby", 7777, 1).await?;
    let (relay, tab) = (Relay::to(history_listen).await, Tab::open_in("UTC", screen).await?);
    tab.visit(&format!("http://{}/#balancer=games-1", relay.address)).await?;

    tab.sees("h1", "A token is needed").await?;
    tab.press(&format!("wrong{ENTER}")).await?;
    tab.sees_in_view("[role=alert]", "refused this token").await?;
    tab.press(&format!("  s3cret {ENTER}")).await?;
    tab.sees(".bar", "a/lobby").await?;

    tab.eval("getSelection().selectAllChildren(document.querySelector('h1'))").await?;
    tab.sees_in_view("#banner", "Paused while text is selected").await?;
    assert_eq!(tab.eval("document.querySelector('#live').ariaPressed").await?, "false");
    rig.serve("a/arena", 7778, 2).await?;
    tab.eval("getSelection().removeAllRanges()").await?;
    tab.sees(".bar", "a/arena").await?;

    tab.eval("scrollTo(0, document.body.scrollHeight)").await?;
    relay.silence_open_connections();
    rig.serve("a/chat", 7779, 3).await?;
    tab.sees_in_view("#banner", "Cut off").await?;
    tab.screenshot(&format!("cut-off-{screen:?}")).await?;
    tab.sees(".bar", "a/chat").await?;
    tab.sees_in_view("#banner", "Live").await?;

    std::fs::write(&tokens, "rotated")?;
    tab.sees_in_view("[role=alert]", "has been revoked").await?;
    tab.press(&format!("rotated{ENTER}")).await?;
    tab.sees(".bar", "a/chat").await?;
    tab.close().await?;
    rig.stop().await
}

#[tokio::test]
async fn a_long_name_leaves_the_cause_in_view_and_a_later_owner_has_its_page() -> Result<()> {
    let (dir, start) = (tempfile::tempdir()?, now() - 10 * HOUR);
    let mut chronicle = Chronicle::begin(dir.path(), start)?;
    chronicle.desire([pool("games", 1, 5), service("a/early", "games", &[81], &[1])]);
    chronicle.now = start + 5 * HOUR;
    chronicle.desire([service("a/later", "games", &[80], &[1])]);
    chronicle.failure = Some(QUOTA);
    chronicle.desire([service(&format!("{}/{}", "n".repeat(30), "s".repeat(60)), "games", &[443], &[2])]);
    chronicle.close().await?;
    let (rig, tab) = (Rig::resume(dir.path(), defaults()).await?, Tab::open_in("UTC", Screen::Desktop).await?);

    tab.visit(&rig.url).await?;
    tab.sees_in_view(".problems code", QUOTA).await?;
    tab.visit(&format!("{}/#who=203.0.113.1:80&at={}", rig.url, rfc3339(start + HOUR)?)).await?;
    tab.sees("main a[href*='later']", "service/a/later").await?;
    tab.click("main a[href*='later']").await?;
    tab.sees(".ports", "203.0.113.1:80/TCP").await?;
    tab.close().await?;
    rig.stop().await
}

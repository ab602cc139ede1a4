//! Just enough WebDriver to use a page.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_sandbox::{Browser, Process, free_port, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const DOWN: &str = "\u{e015}";
pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Screen {
    Desktop,
    /// 390 pixels wide.
    Phone,
}

pub struct Tab {
    pub screen: Screen,
    client: reqwest::Client,
    url: String,
    _driver: Process,
    _profile: TempDir,
}

/// The driver's command, and the capabilities that keep its browser headless and off the network.
fn launch(browser: Browser, is_dark: bool) -> (Command, Value) {
    match browser {
        Browser::Chromium { browser, driver } => {
            let scheme = format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark));
            let mut args = vec![
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--disable-dev-shm-usage",
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--no-first-run",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                &scheme,
            ];
            args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
            (Command::new(driver), json!({"goog:chromeOptions": {"binary": browser, "args": args}}))
        }
        Browser::Firefox { browser, driver } => {
            let mut command = Command::new(driver);
            // Its libraries are beside it, and not on the system.
            command.envs(browser.ancestors().nth(3).map(|prefix| ("LD_LIBRARY_PATH", prefix.join("lib"))));
            command.arg("--websocket-port=0");
            let prefs = json!({
                "layout.css.prefers-color-scheme.content-override": u8::from(!is_dark),
                "network.dns.disabled": true,
                "network.proxy.type": 0,
            });
            (command, json!({"moz:firefoxOptions": {"binary": browser, "args": ["-headless"], "prefs": prefs}}))
        }
    }
}

impl Tab {
    pub async fn open(is_dark: bool) -> Result<Self> {
        Self::start(is_dark, "UTC").await
    }

    pub async fn open_in(zone: &str, screen: Screen) -> Result<Self> {
        let tab = Self { screen, ..Self::start(false, zone).await? };
        if screen == Screen::Phone {
            // A browser's own window cannot be made so narrow.
            let first = Self::send(tab.client.get(format!("{}/window", tab.url))).await?;
            tab.eval("void open('about:blank', 'phone', 'popup,width=390,height=760')").await?;
            let handles = Self::send(tab.client.get(format!("{}/window/handles", tab.url))).await?;
            let popup = handles.as_array().into_iter().flatten().find(|handle| **handle != first);
            tab.post("window", json!({"handle": popup.context("no popup")?})).await?;
            tab.waits_for("innerWidth === 390").await?;
        }
        Ok(tab)
    }

    async fn start(is_dark: bool, zone: &str) -> Result<Self> {
        let (profile, port) = (tempfile::tempdir()?, free_port()?);
        let (mut command, capabilities) = launch(tokio::task::spawn_blocking(Browser::find).await??, is_dark);
        command.arg(format!("--port={port}")).env("HOME", profile.path()).env("TMPDIR", profile.path()).env("TZ", zone);
        let driver = Process::spawn("the browser's driver", command, &profile.path().join("driver.log"))?;
        let (client, url) = (reqwest::Client::builder().no_proxy().build()?, format!("http://127.0.0.1:{port}"));
        driver.wait_for("WebDriver", async || Ok(client.get(format!("{url}/status")).send().await?)).await?;
        let mut tab = Self { screen: Screen::Desktop, client, url, _driver: driver, _profile: profile };
        let started = tab.post("session", json!({"capabilities": {"alwaysMatch": capabilities}})).await?;
        tab.url += &format!("/session/{}", started["sessionId"].as_str().context("the browser did not start")?);
        tab.post("window/rect", json!({"width": 1280, "height": 1000})).await?;
        Ok(tab)
    }

    async fn send(request: reqwest::RequestBuilder) -> Result<Value> {
        let response = request.send().await?;
        let (status, value) = (response.status(), response.json::<Value>().await?["value"].take());
        ensure!(status.is_success(), "the browser said: {}", value["message"]);
        Ok(value)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        Self::send(self.client.post(format!("{}/{path}", self.url)).json(&body)).await
    }

    pub async fn visit(&self, url: &str) -> Result<()> {
        self.post("url", json!({"url": url})).await.map(drop)
    }

    pub async fn back(&self) -> Result<()> {
        self.post("back", json!({})).await.map(drop)
    }

    pub async fn eval(&self, expression: &str) -> Result<Value> {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until something that matches `selector` shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) -> Result<()> {
        wait_for(&format!("{text:?} in {selector}"), async || {
            let shown = self
                .eval(&format!("[...document.querySelectorAll({selector:?})].map(e => e.innerText).join()"))
                .await?;
            let is_shown = shown.as_str().is_some_and(|shown| shown.contains(text));
            ensure!(is_shown, "the page says {}", self.eval("document.body.innerText").await?);
            Ok(())
        })
        .await
    }

    /// Waits until something that matches `selector` shows `text`, whole, with no need to scroll.
    pub async fn sees_in_view(&self, selector: &str, text: &str) -> Result<()> {
        self.waits_for(&format!(
            "[...document.querySelectorAll({selector:?})].some(e => {{
                const {{left, right, top, bottom}} = e.getBoundingClientRect();
                return e.innerText.includes({text:?}) && left >= 0 && right <= innerWidth && top > -1 && bottom <= innerHeight
            }})"
        ))
        .await
    }

    pub async fn waits_for(&self, condition: &str) -> Result<()> {
        wait_for(condition, async || {
            let holds = self.eval(condition).await? == true;
            ensure!(holds, "the page says {}", self.eval("document.body.innerText").await?);
            Ok(())
        })
        .await
    }

    /// Tries again if a redraw replaces the element in between.
    pub async fn click(&self, selector: &str) -> Result<()> {
        wait_for(selector, async || {
            let found = self.post("element", json!({"using": "css selector", "value": selector})).await?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).context("no element")?;
            self.post(&format!("element/{id}/click"), json!({})).await.map(drop)
        })
        .await
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    /// Saves `target/tmp/console-NAME.png`, for a person to look at.
    pub async fn screenshot(&self, name: &str) -> Result<()> {
        let image = Self::send(self.client.get(format!("{}/screenshot", self.url))).await?;
        let image = BASE64_STANDARD.decode(image.as_str().context("no image")?)?;
        Ok(std::fs::write(format!("{}/console-{name}.png", env!("CARGO_TARGET_TMPDIR")), image)?)
    }

    pub async fn close(self) -> Result<()> {
        Self::send(self.client.delete(&self.url)).await.map(drop)
    }
}

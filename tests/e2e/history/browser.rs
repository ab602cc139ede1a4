//! Just enough WebDriver to use a page.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_sandbox::{Browser, Process, free_port, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Tab {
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
        let (profile, port) = (tempfile::tempdir()?, free_port()?);
        let (mut command, capabilities) = launch(tokio::task::spawn_blocking(Browser::find).await??, is_dark);
        command
            .arg(format!("--port={port}"))
            .env("HOME", profile.path())
            .env("TMPDIR", profile.path())
            .env("TZ", "UTC");
        let driver = Process::spawn("the browser's driver", command, &profile.path().join("driver.log"))?;
        let (client, url) = (reqwest::Client::builder().no_proxy().build()?, format!("http://127.0.0.1:{port}"));
        driver.wait_for("WebDriver", async || Ok(client.get(format!("{url}/status")).send().await?)).await?;
        let mut tab = Self { client, url, _driver: driver, _profile: profile };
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

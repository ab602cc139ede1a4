//! The driver against a real nginx, called over HTTP and checked with traffic on loopback.

mod backends;
mod floods;
mod hostile;
mod http;
mod lifecycle;
mod peers;
mod protocol;
mod reloads;
mod stream;
mod udp;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_sandbox::{Subnet, Tools, wait_within};
use nix::sys::signal::Signal;
use nix::unistd::Uid;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::data_dir::DataDir;
use super::process::Process;
use super::{Args, Limits, serve};
use crate::hooks::server::{Server, ServerArgs};

const PATIENCE: Duration = Duration::from_secs(60);
const TOKEN: &str = "alice-token";

/// A driver with two balancers, whose callers are alice and bob.
struct Rig {
    args: Args,
    limits: Limits,
    dir: TempDir,
    subnet: Subnet,
    client: reqwest::Client,
    url: String,
    shutdown: CancellationToken,
    task: Option<JoinHandle<Result<()>>>,
}

impl Rig {
    async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    async fn start_with(adjust: impl FnOnce(&mut Args)) -> Self {
        Self::start_within(Limits::default(), adjust).await
    }

    async fn start_within(limits: Limits, adjust: impl FnOnce(&mut Args)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let subnet = Subnet::reserve().unwrap();
        let tokens = dir.path().join("tokens");
        fs::write(&tokens, format!("# callers\nalice {TOKEN}\nbob-token\n")).unwrap();
        let mut args = Args {
            server: ServerArgs {
                listen: ([127, 0, 0, 1], 0).into(),
                token_file: Some(tokens),
                allow_unauthenticated: false,
            },
            // Too long for a socket's path, and awkward to quote.
            data_dir: dir.path().join("it's \"data\"; $x ".repeat(8)),
            addresses: vec![subnet.balancer(0).into(), subnet.balancer(1).into()],
            nginx: Tools::find().unwrap().path("nginx"),
            certificate_dir: Some(dir.path().to_owned()),
            max_old_workers: 64,
        };
        adjust(&mut args);
        let client = peers::client().build().unwrap();
        let mut rig = Self {
            args,
            limits,
            dir,
            subnet,
            client,
            url: String::new(),
            shutdown: CancellationToken::new(),
            task: None,
        };
        rig.launch().await.unwrap();
        rig
    }

    async fn launch(&mut self) -> Result<()> {
        let server = Server::bind(&self.args.server).await?;
        self.url = format!("http://{}", server.address()?);
        self.shutdown = CancellationToken::new();
        let shutdown = self.shutdown.clone().cancelled_owned();
        self.task = Some(tokio::spawn(serve(server, self.args.clone(), self.limits.clone(), launch_relay, shutdown)));
        match self.client.get(format!("{}/healthz", self.url)).send().await {
            Ok(health) => {
                health.error_for_status()?;
                Ok(())
            }
            Err(_) => self.task.take().unwrap().await?,
        }
    }

    async fn stop(&mut self) {
        self.shutdown.cancel();
        self.task.take().unwrap().await.unwrap().unwrap();
    }

    /// Ends the driver without letting it clean up.
    async fn crash(&mut self) {
        let task = self.task.take().unwrap();
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    }

    fn file(&self, name: &str) -> PathBuf {
        self.args.data_dir.join(name)
    }

    /// Writes a state that a release saved, with this driver's balancer and `backend` filled in.
    fn save_state(&self, state: &str, backend: SocketAddr) {
        let state = state.trim().replace("BALANCER", &self.ip().to_string()).replace("BACKEND", &backend.to_string());
        let checksum = hex::encode(Sha256::digest(&state));
        fs::write(self.file("state.json"), format!(r#"{{"version":1,"sha256":"{checksum}","state":{state}}}"#))
            .unwrap();
    }

    fn master(&self) -> Option<Process> {
        Process::find(fs::read_to_string(self.file("nginx.pid")).ok()?.trim().parse().ok()?)
    }

    fn ip(&self) -> IpAddr {
        self.args.addresses[0]
    }

    fn at(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip(), port)
    }

    fn post(&self, hook: &str) -> reqwest::RequestBuilder {
        self.client.post(format!("{}/{hook}", self.url))
    }

    async fn call_as(&self, token: &str, hook: &str, request: Value) -> Value {
        let response = self.post(hook).bearer_auth(token).json(&request).send().await.unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    async fn call(&self, hook: &str, request: Value) -> Value {
        self.call_as(TOKEN, hook, request).await
    }

    async fn succeed(&self, hook: &str, request: Value) -> Value {
        let reply = self.call(hook, request).await;
        assert_eq!(reply["status"], "Succ", "{hook}: {reply}");
        reply
    }

    /// A request to create a listener on the first balancer, under a new `recordID`.
    fn creation(&self, protocol: &str, port: u16, attributes: Value) -> Value {
        let spec = json!({
            "id": self.ip(), "listenerProtocol": protocol, "listenerPort": port.to_string(),
        });
        let record_id = uuid::Uuid::new_v4().to_string();
        json!({"recordID": record_id, "lbSpec": spec, "attributes": attributes})
    }

    async fn create(&self, request: Value) -> Value {
        self.succeed("createLoadBalancer", request).await["lbInfo"].take()
    }

    /// Creates a listener with one backend, and returns its `lbInfo`.
    async fn listen(&self, protocol: &str, port: u16, backend: SocketAddr) -> Value {
        let info = self.create(self.creation(protocol, port, Value::Null)).await;
        self.register(&info, backend, 10).await;
        info
    }

    async fn configure(&self, info: &Value, attributes: Value) {
        self.succeed("ensureLoadBalancer", json!({"lbInfo": info, "attributes": attributes})).await;
    }

    async fn register(&self, info: &Value, backend: SocketAddr, weight: u32) {
        let parameters = json!({"weight": weight.to_string()});
        let request = json!({"lbInfo": info, "backendAddr": backend, "parameters": parameters});
        self.succeed("ensureBackend", request).await;
    }

    async fn deregister(&self, info: &Value, backend: SocketAddr) {
        self.succeed("deregisterBackend", json!({"lbInfo": info, "backendAddr": backend})).await;
    }

    async fn listeners(&self) -> Value {
        self.succeed("listLoadBalancer", json!({"lbInfo": {"id": self.ip()}})).await["listeners"].take()
    }

    async fn metric(&self, name: &str) -> u64 {
        let response = self.client.get(format!("{}/metrics", self.url)).send().await.unwrap();
        let text = response.text().await.unwrap();
        let prefix = format!("berth_nginx_{name} ");
        assert!(name.contains('{') || text.contains(&prefix), "no metric is named {name}");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0, |value| value.parse().unwrap())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
        if let Some(master) = self.master() {
            let workers: Vec<_> = master.children().collect();
            [master].iter().chain(&workers).for_each(|process| process.signal(Signal::SIGKILL));
        }
    }
}

/// This program is not `berth`, so the relay is a task of the test. `tests/e2e/udp_relay.rs` has the process.
fn launch_relay(dir: &DataDir) -> Result<()> {
    tokio::spawn(super::udp::serve(UnixListener::bind(dir.relay_socket())?, Uid::effective()));
    Ok(())
}

#[track_caller]
fn assert_fails(reply: &Value, cause: &str) {
    let message = reply["msg"].as_str().unwrap_or_default();
    assert!(reply["status"] == "Fail" && message.contains(cause), "wanted {cause:?} in {reply}");
}

/// `request` with the fields of `extra`.
fn with(request: &Value, extra: Value) -> Value {
    let mut merged = request.clone();
    merged.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    merged
}

async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let check = async || {
        ensure!(check().await, "not yet");
        Ok(())
    };
    wait_within(PATIENCE, what, check).await.unwrap();
}

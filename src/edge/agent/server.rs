//! What the agent tells the kubelet, the controller, Prometheus and the other agents.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::contract::{APPLIED_ROUTE, Applied, digest};
use super::metrics;
use super::objects::PortName;
use super::ports::Port;

/// The follower takes a turn each second, unless something holds it up.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// After this long, only a restart may help.
const HOPELESS_TURN: Duration = Duration::from_secs(120);
/// A watch that fails does so again within this time.
const WATCH_DOUBT: Duration = Duration::from_secs(6);

/// What the kernel has, as the follower last left it.
#[derive(Default)]
pub struct Report {
    state: Mutex<Reported>,
    /// Held while the counters are read, which takes a process.
    scraping: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Reported {
    last_turn: Option<Instant>,
    failure: Option<String>,
    /// The first and the last of the watches' failures in a row.
    watch_failed: Option<(Instant, Instant)>,
    table: Option<&'static str>,
    ports: BTreeMap<PortName, Arc<Port>>,
    does_tunnel_work: bool,
    unreachable_peers: usize,
}

impl Report {
    pub fn replace_ports<'a>(&self, ports: impl Iterator<Item = &'a Arc<Port>>) {
        self.state.lock().ports = ports.map(|port| (port.name.clone(), port.clone())).collect();
    }

    pub fn succeed(
        &self,
        table: &'static str,
        changed: &[(PortName, Option<Arc<Port>>)],
        does_tunnel_work: bool,
        unreachable_peers: usize,
    ) {
        let mut state = self.state.lock();
        for (name, port) in changed {
            state.ports.remove(name);
            state.ports.extend(port.clone().map(|port| (name.clone(), port)));
        }
        let (ports, watch_failed) = (std::mem::take(&mut state.ports), state.watch_failed);
        let (last_turn, table) = (Some(Instant::now()), Some(table));
        *state = Reported { last_turn, failure: None, watch_failed, table, ports, does_tunnel_work, unreachable_peers };
    }

    pub fn fail(&self, cause: String) {
        let mut state = self.state.lock();
        state.last_turn = Some(Instant::now());
        state.failure = Some(cause);
    }

    pub fn note_failed_watch(&self) {
        let mut state = self.state.lock();
        state.watch_failed = Some((state.failing_since().unwrap_or_else(Instant::now), Instant::now()));
    }

    pub fn has_applied(&self) -> bool {
        self.state.lock().table.is_some()
    }
}

impl Reported {
    fn check_rules(&self) -> Result<(), String> {
        match (&self.failure, self.last_turn) {
            (Some(cause), _) => Err(cause.clone()),
            (None, None) => Err("it has yet to read the cluster and apply its rules".into()),
            (None, Some(turn)) if turn.elapsed() > LONGEST_TURN => Err("a change of the kernel does not end".into()),
            (None, Some(_)) => Ok(()),
        }
    }

    fn check_ready(&self) -> Result<(), String> {
        self.check_rules()?;
        if self.failing_since().is_some_and(|first| first.elapsed() > WATCH_DOUBT) {
            return Err("it cannot watch the cluster, so its rules may be old".into());
        }
        if self.does_tunnel_work {
            Ok(())
        } else {
            Err("no other node answers through the tunnel; check that nodes can reach each other's tunnel port".into())
        }
    }

    fn is_current(&self) -> bool {
        self.check_rules().is_ok() && self.failing_since().is_none()
    }

    fn failing_since(&self) -> Option<Instant> {
        self.watch_failed.filter(|(_, last)| last.elapsed() <= WATCH_DOUBT).map(|(first, _)| first)
    }
}

type Answer<T> = Result<T, (StatusCode, String)>;

fn unavailable(cause: String) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, cause + "\n")
}

pub async fn serve(listener: TcpListener, report: Arc<Report>) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .route(&format!("{APPLIED_ROUTE}/{{service}}"), get(applied));
    Ok(axum::serve(listener, routes.with_state(report)).await?)
}

async fn health(State(report): State<Arc<Report>>) -> Answer<&'static str> {
    let is_stuck = report.state.lock().last_turn.is_some_and(|turn| turn.elapsed() > HOPELESS_TURN);
    if is_stuck { Err(unavailable("it is stuck".into())) } else { Ok("ok\n") }
}

async fn readiness(State(report): State<Arc<Report>>) -> Answer<&'static str> {
    report.state.lock().check_ready().map(|()| "ok\n").map_err(unavailable)
}

async fn applied(State(report): State<Arc<Report>>, Path(service): Path<String>) -> Answer<Json<Applied>> {
    let state = report.state.lock();
    state.check_rules().map_err(unavailable)?;
    let first = PortName { service: service.as_str().into(), ..PortName::default() };
    let own = state.ports.range(first..).map(|(_, port)| port).take_while(|port| *port.name.service == service);
    let open = own.filter(|port| port.is_carried() && !port.backends.is_empty());
    Ok(Json(open.map(|port| (port.name.port.to_string(), digest(&port.ranges))).collect()))
}

async fn scrape(State(report): State<Arc<Report>>) -> Answer<String> {
    let _only_one = report.scraping.lock().await;
    let snapshot = {
        let state = report.state.lock();
        metrics::Snapshot {
            table: state.table.filter(|_| state.failure.is_none()),
            ports: state.ports.values().filter(|port| port.is_carried()).cloned().collect(),
            is_ready: state.check_ready().is_ok(),
            unreachable_peers: state.unreachable_peers,
        }
    };
    snapshot.encode().await.map_err(|error| unavailable(format!("{error:#}")))
}

pub async fn answer_probes(address: SocketAddr, report: Arc<Report>) -> Result<AbortOnDropHandle<()>> {
    let mut listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let (mut stream, _) = axum::serve::Listener::accept(&mut listener).await;
            if report.state.lock().is_current() {
                // A peer that has given up asks again.
                let _ = stream.write_u8(1).await;
            }
        }
    })))
}

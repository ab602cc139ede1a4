//! Starts, adopts and stops the relay, and tells it what to serve.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Routes;
use super::wire::{self, DEADLINE, Order, Report};
use crate::edge::nginx::data_dir::{DataDir, ERROR_LOG};
use crate::edge::nginx::error_log;
use crate::edge::nginx::metrics::{Metrics, PortLabels};
use crate::edge::nginx::place::Protocol;
use crate::edge::nginx::process::{self, Process};

const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// Starts a relay that will take orders in this directory.
pub type Launch = fn(&DataDir) -> Result<()>;

/// The relay, as the driver sees it. It runs from the first UDP port on.
pub struct Relay {
    dir: Arc<DataDir>,
    launch: Launch,
    metrics: Metrics,
    /// `None` while that is not known, as after an adoption.
    served: Option<Routes>,
}

impl Relay {
    pub fn new(dir: Arc<DataDir>, launch: Launch, metrics: Metrics) -> Self {
        Self { dir, launch, metrics, served: None }
    }

    /// The addresses that it has bound. A relay that has died or hangs has none.
    pub async fn ports(&mut self) -> Result<BTreeSet<SocketAddr>> {
        Ok(self.order(&Order::Report).await?.map(|report| report.ports).unwrap_or_default())
    }

    /// Returns once `routes` hold for every datagram, and starts the relay for that if need be.
    pub async fn serve(&mut self, routes: &Routes) -> Result<()> {
        if self.served.as_ref() == Some(routes) {
            return Ok(());
        }
        self.served = None;
        let order = Order::Serve(routes.clone());
        let report = match self.order(&order).await? {
            Some(report) => report,
            None if routes.0.is_empty() => return Ok(()),
            None => self.start(&order).await?,
        };
        if let Some(failure) = report.failure {
            bail!(failure);
        }
        self.served = Some(routes.clone());
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.order(&Order::Stop).await.map(drop)
    }

    async fn start(&mut self, first_order: &Order) -> Result<Report> {
        self.dir.remove_dead_sockets()?;
        (self.launch)(&self.dir).context("cannot start the UDP relay")?;
        let launched = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            if let Some(report) = self.order(first_order).await? {
                info!("started the UDP relay");
                return Ok(report);
            }
            let log = self.dir.path().join(ERROR_LOG);
            ensure!(launched.elapsed() < DEADLINE, "the UDP relay did not start; see {}", log.display());
        }
    }

    /// `None` if no relay runs. One that gives no report is ended, so that another can have its ports.
    async fn order(&mut self, order: &Order) -> Result<Option<Report>> {
        let Ok(mut connection) = UnixStream::connect(self.dir.relay_socket()).await else {
            self.served = None;
            return Ok(None);
        };
        match exchange(&mut connection, order).await {
            Ok(report) => {
                self.count_refusals(&report);
                Ok(Some(report))
            }
            Err(error) => {
                warn!("ending the UDP relay, which gave no report: {error:#}");
                self.served = None;
                process::end(&BTreeSet::from_iter(other_process(&connection))).await?;
                Ok(None)
            }
        }
    }

    fn count_refusals(&self, report: &Report) {
        for (port, count) in &report.refusals {
            let protocol = Protocol::Udp.to_string();
            let labels = PortLabels { protocol, address: port.ip().to_string(), port: port.port().to_string() };
            self.metrics.refused.get_or_create(&labels).inc_by(*count);
        }
    }
}

/// Runs this very program again, even if an upgrade has replaced its file. It shares no pipe with this process.
pub fn launch_process(dir: &DataDir) -> Result<()> {
    // tokio reaps a child whose handle is dropped.
    Command::new("/proc/self/exe")
        .arg0("berth")
        .args(["driver", "udp-relay"])
        .current_dir(dir.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(error_log::open(&dir.path().join(ERROR_LOG))?)
        .spawn()?;
    Ok(())
}

async fn exchange(connection: &mut UnixStream, order: &Order) -> Result<Report> {
    timeout(DEADLINE, wire::send(connection, order)).await??;
    timeout(DEADLINE, wire::receive(connection)).await?
}

/// The kernel's word on which process is at the other end, unless that is this one.
fn other_process(connection: &UnixStream) -> Option<Process> {
    let pid = connection.peer_cred().ok()?.pid()?;
    if pid.unsigned_abs() == std::process::id() { None } else { Process::find(pid) }
}

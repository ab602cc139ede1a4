//! Starts, adopts, reloads and stops nginx.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::time::sleep;
use tracing::{info, warn};

use super::config::Config;
use super::data_dir::{CONFIG_FILE, DataDir, ERROR_LOG, PROBE_SOCKET};
use super::error_log::{self, ErrorLog};
use super::installation::Installation;
use super::metrics::Metrics;
use super::probe::Probe;
use super::process::{Process, tcp_sockets};

const POLL_INTERVAL: Duration = Duration::from_millis(3);
const LOAD_DEADLINE: Duration = Duration::from_secs(30);
const STOP_DEADLINE: Duration = Duration::from_secs(3);

/// nginx refused a configuration. If it was running, it still serves the one before.
#[derive(Debug, thiserror::Error)]
#[error("nginx refused the configuration: {0}")]
pub struct Refused(String);

pub struct Supervisor {
    pub installation: Installation,
    dir: Arc<DataDir>,
    metrics: Metrics,
    master: Option<Process>,
    /// The accepting worker and the old ones. They outlive a master that is killed.
    workers: BTreeSet<Process>,
    /// The digest of the configuration on disk.
    installed: Option<String>,
}

impl Supervisor {
    /// Adopts the nginx that an earlier driver left serving from `dir`, if there is one.
    pub async fn new(installation: Installation, dir: Arc<DataDir>, metrics: Metrics) -> Result<Self> {
        // A pid file can be stale. The process that listens in this directory cannot be.
        let master = Probe::send(&dir.probe_socket()).await?.and_then(|probe| {
            let parent = Process::find(probe.worker_pid)?.parent_pid()?;
            Process::find(probe.master_pid().filter(|&pid| pid == parent)?)
        });
        if let Some(master) = master {
            info!(pid = master.pid, "adopted a running nginx");
        }
        let workers = master.into_iter().flat_map(Process::children).collect();
        Ok(Self { installation, dir, metrics, master, workers, installed: None })
    }

    pub fn is_running(&self) -> bool {
        self.master.is_some_and(Process::is_alive)
    }

    /// Returns once every new connection is served by `config`, reloading only if it must.
    pub async fn serve(&mut self, config: &Config) -> Result<()> {
        if self.installed.as_ref() != Some(&config.digest) {
            self.installed = None;
            self.dir.install(config).await?;
            self.installed = Some(config.digest.clone());
        }
        let follow_log = || ErrorLog::follow(&self.dir.path().join(ERROR_LOG));
        let Some(master) = self.master else {
            let log = follow_log()?;
            let master = self.spawn()?;
            return self.await_worker(master, config, None, log).await;
        };
        let current = Probe::send(&self.dir.probe_socket()).await?;
        let current = current.context("nginx is not running")?;
        self.workers.extend(Process::find(current.worker_pid));
        if current.digest == config.digest {
            return Ok(());
        }
        let log = follow_log()?;
        master.signal(Signal::SIGHUP);
        self.metrics.reloads.inc();
        self.await_worker(master, config, Some(current), log).await
    }

    /// Ends the master and every worker, also those that a dead master left holding ports.
    pub async fn stop(&mut self) -> Result<()> {
        let master = self.master.take().filter(|master| master.is_alive());
        let mut processes = std::mem::take(&mut self.workers);
        processes.extend(master.into_iter().flat_map(Process::children).chain(master));
        end(&processes).await?;
        while let Some(probe) = Probe::send(&self.dir.probe_socket()).await? {
            let orphan = Process::find(probe.worker_pid);
            end(&[orphan.context("an nginx out of reach uses the data directory")?].into()).await?;
        }
        Ok(())
    }

    /// Bounds the error log and the number of old workers.
    pub fn tidy(&mut self, max_old_workers: usize) {
        if let Err(error) = error_log::rotate(&self.dir.path().join(ERROR_LOG)) {
            warn!("{error:#}");
        }
        self.workers.retain(|worker| worker.is_alive());
        let mut old: Vec<_> = self.workers.iter().copied().collect();
        old.pop();
        if old.len() > max_old_workers {
            // A worker that only waits for UDP sessions to expire goes first: it serves no one.
            let sockets = tcp_sockets();
            let idle: Vec<_> = old.extract_if(.., |worker| !worker.may_hold(&sockets)).collect();
            let evicted: Vec<_> = old.drain(..old.len().saturating_sub(max_old_workers)).collect();
            for worker in &evicted {
                warn!(pid = worker.pid, "too many old workers: closing the oldest's connections");
                self.metrics.evictions.inc();
            }
            for worker in idle.iter().chain(&evicted) {
                worker.signal(Signal::SIGTERM);
                self.workers.remove(worker);
            }
        }
        self.metrics.old_workers.set(old.len() as i64);
    }

    /// nginx stays in this process group, but shares no pipe that would tie it to this process.
    fn spawn(&mut self) -> Result<Process> {
        let dir = self.dir.path();
        if fs::exists(dir.join(PROBE_SOCKET))? {
            fs::remove_file(dir.join(PROBE_SOCKET))?;
        }
        // tokio reaps a child whose handle is dropped.
        let child = Command::new(&self.installation.program)
            .args(["-e", ERROR_LOG, "-c", CONFIG_FILE, "-p"])
            .arg(dir)
            .current_dir(dir)
            .env_remove("NGINX")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(error_log::open(&dir.join(ERROR_LOG))?)
            .spawn()
            .context("cannot start nginx")?;
        self.metrics.starts.inc();
        self.master = child.id().and_then(|pid| Process::find(pid.try_into().ok()?));
        let master = self.master.with_context(|| self.exit_message())?;
        info!(pid = master.pid, "started nginx");
        Ok(master)
    }

    /// Waits until the worker behind `old` has stopped accepting and one with `config` answers.
    async fn await_worker(
        &mut self,
        master: Process,
        config: &Config,
        old: Option<Probe>,
        mut log: ErrorLog,
    ) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < LOAD_DEADLINE {
            sleep(POLL_INTERVAL).await;
            let is_alive = master.is_alive();
            if let Some(cause) = log.refusal(master.pid) {
                bail!(Refused(cause));
            }
            ensure!(is_alive, self.exit_message());
            if !old.as_ref().is_some_and(Probe::worker_is_accepting)
                && let Some(probe) = Probe::send(&self.dir.probe_socket()).await?
                && probe.digest == config.digest
            {
                self.workers.extend(Process::find(probe.worker_pid));
                return Ok(());
            }
        }
        bail!("nginx did not load the configuration within {LOAD_DEADLINE:?}")
    }

    fn exit_message(&self) -> String {
        format!("nginx exited; see {}", self.dir.path().join(ERROR_LOG).display())
    }
}

async fn end(processes: &BTreeSet<Process>) -> Result<()> {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        processes.iter().for_each(|process| process.signal(signal));
        let signalled = Instant::now();
        while signalled.elapsed() < STOP_DEADLINE {
            if !processes.iter().any(|process| process.is_alive()) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    bail!("nginx does not stop")
}

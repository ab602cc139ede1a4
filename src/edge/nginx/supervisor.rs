//! Starts, adopts, reloads and stops nginx, and gives each worker its resolver.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::config::Config;
use super::data_dir::{CONFIG_FILE, DataDir, ERROR_LOG, REFUSAL_LOG};
use super::error_log::{self, ErrorLog};
use super::installation::Installation;
use super::metrics::Metrics;
use super::old_workers::OldWorkers;
use super::place::Socket;
use super::probe::Probe;
use super::process::{Process, end};
use super::refusals;
use super::resolver::{Resolver, notes};
use super::upstreams::Upstreams;

const POLL_INTERVAL: Duration = Duration::from_millis(3);
const LOAD_DEADLINE: Duration = Duration::from_secs(30);

/// nginx refused a configuration. If it was running, it still serves the one before.
#[derive(Debug, thiserror::Error)]
#[error("nginx refused the configuration: {0}")]
pub struct Refused(String);

pub struct Supervisor {
    pub installation: Installation,
    pub old_workers: OldWorkers,
    dir: Arc<DataDir>,
    upstreams: watch::Receiver<Upstreams>,
    metrics: Metrics,
    master: Option<Process>,
    /// The worker that accepts connections. Like the old ones, it outlives a master that is killed.
    worker: Option<Process>,
    resolver: Option<Resolver>,
    /// Those of the workers that an earlier driver replaced.
    inherited_resolvers: Vec<Resolver>,
    /// The digest of the configuration on disk.
    installed: Option<String>,
}

impl Supervisor {
    /// Adopts the nginx that an earlier driver left serving from `dir`, if there is one.
    pub async fn new(
        installation: Installation,
        dir: Arc<DataDir>,
        upstreams: watch::Receiver<Upstreams>,
        max_old_workers: usize,
        metrics: Metrics,
    ) -> Result<Self> {
        // A pid file can be stale. The process that listens in this directory cannot be.
        let probe = Probe::send(&dir.probe_socket()).await?;
        let worker = probe.as_ref().and_then(|probe| Process::find(probe.worker_pid));
        let parent_pid = worker.and_then(Process::parent_pid);
        let resolver_port = probe.as_ref().and_then(|probe| probe.resolver_port);
        let master_pid = probe.and_then(|probe| probe.master_pid()).filter(|&pid| Some(pid) == parent_pid);
        let master = master_pid.and_then(Process::find);
        let mut old_workers = OldWorkers::new(max_old_workers, metrics.clone());
        let mut inherited_resolvers = Vec::new();
        if let Some(master) = master {
            info!(pid = master.pid, "adopted a running nginx");
            for old in master.children().filter(|child| Some(*child) != worker) {
                old_workers.add(old, None, BTreeSet::new());
            }
            inherited_resolvers = resume_resolvers(&dir, &upstreams)?;
        }
        let resolver = inherited_resolvers.extract_if(.., |resolver| Some(resolver.port) == resolver_port).next();
        inherited_resolvers.iter().for_each(Resolver::wind_down);
        Ok(Self {
            installation,
            old_workers,
            dir,
            upstreams,
            metrics,
            master,
            worker,
            resolver,
            inherited_resolvers,
            installed: None,
        })
    }

    pub fn is_running(&self) -> bool {
        self.master.is_some_and(Process::is_alive)
    }

    /// Whether the worker that runs `config` has this revision of an upstream's backends, or a later one.
    pub fn serves(&self, config: &Config, upstream: &str, revision: u64) -> bool {
        let has_revision = |resolver: &Resolver| resolver.served_revision(upstream) >= revision;
        !config.resolved.contains(upstream) || self.resolver.as_ref().is_some_and(has_revision)
    }

    /// Completes when `serves` may have become true for another upstream.
    pub async fn backend_progress(&mut self) {
        match &mut self.resolver {
            Some(resolver) => resolver.progress().await,
            None => std::future::pending().await,
        }
    }

    /// Returns once every new connection is served by `config`, reloading only if it must.
    pub async fn serve(&mut self, config: &Config, causes: BTreeSet<Socket>) -> Result<()> {
        let probe = self.probe().await;
        let Some(port) = probe.and_then(|probe| self.resolver_port_if_sound(&probe, config)) else {
            return self.reload(config, causes).await;
        };
        if self.resolver.as_ref().is_none_or(|resolver| resolver.port != port || !resolver.is_running()) {
            match self.start_resolver(port, config) {
                Ok(resolver) => self.resolver = Some(resolver),
                Err(_) => return self.reload(config, causes).await,
            }
        }
        if self.installed.as_ref() != Some(&config.digest) {
            self.install(config, port).await?;
        }
        Ok(())
    }

    /// Has a new worker serve `config`, and starts nginx for that if need be.
    pub async fn reload(&mut self, config: &Config, causes: BTreeSet<Socket>) -> Result<()> {
        self.forget_ended_resolvers()?;
        let resolver = self.start_resolver(0, config)?;
        self.install(config, resolver.port).await?;
        let log = ErrorLog::follow(&self.dir.path().join(ERROR_LOG))?;
        let before = self.probe().await;
        let master = match self.master {
            Some(master) => {
                master.signal(Signal::SIGHUP);
                self.metrics.reloads.inc();
                master
            }
            None => self.spawn()?,
        };
        let loaded = self.await_worker(master, resolver.port, before, log).await;
        if loaded.is_err() {
            self.dir.remove_dead_sockets()?;
        }
        let old_worker = std::mem::replace(&mut self.worker, Process::find(loaded?.worker_pid));
        let mut old_resolver = self.resolver.replace(resolver);
        for replaced in master.children().filter(|child| Some(*child) != self.worker) {
            let its_resolver = if Some(replaced) == old_worker { old_resolver.take() } else { None };
            self.old_workers.add(replaced, its_resolver, causes.clone());
        }
        Ok(())
    }

    /// Ends the master and every worker, also those that a dead master left holding ports.
    pub async fn stop(&mut self) -> Result<()> {
        let master = self.master.take().filter(|master| master.is_alive());
        let mut processes: BTreeSet<_> = self.old_workers.take_all().chain(self.worker.take()).collect();
        processes.extend(master.into_iter().flat_map(Process::children).chain(master));
        end(&processes).await?;
        self.resolver = None;
        while let Some(probe) = Probe::send(&self.dir.probe_socket()).await? {
            let orphan = Process::find(probe.worker_pid);
            end(&[orphan.context("an nginx out of reach uses the data directory")?].into()).await?;
        }
        Ok(())
    }

    /// Bounds nginx's logs and the number of old workers.
    pub fn tidy(&mut self) {
        if let Err(error) = error_log::rotate(&self.dir.path().join(ERROR_LOG)) {
            warn!("{error:#}");
        }
        if let Err(error) = refusals::count(&self.dir.path().join(REFUSAL_LOG), &self.metrics) {
            warn!("cannot read {REFUSAL_LOG}: {error}");
        }
        self.old_workers.tidy();
    }

    /// `None` also from a worker that hangs or has no slot left, which a reload replaces.
    async fn probe(&self) -> Option<Probe> {
        self.master?;
        Probe::send(&self.dir.probe_socket()).await.ok().flatten()
    }

    /// A worker that nginx put in a crashed one's place is not sound: it still counts that one's connections.
    fn resolver_port_if_sound(&self, probe: &Probe, config: &Config) -> Option<u16> {
        let is_expected = self.worker.is_some_and(|worker| worker.pid == probe.worker_pid);
        if is_expected && probe.digest == config.digest { probe.resolver_port } else { None }
    }

    fn start_resolver(&self, port: u16, config: &Config) -> Result<Resolver> {
        Resolver::start(port, config.resolved.clone(), self.upstreams.clone(), &self.dir)
    }

    fn forget_ended_resolvers(&mut self) -> Result<()> {
        self.inherited_resolvers.retain(Resolver::is_running);
        let all = self.resolver.iter().chain(&self.inherited_resolvers).chain(self.old_workers.resolvers());
        let ports = all.filter(|resolver| resolver.is_running()).map(|resolver| resolver.port).collect();
        notes::keep_only(&self.dir, &ports).context("cannot remove the notes of nginx's old resolvers")
    }

    async fn install(&mut self, config: &Config, resolver_port: u16) -> Result<()> {
        self.installed = None;
        self.dir.install(config.text(resolver_port), &config.certificates).await?;
        self.installed = Some(config.digest.clone());
        Ok(())
    }

    /// nginx stays in this process group, but shares no pipe that would tie it to this process.
    fn spawn(&mut self) -> Result<Process> {
        self.dir.remove_dead_sockets()?;
        let dir = self.dir.path();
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

    /// Waits until the worker behind `old` has stopped accepting, and the one with this resolver answers.
    async fn await_worker(
        &self,
        master: Process,
        resolver_port: u16,
        old: Option<Probe>,
        mut log: ErrorLog,
    ) -> Result<Probe> {
        let started = Instant::now();
        while started.elapsed() < LOAD_DEADLINE {
            sleep(POLL_INTERVAL).await;
            let is_alive = master.is_alive();
            if let Some(cause) = log.refusal(master.pid) {
                bail!(Refused(cause));
            }
            ensure!(is_alive, self.exit_message());
            if !old.as_ref().is_some_and(Probe::worker_is_accepting)
                && let Some(probe) = self.probe().await
                && probe.resolver_port == Some(resolver_port)
            {
                return Ok(probe);
            }
        }
        bail!("nginx did not load the configuration within {LOAD_DEADLINE:?}")
    }

    fn exit_message(&self) -> String {
        format!("nginx exited; see {}", self.dir.path().join(ERROR_LOG).display())
    }
}

/// Answers again on the ports of an earlier driver's resolvers.
fn resume_resolvers(dir: &DataDir, upstreams: &watch::Receiver<Upstreams>) -> Result<Vec<Resolver>> {
    let notes = notes::read_all(dir).context("cannot read the notes of nginx's resolvers")?;
    let started = notes.into_iter().map(|note| Resolver::start(note.port, note.names.into(), upstreams.clone(), dir));
    Ok(started.filter_map(|resolver| resolver.inspect_err(|error| warn!("{error:#}")).ok()).collect())
}

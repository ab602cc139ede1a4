//! The one task that changes the state, and keeps nginx serving it.
//!
//! A change is served first, then saved, then answered. After a crash in between nobody has heard
//! of it, and the next start takes nginx back to what was saved.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Args;
use super::config::Config;
use super::data_dir::DataDir;
use super::installation::Installation;
use super::metrics::Metrics;
use super::place::{Socket, is_unicast};
use super::state::{Applied, Change, State};
use super::supervisor::{Refused, Supervisor};
use crate::drivers::webhook::server::Map;

const MAX_BATCH: usize = 1024;
/// A burst has ended when no change came for this long, or when it has lasted `MAX_BURST`.
const BURST_GAP: Duration = Duration::from_millis(12);
const MAX_BURST: Duration = Duration::from_millis(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Engine {
    dir: Arc<DataDir>,
    nginx: Supervisor,
    jobs: mpsc::Receiver<Job>,
    /// What is saved.
    state: watch::Sender<Arc<State>>,
    /// The rendering of `state`.
    config: Config,
    metrics: Metrics,
    max_old_workers: usize,
}

pub struct EngineHandle {
    jobs: mpsc::Sender<Job>,
    state: watch::Receiver<Arc<State>>,
    pub metrics: Metrics,
}

struct Job {
    change: Change,
    dry_run: bool,
    reply: oneshot::Sender<Result<Map>>,
}

impl EngineHandle {
    /// Returns once the change is served and saved, with the `lbInfo` of what it created.
    pub async fn submit(&self, change: Change, dry_run: bool) -> Result<Map> {
        const STOPPING: &str = "the driver is stopping";
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job { change, dry_run, reply }).await.ok().context(STOPPING)?;
        outcome.await.context(STOPPING)?
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }
}

impl Engine {
    /// Returns once nginx serves the saved state.
    pub async fn start(args: &Args) -> Result<(Self, EngineHandle)> {
        let dir = Arc::new(DataDir::lock(&args.data_dir).await?);
        let state = dir.load()?;
        check_addresses(args, &state)?;
        let installation = Installation::inspect(&args.nginx).await?;
        let config = Config::render(&state, &installation);
        let metrics = Metrics::default();
        let nginx = Supervisor::new(installation, dir.clone(), metrics.clone()).await?;
        let (sender, jobs) = mpsc::channel(MAX_BATCH);
        let (state, view) = watch::channel(Arc::new(state));
        let handle = EngineHandle { jobs: sender, state: view, metrics: metrics.clone() };
        let max_old_workers = args.max_old_workers;
        let mut engine = Self { dir, nginx, jobs, state, config, metrics, max_old_workers };
        engine.restore().await?;
        Ok((engine, handle))
    }

    /// Works until `closed`, then stops nginx.
    pub async fn run(mut self, closed: &CancellationToken) -> Result<()> {
        let mut pause = CHECK_INTERVAL;
        loop {
            let first = tokio::select! {
                biased;
                () = closed.cancelled() => return self.nginx.stop().await,
                Some(job) = self.jobs.recv() => Some(job),
                () = sleep(pause) => None,
            };
            let batch = self.gather(first).await;
            pause = CHECK_INTERVAL;
            match self.restore().await {
                Ok(()) => self.settle(batch).await,
                Err(error) => {
                    warn!("nginx does not serve the saved state: {error:#}");
                    pause = RETRY_INTERVAL;
                    fail(batch, &error);
                }
            }
            self.nginx.tidy(self.max_old_workers);
        }
    }

    async fn gather(&mut self, first: Option<Job>) -> Vec<Job> {
        let mut batch = Vec::from_iter(first);
        let latest = Instant::now() + MAX_BURST;
        while (1..MAX_BATCH).contains(&batch.len()) {
            let deadline = latest.min(Instant::now() + BURST_GAP);
            let Ok(Some(job)) = timeout_at(deadline, self.jobs.recv()).await else { break };
            batch.push(job);
        }
        batch
    }

    /// Makes nginx serve the saved state, as far as its ports can be bound.
    async fn restore(&mut self) -> Result<()> {
        let restored = self.rebind_and_serve().await;
        self.metrics.up.set(restored.is_ok().into());
        self.metrics.unbound.set(self.saved().unbound.len() as i64);
        restored
    }

    async fn rebind_and_serve(&mut self) -> Result<()> {
        let saved = self.saved();
        let mut unbound = saved.unbound.clone();
        if !self.nginx.is_running() {
            self.metrics.up.set(0);
            self.nginx.stop().await?;
            unbound = saved.sockets();
        } else if !unbound.is_empty() {
            unbound = &unbound & &saved.sockets();
        }
        unbound.retain(|socket| socket.try_bind().is_err());
        if unbound == saved.unbound {
            return self.nginx.serve(&self.config).await;
        }
        for socket in unbound.difference(&saved.unbound) {
            warn!("cannot bind {socket}; serving the other listeners until that changes");
        }
        self.commit(State { unbound, ..State::clone(&saved) }).await
    }

    /// Commits a batch with one reload. If nginx refuses it, halving finds the change to blame.
    async fn settle(&mut self, batch: Vec<Job>) {
        let mut batches = vec![batch];
        while let Some(mut batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            let (draft, outcomes) = self.draft(&batch);
            let changes = outcomes.iter().flatten().filter(|applied| applied.changed).count();
            match if changes == 0 { Ok(()) } else { self.commit(draft).await } {
                Ok(()) => {
                    self.metrics.changes.inc_by(changes as u64);
                    for (job, outcome) in batch.into_iter().zip(outcomes) {
                        job.answer(outcome.map(|applied| applied.lb_info));
                    }
                }
                Err(error) if error.is::<Refused>() && batch.len() > 1 => {
                    let later = batch.split_off(batch.len() / 2);
                    batches.extend([later, batch]);
                }
                Err(error) => fail(batch, &error),
            }
        }
    }

    fn draft(&self, batch: &[Job]) -> (State, Vec<Result<Applied>>) {
        let mut draft = State::clone(&self.saved());
        let bound: BTreeSet<Socket> = &draft.sockets() - &draft.unbound;
        let mut apply = |job: &Job| {
            if let Some(socket) = job.change.socket().filter(|socket| !bound.contains(socket)) {
                socket.try_bind()?;
                ensure!(!draft.unbound.contains(&socket), "{socket} is not bound yet");
            }
            if job.dry_run {
                return Ok(Applied { changed: false, ..draft.clone().apply(&job.change)? });
            }
            draft.apply(&job.change)
        };
        let outcomes = batch.iter().map(&mut apply).collect();
        (draft, outcomes)
    }

    async fn commit(&mut self, draft: State) -> Result<()> {
        let config = Config::render(&draft, &self.nginx.installation);
        self.nginx.serve(&config).await?;
        self.dir.save(&draft).await?;
        info!(listeners = draft.listeners.len(), "nginx serves the new state");
        self.config = config;
        self.state.send_replace(Arc::new(draft));
        Ok(())
    }

    fn saved(&self) -> Arc<State> {
        self.state.borrow().clone()
    }
}

impl Job {
    fn answer(self, outcome: Result<Map>) {
        // A caller that has hung up will ask again.
        let _ = self.reply.send(outcome);
    }
}

fn fail(batch: Vec<Job>, error: &anyhow::Error) {
    batch.into_iter().for_each(|job| job.answer(Err(anyhow!("{error:#}"))));
}

fn check_addresses(args: &Args, state: &State) -> Result<()> {
    for &address in &args.addresses {
        let is_plain = is_unicast(address) && address == address.to_canonical();
        ensure!(is_plain, "--address {address} is not the address of one machine");
    }
    let mut in_use = state.listeners.iter().map(|listener| listener.place.address.ip());
    if let Some(missing) = in_use.find(|address| !args.addresses.contains(address)) {
        bail!("{missing} still has listeners: give --address {missing} until they are deleted");
    }
    Ok(())
}

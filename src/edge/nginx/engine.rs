//! The one task that changes the state, and keeps nginx and the UDP relay serving it.
//!
//! A change for the relay or for a reload is served first, then saved, then answered. After a crash
//! in between nobody has heard of it, and the next start goes back to what was saved. A change of
//! nginx's backends is saved, then handed to the resolver, and answered once nginx has taken it in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::config::Config;
use super::data_dir::DataDir;
use super::installation::Installation;
use super::job::{EngineHandle, Job, Waiting};
use super::metrics::Metrics;
use super::place::{Socket, is_unicast};
use super::state::{Applied, Change, State};
use super::supervisor::{Refused, Supervisor};
use super::udp::{Launch, Relay, Routes};
use super::upstreams::{Upstreams, upstream_name};
use super::{Args, Limits};

const MAX_BATCH: usize = 1024;
/// A burst has ended when no change came for this long, or when it has lasted `MAX_BURST`.
const BURST_GAP: Duration = Duration::from_millis(12);
const MAX_BURST: Duration = Duration::from_millis(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const START_PATIENCE: Duration = Duration::from_secs(8);

pub struct Engine {
    dir: Arc<DataDir>,
    nginx: Supervisor,
    relay: Relay,
    jobs: mpsc::Receiver<Job>,
    waiting: Waiting,
    /// What is saved.
    state: watch::Sender<Arc<State>>,
    /// nginx's part of `state`.
    config: Config,
    /// The relay's part of `state`.
    routes: Routes,
    /// The backends of `state`, which the resolver answers from.
    upstreams: watch::Sender<Upstreams>,
    sockets: watch::Sender<BTreeSet<Socket>>,
    metrics: Metrics,
    max_connections: u32,
}

impl Engine {
    /// Returns once the saved state is served.
    pub async fn start(args: &Args, limits: &Limits, launch_relay: Launch) -> Result<(Self, EngineHandle)> {
        let dir = Arc::new(DataDir::lock(&args.data_dir).await?);
        let state = dir.load()?;
        check_addresses(args, &state)?;
        let installation = Installation::inspect(&args.nginx).await?;
        let max_connections = limits.max_connections;
        let config = Config::render(&state, &installation, max_connections, None);
        if config.max_connections() < max_connections.into() {
            warn!("the limit on open files leaves room for only {} connections", config.max_connections());
        }
        let routes = Routes::of(&state, config.max_connections());
        let metrics = Metrics::default();
        let relay = Relay::new(dir.clone(), launch_relay, metrics.clone());
        let (upstreams, records) = watch::channel(Upstreams::default().after(&state));
        let nginx = Supervisor::new(installation, dir.clone(), records, args.max_old_workers, metrics.clone()).await?;
        let was_running = nginx.is_running();
        let (sender, jobs) = mpsc::channel(MAX_BATCH);
        let sockets = watch::Sender::new(state.sockets());
        let (state, view) = watch::channel(Arc::new(state));
        let handle = EngineHandle { jobs: sender, state: view, sockets: sockets.subscribe(), metrics: metrics.clone() };
        let mut engine = Self {
            dir,
            nginx,
            relay,
            jobs,
            waiting: Waiting::default(),
            state,
            config,
            routes,
            upstreams,
            sockets,
            metrics,
            max_connections,
        };
        if was_running {
            // An earlier release's nginx has to let go of the UDP ports before the relay can have them.
            engine.nginx.serve(&engine.config, BTreeSet::new()).await?;
        }
        engine.restore().await?;
        if !was_running && timeout(START_PATIENCE, engine.all_backends_served()).await.is_err() {
            warn!("nginx has yet to ask for the backends of some listeners");
        }
        Ok((engine, handle))
    }

    /// Works until `closed`, then stops nginx and the relay.
    pub async fn run(mut self, closed: &CancellationToken) -> Result<()> {
        let mut next_check = Instant::now() + CHECK_INTERVAL;
        loop {
            self.waiting.answer(|upstream, revision| self.nginx.serves(&self.config, upstream, revision));
            let first = tokio::select! {
                biased;
                () = closed.cancelled() => return self.relay.stop().await.and(self.nginx.stop().await),
                Some(job) = self.jobs.recv() => Some(job),
                () = sleep_until(next_check) => None,
                () = self.nginx.backend_progress() => continue,
            };
            let batch = self.gather(first).await;
            let mut pause = CHECK_INTERVAL;
            match self.restore().await {
                Ok(()) => {
                    self.settle(batch).await;
                    self.reload_if_stuck().await;
                }
                Err(error) => {
                    warn!("the saved state is not served: {error:#}");
                    pause = RETRY_INTERVAL;
                    fail(batch, &error);
                }
            }
            self.nginx.tidy();
            next_check = Instant::now() + pause;
        }
    }

    async fn all_backends_served(&mut self) {
        for upstream in self.config.resolved.iter() {
            let revision = self.upstreams.borrow().get(upstream).revision;
            while !self.nginx.serves(&self.config, upstream, revision) {
                self.nginx.backend_progress().await;
            }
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

    /// Has the saved state served, as far as its ports can be bound.
    async fn restore(&mut self) -> Result<()> {
        let restored = self.rebind_and_serve().await;
        self.metrics.up.set(restored.is_ok().into());
        self.metrics.unbound.set(self.saved().unbound.len() as i64);
        restored
    }

    async fn rebind_and_serve(&mut self) -> Result<()> {
        let saved = self.saved();
        let is_nginx_running = self.nginx.is_running();
        if !is_nginx_running {
            self.metrics.up.set(0);
            self.nginx.stop().await?;
        }
        let relayed = self.relay.ports().await?;
        let is_held = |socket: &Socket| match socket {
            Socket::Tcp(_) => is_nginx_running && !saved.unbound.contains(socket),
            Socket::Udp(address) => relayed.contains(address),
        };
        let mut unbound = saved.sockets();
        unbound.retain(|socket| !is_held(socket) && socket.try_bind().is_err());
        if unbound == saved.unbound {
            self.nginx.serve(&self.config, BTreeSet::new()).await?;
            return self.relay.serve(&self.routes).await;
        }
        for socket in unbound.difference(&saved.unbound) {
            warn!("cannot bind {socket}; serving the other listeners until that changes");
        }
        self.commit(State { unbound, ..State::clone(&saved) }, BTreeSet::new()).await
    }

    /// Commits a batch with one reload at most. If nginx refuses it, halving finds the change to blame.
    async fn settle(&mut self, batch: Vec<Job>) {
        let mut batches = vec![batch];
        while let Some(mut batch) = batches.pop().filter(|batch| !batch.is_empty()) {
            let (draft, outcomes) = self.draft(&batch);
            let has_changed = |outcome: &Result<Applied>| outcome.as_ref().is_ok_and(|applied| applied.changed);
            let changed = batch.iter().zip(&outcomes).filter(|(_, outcome)| has_changed(outcome));
            let changes: Vec<&Change> = changed.map(|(job, _)| &job.change).collect();
            let causes = changes.iter().filter_map(|change| self.reloaded_port(change)).collect();
            let committed = if changes.is_empty() { Ok(()) } else { self.commit(draft, causes).await };
            match committed {
                Ok(()) => {
                    self.metrics.changes.inc_by(changes.len() as u64);
                    for (job, outcome) in batch.into_iter().zip(outcomes) {
                        self.answer_when_served(job, outcome);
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
        let outcomes = batch.iter().map(|job| self.apply(job, &mut draft, &bound)).collect();
        (draft, outcomes)
    }

    /// `bound` are the sockets that are held already.
    fn apply(&self, job: &Job, draft: &mut State, bound: &BTreeSet<Socket>) -> Result<Applied> {
        // A removal is never held up, and there can be no more of them than there were additions.
        if !job.change.is_removal() {
            self.check_port(&job.change, draft, bound)?;
        }
        if job.dry_run {
            let applied = draft.clone().apply(&job.change)?;
            return Ok(Applied { changed: false, ..applied });
        }
        draft.apply(&job.change)
    }

    /// Fails if the change's port cannot be bound, or has caused too many reloads to cause this one.
    fn check_port(&self, change: &Change, draft: &State, bound: &BTreeSet<Socket>) -> Result<()> {
        let Some(socket) = change.socket() else { return Ok(()) };
        if !bound.contains(&socket) {
            socket.try_bind()?;
            ensure!(!draft.unbound.contains(&socket), "{socket} is not bound yet");
        }
        let Err(too_often) = self.nginx.old_workers.check_may_reload(socket) else { return Ok(()) };
        let needs_reload = self.reloaded_port(change).is_some() && draft.clone().apply(change)?.changed;
        if needs_reload { Err(too_often) } else { Ok(()) }
    }

    /// The port of a change that only a reload can serve.
    fn reloaded_port(&self, change: &Change) -> Option<Socket> {
        let is_backend = matches!(change, Change::SetBackend(..) | Change::RemoveBackend(..));
        let is_resolved = || self.upstream_of(change).is_some_and(|name| self.config.resolved.contains(&name));
        match change.socket()? {
            Socket::Udp(_) => None,
            Socket::Tcp(_) if is_backend && is_resolved() => None,
            socket => Some(socket),
        }
    }

    fn upstream_of(&self, change: &Change) -> Option<String> {
        self.saved().listener_at(change.place()?).map(upstream_name)
    }

    fn answer_when_served(&mut self, job: Job, outcome: Result<Applied>) {
        match (outcome, self.upstream_of(&job.change)) {
            (Ok(applied), Some(upstream)) if !job.dry_run => {
                let revision = self.upstreams.borrow().get(&upstream).revision;
                self.waiting.add(job, applied.lb_info, upstream, revision);
            }
            (outcome, _) => job.answer(outcome.map(|applied| applied.lb_info)),
        }
    }

    /// `causes` are the ports to hold responsible, if this takes a reload.
    async fn commit(&mut self, draft: State, causes: BTreeSet<Socket>) -> Result<()> {
        let config = Config::render(&draft, &self.nginx.installation, self.max_connections, Some(&self.config));
        self.sockets.send_modify(|sockets| sockets.extend(draft.sockets()));
        self.nginx.serve(&config, causes).await?;
        let routes = Routes::of(&draft, config.max_connections());
        self.relay.serve(&routes).await?;
        self.dir.save(&draft).await?;
        self.sockets.send_replace(draft.sockets());
        info!(listeners = draft.listeners.len(), "saved the new state");
        self.config = config;
        self.routes = routes;
        self.upstreams.send_modify(|upstreams| *upstreams = upstreams.after(&draft));
        self.state.send_replace(Arc::new(draft));
        Ok(())
    }

    async fn reload_if_stuck(&mut self) {
        if !self.waiting.take_stall() {
            return;
        }
        warn!("reloading nginx, since it has stopped asking for backends");
        if let Err(error) = self.nginx.reload(&self.config, BTreeSet::new()).await {
            warn!("{error:#}");
        }
    }

    fn saved(&self) -> Arc<State> {
        self.state.borrow().clone()
    }
}

fn fail(batch: Vec<Job>, error: &anyhow::Error) {
    for job in batch {
        job.answer(Err(anyhow!("{error:#}")));
    }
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

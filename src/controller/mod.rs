//! `berth run`: the order in which everything starts and stops.

pub mod apis;
mod args;
mod diagnosis;
pub mod go_flags;
mod health;
mod observer;
mod polling;
mod start;
mod upkeep;
mod watchdog;
mod wiring;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use apis::Api;
pub use args::Args;
use health::Health;
use start::Store;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use wiring::Parts;

use crate::cluster::lease::{Fence, Lease, Note};
use crate::cluster::{BALANCERS, Kube, connect};
use crate::doors::FrontDoor;
use crate::doors::enforce_shared_lb::Takeover;
use crate::reconcile::mirror::{Copies, read_copies};
use crate::reconcile::sources::Shared;
use crate::reconcile::{DryRun, Metrics};
use crate::support::{bind, spawn_vital};

/// Nothing needs to finish, since the log has it all; this is for handing over the Lease.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);

/// Tasks that run for as long as the controller does. If one ends, so does the process.
type Tasks = JoinSet<Result<()>>;

/// The cluster, checked.
struct Connection {
    kube: Kube,
    cluster: String,
    apis: Vec<Api>,
    doors: Vec<Arc<dyn FrontDoor>>,
    shared: Arc<Shared>,
}

impl Connection {
    async fn establish(args: &Args) -> Result<Self> {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        let namespace = args.cluster.namespace(&kube);
        let mut apis = apis::choose(&kube, &args.cluster.apis).await?;
        apis::check_flags(args, &apis)?;
        if !args.dry_run {
            apis::check_permissions(&kube, &apis, &namespace).await?;
            apis = apis::free_ones(&kube, &apis).await?;
        }
        let doors: Vec<_> = apis.iter().map(|api| api.door(args)).collect();
        let shared = Shared::new(args.settings(namespace, &doors));
        Ok(Self { cluster: kube.cluster_id().await?, kube, apis, doors, shared })
    }

    /// `None` if the `Balancer` objects are not served.
    async fn copies(&self, store: &Store) -> Result<Option<Copies>> {
        match self.shared.settings.door_of(BALANCERS.id) {
            Some(_) => read_copies(&self.kube, &store.world).await.map(Some),
            None => Ok(None),
        }
    }

    async fn open(&self, data_dir: &std::path::Path) -> Result<Store> {
        let (data_dir, cluster) = (data_dir.to_owned(), self.cluster.clone());
        spawn_blocking(move || Store::open(&data_dir, &cluster)).await?
    }
}

/// Runs the controller until SIGTERM or SIGINT. Call it inside an actix system.
pub async fn run(args: Args) -> Result<()> {
    if args.dry_run {
        return dry_run(args).await;
    }
    let (stop, termination) = (CancellationToken::new(), crate::support::termination()?);
    let start_again = CancellationToken::new();
    let mut running = std::pin::pin!(serve(args, stop.clone(), start_again.clone()));
    let is_ending = tokio::select! {
        ended = &mut running => return ended,
        () = termination => true,
        () = start_again.cancelled() => false,
    };
    stop.cancel();
    if let Ok(Err(error)) = tokio::time::timeout(SHUTDOWN_DEADLINE, running).await {
        tracing::warn!("the Lease was not handed over: {error:#}");
    }
    if is_ending {
        return Ok(());
    }
    // A start moves no port, so it is the one way in which doors are opened. The process stays the same.
    let failure = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(failure).context("cannot start again")
}

async fn serve(args: Args, stop: CancellationToken, start_again: CancellationToken) -> Result<()> {
    let (mut tasks, health) = (Tasks::new(), Health::new());
    let mut takeover = Takeover::load(&args.shared_lb)?;
    if let Some(takeover) = &takeover {
        let (listener, routes) = takeover.listen().await?;
        tasks.spawn(serve_http(listener, routes));
    }
    let listener = bind(args.clb.listen(args.listen), "--listen").await?;
    tasks.spawn(serve_http(listener, health.clone().routes()));
    let history = crate::history::Server::bind(&args.history).await?;
    let connection = Connection::establish(&args).await?;
    let store = connection.open(&args.data_dir).await?;
    // Also while waiting for the Lease, since the folder is locked by then.
    let (data_dir, log, view) = (args.data_dir.clone(), store.log.clone(), connection.shared.view.clone());
    let findings = diagnosis::Findings { health: health.clone(), shared: connection.shared.clone() };
    let history = history.with_diagnosis(Arc::new(findings));
    let history = spawn_vital(async move { history.serve(&data_dir, log, view).await });

    let mut lease =
        Lease::new(&connection.kube, &connection.shared.settings.namespace, &args.data_dir, args.lease_duration);
    let Some(acquired) = stop.run_until_cancelled(lease.acquire(store.world.epoch)).await else { return Ok(()) };
    acquired?;
    health.metrics.crashes.inc_by(lease.was_abandoned.into());
    // Only now, since sled may panic on a damaged log, and opening the log deals with that.
    health.watchdog.watch_for_panics(health.metrics.all_panics.clone());
    let mut copies = connection.copies(&store).await?;
    // The objects still know the last epoch when someone has deleted the Lease.
    let epoch = copies.iter().flatten().map(|(_, copy)| copy.stamp.epoch + 1).fold(lease.note.epoch, u64::max);
    if let Some(takeover) = &mut takeover {
        takeover.adopt(&connection.kube, &store.world, epoch, copies.as_mut()).await?;
    }
    let begun = store.begin(&connection.cluster, epoch, lease.note, copies).await?;
    let (journal, log) = (begun.journal.clone(), begun.journal.log().clone());
    // Before anything acts, so that every other copy of the log is known to be behind.
    let head = Some(log.status().borrow().head);
    lease.renew(Note { epoch, head }).await?;
    let (fence, keeping) = lease.keep(log.clone(), stop.cancelled_owned());
    let keeping = tokio::spawn(keeping);

    let working = async {
        let (kube, served) = (connection.kube.clone(), connection.apis.clone());
        let parts = Parts::assemble(&args, connection, begun, fence, health.metrics.clone(), None, &mut tasks);
        let (env, driver) = (parts.env.clone(), parts.driver.clone());
        let _ = health.running.set((env.clone(), log.clone()));
        tasks.spawn(health.watchdog.clone().run(env.engine.clone(), log));
        parts.start(takeover, &mut tasks).await?;
        tasks.spawn(endless(polling::run(env.clone(), driver)));
        tasks.spawn(endless(crate::doors::reserved_ports::follow(env)));
        tasks.spawn(endless(upkeep::run(journal, args.retention(), health.metrics.clone())));
        health.has_started.store(true, Ordering::Relaxed);
        tracing::info!(epoch, "ready");
        let widening = async {
            let api = apis::next_to_serve(&kube, &args, &served).await;
            tracing::info!("the {api} API can now be served; starting again");
            start_again.cancel();
            std::future::pending().await
        };
        tokio::select! {
            ended = tasks.join_next() => ended.context("nothing is running")??,
            never = widening => never,
        }
    };
    tokio::select! {
        biased;
        kept = keeping => kept??,
        failed = working => return failed,
    }
    history.await?
}

async fn dry_run(args: Args) -> Result<()> {
    let mut takeover = Takeover::load(&args.shared_lb)?;
    let connection = Connection::establish(&args).await?;
    let data_dir = args.data_dir.clone();
    let dry_run = Arc::new(spawn_blocking(move || DryRun::new(&data_dir)).await??);
    let store = connection.open(dry_run.data_dir()).await?;
    // A running Berth notes heads that are newer than the copy just taken, so only the objects count.
    let noted = Note { head: None, ..Lease::peek(&connection.kube, &connection.shared.settings.namespace).await? };
    let mut copies = connection.copies(&store).await?;
    let epochs = copies.iter().flatten().map(|(_, copy)| copy.stamp.epoch);
    let epoch = epochs.chain([noted.epoch, store.world.epoch]).max().unwrap_or(0) + 1;
    if let Some(takeover) = &mut takeover {
        takeover.adopt(&connection.kube, &store.world, epoch, copies.as_mut()).await?;
    }
    let begun = store.begin(&connection.cluster, epoch, noted, copies).await?;

    let mut tasks = Tasks::new();
    let parts =
        Parts::assemble(&args, connection, begun, Fence::open(), Metrics::new(), Some(dry_run.clone()), &mut tasks);
    let queue = parts.env.queue.clone();
    parts.start(takeover, &mut tasks).await?;
    crate::support::print(&dry_run.finish(&queue).await)?;
    Ok(std::fs::remove_dir_all(dry_run.data_dir())?)
}

async fn serve_http(listener: TcpListener, routes: axum::Router) -> Result<()> {
    Ok(axum::serve(listener, routes).await?)
}

async fn endless(task: impl Future<Output = ()>) -> Result<()> {
    task.await;
    Err(anyhow!("a task that should run for ever has ended"))
}

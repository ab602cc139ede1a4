//! `berth run`: the order in which everything starts and stops.

pub mod apis;
mod args;
mod crd_check;
mod diagnosis;
mod driver_context;
pub mod go_flags;
mod health;
mod observer;
mod polling;
mod registry;
mod standby;
mod start;
mod term;
mod upkeep;
mod watchdog;
mod wiring;

pub use crd_check::check_balancer_crd;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use apis::{Api, Doors};
pub use args::Args;
pub use driver_context::connect_drivers;
use futures::future::{FusedFuture, FutureExt};
use health::Health;
pub use registry::Registry;
use standby::{Peering, Versions};
use start::Store;
use term::{Term, Warm};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use wiring::{Parts, Watches};

use crate::cluster::lease::{Fence, Lease, Note, Taken};
use crate::cluster::{BALANCERS, Kube, connect};
use crate::doors::enforce_shared_lb::Takeover;
use crate::reconcile::copies::{Copies, read_copies};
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
    doors: Doors,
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
            if apis.contains(&apis::Api::Pools) {
                check_balancer_crd(&kube).await?;
            }
            apis = apis::free_ones(&kube, &apis).await?;
        }
        let doors = Doors::open(&apis, args);
        let shared = Shared::new(args.settings(namespace, &doors.all));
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
    let (start_again, has_peers) = (CancellationToken::new(), args.standby.peer_listen.is_some());
    let mut running = Box::pin(serve(args, stop.clone(), start_again.clone()).fuse());
    let is_ending = tokio::select! {
        ended = &mut running => match ended {
            Err(error) if has_peers && error.is::<Taken>() => {
                tracing::warn!("another Berth has taken the Lease; starting again as a standby");
                false
            }
            ended => return ended,
        },
        () = termination => true,
        () = start_again.cancelled() => false,
    };
    stop.cancel();
    if !running.is_terminated()
        && let Ok(Err(error)) = tokio::time::timeout(SHUTDOWN_DEADLINE, running).await
    {
        tracing::warn!("the Lease was not handed over: {error:#}");
    }
    if is_ending {
        return Ok(());
    }
    // A start moves no port, so it is the one way to open a door or to step down. The process stays the same.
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
    let peering = Peering::bind(&args.standby, &connection).await?;
    peering.iter().for_each(|peering| _ = health.standing.set(peering.standing()));
    let store = connection.open(&args.data_dir).await?;
    // Also while waiting for the Lease, since the folder is locked by then.
    let (data_dir, log, view) = (args.data_dir.clone(), store.log.clone(), connection.shared.view.clone());
    let findings = diagnosis::InventoryReport { health: health.clone(), shared: connection.shared.clone() };
    let history = spawn_vital(async move { history.serve(&data_dir, log, view, Some(Arc::new(findings))).await });
    let (kube, served, flags) = (connection.kube.clone(), connection.apis.clone(), args.clone());
    tasks.spawn(async move {
        let api = apis::next_to_serve(&kube, &flags, &served).await;
        tracing::info!("the {api} API can now be served; starting again");
        start_again.cancel();
        std::future::pending().await
    });

    let mut lease =
        Lease::new(&connection.kube, &connection.shared.settings.namespace, &args.data_dir, args.lease_duration);
    let waiting = async {
        let Some(peering) = &peering else {
            lease.acquire(store.world.epoch, |_| Duration::ZERO).await?;
            // A list that starts under the Lease is newer than anything that the last leader saw.
            let watches = Watches::start(&args, &connection, &mut tasks);
            return Ok((store, Warm { watches, versions: Versions::new() }));
        };
        lease.offer = Some(peering.offer.clone());
        let mut watches = Watches::start(&args, &connection, &mut tasks);
        tokio::select! {
            acquired = peering.stand_by(store, &mut lease, &args) => {
                acquired.map(|(store, versions)| (store, Warm { watches, versions }))
            }
            never = watches.reactor.stay_warm(|| health.is_warm.store(true, Ordering::Relaxed)) => match never {},
        }
    };
    let Some(acquired) = stop.run_until_cancelled(waiting).await else { return Ok(()) };
    let (store, warm) = acquired?;
    health.metrics.crashes.inc_by(lease.was_abandoned.into());
    // Only now, since sled may panic on a damaged log, and opening the log deals with that.
    health.watchdog.watch_for_panics(health.metrics.all_panics.clone());
    let begun = term::begin(&connection, store, &mut lease, takeover.as_mut()).await?;

    let (epoch, may_lack_last_records) = (lease.note.epoch, peering.is_some() && lease.was_abandoned);
    let (fence, keeping) = lease.keep(begun.journal.log().clone(), stop.cancelled_owned());
    let keeping = tokio::spawn(keeping);
    let streaming = peering.map(|it| spawn_vital(it.lead(begun.journal.clone(), epoch, connection.shared.clone())));
    let term = Term { epoch, begun, fence, warm, may_lack_last_records, takeover };
    tokio::select! {
        biased;
        kept = keeping => kept??,
        failed = term::lead(&args, connection, term, &health, &mut tasks) => return failed,
    }
    futures::future::try_join_all(streaming).await?;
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
    let watches = Watches::start(&args, &connection, &mut tasks);
    let parts =
        Parts::assemble(&args, connection, begun, watches, Fence::open(), Metrics::new(), Some(dry_run.clone()));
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

//! The order in which everything starts and stops.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_actors::model::SystemEvent;
use berth_actors::runtime::Journal;
use futures::future::{FusedFuture, FutureExt};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::connection::Connection;
use super::diagnosis::LiveDiagnosis;
use super::health::Health;
use super::leading::{self, Leadership, Warm};
use super::standby::{Peering, Versions};
use super::start::{Store, Turn};
use super::tasks::Tasks;
use super::wanted_apis;
use super::wiring::{Acting, Parts, Watches};
use crate::cluster::Fence;
use crate::cluster::lease::{Interruption, Lease, Note};
use crate::doors::enforce_shared_lb::Migration;
use crate::history;
use crate::reconcile::{DryRun, Metrics};
use crate::support::host::Listener;
use crate::support::{bind, blocking, spawn_vital};

/// Nothing needs to finish, since the log has it all; this is for handing over the Lease.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);

/// Why the controller has ended without an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// A start moves no port, so it is the one way to open a door or to step down.
    StartAgain,
}

/// Runs the controller until SIGTERM or SIGINT. Call it inside an actix system.
pub async fn run(args: Args) -> Result<()> {
    if args.dry_run {
        return dry_run(args).await;
    }
    if run_until(args, crate::support::termination()?).await? == Ending::Stopped {
        return Ok(());
    }
    // The process stays the same.
    let failure = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(failure).context("cannot start again")
}

/// Runs the controller until `termination`. Some of its tasks outlive it, so the runtime must end with it.
pub async fn run_until(args: Args, termination: impl Future<Output = ()>) -> Result<Ending> {
    let stop = CancellationToken::new();
    let start_again = CancellationToken::new();
    let has_peers = args.standby.peer_listen.is_some();
    let mut running = Box::pin(serve(args, stop.clone(), start_again.clone()).fuse());
    let ending = tokio::select! {
        ended = &mut running => match ended.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(Interruption::Taken) if has_peers => {
                tracing::warn!("another Berth has taken the Lease; starting again as a standby");
                Ending::StartAgain
            }
            Some(interruption @ Interruption::WentBack) => {
                tracing::warn!("{interruption}; starting again");
                Ending::StartAgain
            }
            _ => return ended.map(|()| Ending::Stopped),
        },
        () = termination => Ending::Stopped,
        () = start_again.cancelled() => Ending::StartAgain,
    };
    stop.cancel();
    if !running.is_terminated()
        && let Ok(Err(error)) = tokio::time::timeout(SHUTDOWN_DEADLINE, running).await
    {
        tracing::warn!("the Lease was not handed over: {error:#}");
    }
    Ok(ending)
}

async fn serve(args: Args, stop: CancellationToken, start_again: CancellationToken) -> Result<()> {
    let mut tasks = Tasks::new();
    let health = Health::new();
    let mut migration = Migration::load(&args.shared_lb)?;
    if let Some(migration) = &migration {
        let (listener, routes) = migration.listen().await?;
        tasks.spawn(serve_http(listener, routes));
    }
    let listener = bind(args.clb.listen(args.listen), "--listen").await?;
    tasks.spawn(serve_http(listener, health.clone().routes()));
    let history = history::Server::bind(&args.history).await?;
    let (connection, store) = Connection::establish(&args, &args.data_dir).await?;
    let namespace = &connection.shared.settings.namespace;
    let peering = Peering::bind(&args.standby, &connection.kube, &connection.cluster, namespace, &mut tasks).await?;
    if let Some(peering) = &peering {
        health.peer_status.get_or_init(|| peering.status());
    }
    // Also while waiting for the Lease, since the folder is locked by then.
    let history = serve_history(history, &args, &connection, &store, &health);
    start_again_for_other_apis(&args, &connection, start_again.clone(), &mut tasks);

    let namespace = &connection.shared.settings.namespace;
    let leader = peering.as_ref().map(Peering::name).or(args.standby.pod_name.clone()).unwrap_or_else(host_name);
    let mut lease = Lease::new(&connection.kube, namespace, leader, &args.data_dir, args.lease_duration);
    let waiting = wait_for_lease(&args, &connection, peering.as_ref(), store, &mut lease, &health, &mut tasks);
    let Some(acquired) = stop.run_until_cancelled(waiting).await else { return Ok(()) };
    let (store, warm) = acquired?;
    health.metrics.crashes.inc_by(lease.was_abandoned.into());
    // Only now, since sled may panic on a damaged log, and opening the log deals with that.
    health.watchdog.watch_for_panics(health.metrics.all_panics.clone());
    let begun = leading::begin(&connection, store, &mut lease, migration.as_mut()).await?;
    let journal = begun.journal.clone();

    let epoch = lease.note.epoch;
    let (fence, keeping) = lease.keep(begun.journal.log().clone(), stop.cancelled_owned());
    let keeping = tokio::spawn(keeping);
    let streaming =
        peering.map(|peering| spawn_vital(peering.lead(begun.journal.clone(), epoch, connection.shared.clone())));
    let leadership = Leadership { epoch, begun, fence, warm, start_again, migration };
    tokio::select! {
        biased;
        kept = keeping => record_rollback(kept?, &journal).await?,
        failed = leading::lead(&args, connection, leadership, &health, &mut tasks) => return failed,
    }
    if let Some(streaming) = streaming {
        streaming.await?;
    }
    history.await?
}

/// Passes on how keeping the Lease has ended. The next start cannot tell that the Lease went back.
async fn record_rollback(kept: Result<()>, journal: &Journal) -> Result<()> {
    if kept.as_ref().is_err_and(|error| error.downcast_ref() == Some(&Interruption::WentBack))
        && let Some((_, durable)) =
            journal.note([SystemEvent::ClusterWentBack { why: Interruption::WentBack.to_string() }])
    {
        durable.wait().await?;
    }
    kept
}

/// In a pod, this is the pod's name.
fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    name.map_or("an unknown machine".into(), |name| name.trim().to_owned())
}

async fn serve_http(listener: Listener, routes: axum::Router) -> Result<()> {
    Ok(axum::serve(listener, routes).await?)
}

fn serve_history(
    server: history::Server,
    args: &Args,
    connection: &Connection,
    store: &Store,
    health: &Arc<Health>,
) -> JoinHandle<Result<()>> {
    let data_dir = args.data_dir.clone();
    let log = store.log.clone();
    let view = connection.shared.view.clone();
    let diagnosis = LiveDiagnosis { health: health.clone(), shared: connection.shared.clone() };
    spawn_vital(async move { server.serve(&data_dir, log, view, Some(Arc::new(diagnosis))).await })
}

fn start_again_for_other_apis(args: &Args, connection: &Connection, start_again: CancellationToken, tasks: &mut Tasks) {
    let kube = connection.kube.clone();
    let served = connection.apis.clone();
    let shared = connection.shared.clone();
    let wanted = connection.wanted.clone();
    let clb = args.clb.clone();
    tasks.spawn(async move {
        let change = wanted_apis::next_change(&kube, &shared, wanted, &clb, &served).await;
        tracing::info!("{change}; starting again");
        start_again.cancel();
        std::future::pending().await
    });
}

/// A Berth with peers is a standby meanwhile.
async fn wait_for_lease(
    args: &Args,
    connection: &Connection,
    peering: Option<&Peering>,
    store: Store,
    lease: &mut Lease,
    health: &Health,
    tasks: &mut Tasks,
) -> Result<(Store, Warm)> {
    let rollbacks = store.world.rollbacks;
    let Some(peering) = peering else {
        lease.acquire(store.world.epoch, |_| Duration::ZERO).await?;
        // A list that starts under the Lease is newer than anything that the last leader saw.
        let watches = Watches::start(args, connection, tasks);
        return Ok((store, Warm { watches, versions: Versions::new(), rollbacks }));
    };
    lease.offer = Some(peering.offer.clone());
    let mut watches = Watches::start(args, connection, tasks);
    tokio::select! {
        acquired = peering.stand_by(store, lease, &args.data_dir, args.lease_duration, args.retention()) => {
            acquired.map(|(store, versions)| (store, Warm { watches, versions, rollbacks }))
        }
        never = watches.reactor.stay_warm(|| health.is_warm.store(true, Ordering::Relaxed)) => match never {},
    }
}

async fn dry_run(args: Args) -> Result<()> {
    let mut migration = Migration::load(&args.shared_lb)?;
    let data_dir = args.data_dir.clone();
    let dry_run = Arc::new(blocking(move || DryRun::new(&data_dir)).await??);
    let (connection, store) = Connection::establish(&args, dry_run.data_dir()).await?;
    // A running Berth notes heads that are newer than the copy just taken, so only the objects count.
    let noted = Note { head: None, ..Lease::peek(&connection.kube, &connection.shared.settings.namespace).await? };
    let comparison = connection.compare(&store).await?;
    let epochs = comparison.iter().flat_map(|comparison| comparison.copies.values()).map(|copy| copy.stamp.epoch);
    let epoch = epochs.chain([noted.epoch, store.world.epoch]).max().unwrap_or(0) + 1;
    let turn = Turn {
        epoch,
        noted,
        found_epoch: noted.epoch,
        leader: host_name(),
        predecessor: None,
        may_lack_last_records: false,
    };
    let mut begun = store.begin(&connection.cluster, turn, comparison).await?;
    if let Some(migration) = &mut migration {
        begun.take_over(&connection, migration).await?;
    }

    let mut tasks = Tasks::new();
    let watches = Watches::start(&args, &connection, &mut tasks);
    let acting = Acting { fence: Fence::open(), start_again: CancellationToken::new(), dry_run: Some(dry_run.clone()) };
    let parts = Parts::assemble(&args, connection, begun, watches, acting, Metrics::new());
    let queue = parts.env.queue.clone();
    parts.start(migration, &mut tasks).await?;
    crate::support::print(&dry_run.finish(&queue).await)?;
    Ok(std::fs::remove_dir_all(dry_run.data_dir())?)
}

//! What a Berth does once it has the Lease.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::connection::Connection;
use super::health::Health;
use super::standby::{self, Versions};
use super::start::{Begun, Store, Turn};
use super::tasks::{Tasks, endless};
use super::wiring::{Acting, Parts, Watches};
use super::{polling, problems, upkeep};
use crate::cluster::Fence;
use crate::cluster::lease::{Lease, Note};
use crate::doors::enforce_shared_lb::Migration;

/// A leader steps down when its log has failed at two looks in a row.
const FITNESS_INTERVAL: Duration = Duration::from_secs(1);

/// The watches that a leader starts with.
pub struct Warm {
    pub watches: Watches,
    /// How far the last leader's watches had come. It is empty if these started after that leader stopped.
    pub versions: Versions,
    /// How often the cluster had gone back when these started.
    pub rollbacks: u32,
}

/// One Berth's time with the Lease.
pub struct Leadership {
    pub epoch: u64,
    pub begun: Begun,
    pub fence: Fence,
    pub warm: Warm,
    /// Cancelling it has this Berth start again.
    pub start_again: CancellationToken,
    pub migration: Option<Migration>,
}

/// Compares the log with the cluster, and records the start in both.
pub async fn begin(
    connection: &Connection,
    store: Store,
    lease: &mut Lease,
    migration: Option<&mut Migration>,
) -> Result<Begun> {
    let comparison = connection.compare(&store).await?;
    // The objects still know the last epoch when someone has deleted the Lease.
    let copies = comparison.iter().flat_map(|comparison| comparison.copies.values());
    let epochs = copies.map(|copy| copy.stamp.epoch).chain([store.world.epoch]);
    let turn = Turn {
        epoch: epochs.map(|epoch| epoch + 1).fold(lease.note.epoch, u64::max),
        noted: lease.note,
        found_epoch: lease.found_epoch,
        leader: lease.leader.clone(),
        predecessor: lease.predecessor.clone(),
        may_lack_last_records: lease.offer.is_some() && lease.may_have_lost_records(store.world.epoch),
    };
    let epoch = turn.epoch;
    let mut begun = store.begin(&connection.cluster, turn, comparison).await?;
    if let Some(migration) = migration {
        begun.take_over(connection, migration).await?;
    }
    // Before anything acts, so that every other copy of the log is known to be behind.
    let head = Some(begun.journal.log().status().borrow().head);
    lease.renew(Note { epoch, head }).await?;
    Ok(begun)
}

/// Ends only with a failure.
pub async fn lead(
    args: &Args,
    connection: Connection,
    leadership: Leadership,
    health: &Arc<Health>,
    tasks: &mut Tasks,
) -> Result<()> {
    let Leadership { epoch, begun, fence, warm, start_again, migration } = leadership;
    let Warm { mut watches, versions, rollbacks } = warm;
    let journal = begun.journal.clone();
    let log = journal.log().clone();
    // A recovery or a takeover takes decisions from the cluster, and nothing says what those rested on.
    let rests_on_log = begun.recovery.is_none() && !begun.has_taken_over;
    // A cluster that has gone back tells its watches nothing more.
    let are_watches_live = rollbacks == journal.world().rollbacks;
    watches.reactor.catch_up((rests_on_log && are_watches_live).then_some(&versions)).await;
    let acting = Acting { fence, start_again: start_again.clone(), dry_run: None };
    let parts = Parts::assemble(args, connection, begun, watches, acting, health.metrics.clone());
    let env = parts.env.clone();
    let driver = parts.driver.clone();
    health.running.get_or_init(|| (env.clone(), log.clone()));
    tasks.spawn(health.watchdog.clone().run(env.engine.clone(), log));
    if let Some(pod) = args.standby.pod_name.clone() {
        tasks.spawn(endless(standby::keep_label(env.clone(), pod)));
    }
    tasks.spawn(endless(step_down_when_unfit(health.clone(), start_again)));
    parts.start(migration, tasks).await?;
    tasks.spawn(endless(polling::run(env.clone(), driver)));
    tasks.spawn(endless(problems::record(env.clone(), health.clone())));
    tasks.spawn(endless(crate::doors::reserved_ports::follow(env)));
    tasks.spawn(endless(upkeep::run(journal, args.retention(), health.metrics.clone())));
    health.has_started.store(true, Ordering::Relaxed);
    tracing::info!(epoch, "ready");
    tasks.join_next().await.context("nothing is running")??
}

/// A leader that cannot write its log makes way for a standby that is in step.
async fn step_down_when_unfit(health: Arc<Health>, start_again: CancellationToken) {
    let mut was_unfit = false;
    loop {
        tokio::time::sleep(FITNESS_INTERVAL).await;
        let has_standby = health.peer_status.get().is_some_and(|status| status.peers().is_in_step);
        let failure = health.log_failure().filter(|_| has_standby);
        if std::mem::replace(&mut was_unfit, failure.is_some())
            && let Some(failure) = failure
        {
            tracing::warn!("{failure}; leaving the Lease to a standby");
            start_again.cancel();
        }
    }
}

//! What a Berth does once it has the Lease.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};

use super::args::Args;
use super::connection::Connection;
use super::health::Health;
use super::standby::{self, Versions};
use super::start::{Begun, Store, Turn};
use super::tasks::{Tasks, endless};
use super::wiring::{Parts, Watches};
use super::{polling, problems, upkeep};
use crate::cluster::Fence;
use crate::cluster::lease::{Lease, Note};
use crate::doors::enforce_shared_lb::Migration;

/// The watches that a leader starts with.
pub struct Warm {
    pub watches: Watches,
    /// How far the last leader's watches had come. It is empty if these started after that leader stopped.
    pub versions: Versions,
}

/// One Berth's time with the Lease.
pub struct Leadership {
    pub epoch: u64,
    pub begun: Begun,
    pub fence: Fence,
    pub warm: Warm,
    /// Whether its log may be the copy of one whose leader ended without warning.
    pub may_lack_last_records: bool,
    pub migration: Option<Migration>,
}

/// Compares the log with the cluster, and records the start in both.
pub async fn begin(
    connection: &Connection,
    store: Store,
    lease: &mut Lease,
    migration: Option<&mut Migration>,
) -> Result<Begun> {
    let copies = connection.copies(&store).await?;
    // The objects still know the last epoch when someone has deleted the Lease.
    let epochs = copies.iter().flatten().map(|(_, copy)| copy.stamp.epoch).chain([store.world.epoch]);
    let epoch = epochs.map(|epoch| epoch + 1).fold(lease.note.epoch, u64::max);
    let turn = Turn { epoch, noted: lease.note, leader: lease.leader.clone(), predecessor: lease.predecessor.clone() };
    let mut begun = store.begin(&connection.cluster, turn, copies).await?;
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
    let Leadership { epoch, begun, fence, warm: Warm { mut watches, versions }, may_lack_last_records, migration } =
        leadership;
    let journal = begun.journal.clone();
    let log = journal.log().clone();
    // A recovery or a takeover takes decisions from the cluster, and nothing says what those rested on.
    let rests_on_log = begun.recovery.is_none() && !begun.has_taken_over;
    watches.reactor.catch_up(rests_on_log.then_some(&versions)).await;
    let parts = Parts::assemble(args, connection, begun, watches, fence, health.metrics.clone(), None);
    let env = parts.env.clone();
    let driver = parts.driver.clone();
    health.running.get_or_init(|| (env.clone(), log.clone()));
    tasks.spawn(health.watchdog.clone().run(env.engine.clone(), log));
    if let Some(pod) = args.standby.pod_name.clone() {
        tasks.spawn(endless(standby::keep_label(env.clone(), pod)));
    }
    parts.start(migration, tasks).await?;
    if may_lack_last_records {
        polling::take_all_inventories(&env);
    }
    tasks.spawn(endless(polling::run(env.clone(), driver)));
    tasks.spawn(endless(problems::record(env.clone(), health.clone())));
    tasks.spawn(endless(crate::doors::reserved_ports::follow(env)));
    tasks.spawn(endless(upkeep::run(journal, args.retention(), health.metrics.clone())));
    health.has_started.store(true, Ordering::Relaxed);
    tracing::info!(epoch, "ready");
    tasks.join_next().await.context("nothing is running")??
}

//! Snapshots, pruning and the check of old files, in the background.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::SystemEvent;
use berth_actors::runtime::Journal;
use berth_store::{Pruned, Retention};
use tokio::time::Instant;

use crate::reconcile::Metrics;
use crate::support::blocking;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const SCRUB_INTERVAL: Duration = Duration::from_hours(24);

/// When each chore was last due.
#[derive(Default)]
pub struct Schedule {
    pruned: Option<Instant>,
    scrubbed: Option<Instant>,
}

pub struct Due {
    pub scrubs: bool,
    pub prunes: bool,
}

impl Schedule {
    /// Waits until it is time to see whether a snapshot is due.
    pub async fn next(&mut self) -> Due {
        tokio::time::sleep(CHECK_INTERVAL).await;
        Due {
            scrubs: take_turn(&mut self.scrubbed, SCRUB_INTERVAL),
            prunes: take_turn(&mut self.pruned, PRUNE_INTERVAL),
        }
    }
}

/// Whether a chore is due. If so, it counts as done now.
fn take_turn(last: &mut Option<Instant>, interval: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() > interval);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

pub async fn run(journal: Journal, retention: Retention, metrics: Arc<Metrics>) {
    let mut schedule = Schedule::default();
    loop {
        let Due { scrubs, prunes } = schedule.next().await;
        let journal = journal.clone();
        let metrics = metrics.clone();
        let upkeep = move || -> berth_store::Result<()> {
            let damages = if scrubs { journal.log().scrub()? } else { Vec::new() };
            for damage in damages {
                tracing::warn!(set_aside = %damage.set_aside.display(), "old history is damaged: {}", damage.problem);
                metrics.recoveries.inc();
                journal.note([SystemEvent::HistoryDamaged { problem: damage.problem }]);
                // It may have been the snapshot that the next start would rely on.
                journal.snapshot()?;
            }
            if prunes || journal.wants_snapshot(retention) {
                let Pruned { max_bytes, is_cut_by_size } = journal.maintain(retention)?;
                metrics.log_limit.set(max_bytes.try_into().unwrap_or(i64::MAX));
                metrics.log_cut_by_size.set(is_cut_by_size.into());
            }
            Ok(())
        };
        if let Ok(Err(error)) = blocking(upkeep).await {
            tracing::warn!(%error, "cannot look after the log's files");
        }
    }
}

//! Snapshots, pruning and the check of old files, in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::model::SystemEvent;
use berth_actors::runtime::Journal;
use berth_store::Retention;

use crate::reconcile::Metrics;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
const SCRUB_INTERVAL: Duration = Duration::from_hours(24);

pub async fn run(journal: Journal, retention: Retention, metrics: Arc<Metrics>) {
    let (mut pruned, mut scrubbed) = (None::<Instant>, None::<Instant>);
    let take_turn = |last: &mut Option<Instant>, interval| {
        let is_due = last.is_none_or(|last| last.elapsed() > interval);
        *last = if is_due { Some(Instant::now()) } else { *last };
        is_due
    };
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let (scrubs, prunes) = (take_turn(&mut scrubbed, SCRUB_INTERVAL), take_turn(&mut pruned, PRUNE_INTERVAL));
        let (journal, metrics) = (journal.clone(), metrics.clone());
        let upkeep = move || {
            for damage in if scrubs { journal.log().scrub()? } else { Vec::new() } {
                tracing::warn!(set_aside = %damage.set_aside.display(), "old history is damaged: {}", damage.problem);
                metrics.recoveries.inc();
                journal.note(SystemEvent::HistoryDamaged { problem: damage.problem });
                // It may have been the snapshot that the next start would rely on.
                journal.snapshot()?;
            }
            if prunes || journal.wants_snapshot() { journal.maintain(retention) } else { Ok(()) }
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(upkeep).await {
            tracing::warn!(%error, "cannot look after the log's files");
        }
    }
}

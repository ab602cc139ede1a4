//! What follows each commit, besides driver calls: status jobs, metrics and log lines.

use std::collections::VecDeque;
use std::sync::Arc;

use berth_actors::Commit;
use berth_actors::model::balancer::FailureKind;
use berth_actors::model::{BalancerEvent as E, Entry, Event, Millis, PoolEvent, Seq, Stream, SystemEvent};
use berth_actors::runtime::{self, now};
use parking_lot::Mutex;
use tracing::Level;

use crate::drivers::Catalogue;
use crate::history::sentence;
use crate::reconcile::metrics::labels;
use crate::reconcile::objects::{Inlet, Shared};
use crate::reconcile::status::{self, Queue};
use crate::reconcile::{DryRun, Metrics};

/// Bounds the memory for timing confirmations. One that takes more commits than this is not timed.
const REMEMBERED_COMMITS: usize = 50_000;

pub struct Observer {
    pub shared: Arc<Shared>,
    pub catalogue: Arc<Catalogue>,
    pub queue: Arc<Queue>,
    pub inlet: Inlet,
    pub metrics: Arc<Metrics>,
    pub dry_run: Option<Arc<DryRun>>,
    /// The first record and the time of recent commits.
    pub times: Mutex<VecDeque<(Seq, Millis)>>,
}

impl runtime::Observer for Observer {
    fn committed(&self, commit: &Commit) {
        status::on_commit(&self.shared.settings, &self.queue, commit);
        self.inlet.recorded(commit);
        if commit
            .entries
            .iter()
            .any(|entry| matches!(entry.event, Event::Balancer(_, E::Configured { .. } | E::ListChanged { .. })))
        {
            self.catalogue.note_new_settings();
        }
        self.note_commit(&commit.entries);
    }

    fn noted(&self, entries: &[Entry]) {
        self.metrics.records.inc_by(entries.len() as u64);
        match &self.dry_run {
            Some(dry_run) => entries.iter().for_each(|entry| dry_run.record(entry)),
            None => entries.iter().for_each(trace),
        }
    }

    fn panicked(&self, _: &Stream) {
        self.metrics.panics.inc();
    }
}

impl Observer {
    pub fn note_commit(&self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        self.metrics.commit_seconds.observe((now() - first.meta.time) as f64 / 1000.0);
        let is_damage = |entry: &&Entry| {
            matches!(
                entry.event,
                Event::System(SystemEvent::HistoryDamaged { .. } | SystemEvent::RecordsSetAside { .. })
            )
        };
        self.metrics.recoveries.inc_by(entries.iter().filter(is_damage).count() as u64);
        self.time_confirmations(entries);
        runtime::Observer::noted(self, entries);
    }

    fn time_confirmations(&self, entries: &[Entry]) {
        let mut times = self.times.lock();
        for (entry, event) in entries.iter().flat_map(|it| it.event.of_balancer().iter().map(move |event| (it, event)))
        {
            let change = match event {
                E::BackendRegistered { .. } => "backend_added",
                E::BackendDeregistered { .. } => "backend_removed",
                _ if event.opens_listener() => "listener_added",
                E::ListenerDeleted { .. } => "listener_removed",
                _ => continue,
            };
            let commit = entry.cause.and_then(|cause| times.partition_point(|(seq, _)| *seq <= cause).checked_sub(1));
            if let Some((_, since)) = commit.and_then(|commit| times.get(commit)) {
                let histogram = self.metrics.confirm_seconds.get_or_create(&labels([("change", change)]));
                histogram.observe((entry.meta.time - since) as f64 / 1000.0);
            }
        }
        if times.len() == REMEMBERED_COMMITS {
            times.pop_front();
        }
        if let Some(first) = entries.first() {
            let place = times.partition_point(|(seq, _)| *seq < first.meta.seq);
            times.insert(place, (first.meta.seq, first.meta.time));
        }
    }
}

/// The history has everything, so only what an operator would look for is logged by default.
fn trace(entry: &Entry) {
    let level = match &entry.event {
        Event::System(
            SystemEvent::Recovery { .. }
            | SystemEvent::HistoryDamaged { .. }
            | SystemEvent::RecordsSetAside { .. }
            | SystemEvent::ClusterWentBack { .. }
            | SystemEvent::ClusterRebuilt { .. },
        ) => Level::WARN,
        Event::System(
            SystemEvent::Started { .. }
            | SystemEvent::Failover { .. }
            | SystemEvent::Restart { .. }
            | SystemEvent::Takeover { .. }
            | SystemEvent::Repaired { .. },
        ) => Level::INFO,
        Event::Balancer(_, E::AddressChanged { .. } | E::Cordoned { .. } | E::PortEmptied { .. }) => Level::WARN,
        Event::Balancer(_, E::DriverFailed { kind, .. }) if *kind != FailureKind::Running => Level::WARN,
        Event::Balancer(_, E::InventoryTaken { report }) if !report.unchecked.is_empty() => Level::WARN,
        Event::Balancer(_, E::Created { .. } | E::Deleted {} | E::LetGo { .. } | E::InventoryTaken { .. }) => {
            Level::INFO
        }
        Event::Balancer(_, E::PortGranted { .. } | E::PortFreed { .. }) | Event::Pool(_, PoolEvent::Waiting { .. }) => {
            Level::INFO
        }
        _ => Level::DEBUG,
    };
    let seq = entry.meta.seq;
    let (kind, ..) = entry.event.describe();
    match level {
        Level::WARN => tracing::warn!(seq, kind, "{}", sentence(entry)),
        Level::INFO => tracing::info!(seq, kind, "{}", sentence(entry)),
        _ => tracing::debug!(seq, kind, "{}", sentence(entry)),
    }
}

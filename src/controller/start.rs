//! From a folder and a cluster to a journal: open the log, and recover if the cluster knows more.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_actors::model::{Entry, Predecessor, SystemEvent, World};
use berth_actors::recovery::{self, Start};
use berth_actors::replay;
use berth_actors::runtime::Journal;
use berth_store::{Damage, Error, Log};

use crate::cluster::lease::Note;
use crate::reconcile::restores::{Comparison, Provenance};
use crate::support::host;

#[derive(Clone)]
pub struct Store {
    pub log: Log,
    pub world: World,
    pub damage: Option<Damage>,
}

impl Store {
    /// It blocks. The log must be that of `cluster`, or of the one that it `is_rebuilt` from.
    pub fn open(data_dir: &Path, cluster: &str, is_rebuilt: bool) -> Result<Self> {
        if is_rebuilt {
            Log::pass_on(data_dir, cluster)?;
        }
        let opened = match Log::open_on(host().disk(), data_dir, cluster) {
            Err(error @ Error::Io { .. }) => bail!("{error}; --data-dir must be a writable folder with free space"),
            opened => opened?,
        };
        let world = replay::start(opened.snapshot.as_ref(), &opened.records)?;
        // LBCF's objects are known by their UIDs, so each restored one would pass for a replacement.
        let can_go_on = is_rebuilt && world.balancers.values().all(|balancer| balancer.spec.is_pooled());
        ensure!(
            world.cluster.is_empty() || world.cluster == cluster || can_go_on,
            Error::OtherOwner { path: data_dir.to_owned(), owner: world.cluster, asked: cluster.to_owned() }
        );
        if let Some(Damage { problem, set_aside, .. }) = &opened.damage {
            tracing::warn!(set_aside = %set_aside.display(), "the log is damaged: {problem}");
        }
        Ok(Self { log: opened.log, world, damage: opened.damage })
    }

    /// Why the log is known to be behind, given what the last leader noted.
    fn doubt(&self, noted: Note) -> Option<String> {
        if let Some(Damage { problem, set_aside, lost_up_to: Some(_) }) = &self.damage {
            return Some(format!("the log was damaged ({problem}); its files are in {}", set_aside.display()));
        }
        let head = noted.head.filter(|head| !self.log.archive().contains(*head))?.seq;
        Some(match self.world.seq {
            0 => format!("the log is missing; the last one had reached record {head}"),
            own => format!("the log is stale: it ends at record {own}, and lacks record {head} that the Lease names"),
        })
    }

    /// Records the start of an epoch, with a recovery if one is needed. It is on disk on return.
    pub async fn begin(self, cluster: &str, turn: Turn, comparison: Option<Comparison>) -> Result<Begun> {
        let Turn { epoch, noted, found_epoch, leader, predecessor, may_lack_last_records } = turn;
        let doubt = self.doubt(noted);
        let has_copies = comparison.is_some();
        let Comparison { copies, revived, has_restored, has_nameless, mark } = comparison.unwrap_or_default();
        let copies = has_copies.then_some(copies);
        let has_other_id = !self.world.cluster.is_empty() && self.world.cluster != cluster;
        // If the log had been lost here, the Lease would know.
        let is_rebuilt = has_other_id || has_restored || has_nameless && doubt.is_none();
        let is_lease_behind = doubt.is_none() && noted.head.is_some() && found_epoch < self.world.epoch;
        let rollback = revived.map(|name| format!("it has the Balancer {name} again, which the log has seen go"));
        let rollback = rollback.or_else(|| is_lease_behind.then(|| "its Lease is older than the log".to_owned()));
        let provenance = Provenance {
            mark: mark.unwrap_or_else(|| cluster.to_owned()),
            log: self.log.archive().identity().id.clone(),
        };
        let lost = self.damage.as_ref().and_then(|damage| damage.lost_up_to);
        let stamped = copies.iter().flatten().map(|(_, copy)| copy.stamp.seq);
        let used = stamped.chain(lost).chain(noted.head.map(|head| head.seq)).max().unwrap_or(0);

        let journal = Journal::new(self.log, self.world, epoch, used);
        let start = Start {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build: option_env!("BERTH_COMMIT").filter(|commit| !commit.is_empty()).map(str::to_owned),
            leader,
            predecessor,
            cluster: cluster.to_owned(),
            copies,
            doubt,
            may_lack_last_records,
            rollback,
            is_rebuilt,
        };
        let mut recovery = None;
        let appended = journal.append(|batch, world| {
            recovery = recovery::begin(world, batch, start);
            if let Some(Damage { problem, lost_up_to: None, .. }) = self.damage {
                batch.note(SystemEvent::HistoryDamaged { problem });
            }
        });
        let (entries, durable) = appended.context("the start was not recorded")?;
        durable.wait().await?;
        Ok(Begun { journal, entries, provenance, recovery, has_taken_over: false })
    }
}

/// One Berth's turn to lead.
pub struct Turn {
    pub epoch: u64,
    /// What the last leader left in the Lease.
    pub noted: Note,
    /// The epoch that the Lease had before this Berth took it.
    pub found_epoch: u64,
    pub leader: String,
    pub predecessor: Option<Predecessor>,
    /// Whether its log may be the copy of one whose leader ended without warning.
    pub may_lack_last_records: bool,
}

pub struct Begun {
    pub journal: Journal,
    pub entries: Vec<Entry>,
    pub provenance: Provenance,
    /// Why the start had to take state from the cluster, if it did.
    pub recovery: Option<String>,
    pub has_taken_over: bool,
}

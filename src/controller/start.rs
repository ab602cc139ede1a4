//! From a folder and a cluster to a journal: open the log, and recover if the cluster knows more.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use berth_actors::model::{Entry, Predecessor, SystemEvent, World};
use berth_actors::recovery::{self, Start};
use berth_actors::replay;
use berth_actors::runtime::Journal;
use berth_store::{Damage, Error, Log};

use crate::cluster::lease::Note;
use crate::reconcile::copies::Copies;
use crate::support::host;

#[derive(Clone)]
pub struct Store {
    pub log: Log,
    pub world: World,
    pub damage: Option<Damage>,
}

impl Store {
    /// It blocks.
    pub fn open(data_dir: &Path, cluster: &str) -> Result<Self> {
        let opened = match Log::open_on(host().disk(), data_dir, cluster) {
            Err(error @ Error::Io { .. }) => bail!("{error}; --data-dir must be a writable folder with free space"),
            opened => opened?,
        };
        let mut world = replay::base(opened.snapshot.as_ref())?;
        opened.records.iter().try_for_each(|record| replay::fold(&mut world, record))?;
        ensure!(
            world.cluster.is_empty() || world.cluster == cluster,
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
    pub async fn begin(self, cluster: &str, turn: Turn, copies: Option<Copies>) -> Result<Begun> {
        let Turn { epoch, noted, leader, predecessor } = turn;
        let doubt = self.doubt(noted);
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
        Ok(Begun { journal, entries, recovery, has_taken_over: false })
    }
}

/// One Berth's turn to lead.
pub struct Turn {
    pub epoch: u64,
    /// What the last leader left in the Lease.
    pub noted: Note,
    pub leader: String,
    pub predecessor: Option<Predecessor>,
}

pub struct Begun {
    pub journal: Journal,
    pub entries: Vec<Entry>,
    /// Why the start had to take state from the cluster, if it did.
    pub recovery: Option<String>,
    pub has_taken_over: bool,
}

//! Pruning: keeping the log within an age and a size.
//!
//! History is complete from the first snapshot on. Age removes all before a snapshot. Size moves that snapshot
//! on too, but what lies before it is only thinned, as [`crate::fair_share`] says.

use std::time::Duration;

use crate::fair_share::excess;
use crate::kept::{ShareOf, records_in};
use crate::{Archive, Log, Result, Seq};

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    /// For all sealed files together. Only the newest snapshot and what follows it stay regardless.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_hours(400 * 24), max_bytes: 1 << 30 }
    }
}

/// How the log stands after a pruning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pruned {
    /// The size that was applied, which a small volume lowers.
    pub max_bytes: u64,
    /// Whether complete history is shorter than the age asks for.
    pub is_cut_by_size: bool,
}

impl Log {
    /// Removes history from the oldest end, and only up to a snapshot. It blocks.
    pub fn prune(&self, retention: Retention, now: i64, share_of: ShareOf) -> Result<Pruned> {
        let _exclusive = self.shared.housekeeping.lock();
        let max_age = i64::try_from(retention.max_age.as_millis()).unwrap_or(i64::MAX);
        let oldest_wanted = now.saturating_sub(max_age);
        let max_bytes = retention.max_bytes.min(self.shared.folder.room_for_history()?);
        self.remove_expired(oldest_wanted)?;

        let size_before = self.size();
        loop {
            let excess = excess(&self.tally_kept(share_of)?, max_bytes);
            self.thin(excess, share_of)?;
            match self.archive().next_cut().filter(|_| self.size() > max_bytes) {
                Some(cut) => self.cut_at(cut, |_| true)?,
                None => break,
            }
        }
        if self.size() != size_before {
            self.merge_small_kept(max_age / 100)?;
        }

        let archive = self.archive();
        let start =
            archive.snapshots.first().filter(|_| archive.next_cut() != archive.snapshots.first().map(|it| it.seq));
        let is_cut_by_size = start.map(|start| start.time()).transpose()?.is_some_and(|time| time > oldest_wanted);
        Ok(Pruned { max_bytes, is_cut_by_size })
    }

    fn remove_expired(&self, oldest_wanted: i64) -> Result<()> {
        let mut cut = 0;
        for snapshot in &self.archive().snapshots {
            if snapshot.time()? > oldest_wanted {
                break;
            }
            cut = snapshot.seq;
        }
        self.cut_at(cut, |time| time > oldest_wanted)?;
        for kept in self.archive().kept {
            if kept.header()?.last_time <= oldest_wanted {
                self.replace_kept(&[kept], Vec::new())?;
            }
        }
        Ok(())
    }

    /// Makes the snapshot at `cut` the start of complete history. Earlier records are kept if their time is wanted.
    fn cut_at(&self, cut: Seq, is_wanted: impl Fn(i64) -> bool) -> Result<()> {
        let archive = self.archive();
        let folder = &self.shared.folder;
        for snapshot in archive.snapshots.iter().filter(|snapshot| snapshot.seq < cut) {
            self.shared.archive.write().snapshots.retain(|other| other.seq != snapshot.seq);
            folder.remove(&snapshot.blob.name)?;
        }
        for segment in archive.segments.iter().filter(|segment| segment.last <= cut) {
            let wanted = records_in(segment)?.into_iter().filter(|record| is_wanted(record.time));
            let kept = folder.keep(segment.first..=segment.last, wanted)?;
            {
                let mut shared = self.shared.archive.write();
                shared.segments.retain(|other| other.first != segment.first);
                shared.kept.retain(|other| !other.spans_like(segment));
                shared.kept.extend(kept);
            }
            folder.remove(&segment.blob.name)?;
        }
        Ok(())
    }
}

impl Archive {
    /// The oldest snapshot that has anything before it but thinned files.
    fn next_cut(&self) -> Option<Seq> {
        let first = self.snapshots.first()?;
        let has_records_before = self.segments.first().is_some_and(|segment| segment.last <= first.seq);
        self.snapshots.get(usize::from(!has_records_before)).map(|snapshot| snapshot.seq)
    }
}

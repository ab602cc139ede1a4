//! Checking a whole log.

use std::collections::BTreeMap;

use crate::blob::Blob;
use crate::error::damaged;
use crate::record::Framed;
use crate::{Archive, Error, Link, Result, Seq};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    pub records: u64,
    pub head: Link,
    /// Ranges that a recovery has already declared lost.
    pub lost: Vec<(Seq, Seq)>,
}

impl Archive {
    /// Checks every byte, and fails with the first bad record.
    pub fn verify(&self) -> Result<Verified> {
        let verified = self.verify_files(|_| Ok(()))?;
        match self.end_error() {
            Some(Error::Damaged { seq, file, problem }) => Err(damaged(*seq, file, problem)),
            _ => Ok(verified),
        }
    }

    /// Gives each sealed file to `passed` as soon as it has verified.
    pub(crate) fn verify_files(&self, mut passed: impl FnMut(&Blob) -> Result<()>) -> Result<Verified> {
        let mut verified = Verified { records: 0, head: self.head(), lost: Vec::new() };
        for kept in &self.kept {
            kept.check(None, |_| verified.records += 1)?;
            passed(&kept.blob)?;
        }
        let oldest = self.segments.first().map_or(self.sealed.seq, |segment| segment.first.saturating_sub(1));
        let mut previous = match self.snapshots.first().filter(|snapshot| snapshot.seq <= oldest) {
            Some(snapshot) => snapshot.read()?.link,
            None => Link::default(),
        };
        let mut links = BTreeMap::new();
        for segment in &self.segments {
            let follows = self.bridge(previous.seq + 1, segment.first, &mut verified)?;
            segment.check(follows.then_some(previous), |frame| {
                verified.count(frame);
                previous = frame.link();
            })?;
            links.insert(previous.seq, previous);
            passed(&segment.blob)?;
        }
        self.bridge(previous.seq + 1, self.sealed.seq + 1, &mut verified)?;
        for snapshot in &self.snapshots {
            let link = snapshot.read()?.link;
            if links.get(&link.seq).is_some_and(|of_records| *of_records != link) {
                return Err(damaged(link.seq, &snapshot.blob.name, "the snapshot is of another chain"));
            }
            passed(&snapshot.blob)?;
        }
        self.unsealed().for_each(|frame| verified.count(frame));
        Ok(verified)
    }

    /// Whether `next` follows directly. A hole passes only if its file was set aside, or if it is
    /// older than a snapshot that starts the log.
    fn bridge(&self, expected: Seq, next: Seq, verified: &mut Verified) -> Result<bool> {
        if next <= expected {
            return Ok(true);
        }
        let is_half_pruned = expected == 1 && self.snapshots.iter().any(|snapshot| snapshot.seq >= next);
        if self.set_aside.iter().any(|range| range.contains(&expected)) {
            verified.lost.push((expected, next - 1));
        } else if !is_half_pruned {
            return Err(damaged(expected, "the log", format!("records {expected} to {} are missing", next - 1)));
        }
        Ok(false)
    }
}

impl Verified {
    fn count(&mut self, Framed { record, .. }: &Framed) {
        self.records += 1;
        if record.skipped > 0 {
            self.lost.push((record.seq - record.skipped, record.seq - 1));
        }
    }
}

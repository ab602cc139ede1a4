//! Housekeeping on old files: pruning them, and finding those that have rotted.

use std::time::Duration;

use crate::record::Framed;
use crate::segment::{self, Segment};
use crate::{Archive, Damage, Error, Link, Log, Record, Result, Seq};

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    /// Lasting records do not count against it, and stay for the full age.
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_hours(400 * 24), max_bytes: 1 << 30 }
    }
}

impl Log {
    /// Removes history from the oldest end, and only up to a snapshot. It blocks.
    pub fn prune(&self, retention: Retention, now: i64) -> Result<()> {
        let _exclusive = self.shared.housekeeping.lock();
        let oldest_wanted = now.saturating_sub(retention.max_age.as_millis().try_into().unwrap_or(i64::MAX));
        let archive = self.archive();
        let cut = last_to_prune(&archive, oldest_wanted, retention.max_bytes)?;
        for snapshot in archive.snapshots.iter().filter(|snapshot| snapshot.seq < cut) {
            self.shared.archive.write().snapshots.retain(|other| other.seq != snapshot.seq);
            self.shared.folder.remove(&snapshot.blob.name)?;
        }
        for segment in archive.segments.iter().filter(|segment| segment.last <= cut) {
            let kept = self.thin(segment, segment.read(None)?.frames)?;
            self.shared.archive.write().note_thinned(segment, kept);
            self.shared.folder.remove(&segment.blob.name)?;
        }
        for kept in self.archive().kept {
            if kept.header()?.last_time <= oldest_wanted {
                self.shared.archive.write().kept.retain(|other| !other.spans_like(&kept));
                self.shared.folder.remove(&kept.blob.name)?;
            }
        }
        Ok(())
    }

    /// Writes the lasting records among `frames` as a chain of their own.
    fn thin(&self, segment: &Segment, frames: Vec<Framed>) -> Result<Option<Segment>> {
        let mut previous = 0;
        let mut lasting = Vec::new();
        for Framed { record, hash, .. } in frames.into_iter().filter(|frame| frame.record.lasting) {
            let skipped = record.seq - previous - 1;
            previous = record.seq;
            lasting.push(Framed { record: Record { skipped, ..record }, closes: true, hash });
        }
        if lasting.is_empty() {
            return Ok(None);
        }
        let name = segment::file_name(segment.first, segment.last, "kept");
        let blob = self.shared.folder.write(&name, &segment::encode(Link::default(), &lasting))?;
        Ok(Some(Segment { blob, ..*segment }))
    }

    /// Checks every byte of the sealed files. A damaged one is set aside, and the part of it that
    /// verifies is kept. If there was any, take a snapshot, so that no start has to read across it.
    pub fn scrub(&self) -> Result<Vec<Damage>> {
        let _exclusive = self.shared.housekeeping.lock();
        let archive = self.archive();
        let folder = &self.shared.folder;
        let mut found = Vec::new();
        let mut set_aside = |name: &String, error: Error| {
            let set_aside = folder.set_aside(std::slice::from_ref(name))?;
            found.push(Damage { problem: error.to_string(), set_aside, lost_up_to: None });
            Ok::<_, Error>(())
        };
        for snapshot in &archive.snapshots {
            if let Err(error @ Error::Damaged { .. }) = snapshot.read() {
                self.shared.archive.write().snapshots.retain(|other| other.seq != snapshot.seq);
                set_aside(&snapshot.blob.name, error)?;
            }
        }
        for kept in &archive.kept {
            let Some((error, frames)) = damage_in(kept)? else { continue };
            set_aside(&kept.blob.name, error)?;
            let rest = self.thin(kept, frames)?;
            replace(&mut self.shared.archive.write().kept, kept, rest);
        }
        for segment in &archive.segments {
            let Some((error, frames)) = damage_in(segment)? else { continue };
            let previous = segment.header().map(|header| header.previous).unwrap_or_default();
            set_aside(&segment.blob.name, error)?;
            let rest = folder.seal(previous, &frames)?;
            let mut shared = self.shared.archive.write();
            replace(&mut shared.segments, segment, rest);
            shared.set_aside.push(segment.first..=segment.last);
        }
        Ok(found)
    }
}

impl Archive {
    fn note_thinned(&mut self, segment: &Segment, kept: Option<Segment>) {
        self.segments.retain(|other| other.first != segment.first);
        self.kept.retain(|other| !other.spans_like(segment));
        self.kept.extend(kept);
    }

    /// The bytes that stay if all up to the snapshot at `cut` is pruned, without the lasting records.
    fn size_after(&self, cut: Seq) -> u64 {
        let segments = self.segments.iter().filter(|segment| segment.last > cut).map(|segment| segment.blob.len);
        let snapshots = self.snapshots.iter().filter(|snapshot| snapshot.seq >= cut).map(|snapshot| snapshot.blob.len);
        segments.chain(snapshots).sum()
    }
}

/// The record whose snapshot is to start the log; 0 if nothing is to go.
fn last_to_prune(archive: &Archive, oldest_wanted: i64, max_bytes: u64) -> Result<Seq> {
    let mut cut = 0;
    for snapshot in &archive.snapshots {
        if snapshot.time()? > oldest_wanted && archive.size_after(cut) <= max_bytes {
            break;
        }
        cut = snapshot.seq;
    }
    Ok(cut)
}

/// What is wrong with the segment, and the part of it that verifies.
fn damage_in(segment: &Segment) -> Result<Option<(Error, Vec<Framed>)>> {
    match segment.check(None, |_| {}) {
        Err(error @ Error::Damaged { .. }) => Ok(Some((error, segment.read(None)?.frames))),
        Err(unreadable) => Err(unreadable),
        Ok(()) => Ok(None),
    }
}

fn replace(segments: &mut Vec<Segment>, old: &Segment, new: Option<Segment>) {
    if let Some(position) = segments.iter().position(|segment| segment.spans_like(old)) {
        segments.splice(position..=position, new);
    }
}

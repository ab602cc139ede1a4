//! Finding old files that have rotted.

use crate::record::Framed;
use crate::segment::Segment;
use crate::{Damage, Error, Log, Result};

impl Log {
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
            let rest = folder.keep(kept.first..=kept.last, frames.into_iter().map(|frame| frame.record))?;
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

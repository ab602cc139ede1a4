//! Thinned history: files that hold some of the records before the first snapshot, each as a chain of its own.

use std::ops::{ControlFlow, RangeInclusive};

use crate::fair_share::Tally;
use crate::folder::Folder;
use crate::record::{Framed, GAP};
use crate::segment::{self, Segment};
use crate::{Archive, Link, Log, Query, Record, Result, Seq, Share, Worth};

/// Neighbours are merged while they are smaller than this together.
const SMALL_FILE_BYTES: u64 = 1 << 20;

pub(crate) type ShareOf<'a> = &'a dyn Fn(&Record) -> Share;

impl Folder {
    /// Writes a thinned file for `range`, if there are any records.
    pub(crate) fn keep(
        &self,
        range: RangeInclusive<Seq>,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Option<Segment>> {
        let mut previous = 0;
        let mut frames = Vec::new();
        for record in records {
            let skipped = record.seq - previous - 1;
            previous = record.seq;
            frames.push(Framed { record: Record { skipped, lasting: true, ..record }, ..Framed::at(Link::default()) });
        }
        if frames.is_empty() {
            return Ok(None);
        }
        let (first, last) = range.into_inner();
        let blob = self.write(&segment::file_name(first, last, "kept"), &segment::encode(Link::default(), &frames))?;
        Ok(Some(Segment { first, last, blob }))
    }
}

impl Archive {
    /// The newest lasting record that size has forced out. Before it, the absence of one proves nothing.
    pub fn last_gap(&self) -> Result<Option<Seq>> {
        let mut last = None;
        self.scan(&Query { range: 0..=Seq::MAX, tags: vec![GAP.into()] }, |record| {
            last = Some(record.seq);
            ControlFlow::<()>::Continue(())
        })?;
        Ok(last)
    }
}

impl Log {
    /// The bytes of each share in all thinned files. A file is read only the first time.
    pub(crate) fn tally_kept(&self, share_of: ShareOf) -> Result<Tally> {
        let files = self.archive().kept;
        let mut tallies = self.shared.tallies.lock();
        tallies.retain(|(name, len), _| files.iter().any(|file| file.blob.name == *name && file.blob.len == *len));
        let mut total = Tally::new();
        for file in files {
            let key = (file.blob.name.clone(), file.blob.len);
            if !tallies.contains_key(&key) {
                tallies.insert(key.clone(), tally(&records_in(&file)?, share_of));
            }
            for (share, bytes) in tallies.get(&key).into_iter().flatten() {
                *total.entry(share.clone()).or_default() += bytes;
            }
        }
        Ok(total)
    }

    /// Removes the oldest records of each share, until it has given up its `excess`. Call it after [`Self::tally_kept`].
    pub(crate) fn thin(&self, mut excess: Tally, share_of: ShareOf) -> Result<()> {
        for file in self.archive().kept {
            let has_excess = |tally: &Tally| tally.keys().any(|share| excess.get(share).is_some_and(|left| *left > 0));
            if self.shared.tallies.lock().get(&(file.blob.name.clone(), file.blob.len)).is_some_and(has_excess) {
                let staying = take_excess(records_in(&file)?, &mut excess, share_of);
                self.replace_kept(&[file], staying)?;
            }
        }
        Ok(())
    }

    /// A file expires with its newest record, so only those within `longest_span` of each other are merged.
    pub(crate) fn merge_small_kept(&self, longest_span: i64) -> Result<()> {
        let mut runs: Vec<(Vec<Segment>, i64)> = Vec::new();
        for file in self.archive().kept {
            let header = file.header()?;
            let fits = |(run, since): &&mut (Vec<Segment>, i64)| {
                let bytes: u64 = run.iter().chain([&file]).map(|file| file.blob.len).sum();
                bytes < SMALL_FILE_BYTES && header.last_time - since <= longest_span
            };
            match runs.last_mut().filter(fits) {
                Some((run, _)) => run.push(file),
                None => runs.push((vec![file], header.first_time)),
            }
        }
        for (run, _) in runs.iter().filter(|(run, _)| run.len() > 1) {
            let records: Vec<_> = run.iter().map(records_in).collect::<Result<_>>()?;
            self.replace_kept(run, records.concat())?;
        }
        Ok(())
    }

    /// Puts one file with `records` in the place of these neighbours.
    pub(crate) fn replace_kept(&self, old: &[Segment], mut records: Vec<Record>) -> Result<()> {
        let Some((oldest, newest)) = old.first().zip(old.last()) else { return Ok(()) };
        let last_gap = records.iter().rfind(|record| record.kind == GAP).map(|gap| gap.seq);
        records.retain(|record| record.kind != GAP || Some(record.seq) == last_gap);
        let new = self.shared.folder.keep(oldest.first..=newest.last, records)?;
        {
            let kept = &mut self.shared.archive.write().kept;
            kept.retain(|file| !old.iter().any(|old| old.spans_like(file)));
            kept.extend(new.clone());
            kept.sort_by_key(|file| file.first);
        }
        for file in old.iter().filter(|file| new.as_ref().is_none_or(|new| !new.spans_like(file))) {
            self.shared.folder.remove(&file.blob.name)?;
        }
        Ok(())
    }
}

/// Those that verify. The daily check tells of damage.
pub(crate) fn records_in(file: &Segment) -> Result<Vec<Record>> {
    Ok(file.read(None)?.frames.into_iter().map(|frame| frame.record).collect())
}

fn tally(records: &[Record], share_of: ShareOf) -> Tally {
    let mut tally = Tally::new();
    for record in records.iter().filter(|record| record.kind != GAP) {
        *tally.entry(share_of(record)).or_default() += segment::bytes_for(record);
    }
    tally
}

/// Returns the records that stay.
fn take_excess(records: Vec<Record>, excess: &mut Tally, share_of: ShareOf) -> Vec<Record> {
    let mut staying = Vec::new();
    for record in records {
        let share = (record.kind != GAP).then(|| share_of(&record));
        let Some(left) = share.as_ref().and_then(|share| excess.get_mut(share)).filter(|left| **left > 0) else {
            staying.push(record);
            continue;
        };
        *left = left.saturating_sub(segment::bytes_for(&record));
        if share.is_some_and(|share| share.worth == Worth::Lasting) {
            let Record { seq, time, epoch, .. } = record;
            staying.push(Record { seq, time, epoch, kind: GAP.into(), tags: vec![GAP.into()], ..Record::default() });
        }
    }
    staying
}

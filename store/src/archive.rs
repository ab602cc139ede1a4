//! The reading side: one fixed view of a running log, a stopped folder or a backup.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use crate::blob::Blob;
use crate::error::damaged;
use crate::folder::{DAMAGED, Folder};
use crate::record::Framed;
use crate::record::GAP;
use crate::segment::without_merged_parts;
use crate::segment::{self, Segment};
use crate::snapshot::SnapshotFile;
use crate::{Disk, Error, Identity, Link, Record, Result, Seq, Snapshot, live};

#[derive(Clone, Debug)]
pub struct Archive {
    pub(crate) identity: Identity,
    pub(crate) kept: Vec<Segment>,
    pub(crate) segments: Vec<Segment>,
    pub(crate) snapshots: Vec<SnapshotFile>,
    /// Ranges of records whose files were set aside.
    pub(crate) set_aside: Vec<RangeInclusive<Seq>>,
    /// The link that the unsealed records follow.
    pub(crate) sealed: Link,
    /// The unsealed records, by commit.
    pub(crate) tail: Vec<Arc<[Framed]>>,
    /// What was wrong with a stopped folder's end.
    pub(crate) end_error: Option<Arc<Error>>,
    pub(crate) rewinds: Vec<Seq>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub range: RangeInclusive<Seq>,
    /// A record must carry them all. The first is looked up in the index, so put the rarest first.
    pub tags: Vec<String>,
}

impl Query {
    pub fn after(seq: Seq) -> Self {
        Self { range: seq.saturating_add(1)..=Seq::MAX, tags: Vec::new() }
    }
}

impl Archive {
    pub(crate) fn of(identity: Identity, blobs: &[Blob]) -> Self {
        let segments = |extension| blobs.iter().filter_map(|blob| Segment::of(blob, extension)).collect();
        Self {
            identity,
            kept: without_merged_parts(segments("kept")),
            segments: segments("log"),
            snapshots: blobs.iter().filter_map(SnapshotFile::of).collect(),
            set_aside: Vec::new(),
            sealed: Link::default(),
            tail: Vec::new(),
            end_error: None,
            rewinds: Vec::new(),
        }
    }

    pub(crate) fn with_set_aside(mut self, folder: &Folder) -> Self {
        let rounds = Folder(folder.0.join(DAMAGED)).list().unwrap_or_default();
        let blobs = rounds.into_iter().flat_map(|round| Folder(round.path).list().unwrap_or_default());
        let ranges = blobs.filter_map(|blob| segment::parse_name(&blob.name, "log"));
        self.set_aside = ranges.map(|(first, last)| first..=last).collect();
        self
    }

    /// A backup or a copy names what was set aside with empty files.
    pub(crate) fn with_lost(mut self, blobs: &[Blob]) -> Self {
        let lost = blobs.iter().filter_map(|blob| segment::parse_name(&blob.name, "lost"));
        self.set_aside = lost.map(|(first, last)| first..=last).collect();
        self
    }

    pub(crate) fn find_sealed_end(&mut self) -> Result<()> {
        let covered = self.snapshots.last().map_or(0, |snapshot| snapshot.seq);
        if let Some(segment) = self.segments.last().filter(|segment| segment.last > covered) {
            let run = segment.read(None)?;
            self.sealed = run.frames.last().map(Framed::link).unwrap_or_default();
            self.end_error = run.error.map(Arc::new);
        } else if let Some(snapshot) = self.snapshots.last() {
            self.sealed = snapshot.read()?.link;
        }
        Ok(())
    }

    /// Whether acknowledged records are missing from the end, by the high-water mark. Without a
    /// loss, an unreadable sled is one that a crash caught being created.
    pub(crate) fn missing_end(&self, mark: Option<Link>, read_error: Option<Error>) -> Option<Error> {
        let head = self.head();
        match mark {
            Some(mark) if mark.seq > head.seq => read_error.or_else(|| {
                let problem = format!("the log ends before it, but had reached record {}", mark.seq);
                Some(damaged(head.seq + 1, "the live records", problem))
            }),
            Some(_) => None,
            None => read_error,
        }
    }

    pub(crate) fn push(&mut self, frames: Vec<Framed>) {
        if !frames.is_empty() {
            self.tail.push(frames.into());
        }
    }

    pub(crate) fn unsealed(&self) -> impl DoubleEndedIterator<Item = &Framed> {
        self.tail.iter().flat_map(|commit| commit.iter())
    }

    pub(crate) fn segment_with(&self, seq: Seq) -> Option<&Segment> {
        self.segments.iter().find(|segment| (segment.first..=segment.last).contains(&seq))
    }

    /// Notes that the unsealed records are now in `segment`.
    pub(crate) fn note_sealed(&mut self, segment: Segment) {
        self.sealed = self.head();
        self.segments.push(segment);
        self.tail.clear();
    }

    /// Adds the records of each sled among `blobs`. Returns the first error that cut one short.
    pub(crate) fn read_live(&mut self, disk: &dyn Disk, folder: &Folder, blobs: &[Blob]) -> Result<Option<Error>> {
        let mut first_error = None;
        for blob in blobs.iter().filter(|blob| live::is_live(&blob.name)) {
            let run = live::read(disk, folder, &blob.name, self.head())?;
            first_error = first_error.or(run.error);
            self.push(run.frames);
        }
        Ok(first_error)
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let segments = self.kept.iter().chain(&self.segments).map(|segment| &segment.blob);
        segments.chain(self.snapshots.iter().map(|snapshot| &snapshot.blob))
    }

    /// By the last record that each covers, a segment before its snapshot.
    pub(crate) fn oldest_first(&self) -> Vec<&Blob> {
        let segments = self.kept.iter().chain(&self.segments).map(|segment| (segment.last, &segment.blob));
        let mut blobs: Vec<_> = segments.chain(self.snapshots.iter().map(|file| (file.seq, &file.blob))).collect();
        blobs.sort_by_key(|(last, _)| *last);
        blobs.into_iter().map(|(_, blob)| blob).collect()
    }

    /// For each time that the running log was rewound or replaced, the last record that stayed.
    pub fn rewinds(&self) -> &[Seq] {
        &self.rewinds
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn head(&self) -> Link {
        self.unsealed().next_back().map_or(self.sealed, Framed::link)
    }

    /// Why the end of a stopped folder's log is missing, if it is.
    pub fn end_error(&self) -> Option<&Error> {
        self.end_error.as_deref()
    }

    /// Visits the matching records in order, until `visit` breaks.
    pub fn scan<B>(&self, query: &Query, mut visit: impl FnMut(&Record) -> ControlFlow<B>) -> Result<Option<B>> {
        let from = *query.range.start();
        let to = *query.range.end();
        let mut visit = |record: &Record| {
            let matches = query.range.contains(&record.seq) && query.tags.iter().all(|tag| record.tags.contains(tag));
            let is_hidden = record.kind == GAP && query.tags.is_empty();
            if matches && !is_hidden { visit(record) } else { ControlFlow::Continue(()) }
        };
        // A crash while pruning leaves a segment beside its thinned copy.
        let kept = self.kept.iter().filter(|kept| {
            !self.segments.iter().take_while(|whole| whole.first <= kept.first).any(|whole| whole.spans_like(kept))
        });
        for segment in kept.chain(&self.segments).filter(|segment| segment.last >= from && segment.first <= to) {
            let flow = match query.tags.first() {
                Some(tag) => segment.tagged(tag)?.iter().try_for_each(&mut visit),
                None => segment.visit(None, |frame| visit(&frame.record))?,
            };
            if flow.is_break() {
                return Ok(flow.break_value());
            }
        }
        let skipped = self.tail.partition_point(|commit| commit.last().is_some_and(|last| last.record.seq < from));
        let mut unsealed = self.tail[skipped..].iter().flat_map(|commit| commit.iter());
        Ok(unsealed.try_for_each(|frame| visit(&frame.record)).break_value())
    }

    /// The newest snapshot that covers nothing after `seq`.
    pub fn snapshot_at(&self, seq: Seq) -> Result<Option<Snapshot>> {
        self.snapshots.iter().rfind(|snapshot| snapshot.seq <= seq).map(SnapshotFile::read).transpose()
    }

    /// The last record at or before `time`; 0 if there is none.
    pub fn seq_at(&self, time: i64) -> Result<Seq> {
        if let Some(frame) = self.unsealed().rfind(|frame| frame.record.time <= time) {
            return Ok(frame.record.seq);
        }
        for segment in self.kept.iter().chain(&self.segments).rev() {
            let header = segment.header()?;
            if header.last_time <= time {
                return Ok(segment.last);
            } else if header.first_time <= time {
                let frames = segment.read(None)?.whole()?;
                return Ok(frames.iter().rfind(|frame| frame.record.time <= time).map_or(0, |frame| frame.record.seq));
            }
        }
        Ok(self.snapshot_before(time)?.unwrap_or(0))
    }

    fn snapshot_before(&self, time: i64) -> Result<Option<Seq>> {
        for snapshot in self.snapshots.iter().rev() {
            if snapshot.time()? <= time {
                return Ok(Some(snapshot.seq));
            }
        }
        Ok(None)
    }

    /// The point from which every record is here and every state can be rebuilt, with its time:
    /// a snapshot, or `None` for the very beginning.
    pub fn complete_from(&self) -> Result<Option<(Seq, i64)>> {
        let mut start = self.sealed.seq;
        for segment in self.segments.iter().rev() {
            if segment.last != start {
                break;
            }
            start = segment.first.saturating_sub(1);
        }
        match self.snapshots.iter().find(|snapshot| start > 0 && snapshot.seq >= start) {
            Some(snapshot) => Ok(Some((snapshot.seq, snapshot.time()?))),
            None => Ok(None),
        }
    }

    /// Whether `link` is a point of this log's chain. One that was pruned is taken on trust.
    pub fn contains(&self, link: Link) -> bool {
        if link.seq >= self.sealed.seq {
            return link == self.sealed || self.unsealed().any(|frame| frame.link() == link);
        }
        let Some(segment) = self.segment_with(link.seq) else { return true };
        let find =
            |frame: &Framed| if frame.link() == link { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        segment.visit(None, find).is_ok_and(|flow| flow.is_break())
    }
}

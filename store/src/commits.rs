//! Copying a log as it grows. Whole commits are copied, since a record's hash covers whether it ends one.

use crate::error::damaged;
use crate::record::{Framed, Run, write_frame};
use crate::{Archive, Durable, Link, Log, Record, Result, Seq};

const SOURCE: &str = "the copied records";

/// Whole commits that continue the chain at one link.
pub struct Commits {
    after: Link,
    frames: Vec<Framed>,
}

impl Commits {
    /// Fails unless all of `bytes` continues the chain at `after`. The encodings of neighbours may be joined.
    pub fn decode(bytes: &[u8], after: Link) -> Result<Self> {
        let commits = Self { after, frames: Run::read(bytes, after, SOURCE).whole()? };
        // Reading drops an unfinished commit in silence.
        if !bytes.is_empty() && !bytes.ends_with(&commits.end().hash) {
            return Err(damaged(commits.end().seq + 1, SOURCE, "its commit is cut short"));
        }
        Ok(commits)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut hash = self.after.hash;
        for frame in &self.frames {
            hash = write_frame(&mut bytes, &hash, &frame.record, frame.closes);
        }
        bytes
    }

    pub fn end(&self) -> Link {
        self.frames.last().map_or(self.after, Framed::link)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.frames.iter().map(|frame| &frame.record)
    }
}

impl Log {
    /// The next commits after `link`, up to one file's worth. `None` if this log does not continue
    /// that link, or no longer has what follows it. It blocks, but holds up no writer.
    pub fn commits_after(&self, link: Link) -> Result<Option<Commits>> {
        let Some(Commits { after, mut frames }) = self.commits_around(link.seq)? else { return Ok(None) };
        let known = frames.partition_point(|frame| frame.record.seq <= link.seq);
        let last_known = frames.drain(..known).next_back().map_or(after, |frame| frame.link());
        Ok((last_known == link).then_some(Commits { after: link, frames }))
    }

    /// Commits that begin no later than the record after `seq`: its whole file, or the unsealed ones from there.
    fn commits_around(&self, seq: Seq) -> Result<Option<Commits>> {
        // It is released before anything is copied or read, since the writer waits for it.
        let archive = self.shared.archive.read();
        if seq < archive.sealed.seq {
            let Some(segment) = archive.segment_with(seq + 1).cloned() else { return Ok(None) };
            drop(archive);
            return Ok(Some(Commits { after: segment.header()?.previous, frames: segment.read(None)?.whole()? }));
        }
        let known = archive.tail.partition_point(|commit| commit.last().is_some_and(|last| last.record.seq <= seq));
        let (known, unknown) = archive.tail.split_at(known);
        let after = known.last().and_then(|commit| commit.last()).map_or(archive.sealed, Framed::link);
        let unknown = unknown.to_vec();
        drop(archive);
        let frames = unknown.iter().flat_map(|commit| commit.iter().cloned()).collect();
        Ok(Some(Commits { after, frames }))
    }

    /// Appends another log's commits, so that they get the same hashes. Every earlier append must be on disk.
    pub fn append_copy(&self, commits: Commits) -> Result<Durable> {
        let head = self.status().borrow().head;
        if commits.after != head {
            return Err(damaged(head.seq + 1, SOURCE, "it does not continue this log"));
        }
        let mut records = Vec::new();
        for Framed { record, closes, .. } in commits.frames {
            records.push(record);
            if closes {
                self.append(std::mem::take(&mut records));
            }
        }
        Ok(self.append(records))
    }
}

impl Archive {
    /// The end of the last commit at or before `seq`. `None` if that part of the log is not here.
    pub fn link_at(&self, seq: Seq) -> Result<Option<Link>> {
        let fits = |frame: &&Framed| frame.closes && frame.record.seq <= seq;
        if seq >= self.sealed.seq {
            return Ok(Some(self.unsealed().rfind(fits).map_or(self.sealed, Framed::link)));
        }
        let Some(segment) = self.segment_with(seq + 1) else { return Ok(None) };
        let previous = segment.header()?.previous;
        let frames = segment.read(None)?.whole()?;
        Ok(Some(frames.iter().rfind(fits).map_or(previous, Framed::link)))
    }

    /// Whether the records after `seq` begin with some that were pruned, as opposed to lost.
    pub fn has_pruned_after(&self, seq: Seq) -> bool {
        let oldest = self.segments.first().map_or(self.sealed.seq + 1, |segment| segment.first);
        seq + 1 < oldest && self.set_aside.iter().all(|lost| *lost.end() <= seq)
    }
}

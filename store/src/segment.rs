//! A sealed run of records: `magic | first time | last time | index offset | link | frames | index`.
//!
//! The index is a sorted list of `(tag hash, frame offset)`, searched in place.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sha2::{Digest, Sha256};

use crate::blob::{Blob, OpenBlob};
use crate::error::damaged;
use crate::link::HASH_BYTES;
use crate::record::{Framed, Run, read_frames, write_frame};
use crate::{Error, Link, Record, Result, Seq};

const MAGIC: &[u8; 8] = b"BERTHLOG";
const HEADER_BYTES: u64 = 32 + Link::BYTES as u64;
const INDEX_ENTRY_BYTES: u64 = 16;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    /// Includes skipped numbers, so neighbours in an unbroken log always touch.
    pub first: Seq,
    pub last: Seq,
    pub blob: Blob,
}

pub(crate) struct Header {
    pub first_time: i64,
    pub last_time: i64,
    index: u64,
    pub previous: Link,
}

pub(crate) fn file_name(first: Seq, last: Seq, extension: &str) -> String {
    format!("{first:016}-{last:016}.{extension}")
}

pub(crate) fn parse_name(name: &str, extension: &str) -> Option<(Seq, Seq)> {
    let (first, last) = name.strip_suffix(extension)?.strip_suffix('.')?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

fn tag_hash(tag: &str) -> u64 {
    word(&Sha256::digest(tag), 0)
}

/// About what a record adds to a file, and never much less.
pub(crate) fn bytes_for(record: &Record) -> u64 {
    // Its length, its hash, and its numbers at their usual widths.
    const FRAME_BYTES: usize = 4 + HASH_BYTES + 28;
    let tags: usize = record.tags.iter().map(|tag| tag.len() + 1 + INDEX_ENTRY_BYTES as usize).sum();
    (FRAME_BYTES + record.kind.len() + tags + record.payload.len()) as u64
}

fn word(bytes: &[u8], index: usize) -> u64 {
    bytes.get(index * 8..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_be_bytes(*word))
}

/// Builds a segment's bytes, a frame at a time.
struct Encoder {
    previous: Link,
    hash: [u8; HASH_BYTES],
    first_time: Option<i64>,
    last_time: i64,
    index: Vec<(u64, u64)>,
    out: Vec<u8>,
}

impl Encoder {
    fn new(previous: Link) -> Self {
        Self {
            previous,
            hash: previous.hash,
            first_time: None,
            last_time: 0,
            index: Vec::new(),
            out: vec![0; HEADER_BYTES as usize],
        }
    }

    fn push(&mut self, Framed { record, closes, .. }: &Framed) {
        self.index.extend(record.tags.iter().map(|tag| (tag_hash(tag), self.out.len() as u64)));
        self.hash = write_frame(&mut self.out, &self.hash, record, *closes);
        self.first_time.get_or_insert(record.time);
        self.last_time = record.time;
    }

    fn finish(self) -> Vec<u8> {
        let Self { previous, first_time, last_time, mut index, mut out, .. } = self;
        let first_time = first_time.unwrap_or(0);
        let words = [*MAGIC, first_time.to_be_bytes(), last_time.to_be_bytes(), (out.len() as u64).to_be_bytes()];
        out[..HEADER_BYTES as usize].copy_from_slice(&[words.concat(), previous.to_bytes()].concat());
        index.sort_unstable();
        index.dedup();
        out.reserve_exact(index.len() * INDEX_ENTRY_BYTES as usize);
        out.extend(index.iter().flat_map(|(tag, offset)| [tag.to_be_bytes(), offset.to_be_bytes()]).flatten());
        out
    }
}

pub(crate) fn encode<'a>(previous: Link, frames: impl IntoIterator<Item = &'a Framed>) -> Vec<u8> {
    let mut encoder = Encoder::new(previous);
    frames.into_iter().for_each(|frame| encoder.push(frame));
    encoder.finish()
}

impl Segment {
    /// `None` unless the blob is named like a segment with this extension.
    pub fn of(blob: &Blob, extension: &str) -> Option<Self> {
        let (first, last) = parse_name(&blob.name, extension)?;
        Some(Self { first, last, blob: blob.clone() })
    }

    pub fn header(&self) -> Result<Header> {
        self.read_header(&self.blob.open()?)
    }

    fn read_header(&self, file: &OpenBlob) -> Result<Header> {
        let bytes = file.read(0, HEADER_BYTES)?;
        let follows = if self.is_thinned() { 0 } else { self.first.saturating_sub(1) };
        match bytes.get(32..).and_then(Link::from_bytes) {
            Some(previous) if bytes.starts_with(MAGIC) && previous.seq == follows => Ok(Header {
                first_time: word(&bytes, 1) as i64,
                last_time: word(&bytes, 2) as i64,
                index: word(&bytes, 3),
                previous,
            }),
            _ => Err(self.damaged(self.first, "the file's header is damaged")),
        }
    }

    fn damaged(&self, seq: Seq, problem: &str) -> Error {
        damaged(seq, &self.blob.name, problem)
    }

    /// Visits each frame once it verifies. With `after`, the segment must also continue that link.
    pub fn visit<B>(
        &self,
        after: Option<Link>,
        mut visit: impl FnMut(&Framed) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B>> {
        let file = self.blob.open()?;
        let header = self.read_header(&file)?;
        if let Some(link) = after.filter(|link| *link != header.previous) {
            return Err(self.damaged(link.seq + 1, "the file does not continue the one before it"));
        }
        let bytes = file.read(HEADER_BYTES, header.index.saturating_sub(HEADER_BYTES))?;
        let mut next = self.first;
        let flow = read_frames(&bytes, header.previous, &self.blob.name, |frame| {
            if frame.closes {
                next = frame.record.seq + 1;
            }
            visit(frame)
        })?;
        if flow.is_continue() && next <= self.last && !self.is_thinned() {
            return Err(self.damaged(next, "the file ends before it"));
        }
        Ok(flow)
    }

    /// Reads as much as verifies.
    pub fn read(&self, after: Option<Link>) -> Result<Run> {
        let mut run = Run::collect(|keep| self.visit(after, keep));
        match run.error.take_if(|error| !matches!(error, Error::Damaged { .. })) {
            Some(unreadable) => Err(unreadable),
            None => Ok(run),
        }
    }

    /// Like [`Self::visit`], but also checks the header and the index.
    pub fn check(&self, after: Option<Link>, mut visit: impl FnMut(&Framed)) -> Result<()> {
        let mut encoder = Encoder::new(self.header()?.previous);
        encoder.out.reserve_exact(self.blob.len as usize);
        let ControlFlow::<Infallible>::Continue(()) = self.visit(after, |frame| {
            encoder.push(frame);
            visit(frame);
            ControlFlow::Continue(())
        })?;
        if encoder.finish() != self.blob.read()? {
            return Err(self.damaged(self.first, "the file's header or index does not match its records"));
        }
        Ok(())
    }

    pub fn spans_like(&self, other: &Self) -> bool {
        (self.first, self.last) == (other.first, other.last)
    }

    fn is_thinned(&self) -> bool {
        self.blob.name.ends_with(".kept")
    }

    /// The records that carry `tag`, in order, without reading the others.
    pub fn tagged(&self, tag: &str) -> Result<Vec<Record>> {
        let file = self.blob.open()?;
        let start = self.read_header(&file)?.index;
        let entry = |position: u64| -> Result<(u64, u64)> {
            let bytes = file.read(start + position * INDEX_ENTRY_BYTES, INDEX_ENTRY_BYTES)?;
            Ok((word(&bytes, 0), word(&bytes, 1)))
        };
        let wanted = tag_hash(tag);
        let entries = self.blob.len.saturating_sub(start) / INDEX_ENTRY_BYTES;
        let mut low = 0;
        let mut high = entries;
        while low < high {
            let middle = low.midpoint(high);
            if entry(middle)?.0 < wanted { low = middle + 1 } else { high = middle }
        }
        let mut records = Vec::new();
        for position in low..entries {
            let (hash, offset) = entry(position)?;
            if hash != wanted {
                break;
            }
            records.push(self.record_at(&file, offset)?);
        }
        Ok(records)
    }

    /// The previous hash always stands just before a frame, so one frame can be checked alone.
    fn record_at(&self, file: &OpenBlob, offset: u64) -> Result<Record> {
        let hash = HASH_BYTES as u64;
        let length = file.read(offset, 4)?.first_chunk().map_or(0, |length| u32::from_be_bytes(*length));
        let bytes = file.read(offset.saturating_sub(hash), 2 * hash + 4 + u64::from(length))?;
        let (&hash, mut rest) = bytes.split_first_chunk().unwrap_or((&[0; HASH_BYTES], &[]));
        let mut frame = Framed::at(Link { seq: 0, hash });
        if frame.read_next(&mut rest).is_err() {
            let problem = "it or a later record of the file fails its hash; run `berth log verify`";
            return Err(self.damaged(self.first, problem));
        }
        Ok(frame.record)
    }
}

/// A crash while merging leaves the parts beside the whole.
pub(crate) fn without_merged_parts(mut files: Vec<Segment>) -> Vec<Segment> {
    files.sort_by_key(|file| (file.first, std::cmp::Reverse(file.last)));
    files.dedup_by(|later, earlier| later.last <= earlier.last);
    files
}

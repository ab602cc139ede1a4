//! A record, and its frame: `length | body | SHA-256(previous hash | body)`.

use std::ops::ControlFlow;

use bincode::config;
use sha2::{Digest, Sha256};

use crate::error::damaged;
use crate::link::HASH_BYTES;
use crate::{Error, Link, Seq};

/// The size that writers keep a record within. A larger one is still read back.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// The kind and the tag of a record that stands in for lasting ones that had to go.
pub(crate) const GAP: &str = "gap";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub seq: Seq,
    /// How many numbers before this one are known to be lost. Any other gap is damage.
    pub skipped: u64,
    /// Milliseconds since 1970.
    pub time: i64,
    pub epoch: u64,
    /// The record that led to this one.
    pub cause: Option<Seq>,
    pub kind: String,
    pub version: u8,
    /// What the record can be looked up by.
    pub tags: Vec<String>,
    /// Set if it has outlived its neighbours, or may, so that `skipped` is no loss.
    pub lasting: bool,
    pub payload: Vec<u8>,
}

/// A record in its place in the chain.
#[derive(Clone, Debug)]
pub(crate) struct Framed {
    pub record: Record,
    /// Whether it is the last of one append. The log never ends between two such records.
    pub closes: bool,
    pub hash: [u8; HASH_BYTES],
}

impl Framed {
    /// An empty one, to read the frames after `link` into.
    pub fn at(Link { seq, hash }: Link) -> Self {
        Self { record: Record { seq, ..Record::default() }, closes: true, hash }
    }

    pub fn link(&self) -> Link {
        Link { seq: self.record.seq, hash: self.hash }
    }

    /// Becomes the frame at the start of `bytes`, which must continue its hash, and moves past it.
    /// It keeps its buffers, since allocating them would be half the cost of a replay.
    pub fn read_next(&mut self, bytes: &mut &[u8]) -> Result<(), &'static str> {
        const SHORT: &str = "it is cut short";
        let (length, rest) = bytes.split_first_chunk().ok_or(SHORT)?;
        let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(SHORT)?;
        let (&hash, rest) = rest.split_first_chunk().ok_or(SHORT)?;
        if hash != chained(&self.hash, body) {
            return Err("its hash does not continue the chain");
        }
        self.decode(body)?;
        self.hash = hash;
        *bytes = rest;
        Ok(())
    }

    /// The fields are in the order of [`write_frame`].
    fn decode(&mut self, mut body: &[u8]) -> Result<(), &'static str> {
        let body = &mut body;
        let record = &mut self.record;
        record.seq = take(body)?;
        record.skipped = take(body)?;
        record.time = take(body)?;
        record.epoch = take(body)?;
        record.cause = take(body)?;
        take::<&str>(body)?.clone_into(&mut record.kind);
        record.version = take(body)?;
        let tag_count: usize = take(body)?;
        // One by one, so that a wrong count allocates nothing.
        record.tags.truncate(tag_count);
        for index in 0..tag_count {
            let tag: &str = take(body)?;
            match record.tags.get_mut(index) {
                Some(held) => tag.clone_into(held),
                None => record.tags.push(tag.to_owned()),
            }
        }
        record.lasting = take(body)?;
        self.closes = take(body)?;
        take::<&[u8]>(body)?.clone_into(&mut record.payload);
        Ok(())
    }
}

/// Decodes a value that borrows from the start of `bytes`, and moves past it.
fn take<'a, T: bincode::BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> Result<T, &'static str> {
    let (value, used) =
        bincode::borrow_decode_from_slice(bytes, config::standard()).map_err(|_| "it cannot be decoded")?;
    *bytes = &bytes[used..];
    Ok(value)
}

fn chained(previous: &[u8], body: &[u8]) -> [u8; HASH_BYTES] {
    Sha256::new().chain_update(previous).chain_update(body).finalize().into()
}

/// Appends the record's frame to `out`, and returns its hash.
pub(crate) fn write_frame(out: &mut Vec<u8>, previous: &[u8], record: &Record, closes: bool) -> [u8; HASH_BYTES] {
    let Record { seq, skipped, time, epoch, cause, kind, version, tags, lasting, payload } = record;
    let fields = (seq, skipped, time, epoch, cause, kind, version, tags, lasting, closes, payload);
    // Encoding plain values into memory has no failure.
    let body = bincode::encode_to_vec(fields, config::standard()).unwrap_or_default();
    let hash = chained(previous, &body);
    out.extend_from_slice(&(body.len() as u32).to_be_bytes());
    out.extend_from_slice(&body);
    out.extend_from_slice(&hash);
    hash
}

/// Checks the frames that follow `previous`, and visits each until `visit` breaks.
pub(crate) fn read_frames<B>(
    mut bytes: &[u8],
    previous: Link,
    file: &str,
    mut visit: impl FnMut(&Framed) -> ControlFlow<B>,
) -> Result<ControlFlow<B>, Error> {
    let mut frame = Framed::at(previous);
    while !bytes.is_empty() {
        let next = frame.record.seq.saturating_add(1);
        frame.read_next(&mut bytes).map_err(|problem| damaged(next, file, problem))?;
        if frame.record.seq != next.saturating_add(frame.record.skipped) {
            return Err(damaged(next, file, "it is out of sequence"));
        }
        if let ControlFlow::Break(value) = visit(&frame) {
            return Ok(ControlFlow::Break(value));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// The whole appends at the start of a run of frames that verify, and what stopped the reading.
#[derive(Default)]
pub(crate) struct Run {
    pub frames: Vec<Framed>,
    pub error: Option<Error>,
}

type Keep<'a> = dyn FnMut(&Framed) -> ControlFlow<()> + 'a;

impl Run {
    pub fn read(bytes: &[u8], previous: Link, file: &str) -> Self {
        Self::collect(|keep| read_frames(bytes, previous, file, keep))
    }

    pub fn collect(read: impl FnOnce(&mut Keep<'_>) -> Result<ControlFlow<()>, Error>) -> Self {
        let mut frames = Vec::new();
        let outcome = read(&mut |frame| {
            frames.push(frame.clone());
            ControlFlow::Continue(())
        });
        let in_whole_appends = frames.iter().rposition(|frame| frame.closes).map_or(0, |last| last + 1);
        frames.truncate(in_whole_appends);
        Self { frames, error: outcome.err() }
    }

    pub fn failed(error: Error) -> Self {
        Self { frames: Vec::new(), error: Some(error) }
    }

    pub fn whole(self) -> Result<Vec<Framed>, Error> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self.frames),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(record: &Record) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, &Link::default().hash, record, true);
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Vec<Record>, Error> {
        let frames = Run::read(bytes, Link::default(), "file").whole()?;
        Ok(frames.into_iter().map(|frame| frame.record).collect())
    }

    #[test]
    fn a_record_over_the_usual_size_is_read_back() {
        let record = Record { seq: 1, payload: vec![7; MAX_RECORD_BYTES + 1], ..Record::default() };
        assert!(read(&framed(&record)).unwrap() == [record]);
    }

    /// `BERTH_FUZZ=n` tries that many frames.
    #[test]
    fn fuzzed_frames_are_refused_or_read_and_never_panic() {
        let rounds = std::env::var("BERTH_FUZZ").map_or(5000, |rounds| rounds.parse().unwrap());
        let tags = vec!["pool:a".into(), "port:80".into()];
        let sound = framed(&Record { seq: 1, kind: "kind".into(), tags, payload: vec![1; 20], ..Record::default() });
        for seed in 0..rounds {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = sound.clone();
            for _ in 0..rng.usize(1..6) {
                // 251 to 253 start a long number, which makes a huge length of what follows.
                bytes[rng.usize(..sound.len())] = if rng.bool() { rng.u8(251..=253) } else { rng.u8(..) };
            }
            assert!(read(&bytes).is_err() || bytes == sound, "seed {seed}");

            // With its length and hash made right, the damage reaches the decoder.
            let body = &bytes[4..rng.usize(4..=sound.len())];
            let _ = read(&[&(body.len() as u32).to_be_bytes(), body, &chained(&Link::default().hash, body)].concat());
        }
    }
}

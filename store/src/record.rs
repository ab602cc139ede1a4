//! A record, and its frame: `length | body | SHA-256(previous hash | body)`.

use bincode::config;
use sha2::{Digest, Sha256};

use crate::Error;

/// A position in the log. The first record is 1.
pub type Seq = u64;

/// Bounds what a damaged length can make the decoder allocate.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
pub(crate) const HASH_BYTES: usize = 32;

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
    /// Whether it is kept for the full age, even when size forces its neighbours out.
    pub lasting: bool,
    pub payload: Vec<u8>,
}

/// A point in the hash chain: it vouches for every record up to `seq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub seq: Seq,
    pub hash: [u8; HASH_BYTES],
}

impl Link {
    pub(crate) const BYTES: usize = 8 + HASH_BYTES;

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [&self.seq.to_be_bytes()[..], &self.hash].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (seq, rest) = bytes.split_first_chunk()?;
        Some(Self { seq: Seq::from_be_bytes(*seq), hash: *rest.first_chunk()? })
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.seq, hex::encode(self.hash))
    }
}

impl std::str::FromStr for Link {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (seq, hash) = text.split_once(':')?;
            Some(Self { seq: seq.parse().ok()?, hash: hex::decode(hash).ok()?.try_into().ok()? })
        };
        parse().ok_or("expected SEQ:HASH")
    }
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
    pub fn link(&self) -> Link {
        Link { seq: self.record.seq, hash: self.hash }
    }
}

fn chained(previous: &[u8], body: &[u8]) -> [u8; HASH_BYTES] {
    Sha256::new().chain_update(previous).chain_update(body).finalize().into()
}

/// Appends the record's frame to `out`, and returns its hash.
pub(crate) fn write_frame(out: &mut Vec<u8>, previous: &[u8], r: &Record, closes: bool) -> [u8; HASH_BYTES] {
    let fields =
        (r.seq, r.skipped, r.time, r.epoch, r.cause, &r.kind, r.version, &r.tags, r.lasting, closes, &r.payload);
    // Encoding plain values into memory has no failure.
    let body = bincode::encode_to_vec(fields, config::standard()).unwrap_or_default();
    let hash = chained(previous, &body);
    out.extend_from_slice(&(body.len() as u32).to_be_bytes());
    out.extend_from_slice(&body);
    out.extend_from_slice(&hash);
    hash
}

/// Reads and checks the frame at the start of `bytes`, and moves past it.
pub(crate) fn read_frame(bytes: &mut &[u8], previous: &[u8]) -> Result<Framed, &'static str> {
    const SHORT: &str = "it is cut short";
    let (length, rest) = bytes.split_first_chunk().ok_or(SHORT)?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(SHORT)?;
    let (&hash, rest) = rest.split_first_chunk().ok_or(SHORT)?;
    if hash != chained(previous, body) {
        return Err("its hash does not continue the chain");
    }
    let ((seq, skipped, time, epoch, cause, kind, version, tags, lasting, closes, payload), _) =
        bincode::decode_from_slice(body, config::standard().with_limit::<MAX_RECORD_BYTES>())
            .map_err(|_| "it cannot be decoded")?;
    *bytes = rest;
    let record = Record { seq, skipped, time, epoch, cause, kind, version, tags, lasting, payload };
    Ok(Framed { record, closes, hash })
}

/// The whole appends at the start of a run of frames that verify, and what stopped the reading.
#[derive(Default)]
pub(crate) struct Run {
    pub frames: Vec<Framed>,
    pub fault: Option<Error>,
}

impl Run {
    pub fn read(mut bytes: &[u8], mut previous: Link, file: &str) -> Self {
        let mut run = Self::default();
        while !bytes.is_empty() {
            let frame = read_frame(&mut bytes, &previous.hash).and_then(|frame| {
                let follows = previous.seq.saturating_add(frame.record.skipped).saturating_add(1);
                if frame.record.seq == follows { Ok(frame) } else { Err("it is out of sequence") }
            });
            match frame {
                Ok(frame) => {
                    previous = frame.link();
                    run.frames.push(frame);
                }
                Err(problem) => {
                    run.fault = Some(damaged(previous.seq.saturating_add(1), file, problem));
                    break;
                }
            }
        }
        let whole = run.frames.iter().rposition(|frame| frame.closes).map_or(0, |last| last + 1);
        run.frames.truncate(whole);
        run
    }

    pub fn failed(fault: Error) -> Self {
        Self { frames: Vec::new(), fault: Some(fault) }
    }

    pub fn whole(self) -> Result<Vec<Framed>, Error> {
        self.fault.map_or(Ok(self.frames), Err)
    }
}

pub(crate) fn damaged(seq: Seq, file: &str, problem: impl ToString) -> Error {
    Error::Damaged { seq, file: file.to_owned(), problem: problem.to_string() }
}

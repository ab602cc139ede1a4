//! The caller's state at a point of the chain: `link | time | state | SHA-256 of those`.

use sha2::{Digest, Sha256};

use crate::blob::Blob;
use crate::record::{HASH_BYTES, damaged};
use crate::{Link, Result, Seq};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub link: Link,
    /// The time of the last record that it covers.
    pub time: i64,
    pub state: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct SnapshotFile {
    pub seq: Seq,
    pub blob: Blob,
}

pub(crate) fn parse_name(name: &str) -> Option<Seq> {
    name.strip_suffix(".snap")?.parse().ok()
}

impl Snapshot {
    pub(crate) fn file_name(&self) -> String {
        format!("{:016}.snap", self.link.seq)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = [&self.link.to_bytes(), &self.time.to_be_bytes()[..], &self.state].concat();
        out.extend_from_slice(&Sha256::digest(&out));
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk::<HASH_BYTES>()?;
        let (time, state) = body.get(Link::BYTES..)?.split_first_chunk()?;
        let (link, time) = (Link::from_bytes(body)?, i64::from_be_bytes(*time));
        (Sha256::digest(body)[..] == checksum[..]).then(|| Self { link, time, state: state.to_vec() })
    }
}

impl SnapshotFile {
    pub fn read(&self) -> Result<Snapshot> {
        let snapshot = Snapshot::decode(&self.blob.read()?).filter(|snapshot| snapshot.link.seq == self.seq);
        snapshot.ok_or_else(|| damaged(self.seq, &self.blob.name, "the snapshot fails its checksum"))
    }

    pub fn time(&self) -> Result<i64> {
        let bytes = self.blob.open()?.read(Link::BYTES as u64, 8)?;
        Ok(bytes.first_chunk().map_or(0, |time| i64::from_be_bytes(*time)))
    }
}

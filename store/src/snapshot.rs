//! The caller's state at a point of the chain: `link | time | state | SHA-256 of those`.

use sha2::{Digest, Sha256};

use crate::blob::Blob;
use crate::error::damaged;
use crate::folder::Folder;
use crate::link::HASH_BYTES;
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
    /// The state can be large, so it is copied neither here nor in [`Self::decode`].
    pub(crate) fn write_to(&self, folder: &Folder) -> Result<Blob> {
        let head = [&self.link.to_bytes(), &self.time.to_be_bytes()[..]].concat();
        let checksum = Sha256::new().chain_update(&head).chain_update(&self.state).finalize();
        folder.write_parts(&format!("{:016}.snap", self.link.seq), &[&head, &self.state, &checksum])
    }

    fn decode(mut bytes: Vec<u8>) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk::<HASH_BYTES>()?;
        if Sha256::digest(body)[..] != checksum[..] {
            return None;
        }
        let link = Link::from_bytes(body)?;
        let (time, state) = body.get(Link::BYTES..)?.split_first_chunk()?;
        let time = i64::from_be_bytes(*time);
        let state_start = body.len() - state.len();
        bytes.truncate(bytes.len() - HASH_BYTES);
        bytes.drain(..state_start);
        Some(Self { link, time, state: bytes })
    }
}

impl SnapshotFile {
    /// `None` unless the blob is named like a snapshot.
    pub fn of(blob: &Blob) -> Option<Self> {
        Some(Self { seq: parse_name(&blob.name)?, blob: blob.clone() })
    }

    pub fn read(&self) -> Result<Snapshot> {
        let snapshot = Snapshot::decode(self.blob.read()?).filter(|snapshot| snapshot.link.seq == self.seq);
        snapshot.ok_or_else(|| damaged(self.seq, &self.blob.name, "the snapshot fails its checksum"))
    }

    pub fn time(&self) -> Result<i64> {
        let bytes = self.blob.open()?.read(Link::BYTES as u64, 8)?;
        Ok(bytes.first_chunk().map_or(0, |time| i64::from_be_bytes(*time)))
    }
}

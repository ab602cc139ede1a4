//! What peers say to each other: a line of JSON, then any bytes that go with it, each after its length.
//!
//! A newer standby follows an older leader during an upgrade, so only add to these messages.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_store::{Identity, Link, Seq};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// Each piece of this size has the channel's patience to itself, so a slow connection is not a dead one.
const PIECE_BYTES: usize = 64 << 10;

/// The resource version that each watch has reached, by kind.
pub type Versions = BTreeMap<String, u64>;

/// From a standby.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Hello {
        proof: String,
        cluster: String,
        name: String,
    },
    Holds(#[serde(with = "as_text")] Link),
    /// Has the leader record that these records were set aside.
    SetAside {
        first: Seq,
        last: Seq,
        path: String,
    },
    Files,
    /// Starts the stream of commits after this point.
    Follow(#[serde(with = "as_text")] Link),
    Progress {
        is_in_step: bool,
    },
}

/// From the leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Welcome {
        proof: String,
        name: String,
        epoch: u64,
        store: Identity,
    },
    Refused(String),
    Answer(bool),
    /// With a piece of the file.
    File(String),
    FilesEnd(#[serde(with = "as_text")] Link),
    /// With the next commits. Without any, it shows that the leader is still there.
    Commits {
        head: Seq,
        versions: Versions,
    },
    /// The records that the standby needs next are not in the log.
    Gone {
        is_pruned: bool,
    },
}

mod as_text {
    use super::*;

    pub fn serialize<S: serde::Serializer>(link: &Link, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(link)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Link, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Every failure of the network is an [`io::Error`]. After a cancelled call it cannot be used again.
pub struct Channel<S> {
    stream: S,
    patience: Duration,
}

pub async fn within<T>(patience: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match tokio::time::timeout(patience, step).await {
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, format!("the link was silent for {patience:?}"))),
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(io::Error::new(error.kind(), "the other side closed the link"))
        }
        Ok(outcome) => outcome,
    }
}

impl<S> Channel<S> {
    pub fn new(stream: S, patience: Duration) -> Self {
        Self { stream, patience }
    }
}

impl<S: AsyncRead + AsyncWrite> Channel<S> {
    pub fn split(self) -> (Channel<tokio::io::ReadHalf<S>>, Channel<tokio::io::WriteHalf<S>>) {
        let (reading, writing) = tokio::io::split(self.stream);
        (Channel::new(reading, self.patience), Channel::new(writing, self.patience))
    }
}

impl<S: AsyncWrite + Unpin> Channel<S> {
    pub async fn send(&mut self, message: &impl Serialize, bytes: &[u8]) -> Result<()> {
        let mut frame = Vec::new();
        for part in [&serde_json::to_vec(message)?, bytes] {
            frame.extend(u32::try_from(part.len())?.to_be_bytes());
            frame.extend(part);
        }
        for piece in frame.chunks(PIECE_BYTES) {
            within(self.patience, self.stream.write_all(piece)).await?;
        }
        Ok(within(self.patience, self.stream.flush()).await?)
    }
}

impl<S: AsyncRead + Unpin> Channel<S> {
    /// A message that comes without bytes.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> Result<M> {
        let (message, _) = self.receive_up_to(0).await?;
        Ok(message)
    }

    /// Only for a peer that has proved its token.
    pub async fn receive_with_bytes(&mut self) -> Result<(Reply, Vec<u8>)> {
        self.receive_up_to(usize::MAX).await
    }

    async fn receive_up_to<M: DeserializeOwned>(&mut self, max_bytes: usize) -> Result<(M, Vec<u8>)> {
        let json = self.part(MAX_MESSAGE_BYTES).await?;
        let message = serde_json::from_slice(&json).context("the peer sent a message that this Berth does not know")?;
        let bytes = self.part(max_bytes).await?;
        Ok((message, bytes))
    }

    async fn part(&mut self, max_bytes: usize) -> Result<Vec<u8>> {
        let length = within(self.patience, self.stream.read_u32()).await? as usize;
        ensure!(length <= max_bytes, "the peer sent {length} bytes where at most {max_bytes} belong");
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let start = bytes.len();
            bytes.resize(length.min(start + PIECE_BYTES), 0);
            within(self.patience, self.stream.read_exact(&mut bytes[start..])).await?;
        }
        Ok(bytes)
    }
}

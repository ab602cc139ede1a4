//! Positions in the log and in its hash chain.

/// A position in the log. The first record is 1.
pub type Seq = u64;

pub(crate) const HASH_BYTES: usize = 32;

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

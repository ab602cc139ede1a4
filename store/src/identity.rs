//! `store.json`: which log a folder or a backup holds, and whose it is.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::damaged;
use crate::{Error, FORMAT, Result};

pub(crate) const IDENTITY: &str = "store.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub format: u32,
    pub id: String,
    /// Who the store belongs to. It opens for nobody else.
    pub owner: String,
}

impl Identity {
    /// The checksum tells a damaged file from one of a newer format or another owner, so every
    /// format must keep these fields and this rule. It may add others.
    fn checksum(&self) -> String {
        hex::encode(Sha256::digest(format!("{} {} {}", self.format, self.id, self.owner)))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self { format, id, owner } = self;
        let fields = serde_json::json!({"format": format, "id": id, "owner": owner, "checksum": self.checksum()});
        format!("{fields:#}\n").into_bytes()
    }

    /// `None` means damaged.
    pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        let fields: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        match Self::deserialize(&fields).ok().filter(|found| fields["checksum"] == found.checksum()) {
            Some(Self { format, .. }) if format > FORMAT => Err(Error::NewerFormat { path: path.to_owned(), format }),
            identity => Ok(identity),
        }
    }

    /// For a reader, which cannot make up a new one. `bytes` is `None` if `path` lacks the file.
    pub(crate) fn require(bytes: Option<Vec<u8>>, path: &Path) -> Result<Self> {
        let bytes = bytes.ok_or_else(|| Error::NotAStore(path.to_owned()))?;
        Self::decode(&bytes, path)?.ok_or_else(|| damaged(1, IDENTITY, "it is damaged"))
    }
}

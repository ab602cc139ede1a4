//! Bearer tokens, and the caller that each stands for.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::blocking;

/// A file of `TOKEN` or `NAME TOKEN` lines. It is read for every request, so an edit holds at once.
pub struct TokenFile(PathBuf);

struct Entry {
    caller: String,
    digest: [u8; 32],
}

impl TokenFile {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let file = Self(path);
        ensure!(!file.entries().await?.is_empty(), "{} holds no token", file.0.display());
        Ok(file)
    }

    /// The caller that `token` stands for, if any.
    pub async fn caller(&self, token: &str) -> Result<Option<String>> {
        // Digests have one length, and every entry is compared, so timing tells nothing.
        let digest = Sha256::digest(token);
        let mut caller = None;
        for entry in self.entries().await? {
            if entry.digest.ct_eq(&digest).into() {
                caller = Some(entry.caller);
            }
        }
        Ok(caller)
    }

    async fn entries(&self) -> Result<Vec<Entry>> {
        let path = self.0.display();
        let file = self.0.clone();
        let text = blocking(move || std::fs::read_to_string(file)).await?;
        let text = text.with_context(|| format!("cannot read the token file {path}"))?;
        let mut entries = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let (caller, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [first, ..] if first.starts_with('#') => continue,
                [token] => (format!("sha256:{}", hex::encode(Sha256::digest(token))), token),
                [name, token] => (format!("name:{name}"), token),
                _ => bail!("line {number} of {path} is neither `TOKEN` nor `NAME TOKEN`"),
            };
            entries.push(Entry { caller, digest: Sha256::digest(token).into() });
        }
        Ok(entries)
    }
}

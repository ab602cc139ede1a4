//! The text by which peers know each other.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_actors::model::ObjectRef;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use crate::cluster::{Kube, SECRETS, Verb, Write};
use crate::support::blocking;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// All that a blank file holds, also in UTF-16.
const BLANKS: &[u8] = b" \t\0\xfe\xff";
const KEY: &str = "token";
const SECRET_INTERVAL: Duration = Duration::from_secs(10);

/// A new one needs no restart.
pub enum Token {
    /// It is read for every connection.
    File(PathBuf),
    /// It is read from time to time, so that a link needs no API server, and no stranger makes Berth call that.
    Secret(Arc<SecretToken>),
}

pub struct SecretToken {
    kube: Kube,
    secret: ObjectRef,
    last_read: Mutex<Vec<u8>>,
}

impl Token {
    pub async fn in_file(path: PathBuf) -> Result<Self> {
        let token = Self::File(path);
        token.read().await?;
        Ok(token)
    }

    pub async fn in_secret(kube: &Kube, secret: ObjectRef) -> Result<Self> {
        let last_read = read_or_make(&kube.insistent(), &secret).await?.into();
        Ok(Self::Secret(Arc::new(SecretToken { kube: kube.clone(), secret, last_read })))
    }

    pub async fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Secret(token) => Ok(token.last_read.lock().clone()),
            Self::File(path) => {
                let source = format!("--peer-token-file {}", path.display());
                let path = path.clone();
                let bytes = blocking(move || std::fs::read(path)).await?;
                token_in(&bytes.with_context(|| format!("cannot read {source}"))?, &source)
            }
        }
    }
}

impl SecretToken {
    pub async fn follow(self: Arc<Self>) {
        loop {
            sleep(SECRET_INTERVAL).await;
            match read_or_make(&self.kube, &self.secret).await {
                Ok(token) => *self.last_read.lock() = token,
                Err(error) => tracing::warn!("the peers' token stays as it was: {error:#}"),
            }
        }
    }
}

async fn read_or_make(kube: &Kube, secret: &ObjectRef) -> Result<Vec<u8>> {
    let source = format!("the Secret {} of --peer-token-secret", secret.name());
    let read = async || {
        let found: Option<Secret> =
            kube.get(&SECRETS, secret).await.with_context(|| format!("cannot read {source}"))?;
        anyhow::Ok(found.and_then(|found| found.data?.remove(KEY)))
    };
    if let Some(token) = read().await? {
        return token_in(&token.0, &source);
    }
    // It is immutable, so of two Berths that make one at once, the second is refused and reads the first's.
    let random = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
    let body = json!({"immutable": true, "stringData": {KEY: random}});
    let made = kube.write::<Secret>(&Write::new(Verb::Apply, &SECRETS, secret, body)).await;
    match read().await? {
        Some(token) => token_in(&token.0, &source),
        None => Err(made.err().context("it has gone again")?).with_context(|| format!("cannot make {source}")),
    }
}

/// Without what an editor adds around it.
fn token_in(bytes: &[u8], source: &str) -> Result<Vec<u8>> {
    let mut token = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii().to_vec();
    token.retain(|byte| *byte != b'\r');
    ensure!(!token.is_empty(), "{source} is empty");
    // The whole text is the token, so one with only a heading would have a token that anyone can guess.
    let mut lines = token.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"# "));
    let has_token = lines.any(|line| line.iter().any(|byte| !BLANKS.contains(byte)));
    ensure!(has_token, "{source} holds no token, only comments or blanks");
    Ok(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_the_same_however_an_editor_saved_it() {
        let read = |text: &str| token_in(text.as_bytes(), "the file");
        for text in ["# two\nwords", "# two\nwords\n", "\u{feff}# two\r\nwords\r\n", "  # two\nwords \n\n"] {
            assert_eq!(read(text).unwrap(), b"# two\nwords");
        }
        assert_eq!(read("\u{feff} \r\n").unwrap_err().to_string(), "the file is empty");
    }
}

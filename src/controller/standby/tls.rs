//! The encrypted connection between peers.
//!
//! A standby trusts only the certificate in the Lease. Each side then proves that it knows the token,
//! with a keyed hash that is valid for this connection alone. The token itself is never sent.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, ConnectionCommon, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::wire::{Channel, within};
use crate::cluster::lease::Peer;
use crate::support::host::Stream;
use crate::support::{blocking, host};

const HOST: &str = "berth";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// All that a blank file holds, also in UTF-16.
const BLANKS: &[u8] = b" \t\0\xfe\xff";
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// A leader speaks several times a second, even when it has nothing new.
const STANDBYS_PATIENCE: Duration = Duration::from_secs(5);
/// A standby is silent while its disk is busy.
const LEADERS_PATIENCE: Duration = Duration::from_secs(30);

pub type PeerChannel = Channel<TlsStream<Stream>>;

/// It is read for every connection, so a new one needs no restart.
pub struct Token(PathBuf);

/// What each side of one connection must say.
pub struct Proofs {
    pub of_leader: String,
    pub of_standby: String,
}

pub fn is_proved(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}

impl Token {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let token = Self(path);
        token.read().await?;
        Ok(token)
    }

    /// Without what an editor adds around it.
    async fn read(&self) -> Result<Vec<u8>> {
        let path = self.0.display();
        let file = self.0.clone();
        let bytes = blocking(move || std::fs::read(file)).await?;
        let bytes = bytes.with_context(|| format!("cannot read --peer-token-file {path}"))?;
        let mut token = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii().to_vec();
        token.retain(|byte| *byte != b'\r');
        ensure!(!token.is_empty(), "--peer-token-file {path} is empty");
        // The whole file is the token, so one with only a heading would have a token that anyone can guess.
        let mut lines = token.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"# "));
        let has_token = lines.any(|line| line.iter().any(|byte| !BLANKS.contains(byte)));
        ensure!(has_token, "--peer-token-file {path} holds no token, only comments or blanks");
        Ok(token)
    }

    async fn proofs(&self, secret: [u8; 32]) -> Result<Proofs> {
        let keyed = Hmac::<Sha256>::new_from_slice(&self.read().await?)?.chain_update(secret);
        let proof = |role: &str| hex::encode(keyed.clone().chain_update(role).finalize().into_bytes());
        Ok(Proofs { of_leader: proof("leader"), of_standby: proof("standby") })
    }
}

/// Bytes that only the two ends of this connection know.
fn secret_of<Side>(connection: &ConnectionCommon<Side>) -> Result<[u8; 32]> {
    Ok(connection.export_keying_material([0; 32], b"berth peer", None)?)
}

/// Made at each start. Its key never leaves memory.
pub struct Certificate {
    public: Vec<u8>,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([HOST.to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        Ok(Self { public: made.cert.der().to_vec(), acceptor: Arc::new(config).into() })
    }

    pub fn public(&self) -> String {
        BASE64_STANDARD.encode(&self.public)
    }

    pub async fn accept(&self, stream: Stream, token: &Token) -> Result<(PeerChannel, Proofs)> {
        let stream = self.acceptor.accept(stream).await?;
        let secret = secret_of(stream.get_ref().1)?;
        Ok((Channel::new(stream.into(), LEADERS_PATIENCE), token.proofs(secret).await?))
    }
}

pub async fn connect(leader: &Peer, token: &Token) -> Result<(PeerChannel, Proofs)> {
    const UNREADABLE: &str = "the certificate in the Lease cannot be read";
    let mut roots = RootCertStore::empty();
    roots.add(BASE64_STANDARD.decode(&leader.certificate).context(UNREADABLE)?.into()).context(UNREADABLE)?;
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let stream = within(HANDSHAKE_DEADLINE, host().connect(&leader.address)).await?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(HOST.try_into()?, stream);
    let stream = within(HANDSHAKE_DEADLINE, handshake).await?;
    let secret = secret_of(stream.get_ref().1)?;
    Ok((Channel::new(stream.into(), STANDBYS_PATIENCE), token.proofs(secret).await?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_the_same_however_an_editor_saved_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = async |text: &str| {
            std::fs::write(file.path(), text).unwrap();
            Token(file.path().into()).read().await
        };
        for text in ["# two\nwords", "# two\nwords\n", "\u{feff}# two\r\nwords\r\n", "  # two\nwords \n\n"] {
            assert_eq!(read(text).await.unwrap(), b"# two\nwords");
        }
        assert!(read("\u{feff} \r\n").await.unwrap_err().to_string().ends_with("is empty"));
    }
}

//! The encrypted connection between peers.
//!
//! A standby trusts only the certificate in the Lease. Each side then proves that it knows the token,
//! with a keyed hash that is valid for this connection alone. The token itself is never sent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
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

use super::token::Token;
use super::wire::{Channel, within};
use crate::cluster::lease::Peer;
use crate::support::host;
use crate::support::host::Stream;

const HOST: &str = "berth";
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// A leader speaks several times a second, even when it has nothing new.
const STANDBYS_PATIENCE: Duration = Duration::from_secs(5);
/// A standby is silent while its disk is busy.
const LEADERS_PATIENCE: Duration = Duration::from_secs(30);

pub type PeerChannel = Channel<TlsStream<Stream>>;

/// What each side of one connection must say.
pub struct Proofs {
    pub of_leader: String,
    pub of_standby: String,
}

pub fn is_proved(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}

impl Proofs {
    async fn of(token: &Token, secret: [u8; 32]) -> Result<Self> {
        let keyed = Hmac::<Sha256>::new_from_slice(&token.read().await?)?.chain_update(secret);
        let proof = |role: &str| hex::encode(keyed.clone().chain_update(role).finalize().into_bytes());
        Ok(Self { of_leader: proof("leader"), of_standby: proof("standby") })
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
        Ok((Channel::new(stream.into(), LEADERS_PATIENCE), Proofs::of(token, secret).await?))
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
    Ok((Channel::new(stream.into(), STANDBYS_PATIENCE), Proofs::of(token, secret).await?))
}

//! Serving under a certificate that Berth makes itself. Its key never leaves memory.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::server::TlsStream;

use crate::support::host::{self, Stream};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Identity {
    pub pem: String,
    acceptor: TlsAcceptor,
}

impl Identity {
    /// It does not expire, but is trusted only for as long as it is registered.
    pub fn new(host: &str) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([host.to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        Ok(Self { pem: made.cert.pem(), acceptor: Arc::new(config).into() })
    }
}

/// Shakes hands in the background, so that a silent client holds up no other.
pub struct Listener {
    socket: host::Listener,
    identities: watch::Receiver<Identity>,
    handshakes: JoinSet<Option<(TlsStream<Stream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(socket: host::Listener, identities: watch::Receiver<Identity>) -> Self {
        Self { socket, identities, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<Stream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    let handshake = self.identities.borrow().acceptor.accept(stream);
                    let handshake = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake);
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.socket.address)
    }
}

//! What a host provides.

use std::io;
use std::net::SocketAddr;
use std::panic::PanicHookInfo;
use std::path::Path;
use std::sync::Arc;

use berth_store::Disk;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::support::pace::Paces;

pub type Work = Box<dyn FnOnce() + Send>;
pub type PanicHook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;

pub trait Host: Send + Sync {
    fn api_client(&self, config: kube::Config) -> kube::Result<kube::Client>;

    fn listen(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Listener>>;

    fn listen_in_file(&self, path: &Path) -> io::Result<UnixListener>;

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Stream>>;

    /// Sends a request to a driver or a cloud.
    fn send(&self, request: reqwest::RequestBuilder) -> BoxFuture<'static, Result<reqwest::Response, SendError>>;

    /// The rates that all drivers of this process share.
    fn paces(&self) -> &Paces;

    fn disk(&self) -> Arc<dyn Disk>;

    /// Starts short work that blocks.
    fn start_blocking(&self, work: Work);

    /// Starts long work that blocks. The process ends without waiting for it.
    fn start_thread(&self, name: &str, work: Work) -> io::Result<()>;

    /// Calls `hook` at each panic from now on, whether or not something catches it.
    fn on_panic(&self, hook: PanicHook);

    /// Ends the process at once, so that it is restarted.
    fn crash(&self);
}

/// Why a request got no answer.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SendError {
    /// It holds no URL, which may be signed.
    pub cause: String,
    /// False if the request never left.
    pub may_have_arrived: bool,
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        let may_have_arrived = !error.is_connect() && !error.is_builder();
        Self { cause: anyhow::Error::new(error.without_url()).root_cause().to_string(), may_have_arrived }
    }
}

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub type Stream = Box<dyn Connection>;

pub struct Listener {
    pub address: SocketAddr,
    /// Each connection, and where it is from.
    pub incoming: BoxStream<'static, (Stream, SocketAddr)>,
}

impl TryFrom<TcpListener> for Listener {
    type Error = io::Error;

    fn try_from(socket: TcpListener) -> io::Result<Self> {
        let address = socket.local_addr()?;
        let incoming = futures::stream::unfold(socket, async |mut socket| {
            let (stream, from) = axum::serve::Listener::accept(&mut socket).await;
            // It fails only on a connection that has already ended.
            let _ = stream.set_nodelay(true);
            Some(((Box::new(stream) as Stream, from), socket))
        });
        Ok(Self { address, incoming: incoming.boxed() })
    }
}

impl axum::serve::Listener for Listener {
    type Io = Stream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Stream, SocketAddr) {
        match self.incoming.next().await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

//! Connections between machines, and the HTTP servers that stand for drivers and clouds.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::Router;
use berth::{Listener, Stream};
use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use crate::faults::SharedFaults;

const SOCKET_BUFFER_BYTES: usize = 1 << 20;
const FIRST_SERVER_PORT: u16 = 18_000;

#[derive(Default)]
pub struct Network {
    machines: Mutex<BTreeMap<IpAddr, Arc<SharedFaults>>>,
    listeners: Mutex<BTreeMap<SocketAddr, mpsc::UnboundedSender<(Stream, SocketAddr)>>>,
    /// By port, from the first. One that has stopped is `None`.
    servers: Mutex<Vec<Option<Router>>>,
}

pub fn refused() -> io::Error {
    io::Error::from_raw_os_error(111)
}

impl Network {
    pub fn add_machine(&self, faults: Arc<SharedFaults>) -> IpAddr {
        let mut machines = self.machines.lock();
        let address = Ipv4Addr::new(10, 255, 0, 1 + machines.len() as u8).into();
        machines.insert(address, faults);
        address
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let mut listeners = self.listeners.lock();
        if listeners.get(&address).is_some_and(|listener| !listener.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (connections, incoming) = mpsc::unbounded();
        listeners.insert(address, connections);
        Ok(Listener { address, incoming: incoming.boxed() })
    }

    /// From a machine to its peer. Either end's faults can cut it.
    pub async fn connect(&self, from: IpAddr, to: SocketAddr) -> io::Result<Stream> {
        let ends: Vec<_> = [from, to.ip()].iter().filter_map(|end| self.machines.lock().get(end).cloned()).collect();
        for end in &ends {
            end.wait_while(|faults| faults.is_cut_from_peers).await;
        }
        self.open(from, to, ends)
    }

    /// From the test, which no fault cuts off.
    pub fn connect_from_outside(&self, to: SocketAddr) -> io::Result<Stream> {
        self.open(Ipv4Addr::LOCALHOST.into(), to, Vec::new())
    }

    fn open(&self, from: IpAddr, to: SocketAddr, ends: Vec<Arc<SharedFaults>>) -> io::Result<Stream> {
        let (near, far) = tokio::io::duplex(SOCKET_BUFFER_BYTES);
        let listener = self.listeners.lock().get(&to).cloned().ok_or_else(refused)?;
        let far = Box::new(Socket { stream: far, ends: ends.clone() });
        listener.unbounded_send((far, SocketAddr::new(from, 0))).map_err(|_| refused())?;
        Ok(Box::new(Socket { stream: near, ends }))
    }

    pub fn server_at(&self, url: &url::Url) -> Option<Router> {
        let index = url.port()?.checked_sub(FIRST_SERVER_PORT)?;
        self.servers.lock().get(usize::from(index))?.clone()
    }
}

/// Answers what processes send to its URL, until it is dropped. Its handlers run in the caller's runtime.
pub struct HttpServer {
    network: Arc<Network>,
    index: u16,
}

impl HttpServer {
    pub(crate) fn on(network: Arc<Network>, routes: Router) -> Self {
        let index = {
            let mut servers = network.servers.lock();
            servers.push(Some(routes));
            servers.len() as u16 - 1
        };
        Self { network, index }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", FIRST_SERVER_PORT + self.index)
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.network.servers.lock()[usize::from(self.index)] = None;
    }
}

struct Socket {
    stream: DuplexStream,
    ends: Vec<Arc<SharedFaults>>,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        for end in &self.ends {
            ready!(end.poll_while(context, |faults| faults.is_cut_from_peers));
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

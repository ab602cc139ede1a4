//! A DNS server on loopback, from which one nginx worker learns its backends without a reload.
//!
//! Each reload brings a new resolver on a new port, so a resolver always knows which worker asks.
//!
//! A replaced worker still calls backends: for a request on a connection that it had accepted, or
//! when a backend fails. So its resolver goes on telling it of changes for a while. It then retires:
//! it tells the worker that there are no backends, and never to ask again.

mod exchange;
pub mod notes;
mod records;
mod tcp;
pub mod wire;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::SockRef;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use self::exchange::{Exchange, Served};
use self::records::Records;
use super::data_dir::DataDir;
use super::upstreams::Upstreams;

/// How long nginx waits for a new connection's first request.
const WINDING_DOWN: Duration = Duration::from_secs(60);
/// Long enough for a replaced worker to ask about each upstream once more, even after a lost query.
const RETIREMENT: Duration = Duration::from_secs(12);
/// A new worker asks about every upstream at once. The kernel may allow less.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
const PORT_ATTEMPTS: usize = 16;

/// Dropping it leaves the worker with the backends that it has, asking on.
pub struct Resolver {
    pub port: u16,
    served: watch::Receiver<Served>,
    replaced: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Resolver {
    /// Serves on `port`, or on a free one if that is 0.
    pub fn start(
        port: u16,
        names: Arc<BTreeSet<String>>,
        upstreams: watch::Receiver<Upstreams>,
        dir: &DataDir,
    ) -> Result<Self> {
        let (udp, tcp) = bind(port).context("cannot open a loopback port for nginx's resolver")?;
        let port = udp.local_addr()?.port();
        notes::write(dir, port, &names).context("cannot note the port of nginx's resolver")?;
        let replaced = CancellationToken::new();
        let records = Records { names, upstreams, replaced: replaced.clone(), retired: CancellationToken::new() };
        let (report, served) = watch::channel(Served::new());
        let exchange = Exchange::new(udp, records.clone(), report, dir.probe_socket())?;
        let tcp = tokio::net::TcpListener::from_std(tcp)?;
        let task = tokio::spawn(async move {
            let retirement = async {
                records.replaced.cancelled().await;
                tokio::time::sleep(WINDING_DOWN).await;
                records.retired.cancel();
                tokio::time::sleep(RETIREMENT).await;
            };
            tokio::select! {
                Err(error) = exchange.run() => warn!("nginx's resolver has stopped: {error:#}"),
                () = tcp::serve(tcp, &records) => {}
                () = retirement => {}
            }
        });
        Ok(Self { port, served, replaced, task: AbortOnDropHandle::new(task) })
    }

    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn served_revision(&self, upstream: &str) -> u64 {
        self.served.borrow().get(upstream).copied().unwrap_or(0)
    }

    /// Completes when the worker has taken in another revision.
    pub async fn progress(&mut self) {
        if self.served.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Tells it that its worker has been replaced.
    pub fn wind_down(&self) {
        self.replaced.cancel();
    }
}

/// nginx expects TCP and UDP on one number.
fn bind(port: u16) -> io::Result<(UdpSocket, TcpListener)> {
    for _ in 1..PORT_ATTEMPTS {
        if let Ok(both) = bind_once(port) {
            return Ok(both);
        }
    }
    bind_once(port)
}

fn bind_once(port: u16) -> io::Result<(UdpSocket, TcpListener)> {
    let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?;
    let tcp = TcpListener::bind(udp.local_addr()?)?;
    udp.set_nonblocking(true)?;
    tcp.set_nonblocking(true)?;
    SockRef::from(&udp).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    Ok((udp, tcp))
}

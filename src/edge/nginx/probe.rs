//! Asks the accepting worker which configuration it runs.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 4096;

/// A worker's answer, and the idle connection that it came on.
pub struct Probe {
    pub digest: String,
    pub worker_pid: i32,
    /// Where it asks for backends. An adopted nginx may have been configured without a resolver.
    pub resolver_port: Option<u16>,
    connection: UnixStream,
}

impl Probe {
    /// `None` when nothing listens, or the worker left without answering.
    pub async fn send(socket: &Path) -> Result<Option<Self>> {
        timeout(DEADLINE, Self::exchange(socket)).await.context("nginx does not answer its probe")
    }

    async fn exchange(socket: &Path) -> Option<Self> {
        let mut connection = UnixStream::connect(socket).await.ok()?;
        connection.write_all(b"GET / HTTP/1.1\r\nHost: probe\r\n\r\n").await.ok()?;
        let mut lines = BufReader::new((&mut connection).take(MAX_REPLY_BYTES)).lines();
        let mut resolver_port = None;
        loop {
            let line = lines.next_line().await.ok()??;
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["resolver", port] => resolver_port = port.parse().ok(),
                ["serving", digest, pid] => {
                    let worker_pid = pid.parse().ok()?;
                    return Some(Self { digest: digest.to_owned(), worker_pid, resolver_port, connection });
                }
                _ => {}
            }
        }
    }

    /// The kernel's word on which process opened the socket.
    pub fn master_pid(&self) -> Option<i32> {
        self.connection.peer_cred().ok()?.pid()
    }

    /// A worker that is told to leave closes its listening sockets, and then its idle connections.
    pub fn worker_is_accepting(&self) -> bool {
        matches!(self.connection.try_read(&mut [0]), Err(e) if e.kind() == ErrorKind::WouldBlock)
    }
}

//! A port that answers with a pod's name.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::{RETRY_PAUSE, Task};

const BACKLOG: u32 = 1024;
const LONGEST_HTTP_HEAD: u64 = 64 << 10;
const HTTP_METHODS: [&str; 7] = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS "];

/// Names the pod that takes a connection or a datagram, if any does.
pub(super) type Responder = Arc<dyn Fn() -> Option<String> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    /// Reads a port's `protocol` field. SCTP is not served.
    pub(super) fn parse(field: Option<&str>) -> Option<Self> {
        match field {
            None | Some("TCP") => Some(Self::Tcp),
            Some("UDP") => Some(Self::Udp),
            Some(_) => None,
        }
    }
}

/// Dropping it closes the port and its connections.
pub(super) struct Server {
    _task: Task,
}

impl Server {
    pub(super) fn bind(protocol: Protocol, address: SocketAddr, responder: Responder) -> Result<Self> {
        let task = match protocol {
            Protocol::Tcp => bind_tcp(address).map(|listener| Task::spawn(serve_tcp(listener, responder))),
            Protocol::Udp => bind_udp(address).map(|socket| Task::spawn(serve_udp(socket, responder))),
        };
        let task = task.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied if address.port() < 1024 => {
                anyhow!("cannot listen on {address}: only root can bind a port below 1024, so use a higher one")
            }
            _ => anyhow!("cannot listen on {address}: {error}"),
        })?;
        Ok(Self { _task: task })
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

async fn serve_udp(socket: UdpSocket, responder: Responder) {
    loop {
        if let Ok((_, peer)) = socket.recv_from(&mut [0]).await
            && let Some(name) = responder()
        {
            let _ = socket.send_to(format!("{name}\n").as_bytes(), peer).await;
        }
    }
}

async fn serve_tcp(listener: TcpListener, responder: Responder) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    if let Some(name) = responder() {
                        connections.spawn(converse(stream, format!("{name}\n")));
                    }
                }
                // Most likely out of file descriptors, which trying again at once would not cure.
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

/// Answers every HTTP request, line or unfinished line until the peer is done.
async fn converse(stream: TcpStream, answer: String) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let received = stream.fill_buf().await?;
        if received.is_empty() {
            return Ok(());
        }
        let line = received.split_inclusive(|&byte| byte == b'\n').next().unwrap_or(received);
        if !is_request_line(line) {
            let length = line.len();
            stream.consume(length);
            stream.write_all(answer.as_bytes()).await?;
        } else if !answer_http(&mut stream, &answer).await? {
            // Closing with unread input would reset the connection, and could lose the answer.
            stream.shutdown().await?;
            return tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop);
        }
    }
}

fn is_request_line(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    HTTP_METHODS.iter().any(|method| line.starts_with(method)) && line.contains(" HTTP/1.")
}

/// Answers one request, and returns whether the connection stays open.
async fn answer_http(stream: &mut BufReader<TcpStream>, answer: &str) -> io::Result<bool> {
    let mut head = (&mut *stream).take(LONGEST_HTTP_HEAD).lines();
    let request = head.next_line().await?.unwrap_or_default();
    let mut stays_open = request.ends_with("HTTP/1.1");
    while let Some(header) = head.next_line().await?.filter(|header| !header.is_empty()) {
        let header = header.to_ascii_lowercase();
        // Closing after a request with a body saves finding where the body ends.
        let has_body = header.starts_with("content-length:") || header.starts_with("transfer-encoding:");
        stays_open &= !has_body && header != "connection: close";
    }
    let length = answer.len();
    let connection = if stays_open { "keep-alive" } else { "close" };
    let body = if request.starts_with("HEAD ") { "" } else { answer };
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\
         Content-Length: {length}\r\nConnection: {connection}\r\n\r\n{body}"
    );
    stream.write_all(response.as_bytes()).await?;
    Ok(stays_open)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Subnet, probe};

    #[tokio::test]
    async fn one_port_answers_http_lines_and_datagrams() -> Result<()> {
        let subnet = Subnet::reserve()?;
        let address = SocketAddr::from((subnet.next_pod(), 8080));
        let responder: Responder = Arc::new(|| Some("web-0".to_owned()));
        let _tcp = Server::bind(Protocol::Tcp, address, responder.clone())?;
        let _udp = Server::bind(Protocol::Udp, address, responder)?;
        assert_eq!(probe::http(address).await?, "web-0");
        assert_eq!(probe::tcp(address).await?, "web-0");
        assert_eq!(probe::udp(address).await?, "web-0");

        let mut stream = TcpStream::connect(address).await?;
        for (sent, expected) in [(&b"\xff\0"[..], "web-0\n"), (b"GET key\ntwo\n", "web-0\nweb-0\n")] {
            stream.write_all(sent).await?;
            let mut received = vec![0; expected.len()];
            stream.read_exact(&mut received).await?;
            assert_eq!(received, expected.as_bytes());
        }
        Ok(())
    }
}

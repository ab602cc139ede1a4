//! The client outside the cluster. Its sockets are made on its own network, whichever thread asks for them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::Answer;
use super::network::Network;

/// An answer that takes longer counts as lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// How to talk to a sample pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
}

/// It reaches the nodes and the balancers, but neither a pod's address nor a cluster IP.
#[derive(Clone, Debug)]
pub struct Outside {
    pub(super) network: Network,
}

impl Outside {
    /// Asks once, from a new source port, which sample pod is behind an address.
    pub async fn ask(&self, protocol: Protocol, address: SocketAddr) -> Result<Answer> {
        if protocol == Protocol::Http {
            return self.get(address, "/").await?.parse();
        }
        let exchange = async {
            let mut channel = self.open(protocol, address).await?;
            channel.send("who").await?;
            channel.receive().await
        };
        in_time(exchange).await.with_context(|| format!("no {protocol:?} answer from {address}"))
    }

    /// The body of an HTTP answer, which must be a 200.
    pub async fn get(&self, address: SocketAddr, path: &str) -> Result<String> {
        let exchange = async {
            let mut stream = self.tcp(address).await?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
            let mut response = String::new();
            stream.read_to_string(&mut response).await?;
            let (head, body) = response.split_once("\r\n\r\n").context("the connection closed early")?;
            let status = head.lines().next().unwrap_or_default();
            ensure!(status.split(' ').nth(1) == Some("200"), "{status}: {}", body.trim());
            Ok(body.to_owned())
        };
        in_time(exchange).await.with_context(|| format!("cannot get http://{address}{path}"))
    }

    /// A connection, for a caller that speaks for itself.
    pub async fn tcp(&self, address: SocketAddr) -> Result<TcpStream> {
        let socket = {
            let _visit = self.network.enter()?;
            if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? }
        };
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// A connected UDP socket, for a caller that speaks for itself.
    pub fn udp(&self, address: SocketAddr) -> Result<UdpSocket> {
        let _visit = self.network.enter()?;
        let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = std::net::UdpSocket::bind((any, 0))?;
        socket.connect(address)?;
        socket.set_nonblocking(true)?;
        Ok(UdpSocket::from_std(socket)?)
    }

    pub(super) async fn open(&self, protocol: Protocol, address: SocketAddr) -> Result<Channel> {
        Ok(match protocol {
            Protocol::Udp => Channel::Udp(self.udp(address)?),
            Protocol::Tcp | Protocol::Http => Channel::Tcp(BufReader::new(self.tcp(address).await?).lines()),
        })
    }
}

pub(super) async fn in_time<T>(exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, exchange).await?
}

/// One TCP connection or UDP flow to a sample pod.
pub(super) enum Channel {
    Tcp(Lines<BufReader<TcpStream>>),
    Udp(UdpSocket),
}

impl Channel {
    pub async fn send(&mut self, message: &str) -> Result<()> {
        let line = format!("{message}\n");
        match self {
            Self::Tcp(lines) => lines.get_mut().write_all(line.as_bytes()).await?,
            Self::Udp(socket) => _ = socket.send(line.as_bytes()).await?,
        }
        Ok(())
    }

    /// Cancelling this loses nothing.
    pub async fn receive(&mut self) -> Result<Answer> {
        match self {
            Self::Tcp(lines) => lines.next_line().await?.context("the connection closed")?.parse(),
            Self::Udp(socket) => {
                let mut buffer = [0; 512];
                let length = socket.recv(&mut buffer).await?;
                String::from_utf8_lossy(&buffer[..length]).parse()
            }
        }
    }
}

//! Backends that answer with their name, and clients that call them through nginx.

use std::net::{IpAddr, SocketAddr};

use axum::Router;
use axum::extract::Request;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::PATIENCE;

/// Answers each line with `NAME LINE`.
pub async fn tcp_backend(name: &'static str) -> SocketAddr {
    tcp_backend_on("127.0.0.1:0", name).await
}

pub async fn tcp_backend_on(address: &str, name: &'static str) -> SocketAddr {
    let listener = TcpListener::bind(address).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut lines = BufReader::new(stream).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    let _ = lines.get_mut().write_all(format!("{name} {line}\n").as_bytes()).await;
                }
            });
        }
    });
    address
}

/// Answers each datagram with `NAME DATAGRAM`.
pub async fn udp_backend(name: &'static str) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut buffer = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            let reply = [name.as_bytes(), b" ", &buffer[..length]].concat();
            let _ = socket.send_to(&reply, peer).await;
        }
    });
    address
}

/// Answers with `NAME PATH BODY-LENGTH`, except at `/never` and `/headers`.
pub async fn http_backend(name: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let answer = move |request: Request| async move {
        let path = request.uri().to_string();
        if path == "/never" {
            std::future::pending::<()>().await;
        }
        if path == "/headers" {
            return format!("{:?}", request.headers());
        }
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
        format!("{name} {path} {}", body.len())
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    address
}

pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub async fn open(to: SocketAddr) -> Option<Self> {
        Some(Self(BufReader::new(TcpStream::connect(to).await.ok()?)))
    }

    pub async fn open_from(from: impl Into<IpAddr>, to: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::new(from.into(), 0)).unwrap();
        Self(BufReader::new(socket.connect(to).await.unwrap()))
    }

    /// `None` once the other side has closed.
    pub async fn read(&mut self) -> Option<String> {
        timeout(PATIENCE, (&mut self.0).lines().next_line()).await.unwrap().ok()?
    }

    /// The name of the backend that answers.
    pub async fn ask(&mut self) -> Option<String> {
        self.0.write_all(b"hello\n").await.ok()?;
        Some(self.read().await?.strip_suffix(" hello").unwrap().to_owned())
    }
}

/// The name of the backend that answers a new connection.
pub async fn ask(to: SocketAddr) -> Option<String> {
    Connection::open(to).await?.ask().await
}

pub struct Flow(pub UdpSocket);

impl Flow {
    pub async fn open_from(from: impl Into<IpAddr>, to: SocketAddr) -> Self {
        let socket = UdpSocket::bind((from.into(), 0)).await.unwrap();
        socket.connect(to).await.unwrap();
        Self(socket)
    }

    /// The name of the backend that answers.
    pub async fn ask(&self) -> String {
        let mut buffer = [0; 512];
        self.0.send(b"hello").await.unwrap();
        let length = timeout(PATIENCE, self.0.recv(&mut buffer)).await.unwrap().unwrap();
        String::from_utf8_lossy(&buffer[..length]).strip_suffix(" hello").unwrap().to_owned()
    }
}

pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only([])
}

/// The body of a 200, or else the status.
pub async fn fetch(request: reqwest::RequestBuilder) -> String {
    match request.send().await {
        Ok(response) if response.status() == 200 => response.text().await.unwrap(),
        Ok(response) => response.status().as_str().to_owned(),
        Err(error) => format!("{error:?}"),
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The certificate, with the wrong tag on the set inside its issuer's name.
    pub fn pem_with_broken_name(&self) -> String {
        const COMMON_NAME: [u8; 5] = [6, 3, 85, 4, 3];
        let mut der = self.0.der().to_vec();
        let name = der.windows(5).position(|bytes| bytes == COMMON_NAME).unwrap();
        der[name - 4] = 4;
        crate::edge::nginx::tls::encode("CERTIFICATE", &der)
    }

    /// A certificate and its key.
    pub fn issue(&self, host: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// A client that trusts this authority alone.
    pub fn client(&self) -> reqwest::ClientBuilder {
        client().tls_certs_only([reqwest::Certificate::from_pem(self.pem().as_bytes()).unwrap()])
    }
}

//! Asks an address which pod is behind it. Each probe is one attempt, and only ever dials loopback.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UdpSocket};

const DEADLINE: Duration = Duration::from_secs(5);
const GREETING: &[u8] = b"who\n";
const LONGEST_ANSWER: usize = 1024;

/// Sends a line over TCP and returns the line that comes back.
pub async fn tcp(address: impl Into<SocketAddr>) -> Result<String> {
    let address = address.into();
    ask("TCP", address, async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(GREETING).await?;
        let mut answer = String::new();
        BufReader::new(stream.take(LONGEST_ANSWER as u64)).read_line(&mut answer).await?;
        Ok(answer)
    })
    .await
}

/// Sends a datagram and returns the one that comes back.
pub async fn udp(address: impl Into<SocketAddr>) -> Result<String> {
    let address = address.into();
    ask("UDP", address, async {
        let local: SocketAddr = match address {
            SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, 0).into(),
        };
        let socket = UdpSocket::bind(local).await?;
        socket.connect(address).await?;
        socket.send(GREETING).await?;
        let mut answer = [0; LONGEST_ANSWER];
        let length = socket.recv(&mut answer).await?;
        Ok(String::from_utf8_lossy(&answer[..length]).into_owned())
    })
    .await
}

/// Returns the body of `GET /`, which must answer 200.
pub async fn http(address: impl Into<SocketAddr>) -> Result<String> {
    let address = address.into();
    ask("HTTP", address, get(address, "/")).await
}

async fn ask(protocol: &str, address: SocketAddr, exchange: impl Future<Output = Result<String>>) -> Result<String> {
    ensure!(address.ip().is_loopback(), "refusing to probe {address}, which is not a loopback address");
    let attempt = async {
        let answer = tokio::time::timeout(DEADLINE, exchange).await??;
        ensure!(!answer.trim().is_empty(), "the reply was empty");
        Ok(answer.trim().to_owned())
    };
    attempt.await.with_context(|| format!("no {protocol} answer from {address}"))
}

/// The body of a 200 answer, over a new connection.
pub(crate) async fn get(address: SocketAddr, path: &str) -> Result<String> {
    // Without roots the client is cheap to build, and works on a machine that has none.
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
    let response = client.timeout(DEADLINE).build()?.get(format!("http://{address}{path}")).send().await?;
    let status = response.status();
    let body = response.text().await?;
    ensure!(status == reqwest::StatusCode::OK, "GET {path} answered {status}: {}", body.trim());
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_loopback_is_probed() {
        let address = SocketAddr::from(([192, 0, 2, 1], 80));
        let error = ask("TCP", address, async { Ok("dialled".to_owned()) }).await.unwrap_err();
        assert!(error.to_string().contains("not a loopback address"), "{error}");
    }
}

//! A node whose kubelet does nothing but forward ports, to loopback.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_util::task::AbortOnDropHandle;

use super::*;

pub const NAME: &str = "forwarding";
const DATA: u8 = 0;
const ERRORS: u8 = 1;

/// It serves until the handle is dropped.
pub async fn start(cluster: &Cluster) -> Result<AbortOnDropHandle<()>> {
    let own = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key.into())?;
    let tls = TlsAcceptor::from(Arc::new(tls));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
    });
    cluster.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}})]).await?;
    cluster.patch("nodes", &format!("default/{NAME}/status"), json!({"status": status})).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((api_server, _)) = listener.accept().await {
            tokio::spawn(forward(tls.clone(), api_server));
        }
    })))
}

/// The kubelet's protocol over WebSocket: each message starts with its channel, and each channel with its port.
#[allow(clippy::result_large_err, reason = "the library's callback has that type")]
async fn forward(tls: TlsAcceptor, api_server: TcpStream) -> Result<()> {
    let mut port = None;
    let accept = |request: &Request, mut response: Response| {
        port = request.uri().query().and_then(|query| query.strip_prefix("port=")?.parse::<u16>().ok());
        response.headers_mut().insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut client = tokio_tungstenite::accept_hdr_async(tls.accept(api_server).await?, accept).await?;
    let port = port.context("no port")?;
    let on = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERRORS] {
        client.send(on(channel, &port.to_le_bytes())).await?;
    }
    let mut pod = match TcpStream::connect(("127.0.0.1", port)).await {
        Ok(pod) => pod,
        Err(error) => {
            client.send(on(ERRORS, format!("error forwarding port {port}: {error}").as_bytes())).await?;
            return Ok(client.close(None).await?);
        }
    };
    let mut buffer = vec![0; 32 << 10];
    loop {
        tokio::select! {
            message = client.next() => match message.transpose()? {
                Some(Message::Binary(bytes)) => pod.write_all(&bytes[1..]).await?,
                _ => return Ok(()),
            },
            read = pod.read(&mut buffer) => match read? {
                0 => return Ok(client.close(None).await?),
                length => client.send(on(DATA, &buffer[..length])).await?,
            },
        }
    }
}

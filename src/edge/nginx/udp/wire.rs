//! What the driver and the relay say to each other: on each connection one order and one report, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Routes;

/// For one side's part of an exchange.
pub const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Report,
    /// Serve these and no others, or change nothing.
    Serve(Routes),
    Stop,
}

/// It is sent once the order is in effect.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Why the order changed nothing.
    pub failure: Option<String>,
    pub ports: BTreeSet<SocketAddr>,
    /// By port, the datagrams that a limit denied a flow since the last report.
    pub refusals: BTreeMap<SocketAddr, u64>,
}

pub async fn send(connection: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    connection.write_all(&serde_json::to_vec(message)?).await?;
    Ok(connection.shutdown().await?)
}

pub async fn receive<T: DeserializeOwned>(connection: &mut UnixStream) -> Result<T> {
    let mut message = Vec::new();
    connection.read_to_end(&mut message).await?;
    Ok(serde_json::from_slice(&message)?)
}

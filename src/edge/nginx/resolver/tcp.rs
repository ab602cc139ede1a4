//! Answers over TCP, where nginx repeats a query whose answer is too long for a datagram.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::records::Records;
use super::wire::{Query, Subject};

const MAX_CONNECTIONS: usize = 16;
const IDLE_DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, records: &Records) {
    let accepted = futures::stream::repeat(()).then(|()| listener.accept());
    let converse = async |accepted: std::io::Result<(TcpStream, _)>| {
        let Ok((mut connection, _)) = accepted else { return sleep(ACCEPT_PAUSE).await };
        while let Ok(Ok(())) = timeout(IDLE_DEADLINE, answer(&mut connection, records)).await {}
    };
    accepted.for_each_concurrent(MAX_CONNECTIONS, converse).await;
}

async fn answer(connection: &mut TcpStream, records: &Records) -> Result<()> {
    let mut message = vec![0; connection.read_u16().await?.into()];
    connection.read_exact(&mut message).await?;
    let query = Query::parse(&message).context("not a query of nginx's")?;
    let weights = match &query.subject {
        Subject::Backends { upstream } if records.names.contains(upstream) => records.upstream(upstream).weights,
        _ => bail!("not an upstream of this worker's"),
    };
    let answer = query.answer_backends(&weights, records.time_to_live())?;
    let length = u16::try_from(answer.len())?.to_be_bytes();
    Ok(connection.write_all(&[&length, &answer[..]].concat()).await?)
}

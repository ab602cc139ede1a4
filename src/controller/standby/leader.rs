//! Serving standbys. Each connection reads the log at its own pace, so the leader keeps and awaits nothing for it.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_actors::model::SystemEvent;
use berth_actors::runtime::Journal;
use berth_store::{Link, Log, SealedFile};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::this_berth::ThisBerth;
use super::tls::{Certificate, HANDSHAKE_DEADLINE, PeerChannel, Proofs, is_proved};
use super::wire::{Channel, Reply, Request, Versions};
use crate::history::system_sentence;
use crate::reconcile::objects::Shared;
use crate::support::blocking;
use crate::support::host::{Listener, Stream};

/// Handshakes included. One more is closed at once.
const MAX_CONNECTIONS: usize = 32;
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Sending waits this long after a commit, so that it does not compete with the driver call that follows.
const LINGER: Duration = Duration::from_millis(10);
/// How long a stopping leader stays for its standbys. It has given up the Lease by then.
const FAREWELL: Duration = Duration::from_secs(1);
const FILE_PIECE_BYTES: u64 = 2 << 20;

pub struct Leader {
    pub me: Arc<ThisBerth>,
    pub certificate: Certificate,
    pub journal: Journal,
    pub epoch: u64,
    pub shared: Arc<Shared>,
}

impl Leader {
    pub async fn serve(self, mut listener: Listener) {
        let leader = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, from) = axum::serve::Listener::accept(&mut listener) => {
                    if connections.len() < MAX_CONNECTIONS {
                        connections.spawn(leader.clone().attend(stream, from));
                    }
                }
                Some(_) = connections.join_next() => {}
                () = leader.log().closed() => break,
            }
        }
        // No standby is to connect during the farewell.
        drop(listener);
        let _ = timeout(FAREWELL, async { while connections.join_next().await.is_some() {} }).await;
    }

    fn log(&self) -> &Log {
        self.journal.log()
    }

    async fn attend(self: Arc<Self>, stream: Stream, from: SocketAddr) {
        match timeout(HANDSHAKE_DEADLINE, self.greet(stream)).await {
            Ok(Ok((channel, name))) => {
                if let Err(error) = self.answer(channel, &name).await {
                    tracing::info!(standby = name, "the link to a standby has ended: {error:#}");
                }
            }
            Ok(Err(error)) if !error.is::<std::io::Error>() => tracing::warn!(%from, "a peer was refused: {error:#}"),
            _ => tracing::debug!(%from, "a connection to --peer-listen was not from a standby"),
        }
    }

    /// Returns the standby's name.
    async fn greet(&self, stream: Stream) -> Result<(PeerChannel, String)> {
        let (mut channel, proofs) = self.certificate.accept(stream, &self.me.token).await?;
        let Request::Hello { proof, cluster, name } = channel.receive().await? else {
            bail!("it did not say who it is")
        };
        if let Some(refusal) = self.refusal(&proofs, &proof, &cluster) {
            channel.send(&Reply::Refused(refusal.clone()), &[]).await?;
            bail!(refusal);
        }
        let store = self.log().archive().identity().clone();
        let welcome = Reply::Welcome { proof: proofs.of_leader, name: self.me.name.clone(), epoch: self.epoch, store };
        channel.send(&welcome, &[]).await?;
        Ok((channel, name))
    }

    /// Why a peer may not follow, if it may not.
    fn refusal(&self, proofs: &Proofs, proof: &str, cluster: &str) -> Option<String> {
        if !is_proved(&proofs.of_standby, proof) {
            Some("the tokens differ; give both the same --peer-token-file or --peer-token-secret".to_owned())
        } else if cluster != self.me.cluster {
            Some(format!("the standby's log belongs to cluster {cluster}, and the leader's to {}", self.me.cluster))
        } else {
            None
        }
    }

    async fn answer(&self, mut channel: PeerChannel, name: &str) -> Result<()> {
        loop {
            let log = self.log().clone();
            let reply = match channel.receive().await? {
                Request::Holds(point) => Reply::Answer(blocking(move || log.archive().contains(point)).await?),
                Request::SetAside { first, last, path } => {
                    let event = SystemEvent::RecordsSetAside { standby: name.to_owned(), first, last, path };
                    tracing::warn!("{}", system_sentence(&event, self.journal.world().epoch));
                    let (_, durable) = self.journal.note([event]).context("it was not recorded")?;
                    durable.wait().await?;
                    Reply::Answer(true)
                }
                Request::Files => return self.send_files(&mut channel).await,
                Request::Follow(after) => match blocking(move || log.commits_after(after)).await? {
                    Ok(Some(_)) => return self.stream(channel, name, after).await,
                    Ok(None) => Reply::Gone { is_pruned: self.log().archive().has_pruned_after(after.seq) },
                    Err(error) => Reply::Refused(format!("the leader cannot read its own log: {error}")),
                },
                other => bail!("{other:?} came out of turn"),
            };
            channel.send(&reply, &[]).await?;
        }
    }

    async fn send_files(&self, channel: &mut PeerChannel) -> Result<()> {
        let (files, end) = self.log().archive().sealed_files();
        for SealedFile { name, path } in files {
            let Some(path) = path else {
                channel.send(&Reply::File(name), &[]).await?;
                continue;
            };
            // If it has been pruned meanwhile, the standby starts again.
            let file = blocking(move || File::open(path)).await?.with_context(|| format!("cannot open {name}"))?;
            let file = Arc::new(file);
            while let Some(piece) = next_piece(file.clone()).await? {
                channel.send(&Reply::File(name.clone()), &piece).await?;
            }
        }
        channel.send(&Reply::FilesEnd(end), &[]).await
    }

    async fn stream(&self, channel: PeerChannel, name: &str, after: Link) -> Result<()> {
        tracing::info!(standby = name, after = after.seq, "a standby follows");
        let (reading, writing) = channel.split();
        tokio::select! {
            ended = self.hear_progress(reading, name) => ended,
            ended = self.send_commits(writing, after) => ended,
        }
    }

    async fn hear_progress(&self, mut channel: Channel<impl AsyncRead + Unpin>, name: &str) -> Result<()> {
        loop {
            if let Request::Progress { is_in_step: true } = channel.receive().await? {
                self.me.status.note_standby(name);
            }
        }
    }

    /// Returns once the log has closed, and all of it is sent.
    async fn send_commits(&self, mut channel: Channel<impl AsyncWrite + Unpin>, mut sent: Link) -> Result<()> {
        let mut status = self.log().status();
        loop {
            let is_closed = status.has_changed().is_err();
            let head = status.borrow_and_update().head.seq;
            let log = self.log().clone();
            let (end, bytes) = blocking(move || encode_commits_after(&log, sent)).await??;
            // Read after the commits, so that no decision in them rests on anything newer.
            let versions = self.versions();
            channel.send(&Reply::Commits { head, versions }, &bytes).await?;
            sent = end;
            if sent.seq < head {
                continue;
            }
            if is_closed {
                return Ok(());
            }
            // Without a new commit, the next message is a heartbeat.
            let _ = timeout(HEARTBEAT, status.changed()).await;
            sleep(LINGER).await;
        }
    }

    fn versions(&self) -> Versions {
        self.shared.versions.borrow().iter().map(|(kind, at)| (kind.to_string(), *at)).collect()
    }
}

async fn next_piece(file: Arc<File>) -> Result<Option<Vec<u8>>> {
    blocking(move || {
        let mut piece = Vec::new();
        let length = file.take(FILE_PIECE_BYTES).read_to_end(&mut piece)?;
        Ok((length > 0).then_some(piece))
    })
    .await?
}

/// Also returns where they end.
fn encode_commits_after(log: &Log, after: Link) -> Result<(Link, Vec<u8>)> {
    let commits = log.commits_after(after)?.context("pruning has overtaken it")?;
    Ok((commits.end(), commits.encode()))
}

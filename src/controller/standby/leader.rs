//! Serving standbys. Each link reads the log at its own pace, so the leader keeps and awaits nothing for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_actors::model::SystemEvent;
use berth_actors::runtime::Journal;
use berth_store::{Log, SealedFile};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::Member;
use super::link::{Certificate, HANDSHAKE_DEADLINE, Link, is_proved};
use super::wire::{Ask, Reply};
use crate::history::set_aside_note;
use crate::reconcile::sources::Shared;

/// Handshakes included. One more is closed at once.
const MAX_LINKS: usize = 32;
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Sending waits this long after a commit, so that it does not compete with the driver call that follows.
const LINGER: Duration = Duration::from_millis(10);
/// How long a stopping leader stays for its standbys. It has given up the Lease by then.
const FAREWELL: Duration = Duration::from_secs(1);
const FILE_PIECE_BYTES: u64 = 2 << 20;

pub struct Leader {
    pub me: Arc<Member>,
    pub certificate: Certificate,
    pub journal: Journal,
    pub epoch: u64,
    pub shared: Arc<Shared>,
}

impl Leader {
    pub async fn serve(self, mut listener: TcpListener) {
        let (leader, mut links) = (Arc::new(self), JoinSet::new());
        loop {
            tokio::select! {
                (stream, from) = axum::serve::Listener::accept(&mut listener) => {
                    if links.len() < MAX_LINKS {
                        links.spawn(leader.clone().attend(stream, from));
                    }
                }
                Some(_) = links.join_next() => {}
                () = leader.log().closed() => break,
            }
        }
        drop(listener);
        let _ = timeout(FAREWELL, async { while links.join_next().await.is_some() {} }).await;
    }

    fn log(&self) -> &Log {
        self.journal.log()
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, from: SocketAddr) {
        match timeout(HANDSHAKE_DEADLINE, self.greet(stream)).await {
            Ok(Ok((link, name))) => {
                if let Err(error) = self.answer(link, &name).await {
                    tracing::info!(standby = name, "the link to a standby has ended: {error:#}");
                }
            }
            Ok(Err(error)) if !error.is::<std::io::Error>() => tracing::warn!(%from, "a peer was refused: {error:#}"),
            _ => tracing::debug!(%from, "a connection to --peer-listen was not from a standby"),
        }
    }

    /// Returns the standby's name.
    async fn greet(&self, stream: TcpStream) -> Result<(Link, String)> {
        let (mut link, proofs) = self.certificate.accept(stream, &self.me.token).await?;
        let Ask::Hello { proof, cluster, name } = link.receive().await? else { bail!("it did not say who it is") };
        let refusal = if !is_proved(&proofs.of_standby, &proof) {
            "the tokens in --peer-token-file differ".to_owned()
        } else if cluster != self.me.cluster {
            format!("the standby's log belongs to cluster {cluster}, and the leader's to {}", self.me.cluster)
        } else {
            let store = self.log().archive().identity().clone();
            let welcome =
                Reply::Welcome { proof: proofs.of_leader, name: self.me.name.clone(), epoch: self.epoch, store };
            return link.send(&welcome, &[]).await.map(|()| (link, name));
        };
        link.send(&Reply::Refused(refusal.clone()), &[]).await?;
        bail!(refusal)
    }

    async fn answer(&self, mut link: Link, name: &str) -> Result<()> {
        loop {
            let log = self.log().clone();
            let reply = match link.receive().await? {
                Ask::Holds(point) => Reply::Answer(spawn_blocking(move || log.archive().contains(point)).await?),
                Ask::SetAside { first, last, path } => {
                    let problem = set_aside_note(name, first, last, &path);
                    tracing::warn!("{problem}");
                    let noted = self.journal.note(SystemEvent::HistoryDamaged { problem });
                    noted.context("it was not recorded")?.wait().await?;
                    Reply::Answer(true)
                }
                Ask::Files => return self.send_files(&mut link).await,
                Ask::Follow(after) => match spawn_blocking(move || log.commits_after(after)).await? {
                    Ok(Some(_)) => return self.stream(link, name, after).await,
                    Ok(None) => Reply::Gone { is_pruned: self.log().archive().has_pruned_after(after.seq) },
                    Err(error) => Reply::Refused(format!("the leader cannot read its own log: {error}")),
                },
                other => bail!("{other:?} came out of turn"),
            };
            link.send(&reply, &[]).await?;
        }
    }

    async fn send_files(&self, link: &mut Link) -> Result<()> {
        let (files, end) = self.log().archive().sealed_files();
        for SealedFile { name, path } in files {
            let Some(path) = path else {
                link.send(&Reply::File(name), &[]).await?;
                continue;
            };
            // If it has been pruned meanwhile, the standby starts again.
            let mut file = tokio::fs::File::open(&path).await.with_context(|| format!("cannot open {name}"))?;
            let mut piece = Vec::new();
            while (&mut file).take(FILE_PIECE_BYTES).read_to_end(&mut piece).await? > 0 {
                link.send(&Reply::File(name.clone()), &piece).await?;
                piece.clear();
            }
        }
        link.send(&Reply::FilesEnd(end), &[]).await
    }

    async fn stream(&self, link: Link, name: &str, mut sent: berth_store::Link) -> Result<()> {
        tracing::info!(standby = name, after = sent.seq, "a standby follows");
        let (mut reading, mut writing) = link.split();
        let listening = async {
            loop {
                if let Ask::Progress { is_in_step: true } = reading.receive().await? {
                    self.me.standing.note_standby(name);
                }
            }
        };
        let sending = async {
            let mut status = self.log().status();
            loop {
                let (is_closed, head) = (status.has_changed().is_err(), status.borrow_and_update().head.seq);
                let log = self.log().clone();
                let read = move || log.commits_after(sent).map(|found| found.map(|it| (it.end(), it.encode())));
                let (end, bytes) = spawn_blocking(read).await??.context("pruning has overtaken it")?;
                // Read after the commits, so that no decision in them rests on anything newer.
                let versions = self.shared.versions.borrow().iter().map(|(kind, at)| (kind.to_string(), *at)).collect();
                writing.send(&Reply::Commits { head, versions }, &bytes).await?;
                sent = end;
                if sent.seq >= head && is_closed {
                    return Ok(());
                } else if sent.seq >= head {
                    drop(timeout(HEARTBEAT, status.changed()).await);
                    sleep(LINGER).await;
                }
            }
        };
        tokio::select! {
            ended = listening => ended,
            ended = sending => ended,
        }
    }
}

//! Following the Lease's holder: find where the two logs part, mend that, and copy from there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_store::{Archive, Identity};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Member;
use super::link::{self, Link, is_proved};
use super::replica::Replica;
use super::wire::{Ask, Reply};
use crate::cluster::lease::Peer;
use crate::support::Backoff;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const FIRST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// Commits wait in memory for this long, so that a busy leader costs a standby few syncs.
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const WRITE_BYTES: usize = 1 << 20;
/// In the folder of a tail that was set aside, once the history says so.
const TOLD: &str = "told";

pub struct Follower<'a> {
    pub me: &'a Member,
    pub replica: &'a Replica,
}

/// What becomes of this Berth's log when the leader's files take its place.
#[derive(Clone, Copy, PartialEq)]
enum OldLog {
    SetAside,
    /// The leader has all of it that is still to be kept.
    Drop,
}

impl Follower<'_> {
    pub async fn run(&self, mut holders: watch::Receiver<Option<Peer>>) -> Infallible {
        loop {
            let holder = holders.borrow_and_update().clone();
            let following = async {
                match &holder {
                    Some(leader) => self.keep_following(leader).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                never = following => return never,
                Ok(()) = holders.changed() => {}
            }
        }
    }

    async fn keep_following(&self, leader: &Peer) -> Infallible {
        let mut backoff = Backoff::new(FIRST_PAUSE_AFTER_REFUSAL, LONGEST_PAUSE_AFTER_REFUSAL);
        loop {
            let outcome = self.follow(leader).await;
            let Err(error) = self.replica.write().await.and(outcome) else { continue };
            let problem = format!("cannot follow the leader at {}: {error:#}", leader.address);
            if self.me.standing.note_problem(problem.clone()) {
                tracing::warn!("{problem}");
            }
            sleep(if error.is::<std::io::Error>() { RECONNECT_PAUSE } else { backoff.next_pause() }).await;
        }
    }

    /// One connection. It ends without an error when the log was replaced, or needs to be.
    async fn follow(&self, leader: &Peer) -> Result<()> {
        let (mut link, proofs) = link::connect(leader, &self.me.token).await?;
        let hello =
            Ask::Hello { proof: proofs.of_standby, cluster: self.me.cluster.clone(), name: self.me.name.clone() };
        let (name, epoch, store) = match ask(&mut link, &hello).await? {
            Reply::Welcome { proof, name, epoch, store } => {
                ensure!(is_proved(&proofs.of_leader, &proof), "it does not know the token in --peer-token-file");
                ensure!(store.owner == self.me.cluster, "its log belongs to cluster {}", store.owner);
                ensure!(store.format <= berth_store::FORMAT, "its log has a newer format; upgrade this Berth");
                (name, epoch, store)
            }
            other => return Err(unexpected(other)),
        };

        let archive = self.replica.begin_following().await?;
        let shared = if archive.identity().id == store.id { last_shared(&mut link, &archive).await? } else { None };
        match shared {
            None => return self.copy_files(&mut link, store, OldLog::SetAside).await,
            Some(point) if point != archive.head() => self.replica.rewind(point).await?,
            Some(_) if self.replica.is_damaged() => return self.copy_files(&mut link, store, OldLog::Drop).await,
            Some(_) => {}
        }
        self.tell_of_tails(&mut link).await?;
        match self.copy_commits(&mut link, &name, epoch).await? {
            Some(old) => self.copy_files(&mut link, store, old).await,
            None => Ok(()),
        }
    }

    async fn tell_of_tails(&self, link: &mut Link) -> Result<()> {
        for tail in self.replica.log.tails().into_iter().filter(|tail| !tail.path.join(TOLD).exists()) {
            let path = std::path::absolute(&tail.path)?.display().to_string();
            ask_whether(link, &Ask::SetAside { first: tail.first, last: tail.last, path }).await?;
            tokio::fs::write(tail.path.join(TOLD), "")
                .await
                .map_err(|error| anyhow!("cannot write {TOLD}: {error}"))?;
        }
        Ok(())
    }

    /// Returns what to do with this log, if the leader can only send its files.
    async fn copy_commits(&self, link: &mut Link, leader: &str, epoch: u64) -> Result<Option<OldLog>> {
        link.send(&Ask::Follow(self.replica.log.archive().head()), &[]).await?;
        let mut written_at = None::<Instant>;
        while !self.replica.is_damaged() {
            let (head, waiting) = match link.receive_with_bytes().await? {
                (Reply::Commits { head, versions }, bytes) => (head, self.replica.hold(&bytes, versions).await),
                (Reply::Gone { is_pruned }, _) => {
                    return Ok(Some(if is_pruned { OldLog::Drop } else { OldLog::SetAside }));
                }
                (other, _) => return Err(unexpected(other)),
            };
            if waiting >= WRITE_BYTES || written_at.is_none_or(|at| at.elapsed() >= WRITE_INTERVAL) {
                let heard_at = *written_at.insert(Instant::now());
                let behind = head.saturating_sub(self.replica.write().await?);
                self.me.standing.note_progress(leader, epoch, behind, heard_at);
                link.send(&Ask::Progress { is_in_step: behind == 0 }, &[]).await?;
            }
        }
        Ok(None)
    }

    /// This log stays as it is until all of the leader's files are here, and verify.
    async fn copy_files(&self, link: &mut Link, store: Identity, old: OldLog) -> Result<()> {
        tracing::info!("copying the leader's files");
        let incoming = Arc::new(self.replica.log.receive(store)?);
        link.send(&Ask::Files, &[]).await?;
        let end = loop {
            let incoming = incoming.clone();
            match link.receive_with_bytes().await? {
                (Reply::File(name), bytes) => spawn_blocking(move || incoming.append(&name, &bytes)).await??,
                (Reply::FilesEnd(end), _) => break end,
                (other, _) => return Err(unexpected(other)),
            }
        };
        let incoming = Arc::into_inner(incoming).context("a file is still being written")?;
        let arrived = spawn_blocking(move || incoming.finish(end)).await?.context("its log does not verify")?;
        self.replica.replace(arrived, old == OldLog::SetAside).await
    }
}

/// The last point that both logs have, if this one can still be rewound to it.
async fn last_shared(link: &mut Link, archive: &Archive) -> Result<Option<berth_store::Link>> {
    if ask_whether(link, &Ask::Holds(archive.head())).await? {
        return Ok(Some(archive.head()));
    }
    // A hash vouches for all before it, so the shared points come first, and halving finds their end.
    let (mut low, mut high) = (archive.complete_from()?.map_or(0, |(seq, _)| seq), archive.head().seq);
    let mut shared = None;
    while low < high {
        let (middle, archive) = (low.midpoint(high), archive.clone());
        let point = spawn_blocking(move || archive.link_at(middle)).await??.context("this log was pruned meanwhile")?;
        if ask_whether(link, &Ask::Holds(point)).await? {
            (low, shared) = (middle + 1, Some(point));
        } else {
            high = middle;
        }
    }
    Ok(shared)
}

async fn ask(link: &mut Link, question: &Ask) -> Result<Reply> {
    link.send(question, &[]).await?;
    link.receive().await
}

async fn ask_whether(link: &mut Link, question: &Ask) -> Result<bool> {
    match ask(link, question).await? {
        Reply::Answer(answer) => Ok(answer),
        other => bail!(unexpected(other)),
    }
}

fn unexpected(reply: Reply) -> anyhow::Error {
    match reply {
        Reply::Refused(why) => anyhow!("it refused: {why}"),
        other => anyhow!("{other:?} came out of turn"),
    }
}

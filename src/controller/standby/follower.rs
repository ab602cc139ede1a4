//! Following the leader: find where the two logs part, mend that, and copy from there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_store::{Archive, Identity, Link};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::replica::{OldLog, Replica};
use super::this_berth::ThisBerth;
use super::tls::{self, PeerChannel, is_proved};
use super::wire::{Reply, Request};
use crate::cluster::lease::Peer;
use crate::support::{Backoff, blocking};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const FIRST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// Commits wait in memory for this long, so that a busy leader costs a standby few syncs.
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const WRITE_BYTES: usize = 1 << 20;
/// In the folder of a tail that was set aside, once the history says so.
const TOLD: &str = "told";

pub struct Follower<'a> {
    pub me: &'a ThisBerth,
    pub replica: &'a Replica,
}

impl Follower<'_> {
    pub async fn run(&self, mut leaders: watch::Receiver<Option<Peer>>) -> Infallible {
        loop {
            let leader = leaders.borrow_and_update().clone();
            let following = async {
                match &leader {
                    Some(leader) => self.keep_following(leader).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                never = following => return never,
                Ok(()) = leaders.changed() => {}
            }
        }
    }

    async fn keep_following(&self, leader: &Peer) -> Infallible {
        let mut backoff = Backoff::new(FIRST_PAUSE_AFTER_REFUSAL, LONGEST_PAUSE_AFTER_REFUSAL);
        loop {
            let outcome = self.follow(leader).await;
            // What has arrived is kept, however the connection ended.
            let written = self.replica.write().await;
            let Err(error) = written.and(outcome) else { continue };
            let problem = format!("cannot follow the leader at {}: {error:#}", leader.address);
            if self.me.status.note_problem(problem.clone()) {
                tracing::warn!("{problem}");
            }
            sleep(if error.is::<std::io::Error>() { RECONNECT_PAUSE } else { backoff.next_pause() }).await;
        }
    }

    /// One connection. It ends without an error when the log was replaced, or needs to be.
    async fn follow(&self, leader: &Peer) -> Result<()> {
        let (mut channel, proofs) = tls::connect(leader, &self.me.token).await?;
        let hello =
            Request::Hello { proof: proofs.of_standby, cluster: self.me.cluster.clone(), name: self.me.name.clone() };
        let (name, epoch, store) = match ask(&mut channel, &hello).await? {
            Reply::Welcome { proof, name, epoch, store } => {
                ensure!(is_proved(&proofs.of_leader, &proof), "it does not know this Berth's token");
                ensure!(store.owner == self.me.cluster, "its log belongs to cluster {}", store.owner);
                ensure!(store.format <= berth_store::FORMAT, "its log has a newer format; upgrade this Berth");
                (name, epoch, store)
            }
            other => return Err(unexpected(other)),
        };

        let archive = self.replica.begin_following().await?;
        let shared = if archive.identity().id == store.id { last_shared(&mut channel, &archive).await? } else { None };
        match shared {
            None => return self.copy_files(&mut channel, store, OldLog::SetAside).await,
            Some(point) if point != archive.head() => self.replica.rewind(point).await?,
            Some(_) if self.replica.is_damaged() => return self.copy_files(&mut channel, store, OldLog::Drop).await,
            Some(_) => {}
        }
        self.tell_of_tails(&mut channel).await?;
        match self.copy_commits(&mut channel, &name, epoch).await? {
            Some(old) => self.copy_files(&mut channel, store, old).await,
            None => Ok(()),
        }
    }

    async fn tell_of_tails(&self, channel: &mut PeerChannel) -> Result<()> {
        for tail in self.replica.log.tails().into_iter().filter(|tail| !tail.path.join(TOLD).exists()) {
            let path = std::path::absolute(&tail.path)?.display().to_string();
            ask_whether(channel, &Request::SetAside { first: tail.first, last: tail.last, path }).await?;
            blocking(move || std::fs::write(tail.path.join(TOLD), ""))
                .await?
                .map_err(|error| anyhow!("cannot write {TOLD}: {error}"))?;
        }
        Ok(())
    }

    /// Returns what to do with this log, if the leader can only send its files.
    async fn copy_commits(&self, channel: &mut PeerChannel, leader: &str, epoch: u64) -> Result<Option<OldLog>> {
        channel.send(&Request::Follow(self.replica.log.archive().head()), &[]).await?;
        let mut written_at = None::<Instant>;
        while !self.replica.is_damaged() {
            let (reply, bytes) = channel.receive_with_bytes().await?;
            let (head, versions) = match reply {
                Reply::Commits { head, versions } => (head, versions),
                // A leader takes pruned records on trust, and only those of its own epoch are surely its own.
                Reply::Gone { is_pruned: true } if self.replica.epoch().await == epoch => {
                    return Ok(Some(OldLog::Drop));
                }
                Reply::Gone { .. } => return Ok(Some(OldLog::SetAside)),
                other => return Err(unexpected(other)),
            };
            let waiting = self.replica.hold(&bytes, versions).await;
            if waiting >= WRITE_BYTES || written_at.is_none_or(|at| at.elapsed() >= WRITE_INTERVAL) {
                let heard_at = Instant::now();
                written_at = Some(heard_at);
                let behind = head.saturating_sub(self.replica.write().await?);
                self.me.status.note_progress(leader, epoch, behind, heard_at);
                channel.send(&Request::Progress { is_in_step: behind == 0 }, &[]).await?;
            }
        }
        Ok(None)
    }

    /// This log stays as it is until all of the leader's files are here, and verify.
    async fn copy_files(&self, channel: &mut PeerChannel, store: Identity, old: OldLog) -> Result<()> {
        tracing::info!("copying the leader's files");
        let incoming = Arc::new(self.replica.log.receive(store)?);
        channel.send(&Request::Files, &[]).await?;
        let end = loop {
            let incoming = incoming.clone();
            match channel.receive_with_bytes().await? {
                (Reply::File(name), bytes) => blocking(move || incoming.append(&name, &bytes)).await??,
                (Reply::FilesEnd(end), _) => break end,
                (other, _) => return Err(unexpected(other)),
            }
        };
        let incoming = Arc::into_inner(incoming).context("a file is still being written")?;
        let arrived = blocking(move || incoming.finish(end)).await?.context("its log does not verify")?;
        self.replica.replace(arrived, old).await
    }
}

/// The last point that both logs have, if this one can still be rewound to it.
async fn last_shared(channel: &mut PeerChannel, archive: &Archive) -> Result<Option<Link>> {
    if ask_whether(channel, &Request::Holds(archive.head())).await? {
        return Ok(Some(archive.head()));
    }
    // A hash vouches for all before it, so the shared points come first, and halving finds their end.
    let mut low = archive.complete_from()?.map_or(0, |(seq, _)| seq);
    let mut high = archive.head().seq;
    let mut shared = None;
    while low < high {
        let middle = low.midpoint(high);
        let archive = archive.clone();
        let point = blocking(move || archive.link_at(middle)).await??.context("this log was pruned meanwhile")?;
        if ask_whether(channel, &Request::Holds(point)).await? {
            low = middle + 1;
            shared = Some(point);
        } else {
            high = middle;
        }
    }
    Ok(shared)
}

async fn ask(channel: &mut PeerChannel, request: &Request) -> Result<Reply> {
    channel.send(request, &[]).await?;
    channel.receive().await
}

async fn ask_whether(channel: &mut PeerChannel, request: &Request) -> Result<bool> {
    match ask(channel, request).await? {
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

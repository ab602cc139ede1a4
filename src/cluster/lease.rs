//! The Lease, by which only one Berth acts.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_actors::model::{Ending, ObjectRef, Predecessor};
use berth_store::{Link, Log};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::{ApiError, Fence, Kube, LEASES, Verb, Write};
use crate::support::date;

pub(super) const NAME: &str = "berth";
pub(super) const EPOCH_ANNOTATION: &str = "berth.dev/epoch";
const HEAD_ANNOTATION: &str = "berth.dev/log-head";
pub(super) const LEADER_ANNOTATION: &str = "berth.dev/leader";
const UNFIT_ANNOTATION: &str = "berth.dev/stepped-down";
const PEER_ANNOTATION: &str = "berth.dev/peer";
const CERTIFICATE_ANNOTATION: &str = "berth.dev/peer-certificate";
/// While the log grows, its head is noted this often. A rollback within that can go unnoticed.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A log that takes longer to close counts as one that cannot be written.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

/// What the last holder left in the Lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Note {
    pub epoch: u64,
    pub head: Option<Link>,
}

impl Note {
    fn of(lease: &Value) -> Self {
        let text = |key| lease["metadata"]["annotations"][key].as_str().unwrap_or_default();
        Self { epoch: text(EPOCH_ANNOTATION).parse().unwrap_or(0), head: text(HEAD_ANNOTATION).parse().ok() }
    }
}

/// Where the Lease's last holder streams its log to standbys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: String,
    pub certificate: String,
}

impl Peer {
    fn of(lease: &Value) -> Option<Self> {
        let text = |key| lease["metadata"]["annotations"][key].as_str().map(str::to_owned);
        Some(Self { address: text(PEER_ANNOTATION)?, certificate: text(CERTIFICATE_ANNOTATION)? })
    }
}

/// One look at the Lease, by a Berth that waits for it.
pub struct LeaseState {
    pub note: Note,
    /// False if its last holder gave it up.
    pub is_held: bool,
    /// Its last holder's name, if that gave it up because it could not write its log.
    pub unfit: Option<String>,
    pub peer: Option<Peer>,
}

/// Why a Berth cannot go on as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("another Berth has taken the Lease, so this one stops")]
    Taken,
    /// The watches would hear nothing more, since they are ahead of the cluster.
    #[error("the Lease is older than it was, as after a restore of etcd")]
    WentBack,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    Held,
    GivenUp,
    SteppedDown,
}

pub struct Lease {
    kube: Kube,
    object: ObjectRef,
    holder: String,
    /// This Berth's pod or machine.
    pub leader: String,
    pub predecessor: Option<Predecessor>,
    duration: Duration,
    /// As last read or written.
    stored: Option<Value>,
    pub note: Note,
    /// Whether its last holder ended without giving it up.
    pub was_abandoned: bool,
    /// Whether its last holder did not close its log, so that a copy of that may lack the last records.
    was_cut_short: bool,
    /// That of its last holder.
    pub found_epoch: u64,
    /// Whether its last holder ran on this very volume.
    was_own: bool,
    /// What it says of this Berth while this Berth holds it.
    pub offer: Option<Peer>,
    until: watch::Sender<Instant>,
}

/// Names this very volume on this running machine. Whoever holds its lock under this name knows
/// that the last holder is dead, which no copy of the volume can know.
fn holder_identity(data_dir: &Path) -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let place = boot
        .zip(data_dir.join("lock").metadata().ok())
        .map(|(boot, lock)| format!("{boot} {} {}", lock.dev(), lock.ino()));
    format!("berth-{}", hex::encode(&Sha256::digest(place.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()))[..8]))
}

pub(super) fn holder_of(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn unfit_in(lease: &Value) -> Option<String> {
    let annotations = &lease["metadata"]["annotations"];
    annotations[LEADER_ANNOTATION].as_str().filter(|_| annotations[UNFIT_ANNOTATION].is_string()).map(str::to_owned)
}

/// Whether `found` was written before `known`. One epoch has one holder, and so one clock.
fn is_older(found: &Value, known: &Value) -> bool {
    let age = |lease: &Value| (Note::of(lease).epoch, lease["spec"]["renewTime"].as_str().map(str::to_owned));
    found["metadata"]["uid"] == known["metadata"]["uid"] && age(found) < age(known)
}

/// `None` if there is nothing to tell: nobody has led, or a Berth that left no name has stopped in order.
fn predecessor_in(lease: &Value) -> Option<Predecessor> {
    let name = lease["metadata"]["annotations"][LEADER_ANNOTATION].as_str().map(str::to_owned);
    if holder_of(lease).is_empty() {
        return name.map(|name| Predecessor { name: Some(name), ending: Ending::Stopped });
    }
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    Some(Predecessor { name, ending: Ending::Lapsed { last_renewal: renewed.map(|time| time.as_millisecond()) } })
}

impl Lease {
    pub fn new(kube: &Kube, namespace: &str, leader: String, data_dir: &Path, duration: Duration) -> Self {
        Self {
            kube: kube.clone(),
            object: LEASES.object(namespace, NAME),
            holder: holder_identity(data_dir),
            leader,
            predecessor: None,
            duration,
            stored: None,
            note: Note::default(),
            was_abandoned: false,
            was_cut_short: false,
            found_epoch: 0,
            was_own: false,
            offer: None,
            until: watch::Sender::new(Instant::now()),
        }
    }

    /// The note in the Lease, whoever holds it.
    pub async fn peek(kube: &Kube, namespace: &str) -> Result<Note, ApiError> {
        Ok(kube.get(&LEASES, &LEASES.object(namespace, NAME)).await?.as_ref().map(Note::of).unwrap_or_default())
    }

    /// Waits for the Lease, and takes an epoch above its last and above `known_epoch`. After each
    /// look, `defer` says how long to leave a free Lease to others.
    pub async fn acquire(&mut self, known_epoch: u64, mut defer: impl FnMut(&LeaseState) -> Duration) -> Result<()> {
        // Clocks differ, so it has expired only when it has been seen not to change for long enough.
        let mut changed_at = Instant::now();
        let mut last = Value::Null;
        let mut has_told = false;
        let mut has_tried = false;
        loop {
            self.stored = match self.read().await {
                Ok(found) => found,
                Err(error) => {
                    tracing::warn!(%error, "cannot read the Lease; retrying");
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
            };
            // A deleted Lease counts as it was last seen, since its holder may still be acting.
            if let Some(lease) = self.stored.as_ref().filter(|lease| **lease != last) {
                ensure!(!is_older(lease, &last), Interruption::WentBack);
                changed_at = Instant::now();
                last = lease.clone();
            }
            let holder = holder_of(&last);
            self.note = Note::of(&last);
            self.was_abandoned = !holder.is_empty();
            // An attempt whose answer was lost may have taken the Lease all the same.
            if !has_tried || holder != self.holder {
                self.predecessor = predecessor_in(&last);
                self.was_cut_short = self.was_abandoned || unfit_in(&last).is_some();
                self.found_epoch = self.note.epoch;
                self.was_own = holder == self.holder;
            }
            let (unfit, peer) = (unfit_in(&last), Peer::of(&last));
            let deference = defer(&LeaseState { note: self.note, is_held: self.was_abandoned, unfit, peer });
            // A volume that was emptied can have its old name, but no right to go first.
            let is_free = holder.is_empty() || holder == self.holder && deference.is_zero();
            let lasts = last["spec"]["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
            let wait = (deference + if is_free { Duration::ZERO } else { lasts }).saturating_sub(changed_at.elapsed());
            if wait.is_zero() {
                has_tried = true;
                if self.take(known_epoch).await? {
                    return Ok(());
                }
                sleep(POLL_INTERVAL).await;
            } else {
                if !has_told {
                    tracing::info!(holder, "waiting for the Lease");
                    has_told = true;
                }
                sleep(POLL_INTERVAL.min(wait)).await;
            }
        }
    }

    /// Whether a log that has reached `epoch` may lack records of the last holder's.
    pub fn may_have_lost_records(&self, epoch: u64) -> bool {
        self.was_cut_short && !(self.was_own && self.found_epoch == epoch)
    }

    /// False if another try may succeed.
    async fn take(&mut self, known_epoch: u64) -> Result<bool> {
        match self.write(Note { epoch: self.note.epoch.max(known_epoch) + 1, ..self.note }, Holding::Held).await {
            Ok(()) => Ok(true),
            Err(error) if error.is_not_found() && self.stored.is_none() => {
                bail!("the namespace {} does not exist; create it, or give --namespace", self.object.namespace())
            }
            Err(error) if matches!(error.code, Some(401 | 403 | 422)) => Err(error).context("cannot take the Lease"),
            Err(error) => {
                tracing::debug!(%error, "did not get the Lease");
                Ok(false)
            }
        }
    }

    /// A connection that has died in silence must not cost a whole Lease.
    async fn read(&self) -> Result<Option<Value>, ApiError> {
        let answer = tokio::time::timeout(self.duration / 3, self.kube.get(&LEASES, &self.object)).await;
        answer.map_err(|_| ApiError::other("no answer from the API server"))?
    }

    /// Compare-and-swap on the version last seen.
    async fn write(&mut self, note: Note, holding: Holding) -> Result<(), ApiError> {
        let is_held = holding == Holding::Held;
        let started = Instant::now();
        let mut lease = json!({
            "metadata": {
                "resourceVersion": self.stored.as_ref().map(|stored| &stored["metadata"]["resourceVersion"]),
                "annotations": {
                    EPOCH_ANNOTATION: note.epoch.to_string(),
                    HEAD_ANNOTATION: note.head.map(|head| head.to_string()).unwrap_or_default(),
                    LEADER_ANNOTATION: self.leader,
                },
            },
            "spec": {
                "holderIdentity": if is_held { &self.holder } else { "" },
                "leaseDurationSeconds": self.duration.as_secs(),
                "renewTime": format!("{:.6}", date()),
            },
        });
        if holding == Holding::SteppedDown {
            lease["metadata"]["annotations"][UNFIT_ANNOTATION] = "it cannot write its log".into();
        }
        if let Some(Peer { address, certificate }) = self.offer.clone() {
            let annotations = &mut lease["metadata"]["annotations"];
            annotations[PEER_ANNOTATION] = address.into();
            annotations[CERTIFICATE_ANNOTATION] = certificate.into();
        }
        let verb = if self.stored.is_some() { Verb::Replace } else { Verb::Create };
        let write = Write::new(verb, &LEASES, &self.object, lease);
        let answer = tokio::time::timeout(self.duration / 2, self.kube.write(&write)).await;
        self.stored = Some(answer.map_err(|_| ApiError::other("no answer from the API server"))??);
        self.note = note;
        // The last third is the margin for calls that are already on their way.
        self.until.send_replace(if is_held { started + self.duration * 2 / 3 } else { started });
        Ok(())
    }

    /// Renews until it succeeds, and fails only with an [`Interruption`].
    pub async fn renew(&mut self, note: Note) -> Result<()> {
        while let Err(error) = self.write(note, Holding::Held).await {
            tracing::warn!(%error, "cannot renew the Lease; retrying");
            match self.read().await {
                Ok(Some(lease)) if self.stored.as_ref().is_some_and(|own| is_older(&lease, own)) => {
                    self.until.send_replace(Instant::now());
                    bail!(Interruption::WentBack);
                }
                Ok(Some(lease)) if holder_of(&lease) != self.holder || Note::of(&lease).epoch > note.epoch => {
                    self.until.send_replace(Instant::now());
                    bail!(Interruption::Taken);
                }
                Ok(found) if found != self.stored => self.stored = found,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
        Ok(())
    }

    async fn give_up(&mut self, note: Note, holding: Holding) -> Result<()> {
        // The last renewal may have been cut off after it took effect.
        self.stored = self.kube.get(&LEASES, &self.object).await?.filter(|lease| holder_of(lease) == self.holder);
        if self.stored.is_some() {
            self.write(note, holding).await?;
        }
        Ok(())
    }

    /// Returns the fence, and the task that keeps the Lease until `stop` and then gives it up.
    pub fn keep(mut self, log: Log, stop: impl Future<Output = ()>) -> (Fence, impl Future<Output = Result<()>>) {
        let (notes, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        let fence = Fence::new(self.until.subscribe(), notes);
        let task = async move {
            let status = log.status();
            let epoch = self.note.epoch;
            let every = self.duration / 3;
            let note = || Note { epoch, head: Some(status.borrow().head) };
            let renewing = async {
                let mut renewed = Instant::now();
                loop {
                    let request = tokio::time::timeout(NOTE_INTERVAL.min(every), requests.recv()).await.ok().flatten();
                    let waiting: Vec<_> =
                        request.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok())).collect();
                    if note().head != self.note.head || renewed.elapsed() + NOTE_INTERVAL / 2 >= every {
                        self.renew(note()).await?;
                        renewed = Instant::now();
                    }
                    for done in waiting {
                        let _ = done.send(());
                    }
                }
            };
            tokio::select! {
                lost = renewing => return lost,
                () = stop => {}
            }
            self.until.send_replace(Instant::now());
            let was_failing = status.borrow().failure.is_some();
            let closed = tokio::time::timeout(CLOSING_PATIENCE, log.close().wait()).await;
            let is_fit = !was_failing && closed.is_ok_and(|closed| closed.is_ok());
            self.give_up(note(), if is_fit { Holding::GivenUp } else { Holding::SteppedDown }).await
        };
        (fence, task)
    }
}

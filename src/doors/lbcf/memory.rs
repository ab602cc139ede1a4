//! What the door knows besides the log and the cache.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use berth_actors::model::balancer::{BackendKey, Spec};
use berth_actors::model::{Name, ObjectRef, Protocol};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

const FOLDER: &str = "lbcf-records";
/// Ends the name of the file for a record that is on its way out.
const LEAVING: &str = ".leaving";

/// All but `written` is rebuilt at each start. No lock here is held while taking the cache's.
#[derive(Default)]
pub struct Memory {
    /// The balancers that each LoadBalancer or Bind last desired.
    pub desired: Mutex<HashMap<ObjectRef, DesiredSpecs>>,
    /// The backends that each record stands for: two while a pod changes its IP.
    pub backends: Mutex<BTreeMap<ObjectRef, Vec<BackendRef>>>,
    /// Each Bind's protocols as it writes them, which its records' names depend on.
    pub spellings: Mutex<HashMap<ObjectRef, Spellings>>,
    /// By group or Bind.
    pub unready: Mutex<HashMap<ObjectRef, UnreadyPods>>,
    /// The Events that are yet to be written: the last for each reason.
    events: Mutex<HashMap<ObjectRef, Vec<PendingEvent>>>,
    /// The message of a driver's last success, which the log does not hold.
    pub success_messages: Mutex<HashMap<ObjectRef, String>>,
    pub written: Written,
}

pub type Specs = BTreeMap<Name, Arc<Spec>>;
type Spellings = BTreeMap<(u16, Protocol), String>;

#[derive(Clone)]
pub struct DesiredSpecs {
    /// Of the object that desired them.
    pub uid: Arc<str>,
    pub specs: Specs,
}

pub struct BackendRef {
    pub balancer: Name,
    pub key: BackendKey,
    /// Offered for adoption, and not yet in the log.
    pub is_awaited: bool,
}

/// The unready pods of one group or Bind, whose driver decides whether they stay.
#[derive(Default)]
pub struct UnreadyPods {
    /// By UID.
    pub pods: BTreeMap<Arc<str>, UnreadyPod>,
    pub is_being_judged: bool,
    pub judged_at: Option<Instant>,
}

pub struct UnreadyPod {
    pub pod: ObjectRef,
    /// `None` until that is decided.
    pub stays: Option<bool>,
}

pub struct PendingEvent {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl PendingEvent {
    pub fn normal(reason: &str, message: String) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), message }
    }

    pub fn warning(reason: &str, message: String) -> Self {
        Self { is_warning: true, reason: reason.to_owned(), message }
    }
}

impl Memory {
    /// Notes that a record stands for this backend.
    pub fn note_backend(&self, record: &ObjectRef, balancer: &Name, key: &BackendKey, is_awaited: bool) {
        let mut all = self.backends.lock();
        let backends = all.entry(record.clone()).or_insert_with(|| Vec::with_capacity(1));
        backends.retain(|known| known.balancer != *balancer || known.key != *key);
        backends.push(BackendRef { balancer: balancer.clone(), key: key.clone(), is_awaited });
    }

    pub fn add_event(&self, object: &ObjectRef, event: PendingEvent) {
        let mut all = self.events.lock();
        let events = all.entry(object.clone()).or_default();
        events.retain(|known| known.reason != event.reason);
        events.push(event);
    }

    pub fn take_events(&self, object: &ObjectRef) -> Vec<PendingEvent> {
        self.events.lock().remove(object).unwrap_or_default()
    }
}

/// The records that have had their finalizer, as one empty file each in the data folder.
///
/// Such a record can only be missing because a user forced it, while any other may just not have
/// been written yet. A lost file errs towards calling the driver.
#[derive(Default)]
pub struct Written(OnceLock<PathBuf>);

/// For a standby, whose files another leader is outdating. When it leads, it makes them again from the records.
pub fn forget_written_records(data_dir: &Path) -> anyhow::Result<()> {
    match std::fs::remove_dir_all(data_dir.join(FOLDER)) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => anyhow::bail!("cannot remove {FOLDER}: {error}"),
        _ => Ok(()),
    }
}

impl Written {
    pub fn keep_in(&self, data_dir: &Path) {
        self.0.get_or_init(|| data_dir.join(FOLDER));
    }

    fn path(&self, record: &ObjectRef, ending: &str) -> Option<PathBuf> {
        Some(self.0.get()?.join(hex::encode(&Sha256::digest(record.as_str())[..16]) + ending))
    }

    pub fn contains(&self, record: &ObjectRef) -> bool {
        self.path(record, "").is_some_and(|path| path.exists())
    }

    /// Whether Berth has had charge of the record's backend.
    pub fn knows(&self, record: &ObjectRef) -> bool {
        self.contains(record) || self.path(record, LEAVING).is_some_and(|path| path.exists())
    }

    pub fn insert(&self, record: &ObjectRef) {
        self.create(record, "");
    }

    /// Lets the record outlive its balancer without looking like one that could not be adopted.
    pub fn note_leaving(&self, record: &ObjectRef) {
        self.create(record, LEAVING);
    }

    /// Call this before Berth itself takes the finalizer off, so that it does not look forced.
    pub fn release(&self, record: &ObjectRef) -> std::io::Result<()> {
        self.note_leaving(record);
        self.delete(record, "")
    }

    pub fn remove(&self, record: &ObjectRef) -> std::io::Result<()> {
        self.delete(record, "").and(self.delete(record, LEAVING))
    }

    fn create(&self, record: &ObjectRef, ending: &str) {
        let missing = self.path(record, ending).filter(|path| !path.exists());
        let Some((folder, path)) = self.0.get().zip(missing) else { return };
        if let Err(error) = std::fs::create_dir_all(folder).and_then(|()| std::fs::File::create(path)) {
            tracing::warn!(%record, %error, "cannot note that a record was written");
        }
    }

    fn delete(&self, record: &ObjectRef, ending: &str) -> std::io::Result<()> {
        match self.path(record, ending).map(std::fs::remove_file) {
            Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

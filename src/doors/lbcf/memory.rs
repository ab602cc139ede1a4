//! What the door knows besides the log and the cache.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use berth_actors::model::balancer::{BackendKey, Spec};
use berth_actors::model::{Name, ObjectRef, Protocol};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

const FOLDER: &str = "lbcf-records";
/// Ends the name of the file for a record that is on its way out.
const LEAVING: &str = ".leaving";

/// All but `written` is rebuilt at each start. No lock here is held while taking the cache's.
#[derive(Default)]
pub struct Memory {
    /// What each LoadBalancer or Bind last wished for, with the object's UID.
    pub wished: Mutex<HashMap<ObjectRef, (Arc<str>, Specs)>>,
    /// The holders that each record stands for: two while a pod changes its IP.
    pub slots: Mutex<HashMap<ObjectRef, Vec<Slot>>>,
    /// Each Bind's protocols as it writes them, which its records' names depend on.
    pub spellings: Mutex<HashMap<ObjectRef, Spellings>>,
    pub trials: Mutex<HashMap<ObjectRef, Trial>>,
    /// Events that are yet to be written: the last text for each reason.
    news: Mutex<HashMap<ObjectRef, Vec<(String, String)>>>,
    /// The message of a driver's last success, which the log does not hold.
    pub said: Mutex<HashMap<ObjectRef, String>>,
    pub written: Written,
}

pub type Specs = BTreeMap<Name, Arc<Spec>>;
type Spellings = BTreeMap<(u16, Protocol), String>;

pub struct Slot {
    pub balancer: Name,
    pub key: BackendKey,
    /// Offered for adoption, and not yet in the log.
    pub is_awaited: bool,
}

/// The unready pods of one group or Bind, whose driver decides whether they stay.
#[derive(Default)]
pub struct Trial {
    /// By UID, each with whether it stays once that is decided.
    pub pods: BTreeMap<Arc<str>, (ObjectRef, Option<bool>)>,
    pub is_asking: bool,
    pub asked: Option<Instant>,
}

impl Memory {
    pub fn link(&self, record: &ObjectRef, balancer: &Name, key: &BackendKey, is_awaited: bool) {
        let mut slots = self.slots.lock();
        let slots = slots.entry(record.clone()).or_insert_with(|| Vec::with_capacity(1));
        slots.retain(|slot| slot.balancer != *balancer || slot.key != *key);
        slots.push(Slot { balancer: balancer.clone(), key: key.clone(), is_awaited });
    }

    pub fn tell(&self, object: &ObjectRef, reason: &str, text: String) {
        let mut news = self.news.lock();
        let news = news.entry(object.clone()).or_default();
        news.retain(|(known, _)| known != reason);
        news.push((reason.to_owned(), text));
    }

    pub fn take_news(&self, object: &ObjectRef) -> Vec<(String, String)> {
        self.news.lock().remove(object).unwrap_or_default()
    }
}

/// The records that have had their finalizer, as one empty file each in the data folder.
///
/// Such a record can only be missing because a user forced it, while any other may just not have
/// been written yet. A lost file errs towards calling the driver.
#[derive(Default)]
pub struct Written(OnceLock<PathBuf>);

/// For a standby, whose files another leader is outdating. Its next term makes them again from the records.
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

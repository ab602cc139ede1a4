//! The records that have had their finalizer, as the log has them.
//!
//! Such a record can only be missing because a user forced it, while any other may just not have
//! been written yet. After a lost log, Berth knows only the backends whose records it
//! finds, and marks those as it adopts them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use berth_actors::model::{ObjectRef, RecordMark, SystemEvent};
use berth_actors::runtime::Engine;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// Format 1 kept each mark as an empty file in this part of the data folder.
const OLD_FOLDER: &str = "lbcf-records";

#[derive(Default)]
pub struct Written {
    /// A copy of the log's, since drivers ask while an actor holds the log.
    marks: Mutex<HashMap<ObjectRef, RecordMark>>,
    engine: OnceLock<Engine>,
}

impl Written {
    /// Reads the marks of the records of this kind. Changes are recorded from here on.
    pub fn resume(&self, engine: &Engine, kind: &str) {
        let marks = engine.world().record_marks.into_iter();
        self.marks.lock().extend(marks.filter(|(record, _)| record.kind() == kind));
        self.engine.get_or_init(|| engine.clone());
    }

    pub fn all(&self) -> Vec<ObjectRef> {
        let mut records: Vec<_> = self.marks.lock().keys().cloned().collect();
        records.sort();
        records
    }

    pub fn contains(&self, record: &ObjectRef) -> bool {
        self.marks.lock().get(record) == Some(&RecordMark::Written)
    }

    /// Whether Berth has had charge of the record's backend.
    pub fn knows(&self, record: &ObjectRef) -> bool {
        self.marks.lock().contains_key(record)
    }

    pub fn insert(&self, record: &ObjectRef) {
        self.set(record, Some(RecordMark::Written));
    }

    /// Lets the record outlive its balancer without looking like one that could not be adopted.
    fn note_leaving(&self, record: &ObjectRef) {
        if !self.knows(record) {
            self.set(record, Some(RecordMark::Leaving));
        }
    }

    /// Await this before Berth itself takes the finalizer off, so that it does not look forced.
    pub async fn release(&self, record: &ObjectRef) -> berth_store::Result<()> {
        self.set(record, Some(RecordMark::Leaving));
        self.wait_until_stored().await
    }

    pub fn remove(&self, record: &ObjectRef) {
        self.set(record, None);
    }

    pub async fn wait_until_stored(&self) -> berth_store::Result<()> {
        match self.engine.get() {
            Some(engine) => engine.note([]).wait().await,
            None => Ok(()),
        }
    }

    fn set(&self, record: &ObjectRef, mark: Option<RecordMark>) {
        let old = match mark {
            Some(mark) => self.marks.lock().insert(record.clone(), mark),
            None => self.marks.lock().remove(record),
        };
        if let Some(engine) = self.engine.get().filter(|_| old != mark) {
            engine.note([SystemEvent::RecordMarked { record: record.clone(), mark }]);
        }
    }

    /// Takes the marks of these records from the files of format 1, whose names are hashes.
    pub fn import(&self, data_dir: &Path, records: impl FnOnce() -> Vec<ObjectRef>) {
        let folder = data_dir.join(OLD_FOLDER);
        if !folder.exists() {
            return;
        }
        for record in records() {
            let name = hex::encode(&Sha256::digest(record.as_str())[..16]);
            if folder.join(&name).exists() {
                self.insert(&record);
            } else if folder.join(name + ".leaving").exists() {
                self.note_leaving(&record);
            }
        }
    }
}

/// Call this once the log has their marks, or is another leader's.
pub fn remove_old_marks(data_dir: &Path) -> anyhow::Result<()> {
    match std::fs::remove_dir_all(data_dir.join(OLD_FOLDER)) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            anyhow::bail!("cannot remove {OLD_FOLDER}: {error}")
        }
        _ => Ok(()),
    }
}

//! The records that are not sealed yet: a link, then the frames that follow it.

use std::path::PathBuf;

use crate::error::{Doing, damaged};
use crate::folder::Folder;
use crate::record::Run;
use crate::{Disk, Link, LiveRecords, Result};

pub(crate) struct Live {
    pub name: String,
    path: PathBuf,
    records: Box<dyn LiveRecords>,
}

pub(crate) fn is_live(name: &str) -> bool {
    name.strip_prefix("live-").is_some_and(|rest| !rest.contains('.'))
}

impl Live {
    pub fn create(disk: &dyn Disk, folder: &Folder, previous: Link) -> Result<Self> {
        // A fresh name, since a closed sled's threads can touch its folder a little longer.
        let name = format!("live-{:016}-{}", previous.seq + 1, uuid::Uuid::new_v4().simple());
        let created = Self::create_named(disk, folder, &name, previous);
        if created.is_err() {
            // Whatever stays is removed at the next start.
            let _ = folder.remove(&name);
        }
        created
    }

    fn create_named(disk: &dyn Disk, folder: &Folder, name: &str, previous: Link) -> Result<Self> {
        let path = folder.0.join(name);
        let records = disk.create_live(&path, &previous.to_bytes()).doing("create", &path)?;
        folder.sync()?;
        Ok(Self { name: name.to_owned(), path, records })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.records.append(bytes).doing("append to", &self.path)
    }
}

/// Reads the frames after `head`.
pub(crate) fn read(disk: &dyn Disk, folder: &Folder, name: &str, head: Link) -> Result<Run> {
    let failed = |problem: &str| Ok(Run::failed(damaged(head.seq + 1, name, problem)));
    let bytes = match disk.read_live(&folder.0.join(name))? {
        Ok(bytes) => bytes,
        Err(problem) => return failed(&problem),
    };
    let Some(previous) = Link::from_bytes(&bytes) else { return failed("sled lost it") };

    let mut run = Run::read(&bytes[Link::BYTES..], previous, name);
    // A crash between sealing and removal leaves records in both places.
    let last = run.frames.last().map_or(previous.seq, |frame| frame.record.seq);
    let continues = previous == head || run.frames.iter().any(|frame| frame.link() == head);
    if last > head.seq && !continues {
        return failed("the live records do not continue the sealed ones");
    }
    run.frames.retain(|frame| frame.record.seq > head.seq);
    Ok(run)
}

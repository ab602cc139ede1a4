//! A backup is a tar file of a store's sealed files. Nothing in it depends on sled.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::blob::Blob;
use crate::error::{Doing, damaged};
use crate::folder::Folder;
use crate::identity::IDENTITY;
use crate::{Archive, Error, Identity, Log, Result, Verified, live, segment};

/// The last entry: the head's link, so that a backup which is cut short does not pass.
const END: &str = "end";

impl Log {
    /// Like [`Archive::backup`], and holds off pruning meanwhile.
    pub fn backup(&self, out: impl Write) -> Result<()> {
        let _exclusive = self.shared.housekeeping.lock();
        self.archive().backup(out)
    }
}

impl Archive {
    /// Each file is verified before it is written. At the first damage it fails, and what it has written has no end.
    pub fn backup(&self, out: impl Write) -> Result<()> {
        let mut tar = tar::Builder::new(out);
        let mut add = |name: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o600);
            tar.append_data(&mut header, name, bytes).doing("write", Path::new("the backup"))
        };
        add(IDENTITY, &self.identity.encode())?;
        self.verify_files(|blob| add(&blob.name, &blob.read()?))?;
        if !self.tail.is_empty() {
            let name = segment::file_name(self.sealed.seq + 1, self.head().seq, "log");
            add(&name, &segment::encode(self.sealed, self.unsealed()))?;
        }
        for range in &self.set_aside {
            add(&segment::file_name(*range.start(), *range.end(), "lost"), &[])?;
        }
        add(END, self.head().to_string().as_bytes())?;
        tar.into_inner().and_then(|mut out| out.flush()).doing("write", Path::new("the backup"))
    }
}

pub(crate) fn open(path: &Path) -> Result<Archive> {
    let mut tar = tar::Archive::new(File::open(path).doing("open", path)?);
    let blob = |entry: tar::Entry<'_, File>| Blob {
        name: String::from_utf8_lossy(&entry.path_bytes()).into_owned(),
        path: path.to_owned(),
        start: entry.raw_file_position(),
        len: entry.size(),
    };
    let size = path.metadata().doing("read", path)?.len();
    let entries = tar.entries_with_seek().doing("read", path)?.map_while(io::Result::ok);
    let mut blobs: Vec<_> = entries.map(blob).filter(|blob| blob.start.saturating_add(blob.len) <= size).collect();
    blobs.sort_by(|a, b| a.name.cmp(&b.name));
    let read = |name: &str| blobs.iter().find(|blob| blob.name == name).map(Blob::read).transpose();

    let identity = Identity::require(read(IDENTITY)?, path)?;
    let mut archive = Archive::of(identity, &blobs).with_lost(&blobs);
    archive.find_sealed_end()?;
    if archive.end_error.is_none() && read(END)? != Some(archive.head().to_string().into_bytes()) {
        archive.end_error = Some(damaged(archive.head().seq + 1, "the backup", "the file is cut short").into());
    }
    Ok(archive)
}

/// Checks a backup, then unpacks it into a folder that holds no log.
pub fn restore(backup: &Path, into: &Path) -> Result<Verified> {
    let archive = open(backup)?;
    let verified = archive.verify()?;
    let folder = Folder(into.to_owned());
    std::fs::create_dir_all(into).doing("create", into)?;
    let _lock = folder.lock()?;
    let present = folder.list()?;
    let has_files = Archive::of(archive.identity.clone(), &present).blobs().next().is_some();
    if has_files || present.iter().any(|blob| blob.name == IDENTITY || live::is_live(&blob.name)) {
        return Err(Error::NotEmpty(into.to_owned()));
    }
    // First, so that a restore that is interrupted does not pass for a whole log.
    folder.write_mark(archive.head())?;
    for blob in archive.blobs() {
        folder.write(&blob.name, &blob.read()?)?;
    }
    folder.note_as_lost(&archive.set_aside)?;
    folder.write(IDENTITY, &archive.identity.encode())?;
    Ok(verified)
}

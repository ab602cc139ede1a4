//! Reading a file that never changes, wherever it is kept.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::Result;
use crate::error::Doing;

/// An immutable file of a store: in a data folder, or a stretch of a backup.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    pub name: String,
    pub path: PathBuf,
    pub start: u64,
    pub len: u64,
}

impl Blob {
    pub fn open(&self) -> Result<OpenBlob<'_>> {
        Ok(OpenBlob { blob: self, file: File::open(&self.path).doing("open", &self.path)? })
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        self.open()?.read(0, self.len)
    }
}

pub(crate) struct OpenBlob<'a> {
    blob: &'a Blob,
    file: File,
}

impl OpenBlob<'_> {
    /// Stops at the blob's end, so a damaged length never becomes a huge allocation.
    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let offset = offset.min(self.blob.len);
        let mut bytes = vec![0; len.min(self.blob.len - offset) as usize];
        self.file.read_exact_at(&mut bytes, self.blob.start + offset).doing("read", &self.blob.path)?;
        Ok(bytes)
    }
}

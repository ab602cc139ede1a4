//! What can go wrong with a log.

use std::io;
use std::path::{Path, PathBuf};

use crate::{FORMAT, Seq};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is neither a Berth data folder nor a backup", .0.display())]
    NotAStore(PathBuf),
    #[error("{} is locked by another Berth process; stop it, or use another folder", .0.display())]
    Locked(PathBuf),
    #[error("{} has format {format}, but this Berth reads up to {FORMAT}; use a newer Berth", path.display())]
    NewerFormat { path: PathBuf, format: u32 },
    #[error("{} belongs to cluster {owner}, not to {asked}; check the kubeconfig, or use an empty folder", path.display())]
    OtherOwner { path: PathBuf, owner: String, asked: String },
    #[error("{} already holds a log; restore into an empty folder", .0.display())]
    NotEmpty(PathBuf),
    #[error("record {seq} is bad, in {file}: {problem}")]
    Damaged { seq: Seq, file: String, problem: String },
    #[error("the log is closed")]
    Closed,
}

pub(crate) fn damaged(seq: Seq, file: &str, problem: impl ToString) -> Error {
    Error::Damaged { seq, file: file.to_owned(), problem: problem.to_string() }
}

/// Names the step and the file in an I/O error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}

//! What a log needs besides plain files: a place for its newest records, and something that runs its writer.

use std::io;
use std::path::Path;

/// The real one is sled and a thread. A simulation has its own, and so decides when each write lands.
pub trait Disk: Send + Sync {
    /// Makes the folder `path` for live records. It is on disk, with `first` in it, on return.
    fn create_live(&self, path: &Path, first: &[u8]) -> io::Result<Box<dyn LiveRecords>>;

    /// All that was appended in the folder `path`, or else what is wrong with it. It changes nothing there.
    fn read_live(&self, path: &Path) -> crate::Result<Result<Vec<u8>, String>>;

    /// Runs `writer` from now on.
    fn start_writer(&self, writer: Box<dyn LogWriter>) -> io::Result<()>;

    /// Says that the writer has a new request.
    fn note_request(&self) {}

    /// Says that this thread is about to block until the writer has served its requests.
    fn note_blocking(&self) {}
}

/// Carries out a log's requests, in order. Dropping it ends the log as a crash would.
pub trait LogWriter: Send {
    /// Serves requests until the log is closed. It blocks.
    fn run(self: Box<Self>);

    /// Serves the requests that are waiting, up to an append that the disk refuses. `None` once the log is closed.
    fn serve_waiting(self: Box<Self>) -> Option<Box<dyn LogWriter>>;
}

/// The records that are not sealed yet.
pub trait LiveRecords: Send {
    /// Returns once all the bytes are on disk. After a crash, all are there or none.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
}

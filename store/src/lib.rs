//! A durable, hash-chained log. It knows nothing of balancers.
//!
//! Appends go to a small sled database, which is sealed into an immutable, indexed file every
//! megabyte. A folder holds:
//!
//! | Name | Holds |
//! |---|---|
//! | `store.json` | the format version, the store's id and its owner |
//! | `head` | the high-water mark, which exposes a sled that silently lost its end |
//! | `live-*/` | sled: the records that are not sealed yet |
//! | `FIRST-LAST.log` | sealed records |
//! | `FIRST-LAST.kept` | what pruning has left of old records |
//! | `SEQ.snap` | the caller's state after record `SEQ` |
//! | `damaged/` | files that failed a check, exactly as they were found |
//! | `set-aside/` | records that the log which this one copies does not have, each run as a data folder |

mod archive;
mod backup;
mod blob;
mod commits;
mod disk;
mod error;
mod fair_share;
mod folder;
mod identity;
mod incoming;
mod kept;
mod link;
mod live;
mod log;
mod open;
mod record;
mod retention;
mod rewrite;
mod scrub;
mod segment;
mod sled_disk;
mod snapshot;
mod stopped;
mod verify;
mod writer;

pub use archive::{Archive, Query};
pub use backup::restore;
pub use commits::Commits;
pub use disk::{Disk, LiveRecords, LogWriter};
pub use error::{Error, Result};
pub use fair_share::{Share, Worth};
pub use identity::Identity;
pub use incoming::{Arrived, Incoming, SealedFile};
pub use link::{Link, Seq};
pub use log::{Durable, Log, SavedSnapshot};
pub use open::{Damage, Opened};
pub use record::{MAX_RECORD_BYTES, Record};
pub use retention::{Pruned, Retention};
pub use rewrite::Tail;
pub use sled_disk::SledDisk;
pub use snapshot::Snapshot;
pub use verify::Verified;
pub use writer::Status;

/// The newest format that this version reads, and the one that it writes.
pub const FORMAT: u32 = 1;

//! Every public item of `berth-store` 0.1.0.

use std::io::Write;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_store::{
    Archive, Damage, Durable, FORMAT, Identity, Link, Log, MAX_RECORD_BYTES, Opened, Query, Record, Result as _,
    Retention, Seq, Snapshot, Status, Verified,
};

use crate::any;

callable!(fn Archive::open, (path: &Path) -> berth_store::Result<Archive>);
callable!(fn Archive::identity, (this: &Archive) -> &Identity);
callable!(fn Archive::head, (this: &Archive) -> Link);
callable!(fn Archive::fault, (this: &Archive) -> Option<&berth_store::Error>);
callable!([B] fn Archive::scan,
    (this: &Archive, query: &Query, visit: impl FnMut(&Record) -> ControlFlow<B>) -> berth_store::Result<Option<B>>);
callable!(fn Archive::snapshot_at, (this: &Archive, seq: Seq) -> berth_store::Result<Option<Snapshot>>);
callable!(fn Archive::seq_at, (this: &Archive, time: i64) -> berth_store::Result<Seq>);
callable!(fn Archive::complete_from, (this: &Archive) -> berth_store::Result<Option<(Seq, i64)>>);
callable!(fn Archive::contains, (this: &Archive, link: Link) -> bool);
callable!(fn Archive::backup, (this: &Archive, out: impl Write) -> berth_store::Result<()>);
callable!(fn Archive::verify, (this: &Archive) -> berth_store::Result<Verified>);

closed_struct!(Query { range: RangeInclusive<Seq>, tags: Vec<String> });
callable!(fn Query::after, (seq: Seq) -> Query);
callable!(fn berth_store::restore, (backup: &Path, into: &Path) -> berth_store::Result<Verified>);

closed_enum!(berth_store::Error {
    Io { action: &'static str, path: PathBuf, cause: std::io::Error }, NotAStore(PathBuf), Locked(PathBuf),
    NewerFormat { path: PathBuf, format: u32 }, OtherOwner { path: PathBuf, owner: String, asked: String },
    NotEmpty(PathBuf), Damaged { seq: Seq, file: String, problem: String }, Closed,
});
const _: u32 = FORMAT;

closed_struct!(Identity { format: u32, id: String, owner: String });

closed_struct!(Damage { problem: String, set_aside: PathBuf, lost_up_to: Option<Seq> });

closed_struct!(Opened { log: Log, snapshot: Option<Snapshot>, records: Vec<Record>, damage: Option<Damage> });

closed_struct!(Link { seq: Seq, hash: [u8; 32] });
const _: usize = MAX_RECORD_BYTES;

closed_struct!(Record {
    seq: Seq, skipped: u64, time: i64, epoch: u64, cause: Option<Seq>, kind: String, version: u8, tags: Vec<String>,
    lasting: bool, payload: Vec<u8>,
});
const _: fn(Seq) -> u64 = |value| value;

closed_struct!(Retention { max_age: Duration, max_bytes: u64 });

closed_struct!(Snapshot { link: Link, time: i64, state: Vec<u8> });

closed_struct!(Verified { records: u64, head: Link, lost: Vec<(Seq, Seq)> });

callable!([T] async fn Durable::wait, (this: Durable<T>) -> berth_store::Result<T>);
callable!([T] fn Durable::wait_blocking, (this: Durable<T>) -> berth_store::Result<T>);

callable!(fn Log::backup, (this: &Log, out: impl Write) -> berth_store::Result<()>);
callable!(fn Log::open, (path: &Path, owner: &str) -> berth_store::Result<Opened>);
callable!(fn Log::prune, (this: &Log, retention: Retention, now: i64) -> berth_store::Result<()>);
callable!(fn Log::scrub, (this: &Log) -> berth_store::Result<Vec<Damage>>);
callable!(fn Log::append, (this: &Log, records: Vec<Record>) -> Durable);
callable!(fn Log::seal, (this: &Log) -> Durable<Link>);
callable!(fn Log::close, (this: &Log) -> Durable);
callable!(async fn Log::closed, (this: &Log));
callable!(fn Log::save_snapshot, (this: &Log, snapshot: &Snapshot) -> berth_store::Result<()>);
callable!(fn Log::newest_snapshot, (this: &Log) -> Option<(u64, i64)>);
callable!(fn Log::archive, (this: &Log) -> Archive);
callable!(fn Log::size, (this: &Log) -> u64);
callable!(fn Log::status, (this: &Log) -> _);

closed_struct!(Status { head: Link, failure: Option<String>, unsnapshotted_bytes: u64, last_commit: Duration });

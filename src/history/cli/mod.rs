//! The commands that read the log.

mod args;
mod backup;
mod commands;
mod console;
mod leader;
mod print;
mod remote;
mod source;

pub use args::Command;
pub(crate) use commands::preview_drain;
pub use commands::run;
pub(crate) use leader::KubeArgs;
pub use source::copy_log;
pub(crate) use source::{SourceArgs, examine_leader, own_peers, own_problems};

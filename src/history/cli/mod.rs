//! The commands that read the log.

mod args;
mod backup;
mod commands;
mod print;
mod source;

pub use args::Command;
pub use commands::run;
pub use source::copy_log;
pub(crate) use source::{own_peers, own_problems};

//! Reading the log: the `history`, `who`, `why`, `state`, `diff`, `replay` and `log` commands, the
//! HTTP API with its console, and the audit stream.
//!
//! ```text
//! cli ─ Question ─┬──────────────────────────────────► Reader ─► a stopped folder or a backup
//!                 └─ socket, URL or tunnel ─► server ─► Reader ─► the running log
//! console ─────────────── HTTP ─────────────────┘
//! ```
//!
//! Each question has one implementation and the command line formats every answer itself, so the
//! output does not depend on where the log is.

mod audit;
mod cli;
mod diagnosis;
mod port_filter;
mod query;
mod sentence;
mod server;
pub(crate) mod text;
mod time;
mod usage;

pub use cli::{Command, copy_log, run};
pub(crate) use cli::{KubeArgs, SourceArgs, examine_leader, own_peers, own_problems, preview_drain};
pub(crate) use diagnosis::{Diagnosis, Examination, Peers};
pub(crate) use port_filter::PortFilter;
pub use sentence::sentence;
pub(crate) use sentence::system_sentence;
pub use server::{Server, ServerArgs};
pub(crate) use usage::Usage;

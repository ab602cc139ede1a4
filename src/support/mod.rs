//! Plumbing that knows nothing of Berth's work.

mod backoff;
mod flags;
pub mod host;
mod pace;
mod port_set;
mod process;
mod text;
mod tokens;
mod turns;

pub use backoff::Backoff;
pub use flags::{duration, size, socket_address, whole_seconds};
pub use host::{bind, blocking, host, spawn_vital};
pub use pace::{Pace, Paces};
pub use port_set::PortSet;
pub use process::{date, now, print, termination};
pub use text::{as_meant, list_entries, without_byte_order_mark};
pub use tokens::TokenFile;
pub use turns::Turns;

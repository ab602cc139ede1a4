//! Plumbing that knows nothing of Berth's work.

mod backoff;
mod flags;
mod pace;
mod port_set;
mod process;
mod tokens;
mod turns;

pub use backoff::Backoff;
pub use flags::{duration, size, whole_seconds};
pub use pace::Pace;
pub use port_set::PortSet;
pub use process::{bind, now, print, spawn_vital, termination};
pub use tokens::TokenFile;
pub use turns::Turns;

//! Plumbing that knows nothing of Berth's work.

mod flags;
mod pace;
mod process;
mod tokens;

pub use flags::{duration, size, whole_seconds};
pub use pace::Pace;
pub use process::{bind, print, termination};
pub use tokens::TokenFile;

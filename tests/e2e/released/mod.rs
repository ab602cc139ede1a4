//! What releases stored and offered, against today's binary. `tests/fixtures/README.md` describes the files.
//!
//! These tests use only the `berth` command and JSON, so that no change of a Rust type can change them.

mod answers;
mod closings;
mod contents;
mod drivers;
mod fixture;
mod interface;
mod objects;
mod record;
#[path = "../../nodes/support/release.rs"]
mod release;
mod starts;
mod wording;

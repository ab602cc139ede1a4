//! The nftables table, as text.
//!
//! Its `frame` of chains never changes. Ports are `elements` of hash maps, so that a change and a packet cost the same
//! however many there are. Ports with the same ranges, or the same number of slots, share a chain.

mod elements;
mod frame;
mod index;
mod table;

pub use elements::{Counter, SETTLED_SET};
pub use frame::{DEVICE, DUMMY, FIRST_CHAIN, Frame};
pub use index::{Index, Subject};
pub use table::Table;

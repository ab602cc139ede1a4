//! A DNS name for each claim, through external-dns.
//!
//! The name is part of the claim's request, so the log has it. A status job keeps a `DNSEndpoint` for it.

mod host;
mod object;
mod records;
mod write;

pub(super) use host::host_for;
pub(super) use object::{PERMISSION, on_change, pool_condition, start_watch};
pub(super) use write::{lag, write};

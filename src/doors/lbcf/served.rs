//! One API group as this Berth serves it: its kinds, its flags, and what Berth remembers of it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::api_group::{ApiGroup, Tables};
use super::args::Args;
use super::memory::Memory;
use crate::capabilities::lbcf::Clients;
use crate::cluster::Part;

/// The driver's look-ups read this too, so it holds only data.
pub struct Lbcf {
    group: &'static ApiGroup,
    pub args: Args,
    pub memory: Memory,
    pub clients: Arc<Clients>,
    /// Set once the desired state of every object has been sent.
    pub has_started: AtomicBool,
}

impl Lbcf {
    pub fn new(group: &'static ApiGroup, args: Args) -> Self {
        Self { group, args, memory: Memory::default(), clients: Arc::default(), has_started: AtomicBool::new(false) }
    }

    pub(super) fn tables(&self) -> &'static Part<Tables> {
        &self.group.cached
    }
}

impl Deref for Lbcf {
    type Target = ApiGroup;

    fn deref(&self) -> &ApiGroup {
        self.group
    }
}

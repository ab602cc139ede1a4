//! The account of the processes that read clients' bytes, when the driver is root.

use anyhow::{Context, Result};
use nix::unistd::{Group, Uid, User, setgid, setgroups, setuid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_keep_capabilities};

pub struct Account {
    pub user: User,
    pub group: Group,
}

impl Account {
    /// `None` unless this process is root. nginx's built-in default names a group that not every system has.
    pub fn instead_of_root() -> Result<Option<Self>> {
        if !Uid::effective().is_root() {
            return Ok(None);
        }
        let user = User::from_name("nobody")?.context("a driver that runs as root needs the user nobody")?;
        let group = Group::from_gid(user.gid)?.context("the user nobody has no group")?;
        Ok(Some(Self { user, group }))
    }

    /// Gives up root for good. The calling thread can still bind ports below 1024, if it could before.
    pub fn enter(&self) -> Result<()> {
        let kept = capabilities(None)?.permitted & CapabilitySet::NET_BIND_SERVICE;
        set_keep_capabilities(true)?;
        setgroups(&[])?;
        setgid(self.group.gid)?;
        setuid(self.user.uid)?;
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
        Ok(set_capabilities(None, sets)?)
    }
}

//! IPv4 and IPv6, in clusters where a pod or a node has an address of each.

use crate::api::IpFamily;

/// Which of its addresses a backend is registered at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FamilyChoice {
    #[default]
    First,
    Prefer(IpFamily),
}

impl FamilyChoice {
    /// Without an address of the preferred family it is the first, so that a driver can say why that fails.
    pub fn pick<T: AsRef<str>>(self, mut addresses: impl Iterator<Item = T> + Clone) -> Option<T> {
        let is_preferred =
            |address: &T| address.as_ref().parse().is_ok_and(|ip| self == Self::Prefer(IpFamily::of(ip)));
        addresses.clone().find(is_preferred).or_else(|| addresses.next())
    }
}

//! What a claim asks of Berth itself about where its ports are. No driver gets it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Name, SourceRanges};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The claim must be on the balancer that has this address.
    pub address: Option<String>,
    /// The pools in which it must have the same numbers, as it lists them. Empty for a claim on one pool.
    pub pools: Vec<Name>,
    /// No drain may move it yet.
    pub stay: bool,
    /// The class by which a Gateway came to its pool. It stays there for as long as it names that class.
    pub class: Option<Name>,
    /// Whom its owner admits, without the pool's part. Only a claim on balancers that have one list says so.
    pub own_ranges: Option<SourceRanges>,
    /// Its DNS name. Clients that use it learn of a new address, but not of a new number.
    pub host: Option<String>,
}

impl Placement {
    /// Whether the claim is on several pools.
    pub fn is_joint(&self) -> bool {
        !self.pools.is_empty()
    }

    /// Its own ranges, if they keep anyone out.
    pub fn list(&self) -> Option<&SourceRanges> {
        self.own_ranges.as_ref().filter(|ranges| !ranges.admit_everyone())
    }

    /// The pool that chooses a joint claim's numbers. It is the first by name, so that claims on the same
    /// pools have the same coordinator, in whatever order they list them.
    pub fn coordinator(&self) -> Option<&Name> {
        self.pools.iter().min()
    }
}

/// Whether two IP addresses or host names are the same, however they are spelled.
pub fn is_same_address(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || a.parse::<IpAddr>().is_ok_and(|a| b.parse() == Ok(a))
}

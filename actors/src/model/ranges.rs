//! Lists of the clients that may connect.

use std::fmt::{self, Display};
use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The client networks that may connect. With none, everyone may.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceRanges(pub Vec<IpNet>);

/// Whom a claim's owner admits, whatever its pool does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnRanges {
    Exactly(SourceRanges),
    /// Not all of its list can be read, so the list may keep clients out but lets no new one in.
    AtMost(SourceRanges),
}

impl OwnRanges {
    pub const EVERYONE: Self = Self::Exactly(SourceRanges(Vec::new()));
}

impl SourceRanges {
    /// A list that no client's address is in.
    pub fn nobody() -> Self {
        Self(vec![IpAddr::from(Ipv4Addr::UNSPECIFIED).into()])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they keep nobody out. As for Kubernetes, all of IPv4 means everyone.
    pub fn admit_everyone(&self) -> bool {
        let is_all_of_ipv4 = |network: &IpNet| matches!(network, IpNet::V4(_)) && network.prefix_len() == 0;
        self.is_empty() || IpNet::aggregate(&self.0).iter().any(is_all_of_ipv4)
    }

    /// Whether they admit every client that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        if self == other || self.admit_everyone() || *other == Self::nobody() {
            return true;
        }
        let own = IpNet::aggregate(&self.0);
        !other.admit_everyone() && other.0.iter().all(|network| is_inside(network, &own))
    }

    /// Whether both admit the same clients, however they are written.
    pub fn admit_the_same(&self, other: &Self) -> bool {
        self.covers(other) && other.covers(self)
    }

    /// The clients that both admit.
    pub fn within(&self, other: &Self) -> Self {
        if other.covers(self) {
            return self.clone();
        } else if self.covers(other) {
            return other.clone();
        }
        // Two networks either nest or have nothing in common.
        let mut shared: Vec<_> = self.0.iter().filter(|network| is_inside(network, &other.0)).copied().collect();
        shared.extend(other.0.iter().filter(|network| is_inside(network, &self.0) && !self.0.contains(network)));
        if shared.is_empty() { Self::nobody() } else { Self(shared) }
    }

    /// The clients that either admits.
    pub fn or(&self, other: &Self) -> Self {
        if self.covers(other) {
            self.clone()
        } else if other.covers(self) {
            other.clone()
        } else {
            Self(IpNet::aggregate(&[&self.0[..], &other.0[..]].concat()))
        }
    }

    pub fn to_strings(&self) -> Vec<String> {
        self.0.iter().map(IpNet::to_string).collect()
    }
}

fn is_inside(network: &IpNet, wider: &[IpNet]) -> bool {
    wider.iter().any(|wide| wide.contains(network))
}

/// CIDRs, with commas between them.
impl Display for SourceRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_strings().join(","))
    }
}

impl FromStr for SourceRanges {
    type Err = AddrParseError;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let network = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let ranges = list.split(',').map(str::trim).filter(|range| !range.is_empty());
        ranges.map(network).collect::<Result<_, _>>().map(Self)
    }
}

/// They are stored as text, so that the log's bytes do not depend on how a library lays out a network.
impl Serialize for SourceRanges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for SourceRanges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_combine_client_by_client() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut list = || {
            let network = |random: &mut fastrand::Rng| {
                IpNet::new([10, 0, 0, random.u8(..16)].into(), random.u8(28..=32)).unwrap().trunc()
            };
            SourceRanges((0..random.u8(..4)).map(|_| network(&mut random)).collect())
        };
        let admits = |ranges: &SourceRanges, client: u8| {
            ranges.is_empty() || is_inside(&IpAddr::from([10, 0, 0, client]).into(), &ranges.0)
        };
        for _ in 0..2000 {
            let [a, b] = [list(), list()];
            for client in 0..=16 {
                assert_eq!(admits(&a.within(&b), client), admits(&a, client) && admits(&b, client), "{a} and {b}");
                assert_eq!(admits(&a.or(&b), client), admits(&a, client) || admits(&b, client), "{a} or {b}");
            }
            assert_eq!(a.covers(&b), (0..=16).all(|client| admits(&a, client) || !admits(&b, client)), "{a} over {b}");
        }
    }
}

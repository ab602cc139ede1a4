//! Every address of a cluster. The ranges are reserved for documentation and tests, and exist only inside it.
//!
//! | What | IPv4 | IPv6 |
//! |---|---|---|
//! | The LAN | 192.0.2.0/24 | 2001:db8::/64 |
//! | The control plane and DNS | .1 | ::1 |
//! | Node N, and its three spare addresses | .N0, and .N1 to .N3 | ::N0 |
//! | The outside client | .100 | ::100 |
//! | Balancers that a node announces | .200 to .249 | ::200 to ::249 |
//! | Balancers that the client routes to a node | 203.0.113.0/24 | 2001:db8:b::/64 |
//! | The pods of node N | 198.18.N.0/24 | 2001:db8:a:N::/64 |
//! | Services | 198.19.0.0/16 | 2001:db8:c::/112 |

use std::net::{Ipv4Addr, Ipv6Addr};

/// Free addresses of the LAN, for a balancer that answers ARP and NDP itself, as MetalLB does in layer 2 mode.
pub const ANNOUNCED_RANGES: [&str; 2] = ["192.0.2.200-192.0.2.249", "2001:db8::200-2001:db8::249"];
/// The outside client's address, at which pods can reach a server that a test runs.
pub const CLIENT: Ipv4Addr = CLIENT_HOST.v4();

pub(super) const CONTROL_HOST: Host = Host(1);
pub(super) const CLIENT_HOST: Host = Host(100);
pub(super) const MAX_NODES: u8 = 9;
pub(super) const ROUTED: Range<&str> = Range { v4: "203.0.113.0/24", v6: "2001:db8:b::/64" };
pub(super) const PODS: Range<&str> = Range { v4: "198.18.0.0/16", v6: "2001:db8:a::/48" };
pub(super) const SERVICES: Range<&str> = Range { v4: "198.19.0.0/16", v6: "2001:db8:c::/112" };
pub(super) const KUBERNETES_SERVICE: &str = "198.19.0.1";

/// A balancer address that the outside client routes to a node, as an operator's router would.
pub const fn routed(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(203, 0, 113, index)
}

/// [`routed`], in IPv6.
pub const fn routed_v6(index: u8) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0xb, 0, 0, 0, 0, index as u16)
}

/// A CIDR of each family.
pub(super) struct Range<T> {
    pub v4: T,
    pub v6: T,
}

pub(super) fn pods_of(node: u8) -> Range<String> {
    Range { v4: format!("198.18.{node}.0/24"), v6: format!("2001:db8:a:{node}::/64") }
}

pub(super) const fn pod_address(node: u8, index: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, node, index)
}

/// A place on the LAN.
#[derive(Clone, Copy, Debug)]
pub(super) struct Host(pub u8);

impl Host {
    pub const fn of_node(node: u8) -> Self {
        Self(node * 10)
    }

    pub const fn v4(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.0)
    }

    /// It ends in the same digits as the IPv4 address.
    pub const fn v6(self) -> Ipv6Addr {
        let number = self.0 as u16;
        let digits = number / 100 * 0x100 + number / 10 % 10 * 0x10 + number % 10;
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, digits)
    }
}

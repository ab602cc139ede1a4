//! Which of a Service's addresses its claims are shown.

use std::net::IpAddr;

use crate::api::IpFamily;

/// The first public one of the family. The `recorded` one is kept for as long as none is better.
pub(super) fn choose<'a>(listed: &[&'a str], family: IpFamily, recorded: Option<&str>) -> Option<&'a str> {
    let drawbacks = |address: &&str| {
        let ip = address.parse::<IpAddr>().ok();
        (ip.is_some_and(|ip| IpFamily::of(ip) != family), ip.is_some_and(is_private), Some(*address) != recorded)
    };
    listed.iter().copied().min_by_key(drawbacks)
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        // 100.64.0.0/10 is the carriers' own.
        IpAddr::V4(ip) => ip.is_private() || ip.is_link_local() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_address_of_the_family_wins_even_over_the_recorded_one() {
        let listed = ["10.0.10.4", "2001:db8::1", "203.0.113.9", "203.0.113.7"];
        assert_eq!(choose(&listed, IpFamily::IPv4, Some("10.0.10.4")), Some("203.0.113.9"));
        assert_eq!(choose(&listed, IpFamily::IPv4, Some("203.0.113.7")), Some("203.0.113.7"));
        assert_eq!(choose(&listed, IpFamily::IPv6, None), Some("2001:db8::1"));
        assert_eq!(choose(&listed[..2], IpFamily::IPv4, None), Some("10.0.10.4"));
    }
}

//! Whether a port's source ranges hold on a Service, which has one list of them for all its ports.

use berth_actors::model::balancer::{Listener, Refusal};
use berth_actors::model::{Settings, SourceRanges};

use crate::api::{IpFamily, ServiceSpec};

/// Why the port cannot be restricted as it should be. `shared` is the Service's list.
pub(super) fn refusal(spec: &ServiceSpec, shared: &SourceRanges, family: IpFamily, port: &Listener) -> Option<Refusal> {
    let own = &port.grant.desired.settings.source_ranges;
    if own.admit_everyone() {
        return None;
    }
    let why = doubt(spec, port).or_else(|| gap(shared, own, family).filter(|_| !spec.agent))?;
    Some(Refusal::new(vec![Settings::SOURCE_RANGES.into()], why))
}

/// Why the Service would let in a client whom `own` keeps out.
fn gap(shared: &SourceRanges, own: &SourceRanges, family: IpFamily) -> Option<String> {
    let of_family = shared.0.iter().filter(|network| IpFamily::of(network.addr()) == family);
    let admitted = SourceRanges(of_family.copied().collect());
    let is_whole_family = |network: &ipnet::IpNet| network.prefix_len() == 0 && IpFamily::of(network.addr()) == family;
    if own.covers(&admitted) || own.0.iter().any(is_whole_family) {
        None
    } else if admitted.is_empty() && !shared.is_empty() {
        // kube-proxy takes that for no restriction.
        Some(format!("the sourceRanges have no {family} network, and the pool's balancers are {family}"))
    } else {
        Some("its balancer has one list of sourceRanges for all its ports, and that admits more".into())
    }
}

/// A port that has been open under ranges stays open until an operator decides.
fn doubt(spec: &ServiceSpec, port: &Listener) -> Option<String> {
    let was_restricted = port.grant.serving.is_some() && !port.is_emptied && !port.admitted().admit_everyone();
    if was_restricted && spec.are_ranges_undecided() { None } else { spec.doubt_of_ranges() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restriction_is_judged_by_whom_it_keeps_out() {
        let holds =
            |pool: &str, own: &str| gap(&pool.parse().unwrap(), &own.parse().unwrap(), IpFamily::IPv4).is_none();
        let pool = "10.0.0.0/8";
        assert!(holds(pool, "10.0.0.0/8") && holds(pool, "10.0.0.0/9,10.128.0.0/9") && holds("", "0.0.0.0/0"));
        assert!(!holds(pool, "10.1.0.0/16") && !holds("", "10.0.0.0/8") && !holds("", "::/0"));
        assert!(holds("10.0.0.0/8,2001:db8::/32", pool) && !holds("2001:db8::/32", "2001:db8::/32"));
    }
}

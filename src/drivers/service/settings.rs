//! A balancer's settings, and a listener's on a Service that has one set of them for all its ports.

use berth_actors::model::balancer::Spec;
use berth_actors::model::{Balancer, EveryPort, Settings};
use ipnet::IpNet;

use crate::api::{DriverSpec, IpFamily, ServiceSpec};
use crate::capabilities::Reference;
use crate::capabilities::service::service_name;

/// The name of its Service, once the log has it.
pub(super) fn name_of(balancer: &Balancer) -> Option<&str> {
    service_name(balancer.handle.as_ref()?)
}

/// `None` for a balancer of another driver.
pub(super) fn spec_of(balancer: &Balancer) -> Option<ServiceSpec> {
    settings_in(&balancer.spec)
}

pub(super) fn settings_in(spec: &Spec) -> Option<ServiceSpec> {
    let Ok(Reference::Pool { driver, .. }) = Reference::parse(&spec.driver) else { return None };
    match *driver {
        DriverSpec::Service(spec) => Some(spec),
        _ => None,
    }
}

/// Whether the Service lets in nobody whom a listener with these settings would keep out.
pub(super) fn honours(service: &EveryPort, settings: &Settings, family: IpFamily) -> bool {
    if settings.source_ranges.is_empty() {
        return true;
    }
    let admitted = IpNet::aggregate(&settings.source_ranges.0);
    if service.source_ranges.is_empty() {
        return admitted.iter().any(|network| network.prefix_len() == 0 && IpFamily::of(network.addr()) == family);
    }
    service.source_ranges.0.iter().all(|range| admitted.iter().any(|network| network.contains(range)))
}

/// The settings that do not hold for the listener's port.
pub(super) fn unenforced(service: &EveryPort, settings: &Settings) -> Vec<String> {
    let is_sticky = service.is_sticky && settings.is_sticky();
    let holds = |name: &str| name == Settings::SOURCE_RANGES || name == Settings::SCHEDULER && is_sticky;
    settings.to_attributes().into_keys().filter(|name| !holds(name)).collect()
}

#[cfg(test)]
mod tests {
    use berth_actors::model::Scheduler;

    use super::*;

    fn ranges(list: &str) -> Settings {
        Settings { source_ranges: list.parse().unwrap(), ..Settings::default() }
    }

    #[test]
    fn a_restriction_is_judged_by_whom_it_keeps_out() {
        let honours = |pool, own| honours(&EveryPort::of(&ranges(pool)), &ranges(own), IpFamily::IPv4);
        let pool = "10.0.0.0/8";
        assert!(honours(pool, "10.0.0.0/8") && honours(pool, "10.0.0.0/9,10.128.0.0/9") && honours("", "0.0.0.0/0"));
        assert!(!honours(pool, "10.1.0.0/16") && !honours("", "10.0.0.0/8") && !honours("", "::/0"));
    }

    #[test]
    fn stickiness_holds_only_if_the_whole_pool_has_it() {
        let other = [("idleTimeout".into(), "60".into())].into();
        let own = Settings { scheduler: Some(Scheduler::IpHash), other, ..Settings::default() };
        assert_eq!(unenforced(&EveryPort::default(), &own), ["idleTimeout", "scheduler"]);
        assert_eq!(unenforced(&EveryPort::of(&own), &own), ["idleTimeout"]);
    }
}

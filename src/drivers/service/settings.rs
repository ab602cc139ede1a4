//! A balancer's settings, and a listener's on a Service that has one set of them for all its ports.

use berth_actors::model::balancer::Spec;
use berth_actors::model::{Balancer, EveryPort, Scheduler, Settings};

use crate::api::{DriverSpec, ServiceSpec};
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

/// The settings that do not hold for the listener's port.
pub(super) fn unenforced(service: &EveryPort, has_agent: bool, settings: &Settings) -> Vec<String> {
    let has_scheduler = match settings.scheduler {
        Some(Scheduler::IpHash) => has_agent || service.is_sticky,
        Some(Scheduler::Wrr) => has_agent,
        Some(Scheduler::LeastConn) | None => false,
    };
    let holds = |name: &str| name == Settings::SOURCE_RANGES || name == Settings::SCHEDULER && has_scheduler;
    settings.to_attributes().into_keys().filter(|name| !holds(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stickiness_holds_only_if_the_whole_pool_has_it_or_agents_carry_the_port() {
        let other = [("idleTimeout".into(), "60".into())].into();
        let own = Settings { scheduler: Some(Scheduler::IpHash), other, ..Settings::default() };
        assert_eq!(unenforced(&EveryPort::default(), false, &own), ["idleTimeout", "scheduler"]);
        assert_eq!(unenforced(&EveryPort::of(&own), false, &own), ["idleTimeout"]);
        assert_eq!(unenforced(&EveryPort::default(), true, &own), ["idleTimeout"]);
    }
}

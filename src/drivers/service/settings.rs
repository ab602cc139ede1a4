//! A listener's settings, on a Service that has one set of them for all its ports.

use berth_actors::model::Attributes;
use ipnet::IpNet;

use crate::api::{EveryPort, IpFamily};
use crate::capabilities::service::{SCHEDULER, SOURCE_RANGES, STICKY};

impl EveryPort {
    /// Whether the Service lets in nobody whom a listener with these settings would keep out.
    pub(super) fn honours(&self, settings: &Attributes, family: IpFamily) -> bool {
        let Some(asked) = settings.get(SOURCE_RANGES) else { return true };
        let asked = IpNet::aggregate(&asked.split(',').filter_map(|range| range.parse().ok()).collect());
        let is_asked =
            |range: &str| range.parse().is_ok_and(|range: IpNet| asked.iter().any(|asked| asked.contains(&range)));
        match family {
            _ if !self.source_ranges.is_empty() => self.source_ranges.iter().all(|range| is_asked(range)),
            IpFamily::IPv4 => is_asked("0.0.0.0/0"),
            IpFamily::IPv6 => is_asked("::/0"),
        }
    }

    /// The settings that do not hold for the listener's port.
    pub(super) fn unenforced(&self, settings: &Attributes) -> Vec<String> {
        let holds =
            |name: &str, value: &str| name == SOURCE_RANGES || name == SCHEDULER && value == STICKY && self.is_sticky;
        settings.iter().filter(|(name, value)| !holds(name, value)).map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Attributes {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn a_restriction_is_judged_by_whom_it_keeps_out() {
        let honours = |pool: &[_], own| {
            EveryPort::of(&settings(pool)).honours(&settings(&[(SOURCE_RANGES, own)]), IpFamily::IPv4)
        };
        let pool = [(SOURCE_RANGES, "10.0.0.0/8")];
        assert!(honours(&pool, "10.0.0.0/8") && honours(&pool, "10.0.0.0/9,10.128.0.0/9") && honours(&[], "0.0.0.0/0"));
        assert!(!honours(&pool, "10.1.0.0/16") && !honours(&[], "10.0.0.0/8") && !honours(&[], "::/0"));
    }

    #[test]
    fn stickiness_holds_only_if_the_whole_pool_has_it() {
        let own = settings(&[(SCHEDULER, STICKY), ("idleTimeout", "60")]);
        assert_eq!(EveryPort::default().unenforced(&own), ["idleTimeout", SCHEDULER]);
        assert_eq!(EveryPort::of(&own).unenforced(&own), ["idleTimeout"]);
    }
}

//! The facts that format 1 hid in text and in port 0. `Balancer` objects of that format hide them too.

use std::sync::Arc;

use serde::Deserialize;

use crate::model::balancer::FailureKind;
use crate::model::{
    Attributes, DesiredPort, Destination, DestinationPart, EveryPort, ListenerKey, Name, ObjectRef, PinnedTarget,
    Placement, Reason, Settings, SourceRanges, SystemEvent,
};

/// A port, and the facts that stood among its settings.
pub struct LiftedPort {
    pub desired: DesiredPort,
    pub placement: Placement,
    pub chosen: Option<u16>,
}

/// Completes `port` from the settings of format 1, and from its name.
pub fn lift_port(claim: &ObjectRef, mut port: DesiredPort, mut settings: Attributes) -> LiftedPort {
    let pools = settings.remove("berth.dev/pools");
    let placement = Placement {
        address: settings.remove("berth.dev/address"),
        pools: pools.iter().flat_map(|pools| pools.split(',')).map(Name::from).collect(),
        stay: settings.remove("berth.dev/stay").is_some(),
        class: None,
        own_ranges: None,
        host: None,
    };
    let chosen = settings.remove("berth.dev/number").and_then(|number| number.parse().ok());
    let pinned_target = match settings.remove("pinnedTargetPort").and_then(|number| number.parse().ok()) {
        Some(0) => Some(PinnedTarget::Granted),
        number => number.map(PinnedTarget::Number),
    };
    port.settings = Settings { pinned_target, ..Settings::from_attributes(settings) };
    if claim.kind() == "clbingress" {
        port.destination = destination(&port.name).map(Arc::new);
    }
    LiftedPort { desired: port, placement, chosen }
}

/// Reads `NAMESPACE/SERVICE:PORT` or `NAMESPACE/SERVICE#ORDINAL`.
fn destination(name: &str) -> Option<Destination> {
    let (namespace, rest) = name.split_once('/')?;
    let (service, number) = rest.split_once([':', '#'])?;
    let number = number.parse().ok()?;
    let part = if rest.contains(':') { DestinationPart::Port(number) } else { DestinationPart::Ordinal(number) };
    Some(Destination { namespace: namespace.to_owned(), service: service.to_owned(), part })
}

/// Takes a pool's listener settings out of its driver's JSON. The rest of the text stays byte for byte,
/// or an upgrade would look like an edit of the driver.
pub fn lift_every_port(driver: String) -> (String, EveryPort) {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Stored {
        source_ranges: Vec<String>,
        is_sticky: bool,
    }

    const KEY: &str = r#""everyPort":"#;
    // No JSON string can hold these characters, since its quotes are escaped.
    let Some(start) = driver.find(&format!("{KEY}{{")) else { return (driver, EveryPort::default()) };
    let rest = &driver[start + KEY.len()..];
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Stored>();
    let Some(Ok(stored)) = values.next() else { return (driver, EveryPort::default()) };
    let before = &driver[..start];
    let after = &rest[values.byte_offset()..];
    let without = match before.strip_suffix(',') {
        Some(before) => format!("{before}{after}"),
        None => format!("{before}{}", after.strip_prefix(',').unwrap_or(after)),
    };
    let source_ranges = stored.source_ranges.join(",").parse().unwrap_or_else(|_| SourceRanges::nobody());
    (without, EveryPort { source_ranges, is_sticky: stored.is_sticky, has_one_list: false })
}

/// Port 0 stood for a balancer that stands alone.
pub(super) fn listener(key: ListenerKey) -> Option<ListenerKey> {
    (key.port != 0).then_some(key)
}

pub(super) fn reason(reason: Reason) -> Reason {
    match reason {
        Reason::PortNotAllowed { port: 0 } => Reason::AddressUnavailable,
        Reason::NoFreePort { wanted: 0 } => Reason::NoCommonPort,
        reason => reason,
    }
}

pub(super) fn failure_kind(is_running: bool, message: &str) -> FailureKind {
    let after_hook = message.trim_start_matches(|char: char| char.is_ascii_alphabetic());
    if is_running {
        FailureKind::Running
    } else if message.starts_with("the reply's status is") {
        FailureKind::UnknownStatus
    } else if after_hook.starts_with(" at http") {
        FailureKind::NoAnswer
    } else if message.contains("is out of service at the cloud") {
        FailureKind::OutOfService
    } else if message.contains("has no instance") {
        FailureKind::BalancerMissing
    } else {
        FailureKind::Other
    }
}

/// Records that a standby had set aside were reported as damage.
pub(super) fn records_set_aside(problem: &str) -> Option<SystemEvent> {
    let (standby, rest) = problem.strip_prefix("the standby ")?.split_once(" has set aside its own records ")?;
    let (first, rest) = rest.split_once(" to ")?;
    let (last, path) = rest.split_once(", which are not in this log, in ")?;
    Some(SystemEvent::RecordsSetAside {
        standby: standby.to_owned(),
        first: first.parse().ok()?,
        last: last.parse().ok()?,
        path: path.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Protocol, Scheduler};

    #[test]
    fn every_key_of_berths_own_leaves_a_ports_settings() {
        let settings = [
            ("berth.dev/pools", "west,east"),
            ("berth.dev/address", "192.0.2.1"),
            ("berth.dev/stay", "true"),
            ("berth.dev/number", "81"),
            ("pinnedTargetPort", "0"),
            ("sourceRanges", "10.0.0.0/8,2001:db8::/32"),
            ("scheduler", "ip_hash"),
            ("idleTimeout", "60"),
        ];
        let settings = settings.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let port = DesiredPort { name: "shop/web#3".into(), ..DesiredPort::new(80, Protocol::Tcp) };
        let LiftedPort { desired, placement, chosen } =
            lift_port(&ObjectRef::new("clbingress", "a", "b"), port, settings);

        let pools = vec!["west".into(), "east".into()];
        assert_eq!(
            placement,
            Placement { address: Some("192.0.2.1".into()), pools, stay: true, ..Placement::default() }
        );
        assert_eq!(chosen, Some(81));
        assert_eq!(desired.settings.pinned_target, Some(PinnedTarget::Granted));
        assert_eq!(desired.settings.scheduler, Some(Scheduler::IpHash));
        assert_eq!(desired.settings.source_ranges.to_strings(), ["10.0.0.0/8", "2001:db8::/32"]);
        assert_eq!(desired.settings.other, [("idleTimeout".into(), "60".into())].into());
        assert_eq!(desired.destination.unwrap().part, DestinationPart::Ordinal(3));
    }

    #[test]
    fn a_pools_ranges_leave_its_drivers_text_and_nothing_else_does() {
        let every_port = r#""everyPort":{"sourceRanges":["10.0.0.0/8"],"isSticky":true}"#;
        let lookalike = r#""labels":{"a":"\"everyPort\":{}","everyPort":"x"}"#;
        for (stored, left) in [
            (every_port.to_owned(), ""),
            (format!("{lookalike},{every_port}"), lookalike),
            (format!("{every_port},{lookalike}"), lookalike),
        ] {
            let driver = |fields: &str| format!(r#"{{"driver":{{"service":{{{fields}}}}},"mode":"Direct"}}"#);
            let (text, lifted) = lift_every_port(driver(&stored));
            assert_eq!(text, driver(left));
            assert_eq!(
                lifted,
                EveryPort { source_ranges: "10.0.0.0/8".parse().unwrap(), is_sticky: true, has_one_list: false }
            );
            assert_eq!(lift_every_port(text.clone()), (text, EveryPort::default()));
        }
    }

    #[test]
    fn a_failure_is_known_by_its_words() {
        for (message, kind) in [
            ("createLoadBalancer at https://driver.example:8443: HTTP 500", FailureKind::NoAnswer),
            (r#"the reply's status is "OK", not Succ, Fail or Running"#, FailureKind::UnknownStatus),
            ("Tencent has no instance lb-1 in this region", FailureKind::BalancerMissing),
            ("lb-1 is out of service at the cloud: it is stopped", FailureKind::OutOfService),
            ("there is no LoadBalancer at http://cloud.example", FailureKind::Other),
            ("quota exceeded", FailureKind::Other),
        ] {
            assert_eq!(failure_kind(false, message), kind, "{message}");
            assert_eq!(failure_kind(true, message), FailureKind::Running);
        }
    }
}

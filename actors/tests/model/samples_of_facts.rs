//! Events with the facts that format 1 had no fields for.

use std::sync::Arc;

use berth_actors::model::balancer::{FailureKind, Op, Spec};
use berth_actors::model::pool::Agreement;
use berth_actors::model::{
    BackendSpec, BalancerEvent, DesiredPort, Destination, DestinationPart, Event, EveryPort, Numbers, NumbersByPort,
    PinnedTarget, Placement, PoolEvent, PortRules, Reason, Request, Scheduler, Settings, SourceRanges, SystemEvent,
    TargetType,
};

use crate::fixture::POOL;
use crate::samples::{backend, backend_spec, balancer, claim, copy, key, owner, port, request, rules, seen};

pub fn all() -> Vec<Event> {
    let set_aside = SystemEvent::RecordsSetAside { standby: "berth-1".into(), first: 1, last: 2, path: "path".into() };
    let pool = pool_events().into_iter().map(|event| Event::Pool(POOL.into(), event));
    let of_balancer = balancer_events().into_iter().map(|event| Event::Balancer(balancer(), event));
    [Event::System(set_aside)].into_iter().chain(pool).chain(of_balancer).collect()
}

pub fn ranges() -> SourceRanges {
    "10.0.0.0/8,2001:db8::/32".parse().unwrap()
}

fn placement() -> Placement {
    Placement {
        address: Some("address".into()),
        pools: vec![POOL.into(), "other".into()],
        stay: true,
        class: None,
        own_ranges: Some(ranges()),
        host: Some("host".into()),
    }
}

fn numbers() -> NumbersByPort {
    [(key(), 82)].into()
}

fn ports() -> [DesiredPort; 3] {
    let with = |scheduler, pinned_target, part| DesiredPort {
        settings: Settings { source_ranges: ranges(), scheduler: Some(scheduler), pinned_target, ..port().settings },
        destination: Some(Arc::new(Destination { namespace: "a".into(), service: "b".into(), part })),
        ..port()
    };
    [
        with(Scheduler::Wrr, Some(PinnedTarget::Number(3)), DestinationPart::Port(4)),
        with(Scheduler::LeastConn, Some(PinnedTarget::Granted), DestinationPart::Ordinal(5)),
        with(Scheduler::IpHash, None, DestinationPart::Port(6)),
    ]
}

fn pool_events() -> Vec<PoolEvent> {
    use PoolEvent as E;
    let asked = |target_type, numbers| {
        let request =
            Request { ports: ports().into(), placement: placement(), target_type, ..Request::clone(&request()) };
        E::Asked { request: Arc::new(request), numbers, seen: seen() }
    };
    vec![
        asked(Some(TargetType::Pod), Numbers::Preferred(numbers())),
        asked(Some(TargetType::NodePort), Numbers::Required(numbers())),
        E::PoolsCompared {
            claim: claim(),
            agreement: Agreement::Reached { numbers: numbers(), may_buy: true },
            passed_over: Vec::new(),
        },
        E::PoolsCompared { claim: claim(), agreement: Agreement::NoneInCommon, passed_over: Vec::new() },
        E::NumbersChosen { claim: claim(), numbers: Numbers::Required(numbers()) },
        E::Waiting { claim: claim(), reason: Reason::AddressUnavailable },
        E::Waiting { claim: claim(), reason: Reason::NoCommonPort },
        E::Waiting { claim: claim(), reason: Reason::OtherList },
        E::Waiting { claim: claim(), reason: Reason::TooManyLists { max: 2 } },
        E::Waiting { claim: claim(), reason: Reason::LastBalancer },
    ]
}

fn balancer_events() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let standalone = Spec {
        kind: Default::default(),
        rules: PortRules {
            reserved: Some([7].into()),
            has_whole_numbers: true,
            max_firewall_rules: Some(60),
            ..rules()
        },
        every_port: EveryPort { source_ranges: ranges(), is_sticky: true, has_one_list: true },
        ..Spec::clone(&copy().spec)
    };
    let spec = BackendSpec { terminating: true, successor: false, route: Some(claim()), ..backend_spec() };
    let joined = vec![(backend().target, spec)];
    let mut events = vec![
        E::Configured { spec: Arc::new(standalone) },
        E::BackendsChanged { claim: claim(), listener: None, joined, left: Vec::new(), seen: seen() },
        E::PortAmended {
            owner: owner(),
            listener: key(),
            desired: port(),
            placement: placement().into(),
            chosen: Some(82),
            before: None,
        },
    ];
    use FailureKind::*;
    for kind in [Other, NoAnswer, UnknownStatus, BalancerMissing, OutOfService] {
        let op = Op::Register(None, backend());
        events.push(E::DriverFailed { op, claim: None, kind, message: "message".into(), attempts: 8 });
    }
    events
}

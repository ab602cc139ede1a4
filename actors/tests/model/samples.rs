//! An event of every kind. Between them they hold every variant of every stored enum, since bytes
//! name a variant by its position.

use std::sync::Arc;

use berth_actors::model::balancer::{
    AdoptedBackend, AdoptedListener, BackendKey, BalancerCopy, Controls, Cooling, Grant, InventoryReport, Op, Origin,
};
use berth_actors::model::balancer::{FailureKind, Grounds, Kind, Retire, Spec, Tenure, TenureEnd};
use berth_actors::model::pool::{Offer, PoolBalancer, PoolSpec, Reservation};
use berth_actors::model::{
    Attributes, BackendSpec, BalancerEvent, Event, ListenerKey, Name, ObjectRef, Owner, PoolEvent,
};
use berth_actors::model::{
    DesiredPort, EveryPort, Numbers, Placement, PortRules, Protocol, Reason, Request, Seen, Settings, Stamp,
    SystemEvent, Target,
};

use crate::fixture::{POOL, http, service, udp};

pub fn all() -> Vec<Event> {
    [of_format_1(), crate::samples_of_facts::all(), crate::samples_of_history::all()].concat()
}

/// Events that have nothing which format 1 could not store.
pub fn of_format_1() -> Vec<Event> {
    let system = [
        SystemEvent::Started {
            version: "0.1.0".into(),
            rules: 1,
            cluster: "cluster".into(),
            leader: None,
            build: None,
        },
        SystemEvent::Recovery { why: "why".into() },
        SystemEvent::HistoryDamaged { problem: "problem".into() },
    ];
    let pool = pool_events().into_iter().map(|event| Event::Pool(POOL.into(), event));
    let of_balancer = [balancer_inputs(), driver_outcomes(), balancer_decisions()].concat();
    let of_balancer = of_balancer.into_iter().map(|event| Event::Balancer(balancer(), event));
    system.into_iter().map(Event::System).chain(pool).chain(of_balancer).collect()
}

pub fn balancer() -> Name {
    "games-1".into()
}

pub fn claim() -> ObjectRef {
    service("app")
}

fn map(key: &str) -> Attributes {
    [(key.into(), "value".into())].into()
}

pub fn seen() -> Seen {
    Seen { what: "what".into(), manager: Some("kubectl".into()) }
}

pub fn key() -> ListenerKey {
    udp(81).wanted
}

pub fn owner() -> Owner {
    Owner { claim: claim(), uid: "uid".into(), target: Some(service("target")) }
}

pub fn port() -> DesiredPort {
    DesiredPort {
        name: "web".into(),
        exact: Some(81),
        run: Some(79),
        settings: Settings::from_attributes(map("setting")),
        ..http("host", "/path")
    }
}

pub fn request() -> Arc<Request> {
    Arc::new(Request::new(owner(), 11, vec![port(), DesiredPort::new(443, Protocol::Https)]))
}

pub fn rules() -> PortRules {
    PortRules { from: 2, to: 60000, blocked: [22].into(), max_listeners: 50, cooldown: 12, ..PortRules::default() }
}

pub fn backend_spec() -> BackendSpec {
    BackendSpec { parameters: Arc::new(map("weight")), resync: Some(13), ..BackendSpec::default() }
}

fn targets() -> [Arc<Target>; 4] {
    let (ip, port, protocol) = (|| "10.0.0.1".into(), 80, Protocol::Tcp);
    [
        Target::Pod { pod: ObjectRef::new("pod", "a", "b"), uid: "uid".into(), ip: ip(), port, protocol },
        Target::Node { node: "node".into(), ip: ip(), service: claim(), port, node_port: 30000, protocol },
        Target::Address("address".into()),
        Target::Host { ip: ip(), port, protocol },
    ]
    .map(Arc::new)
}

pub fn backend() -> BackendKey {
    BackendKey { claim: claim(), target: targets()[2].clone() }
}

fn reasons() -> [Reason; 12] {
    [
        Reason::PortTaken { socket: key().socket(), owner: Some(claim()) },
        Reason::PortCooling { socket: key().socket(), owner: claim() },
        Reason::PortNotAllowed { port: 1 },
        Reason::NoFreePort { wanted: 2 },
        Reason::BalancerFull { max: 3 },
        Reason::TooManyPorts { needed: 5, max: 4 },
        Reason::Unschedulable,
        Reason::Releasing,
        Reason::Surveying,
        Reason::NamespaceLimit { max: 6 },
        Reason::PoolFull { max: Some(7) },
        Reason::PoolDeleting,
    ]
}

pub fn tenure() -> Arc<Tenure> {
    let (address, handle) = (Some("address".into()), map("id"));
    let (granted, serving, released, ended) = (1, Some(2), Some(3), Some(4));
    Arc::new(Tenure { owner: owner(), listener: key(), address, handle, granted, serving, released, ended })
}

fn pool_events() -> Vec<PoolEvent> {
    use PoolEvent as E;
    let spec = Arc::new(PoolSpec {
        driver: "driver".into(),
        create_max: Some(10),
        parameters: "{}".into(),
        existing: vec![map("id")],
        rules: rules(),
        every_port: EveryPort::default(),
        per_namespace: true,
        spread: false,
        reclaim: Some(Retire::Delete),
        max_ports_per_namespace: Some(200),
        max_lists_per_namespace: 0,
        batch_window: 14,
        deleting: true,
    });
    let own = Arc::new(PoolBalancer { origin: Origin::Existing { handle: map("id") }, retire: Some(Retire::Retain) });
    let reservation =
        Reservation { balancer: balancer(), id: 15, request: request(), numbers: Numbers::Any, granted: true };
    let offer = Offer { balancer: balancer(), free: 16, returning: true, failing: false };
    let mut events = vec![
        E::Configured { spec: spec.clone(), seen: seen() },
        E::Recovered {
            spec,
            balancers: [(balancer(), own)].into(),
            reservations: [(claim(), vec![reservation])].into(),
        },
        E::Asked { request: request(), numbers: Numbers::Any, seen: seen() },
        E::Withdrawn { claim: claim(), seen: seen() },
        E::CapacitySeen {
            claim: claim(),
            offers: vec![offer],
            obstacle: Some(Reason::Releasing),
            moving: true,
            address: None,
        },
        E::Answered { claim: claim(), balancer: balancer(), refusal: Some(Reason::Unschedulable) },
        E::MoveFinished { claim: claim(), from: balancer() },
        E::Emptied { balancer: balancer(), unwanted: true },
        E::Removed { balancer: balancer() },
        E::Added { balancer: balancer(), origin: Origin::Created { id: "id".into() } },
        E::Retired { balancer: balancer(), retire: Retire::Delete },
        E::Reserved { claim: claim(), balancer: balancer() },
        E::Admitted { claim: claim() },
        E::Closed {},
    ];
    events.extend(reasons().map(|reason| E::Waiting { claim: claim(), reason }));
    events
}

pub fn copy() -> BalancerCopy {
    let spec = Spec {
        kind: Kind::Pooled(POOL.into()),
        driver: "driver".into(),
        origin: Origin::Created { id: "id".into() },
        parameters: "{}".into(),
        attributes: map("attribute"),
        resync: Some(17),
        batch_window: 18,
        rules: rules(),
        every_port: EveryPort::default(),
        delisted: true,
        retire: Some(Retire::Retain),
    };
    let grant = Grant {
        owner: owner(),
        desired: port(),
        placement: Placement::default(),
        chosen: None,
        id: "id".into(),
        stamp: Stamp { epoch: 19, seq: 20 },
        handle: Some(Arc::new(map("listener"))),
        outdated: true,
        unenforced: vec!["scheduler".into()],
        adopted: false,
        awaited: false,
        widens_from: None,
        granted: 21,
        serving: Some(22),
        released: Some(23),
    };
    BalancerCopy {
        stamp: Stamp { epoch: 24, seq: 25 },
        spec: Arc::new(spec),
        handle: Some(Arc::new(map("id"))),
        address: Some("address".into()),
        list: Default::default(),
        gone: true,
        grants: [(key(), Arc::new(grant))].into(),
        cooling: [(key(), Arc::new(Cooling { claim: claim(), desired: port(), until: 26, inherited_length: None }))]
            .into(),
    }
}

fn balancer_inputs() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let controls = Controls { unschedulable: true, drain: false, remove: true, abandon: ["id".into()].into() };
    let (id, address, injected) = ("id".into(), "address".into(), map("injected"));
    let adopted_backend =
        AdoptedBackend { key: backend(), spec: backend_spec(), id, address, injected, registered: true };
    let adopted = Arc::new(AdoptedListener { handle: map("listenerId"), backends: vec![adopted_backend.clone()] });
    let joined = vec![(backend().target, backend_spec())];
    vec![
        E::Configured { spec: copy().spec },
        E::ControlsSet { controls, seen: seen() },
        E::Closed {},
        E::Recovered { copy: Some(Arc::new(copy())) },
        E::TenureLost { tenure: tenure() },
        E::Adopted { handle: map("id"), outdated: true },
        E::Assigned { request: request(), numbers: Numbers::Any, reservation: 27 },
        E::Released { claim: claim() },
        E::BackendsChanged { claim: claim(), listener: Some(key()), joined, left: targets().into(), seen: seen() },
        E::ListenersOffered { claim: backend().claim, listeners: [(key(), adopted.clone())].into() },
        E::ListenerAdopted { claim: backend().claim, listener: key(), adopted },
        E::BackendsAdopted { listener: Some(key()), backends: vec![adopted_backend] },
        E::BackendAbandoned { listener: Some(key()), backend: backend(), seen: seen() },
        E::CooldownEnded { claim: claim(), listener: key() },
    ]
}

fn driver_outcomes() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let report = InventoryReport {
        address: Some("address".into()),
        foreign: [(key(), true)].into(),
        lost_listeners: vec![port().wanted],
        lost_backends: vec![(key(), backend())],
        strays: vec![(key(), vec!["stray".into()])],
        unchecked: vec![key()],
    };
    let (address, unenforced) = (|| "address".into(), || vec!["scheduler".into()]);
    let mut events = vec![
        E::Created { handle: map("id"), address: Some("address".into()) },
        E::Updated { as_of: 28 },
        E::Deleted {},
        E::InventoryTaken { report: Arc::new(report) },
        E::ListenerCreated { claim: claim(), listener: key(), handle: map("id"), unenforced: unenforced() },
        E::ListenerUpdated { claim: claim(), listener: key(), unenforced: unenforced(), as_of: 29 },
        E::ListenerDeleted { claim: claim(), listener: key() },
        E::BackendResolved { listener: Some(key()), backend: backend(), address: address() },
        E::BackendRegistered {
            listener: Some(key()),
            backend: backend(),
            address: address(),
            injected: map("id"),
            as_of: 30,
        },
        E::BackendDeregistered { listener: Some(key()), backend: backend(), address: address() },
    ];
    let on_balancer = [Op::CreateBalancer, Op::UpdateBalancer, Op::DeleteBalancer, Op::TakeInventory];
    let on_listener = [Op::CreateListener, Op::UpdateListener, Op::DeleteListener].map(|op| op(key()));
    let on_backend = [Op::Resolve, Op::Register, Op::Deregister].map(|op| op(Some(key()), backend()));
    let failure = |op| E::DriverFailed {
        op,
        claim: Some(claim()),
        kind: FailureKind::Running,
        message: "message".into(),
        attempts: 31,
    };
    events.extend(on_balancer.into_iter().chain(on_listener).chain(on_backend).map(failure));
    events
}

fn balancer_decisions() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    vec![
        E::PortGranted {
            owner: owner(),
            listener: key(),
            desired: port(),
            placement: Arc::default(),
            chosen: None,
            grounds: Grounds::Displaced(reasons()[0].clone()),
        },
        E::PortAmended {
            owner: owner(),
            listener: key(),
            desired: port(),
            placement: Arc::default(),
            chosen: None,
            before: None,
        },
        E::PortReleasing { claim: claim(), listener: key() },
        E::PortFreed {
            claim: claim(),
            listener: key(),
            cooling_until: Some(32),
            abandoned: true,
            is_remembered: false,
        },
        E::TenureEnded { tenure: tenure(), because: TenureEnd::Closed },
        E::ClaimGranted { claim: claim() },
        E::ClaimDelayed { claim: claim(), reason: Reason::Surveying, movable: true },
        E::ClaimRefused { claim: claim(), reason: Reason::Unschedulable },
        E::BackendDropped { listener: Some(key()), backend: backend() },
        E::LetGo { handle: Some(map("id")), abandoned: true },
    ]
}

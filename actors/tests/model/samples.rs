//! An event of every kind. Between them they hold every variant of every stored enum, since bytes
//! name a variant by its position.

use std::sync::Arc;

use berth_actors::model::balancer::{
    Adoptee, Cooling, Findings, Grant, HolderKey, Legacy, Op, Orders, Origin, Outline,
};
use berth_actors::model::balancer::{Retire, Spec, Tenure};
use berth_actors::model::pool::{Offer, PoolMember, PoolSpec, Seat};
use berth_actors::model::{Attributes, BalancerEvent, Event, ListenerKey, Member, Name, ObjectRef, Owner, PoolEvent};
use berth_actors::model::{PortAsk, PortRules, Protocol, Reason, Request, Seen, Stamp, SystemEvent, Target};

use crate::fixture::{POOL, http, service, udp};

pub fn all() -> Vec<Event> {
    let system = [
        SystemEvent::Started { version: "0.1.0".into(), rules: 1, cluster: "cluster".into() },
        SystemEvent::Recovery { why: "why".into() },
        SystemEvent::HistoryDamaged { problem: "problem".into() },
    ];
    let pool = pool_events().into_iter().map(|event| Event::Pool(POOL.into(), event));
    let of_balancer = [balancer_inputs(), driver_outcomes(), balancer_decisions()].concat();
    let of_balancer = of_balancer.into_iter().map(|event| Event::Balancer(balancer(), event));
    system.into_iter().map(Event::System).chain(pool).chain(of_balancer).collect()
}

fn balancer() -> Name {
    "games-1".into()
}

fn claim() -> ObjectRef {
    service("app")
}

fn map(key: &str) -> Attributes {
    [(key.into(), "value".into())].into()
}

fn seen() -> Seen {
    Seen { what: "what".into(), manager: Some("kubectl".into()) }
}

fn key() -> ListenerKey {
    udp(81).wanted
}

fn owner() -> Owner {
    Owner { claim: claim(), uid: "uid".into(), target: Some(service("target")) }
}

fn ask() -> PortAsk {
    PortAsk { name: "web".into(), exact: Some(81), run: Some(79), settings: map("setting"), ..http("host", "/path") }
}

fn request() -> Arc<Request> {
    Arc::new(Request { owner: owner(), created: 11, ports: vec![ask(), PortAsk::new(443, Protocol::Https)] })
}

fn rules() -> PortRules {
    PortRules { from: 2, to: 60000, blocked: [22].into(), max_listeners: 50, cooldown: 12 }
}

fn member() -> Member {
    Member { parameters: Arc::new(map("weight")), resync: Some(13) }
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

fn holder() -> HolderKey {
    HolderKey { claim: claim(), target: targets()[2].clone() }
}

fn reasons() -> [Reason; 12] {
    [
        Reason::PortTaken { socket: key().socket(), holder: Some(claim()) },
        Reason::PortCooling { socket: key().socket(), holder: claim() },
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

fn tenure() -> Arc<Tenure> {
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
        per_namespace: true,
        spread: false,
        reclaim: Some(Retire::Delete),
        max_ports_per_namespace: Some(200),
        batch_window: 14,
        deleting: true,
    });
    let member = Arc::new(PoolMember { origin: Origin::Existing { handle: map("id") }, retire: Some(Retire::Retain) });
    let seat = Seat { balancer: balancer(), ticket: 15, request: request(), granted: true };
    let offer = Offer { balancer: balancer(), free: 16, returning: true, failing: false };
    let mut events = vec![
        E::Configured { spec: spec.clone(), seen: seen() },
        E::Recovered { spec, members: [(balancer(), member)].into(), seats: [(claim(), vec![seat])].into() },
        E::Asked { request: request(), seen: seen() },
        E::Withdrawn { claim: claim(), seen: seen() },
        E::CapacitySeen { claim: claim(), offers: vec![offer], obstacle: Some(Reason::Releasing), moving: true },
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

fn outline() -> Outline {
    let spec = Spec {
        pool: Some(POOL.into()),
        driver: "driver".into(),
        origin: Origin::Created { id: "id".into() },
        parameters: "{}".into(),
        attributes: map("attribute"),
        resync: Some(17),
        batch_window: 18,
        rules: rules(),
        delisted: true,
        retire: Some(Retire::Retain),
    };
    let grant = Grant {
        owner: owner(),
        ask: ask(),
        id: "id".into(),
        stamp: Stamp { epoch: 19, seq: 20 },
        handle: Some(Arc::new(map("listener"))),
        outdated: true,
        unenforced: vec!["scheduler".into()],
        adopted: false,
        granted: 21,
        serving: Some(22),
        released: Some(23),
    };
    Outline {
        stamp: Stamp { epoch: 24, seq: 25 },
        spec: Arc::new(spec),
        handle: Some(Arc::new(map("id"))),
        address: Some("address".into()),
        gone: true,
        grants: [(key(), Arc::new(grant))].into(),
        cooling: [(key(), Arc::new(Cooling { claim: claim(), ask: ask(), until: 26 }))].into(),
    }
}

fn balancer_inputs() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let orders = Orders { unschedulable: true, drain: false, remove: true, abandon: ["id".into()].into() };
    let (id, address, injected) = ("id".into(), "address".into(), map("injected"));
    let adoptee = Adoptee { holder: holder(), member: member(), id, address, injected, registered: true };
    let legacy = Arc::new(Legacy { handle: map("listenerId"), backends: vec![adoptee.clone()] });
    let joined = vec![(holder().target, member())];
    vec![
        E::Configured { spec: outline().spec },
        E::Ordered { orders, seen: seen() },
        E::Closed {},
        E::Recovered { outline: Some(Arc::new(outline())) },
        E::TenureLost { tenure: tenure() },
        E::Adopted { handle: map("id"), outdated: true },
        E::Assigned { request: request(), ticket: 27 },
        E::Released { claim: claim() },
        E::MembersChanged { claim: claim(), listener: key(), joined, left: targets().into(), seen: seen() },
        E::LegaciesOffered { claim: holder().claim, legacies: [(key(), legacy.clone())].into() },
        E::ListenerAdopted { claim: holder().claim, listener: key(), legacy },
        E::BackendsAdopted { listener: key(), adoptees: vec![adoptee] },
        E::BackendAbandoned { listener: key(), holder: holder(), seen: seen() },
        E::CooldownEnded { claim: claim(), listener: key() },
    ]
}

fn driver_outcomes() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    let findings = Findings {
        address: Some("address".into()),
        foreign: [(key(), true)].into(),
        lost_listeners: vec![ask().wanted],
        lost_backends: vec![(key(), holder())],
        swept: vec![(key(), vec!["stray".into()])],
        unchecked: vec![key()],
    };
    let (address, unenforced) = (|| "address".into(), || vec!["scheduler".into()]);
    let mut events = vec![
        E::Created { handle: map("id"), address: Some("address".into()) },
        E::Updated { as_of: 28 },
        E::Deleted {},
        E::Surveyed { findings: Arc::new(findings) },
        E::ListenerCreated { claim: claim(), listener: key(), handle: map("id"), unenforced: unenforced() },
        E::ListenerUpdated { claim: claim(), listener: key(), unenforced: unenforced(), as_of: 29 },
        E::ListenerDeleted { claim: claim(), listener: key() },
        E::BackendResolved { listener: key(), holder: holder(), address: address() },
        E::BackendRegistered { listener: key(), holder: holder(), address: address(), injected: map("id"), as_of: 30 },
        E::BackendDeregistered { listener: key(), holder: holder(), address: address() },
    ];
    let on_balancer = [Op::CreateBalancer, Op::UpdateBalancer, Op::DeleteBalancer, Op::Survey];
    let on_listener = [Op::CreateListener, Op::UpdateListener, Op::DeleteListener].map(|op| op(key()));
    let on_backend = [Op::Resolve, Op::Register, Op::Deregister].map(|op| op(key(), holder()));
    let setback = |op| E::Setback { op, claim: Some(claim()), running: true, message: "message".into(), attempts: 31 };
    events.extend(on_balancer.into_iter().chain(on_listener).chain(on_backend).map(setback));
    events
}

fn balancer_decisions() -> Vec<BalancerEvent> {
    use BalancerEvent as E;
    vec![
        E::PortGranted { owner: owner(), listener: key(), ask: ask(), displaced_by: Some(reasons()[0].clone()) },
        E::PortAmended { owner: owner(), listener: key(), ask: ask() },
        E::PortReleasing { claim: claim(), listener: key() },
        E::PortFreed { claim: claim(), listener: key(), cooling_until: Some(32), abandoned: true },
        E::TenureEnded { tenure: tenure() },
        E::ClaimGranted { claim: claim() },
        E::ClaimDelayed { claim: claim(), reason: Reason::Surveying, movable: true },
        E::ClaimRefused { claim: claim(), reason: Reason::Unschedulable },
        E::HolderDropped { listener: key(), holder: holder() },
        E::LetGo { handle: Some(map("id")), abandoned: true },
    ]
}

//! Every public item of `berth-actors` 0.1.0.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_actors::model::balancer::{
    Adoptee, Answer, Balancer, BalancerEvent, Cooling, Findings, Grant, Holder, HolderKey, Inventory, Legacies, Legacy,
    Listed, Listener, Op, Orders, Origin, Outcome, Outline, Retire, Spec, Standing, Sweep, Tenancy, Tenure, Trouble,
    Work,
};
use berth_actors::model::pool::{Offer, Pool, PoolClaim, PoolEvent, PoolMember, PoolSpec, Seat};
use berth_actors::model::tag::TENURE;
use berth_actors::model::{
    Attributes, Balancer as _, BalancerEvent as _, Batch, Class, DecodeError, Entry, Event, ListenerKey, Machine,
    Member, Members, Meta, Millis, Name, ObjectRef, Owner, Pool as _, PoolEvent as _, PortAsk, PortRules, Protocol,
    RULES_VERSION, Reason, Request, Route, Seen, Seq as _, Socket, Stamp, Step, Stream, SystemEvent, Target, World,
};
use berth_actors::recovery::Start;
use berth_actors::replay::{Difference, ReplayError, Verifier};
use berth_actors::runtime::{Engine, Journal, Observer, View};
use berth_actors::{
    Backends, BalancerWish, Call, ClaimWish, Commit, Core, Driver, Mail, Outbox, POOL_KIND, Pacing, PoolWish, Retry,
    Router, State, Wish,
};
use berth_store::{Archive, Durable, Log, Record, Retention, Seq, Snapshot};

use crate::any;

closed_struct!(Answer {
    handle: Attributes, address: Option<String>, unenforced: Vec<String>, inventory: Option<Inventory>,
});

closed_enum!(berth_actors::model::balancer::Command {
    Configure(Arc<Spec>), Order(Orders, Seen), Close, For(Origin, Box<berth_actors::model::balancer::Command>),
    Adopt { handle: Attributes, outdated: bool }, Assign { request: Arc<Request>, ticket: Seq }, Release(ObjectRef),
    Offer(ObjectRef, Legacies), Members { claim: ObjectRef, listener: ListenerKey, members: Arc<Members>, seen: Seen },
    AdoptBackends { listener: ListenerKey, adoptees: Vec<Adoptee> },
    AbandonBackend { listener: ListenerKey, holder: HolderKey, seen: Seen },
    Report { op: Op, as_of: Seq, attempts: u32, outcome: Outcome },
});

closed_enum!(Outcome {
    Done(Answer), Running { message: String, retry_after: Option<Millis> },
    Failed { message: String, retry_after: Option<Millis> },
});
callable!(fn Outcome::failed, (message: impl ToString) -> Outcome);

closed_struct!(Findings {
    address: Option<String>, foreign: BTreeMap<ListenerKey, bool>, lost_listeners: Vec<ListenerKey>,
    lost_backends: Vec<(ListenerKey, HolderKey)>, swept: Vec<(ListenerKey, Vec<String>)>, unchecked: Vec<ListenerKey>,
});

closed_struct!(Inventory { address: Option<String>, listeners: BTreeMap<ListenerKey, Listed> });

closed_struct!(Listed { id: Option<String>, marked: bool, backends: Option<BTreeSet<String>> });

closed_enum!(BalancerEvent {
    Configured { spec: Arc<Spec> }, Ordered { orders: Orders, seen: Seen }, Closed {},
    Recovered { outline: Option<Arc<Outline>> }, TenureLost { tenure: Arc<Tenure> },
    Adopted { handle: Attributes, outdated: bool }, LegaciesOffered { claim: ObjectRef, legacies: Legacies },
    Assigned { request: Arc<Request>, ticket: Seq }, Released { claim: ObjectRef },
    MembersChanged { claim: ObjectRef, listener: ListenerKey, joined: Vec<(Arc<Target>, Member)>, left: Vec<Arc<Target>>, seen: Seen },
    BackendsAdopted { listener: ListenerKey, adoptees: Vec<Adoptee> },
    BackendAbandoned { listener: ListenerKey, holder: HolderKey, seen: Seen },
    CooldownEnded { claim: ObjectRef, listener: ListenerKey }, Created { handle: Attributes, address: Option<String> },
    Updated { as_of: Seq }, Deleted {}, Surveyed { findings: Arc<Findings> },
    ListenerCreated { claim: ObjectRef, listener: ListenerKey, handle: Attributes, unenforced: Vec<String> },
    ListenerUpdated { claim: ObjectRef, listener: ListenerKey, unenforced: Vec<String>, as_of: Seq },
    ListenerDeleted { claim: ObjectRef, listener: ListenerKey },
    BackendResolved { listener: ListenerKey, holder: HolderKey, address: Arc<str> },
    BackendRegistered { listener: ListenerKey, holder: HolderKey, address: Arc<str>, injected: Attributes, as_of: Seq },
    BackendDeregistered { listener: ListenerKey, holder: HolderKey, address: Arc<str> },
    Setback { op: Op, claim: Option<ObjectRef>, running: bool, message: String, attempts: u32 },
    PortGranted { owner: Owner, listener: ListenerKey, ask: PortAsk, displaced_by: Option<Reason> },
    ListenerAdopted { claim: ObjectRef, listener: ListenerKey, legacy: Arc<Legacy> },
    PortAmended { owner: Owner, listener: ListenerKey, ask: PortAsk },
    PortReleasing { claim: ObjectRef, listener: ListenerKey },
    PortFreed { claim: ObjectRef, listener: ListenerKey, cooling_until: Option<Millis>, abandoned: bool },
    TenureEnded { tenure: Arc<Tenure> }, ClaimGranted { claim: ObjectRef },
    ClaimDelayed { claim: ObjectRef, reason: Reason, movable: bool },
    ClaimRefused { claim: ObjectRef, reason: Reason }, HolderDropped { listener: ListenerKey, holder: HolderKey },
    LetGo { handle: Option<Attributes>, abandoned: bool },
});
const _: &[(&str, u8)] = BalancerEvent::KINDS;
callable!(fn BalancerEvent::describe, (this: &BalancerEvent) -> (&'static str, u8, Class));
callable!(fn BalancerEvent::listener, (this: &BalancerEvent) -> Option<&ListenerKey>);
callable!(fn BalancerEvent::holder, (this: &BalancerEvent) -> Option<&HolderKey>);
callable!(fn BalancerEvent::claim, (this: &BalancerEvent) -> Option<&ObjectRef>);
callable!(fn BalancerEvent::is_about_backends, (this: &BalancerEvent) -> bool);
callable!(fn BalancerEvent::pods, (this: &BalancerEvent) -> _);
const _: fn(Legacies) -> BTreeMap<ListenerKey, Arc<Legacy>> = |value| value;

closed_struct!(Legacy { handle: Attributes, backends: Vec<Adoptee> });

closed_struct!(Adoptee {
    holder: HolderKey, member: Member, id: String, address: Arc<str>, injected: Attributes, registered: bool,
});

closed_struct!(Grant {
    owner: Owner, ask: PortAsk, id: String, stamp: Stamp, handle: Option<Arc<Attributes>>, outdated: bool,
    unenforced: Vec<String>, adopted: bool, granted: Millis, serving: Option<Millis>, released: Option<Millis>,
});

closed_struct!(Holder {
    member: Member, id: String, address: Option<Arc<str>>, injected: Attributes, registered: bool, revised: Seq,
    confirmed: Seq, trouble: Option<Box<Trouble>>,
});

closed_struct!(HolderKey { claim: ObjectRef, target: Arc<Target> });

closed_struct!(Listener {
    grant: Arc<Grant>, revised: Stamp, trouble: Option<Trouble>, sweep: Sweep, holders: _, leaving: _,
});
callable!(fn Listener::is_live, (this: &Listener) -> bool);
callable!(fn Listener::holder, (this: &Listener, key: &HolderKey) -> Option<&Arc<Holder>>);
callable!(fn Listener::holders_of, (this: &Listener, claim: &ObjectRef) -> _);

closed_enum!(Sweep { NotNeeded, AwaitingMembers, Due });

closed_struct!(Outline {
    stamp: Stamp, spec: Arc<Spec>, handle: Option<Arc<Attributes>>, address: Option<String>, gone: bool,
    grants: BTreeMap<ListenerKey, Arc<Grant>>, cooling: BTreeMap<ListenerKey, Arc<Cooling>>,
});

closed_enum!(Op {
    CreateBalancer, UpdateBalancer, DeleteBalancer, Survey, CreateListener(ListenerKey), UpdateListener(ListenerKey),
    DeleteListener(ListenerKey), Resolve(ListenerKey, HolderKey), Register(ListenerKey, HolderKey),
    Deregister(ListenerKey, HolderKey),
});
callable!(fn Op::listener, (this: &Op) -> Option<&ListenerKey>);
callable!(fn Op::holder, (this: &Op) -> Option<&HolderKey>);
callable!(fn Op::name, (this: &Op) -> &'static str);

closed_struct!(Work { op: Op, needs: Stamp, every: Option<Millis> });
callable!(fn Work::rank, (this: &Work) -> u8);

closed_struct!(Balancer {
    name: Name, seq: Seq, spec: Arc<Spec>, orders: Orders, handle: Option<Arc<Attributes>>, address: Option<String>,
    surveyed: bool, gone: bool, outdated: Option<Seq>, trouble: Option<Trouble>,
    tenancies: BTreeMap<ObjectRef, Arc<Tenancy>>, listeners: BTreeMap<ListenerKey, Arc<Listener>>,
    cooling: BTreeMap<ListenerKey, Arc<Cooling>>, foreign: BTreeMap<ListenerKey, bool>,
    legacies: BTreeMap<ObjectRef, Legacies>, stamp: Stamp, revised: Stamp,
});
callable!(fn Balancer::trouble_of, (this: &Balancer, op: &Op) -> Option<&Trouble>);
callable!(fn Balancer::observe,
    (this: &Balancer, command: berth_actors::model::balancer::Command) -> Option<BalancerEvent>);
callable!(fn Balancer::observe_time, (this: &Balancer, now: Millis) -> Option<BalancerEvent>);
callable!(fn Balancer::has_same_subject, (this: &Balancer, earlier: &Balancer, op: &Op) -> bool);
callable!(fn Balancer::cause_of, (this: &Balancer, op: &Op) -> Option<Seq>);
callable!(fn Balancer::outline, (this: &Balancer) -> Outline);
callable!(fn Balancer::pending, (this: &Balancer, survey_every: Option<Millis>) -> Vec<Work>);
callable!(fn Balancer::fits, (this: &Balancer, request: &Request) -> Result<(), Reason>);
callable!(fn Balancer::is_schedulable, (this: &Balancer) -> bool);
callable!(fn Balancer::is_empty, (this: &Balancer) -> bool);
callable!(fn Balancer::sockets, (this: &Balancer) -> BTreeSet<Socket>);
callable!(fn Balancer::free_slots, (this: &Balancer) -> u32);
callable!(fn Balancer::listeners_of, (this: &Balancer, claim: &ObjectRef) -> _);
callable!(fn Balancer::is_serving, (this: &Balancer, claim: &ObjectRef) -> bool);
callable!(fn Balancer::claims, (this: &Balancer) -> _);
callable!(fn Balancer::tenure, (this: &Balancer, key: &ListenerKey, grant: &Grant) -> Tenure);
callable!(fn Balancer::record_id, (this: &Balancer) -> Option<&str>);

closed_struct!(Spec {
    pool: Option<Name>, driver: String, origin: Origin, parameters: String, attributes: Attributes,
    resync: Option<Millis>, batch_window: Millis, rules: PortRules, delisted: bool, retire: Option<Retire>,
});

closed_enum!(Origin { Created { id: String }, Existing { handle: Attributes } });

closed_enum!(Retire { Delete, Retain });

closed_struct!(Orders { unschedulable: bool, drain: bool, remove: bool, abandon: BTreeSet<String> });

closed_struct!(Tenancy { request: Arc<Request>, ticket: Seq, standing: Standing, decided: Seq });

closed_enum!(Standing { Undecided, Granted, Waiting { reason: Reason, movable: bool }, Refused(Reason) });

closed_struct!(Cooling { claim: ObjectRef, ask: PortAsk, until: Millis });

closed_struct!(Trouble { running: bool, message: String, attempts: u32, since: Millis });

closed_struct!(Tenure {
    owner: Owner, listener: ListenerKey, address: Option<String>, handle: Attributes, granted: Millis,
    serving: Option<Millis>, released: Option<Millis>, ended: Option<Millis>,
});

closed_struct!(Offer { balancer: Name, free: u32, returning: bool, failing: bool });

closed_enum!(PoolEvent {
    Configured { spec: Arc<PoolSpec>, seen: Seen },
    Recovered { spec: Arc<PoolSpec>, members: BTreeMap<Name, Arc<PoolMember>>, seats: BTreeMap<ObjectRef, Vec<Seat>> },
    Asked { request: Arc<Request>, seen: Seen }, Withdrawn { claim: ObjectRef, seen: Seen },
    CapacitySeen { claim: ObjectRef, offers: Vec<Offer>, obstacle: Option<Reason>, moving: bool },
    Answered { claim: ObjectRef, balancer: Name, refusal: Option<Reason> },
    MoveFinished { claim: ObjectRef, from: Name }, Emptied { balancer: Name, unwanted: bool },
    Removed { balancer: Name }, Added { balancer: Name, origin: Origin }, Retired { balancer: Name, retire: Retire },
    Reserved { claim: ObjectRef, balancer: Name }, Admitted { claim: ObjectRef },
    Waiting { claim: ObjectRef, reason: Reason }, Closed {},
});
const _: &[(&str, u8)] = PoolEvent::KINDS;
callable!(fn PoolEvent::describe, (this: &PoolEvent) -> (&'static str, u8, Class));
callable!(fn PoolEvent::claim, (this: &PoolEvent) -> Option<&ObjectRef>);
callable!(fn PoolEvent::balancer, (this: &PoolEvent) -> Option<&Name>);

readable!(Pool {
    name: Name, seq: Seq, spec: Arc<PoolSpec>, members: BTreeMap<Name, Arc<PoolMember>>, last_number: u32, claims: _,
});
callable!(fn Pool::review, (this: &mut Pool, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>));
callable!(fn Pool::observe, (this: &Pool, command: berth_actors::model::pool::Command) -> Option<PoolEvent>);
callable!(fn Pool::balancer_spec, (this: &Pool, member: &PoolMember) -> Spec);
callable!(fn Pool::number_of, (balancer: &str) -> u32);

closed_struct!(PoolSpec {
    driver: String, create_max: Option<u32>, parameters: String, existing: Vec<Attributes>, rules: PortRules,
    per_namespace: bool, spread: bool, reclaim: Option<Retire>, max_ports_per_namespace: Option<u32>,
    batch_window: Millis, deleting: bool,
});

closed_struct!(PoolMember { origin: Origin, retire: Option<Retire> });

closed_struct!(PoolClaim {
    asked: Arc<Request>, arrived: Seq, revised: Seq, seat: Option<Seat>, previous: Option<Seat>,
    waiting: Option<Reason>,
});
callable!(fn PoolClaim::seats, (this: &PoolClaim) -> _);

closed_struct!(Seat { balancer: Name, ticket: Seq, request: Arc<Request>, granted: bool });

closed_enum!(berth_actors::model::pool::Command {
    Configure(Arc<PoolSpec>, Seen), Ask(Arc<Request>, Seen), Withdraw(ObjectRef, Seen), FinishMove(ObjectRef, Seq),
});

closed_struct!(PortRules { from: u16, to: u16, blocked: BTreeSet<u16>, max_listeners: u32, cooldown: Millis });
callable!(fn PortRules::allows, (this: &PortRules, port: u16) -> bool);

closed_enum!(Class { Observed, Outcome, Decided });

closed_enum!(DecodeError { Unknown { kind: String, version: u8 }, Fields(_) });

closed_struct!(Entry { meta: Meta, cause: Option<Seq>, tags: Vec<String>, event: Event });
callable!(fn Entry::to_record, (this: &Entry) -> Record);
callable!(fn Entry::from_record, (record: &Record) -> Result<Entry, DecodeError>);
callable!(fn Entry::decode, (record: &Record) -> Result<(Meta, Event), DecodeError>);

closed_enum!(Event { System(SystemEvent), Pool(Name, PoolEvent), Balancer(Name, BalancerEvent) });
callable!(fn Event::stream, (this: &Event) -> Stream);
callable!(fn Event::describe, (this: &Event) -> (&'static str, u8, Class));
callable!(fn Event::kinds, () -> _);

closed_enum!(Stream { System, Pool(Name), Balancer(Name) });

closed_enum!(SystemEvent {
    Started { version: String, rules: u32, cluster: String }, Recovery { why: String },
    HistoryDamaged { problem: String },
});
const _: &[(&str, u8)] = SystemEvent::KINDS;
callable!(fn SystemEvent::describe, (this: &SystemEvent) -> (&'static str, u8, Class));
const _: &str = TENURE;
callable!(fn berth_actors::model::tag::pool, (name: &str) -> String);
callable!(fn berth_actors::model::tag::balancer, (name: &str) -> String);
callable!(fn berth_actors::model::tag::port, (port: u16) -> String);
callable!(fn berth_actors::model::tag::endpoint, (address: &str, port: u16) -> String);

closed_struct!(Batch { meta: Meta, entries: Vec<Entry> });
callable!(fn Batch::new, (meta: Meta) -> Batch);
callable!([M: Machine] fn Batch::run, (this: &mut Batch, state: &mut M, input: M::Event, cause: Option<Seq>));
callable!(fn Batch::note, (this: &mut Batch, event: SystemEvent) -> Seq);

callable!([M: Machine] fn Step::state, (this: &Step<M>) -> &M);
callable!([M: Machine] fn Step::meta, (this: &Step<M>) -> Meta);
callable!([M: Machine] fn Step::emit, (this: &mut Step<M>, event: M::Event));
const _: fn(Attributes) -> BTreeMap<String, String> = |value| value;

closed_struct!(ListenerKey { port: u16, protocol: Protocol, route: Option<Arc<Route>> });
const _: ListenerKey = ListenerKey::IMPLICIT;
callable!(fn ListenerKey::new, (port: u16, protocol: Protocol) -> ListenerKey);
callable!(fn ListenerKey::is_implicit, (this: &ListenerKey) -> bool);
callable!(fn ListenerKey::socket, (this: &ListenerKey) -> Socket);

closed_struct!(Meta { epoch: u64, seq: Seq, time: Millis, nonce: u64 });
callable!(fn Meta::stamp, (this: &Meta) -> Stamp);
callable!(fn Meta::id, (this: &Meta, index: usize) -> String);
const _: fn(Millis) -> i64 = |value| value;
const _: fn(Name) -> Arc<str> = |value| value;

callable!(fn ObjectRef::new, (kind: &str, namespace: &str, name: &str) -> ObjectRef);
callable!(fn ObjectRef::parse, (text: &str) -> Option<ObjectRef>);
callable!(fn ObjectRef::kind, (this: &ObjectRef) -> &str);
callable!(fn ObjectRef::namespace, (this: &ObjectRef) -> &str);
callable!(fn ObjectRef::name, (this: &ObjectRef) -> &str);
callable!(fn ObjectRef::as_str, (this: &ObjectRef) -> &str);

closed_enum!(Protocol { Tcp, Udp, Http, Https });
callable!(fn Protocol::transport, (this: Protocol) -> Protocol);
callable!(fn Protocol::socket, (this: Protocol, port: u16) -> Socket);

closed_struct!(Route { host: String, path: String });

closed_struct!(Seen { what: Arc<str>, manager: Option<Arc<str>> });
callable!(fn Seen::new, (what: impl Into<Arc<str>>) -> Seen);

closed_struct!(Socket { port: u16, transport: Protocol });

closed_struct!(Stamp { epoch: u64, seq: Seq });

closed_enum!(Reason {
    PortTaken { socket: Socket, holder: Option<ObjectRef> }, PortCooling { socket: Socket, holder: ObjectRef },
    PortNotAllowed { port: u16 }, NoFreePort { wanted: u16 }, BalancerFull { max: u32 },
    TooManyPorts { needed: u32, max: u32 }, Unschedulable, Releasing, Surveying, NamespaceLimit { max: u32 },
    PoolFull { max: Option<u32> }, PoolDeleting,
});
callable!(fn Reason::code, (this: &Reason) -> &'static str);
callable!(fn Reason::is_passing, (this: &Reason) -> bool);

closed_struct!(Member { parameters: Arc<Attributes>, resync: Option<Millis> });
const _: fn(Members) -> BTreeMap<Arc<Target>, Member> = |value| value;

closed_struct!(Owner { claim: ObjectRef, uid: String, target: Option<ObjectRef> });

closed_struct!(PortAsk {
    name: String, wanted: ListenerKey, exact: Option<u16>, run: Option<u16>, settings: Attributes,
});
callable!(fn PortAsk::new, (port: u16, protocol: Protocol) -> PortAsk);
callable!(fn PortAsk::route, (this: &PortAsk) -> Option<&Route>);
callable!(fn PortAsk::at, (this: &PortAsk, port: u16) -> ListenerKey);
callable!(fn PortAsk::is_namesake, (this: &PortAsk, other: &PortAsk) -> bool);

closed_struct!(Request { owner: Owner, created: Millis, ports: Vec<PortAsk> });

closed_enum!(Target {
    Pod { pod: ObjectRef, uid: Arc<str>, ip: Arc<str>, port: u16, protocol: Protocol },
    Node { node: Arc<str>, ip: Arc<str>, service: ObjectRef, port: u16, node_port: u16, protocol: Protocol },
    Address(Arc<str>), Host { ip: Arc<str>, port: u16, protocol: Protocol },
});

closed_struct!(World {
    seq: Seq, epoch: u64, time: Millis, cluster: String, rules: u32, pools: BTreeMap<Name, Arc<Pool>>,
    balancers: BTreeMap<Name, Arc<Balancer>>,
});
callable!(fn World::apply, (this: &mut World, event: &Event, meta: Meta));
callable!(fn World::fold, (this: &mut World, record: &Record) -> Result<(), DecodeError>);
callable!(fn World::to_snapshot, (this: &World) -> Vec<u8>);
callable!(fn World::from_snapshot, (bytes: &[u8]) -> Result<World, DecodeError>);
const _: u32 = RULES_VERSION;

closed_struct!(Start {
    version: String, cluster: String, copies: Option<BTreeMap<Name, Outline>>, doubt: Option<String>,
});
callable!(fn berth_actors::recovery::begin, (world: &mut World, batch: &mut Batch, start: Start) -> Option<String>);

closed_enum!(ReplayError { Store(berth_store::Error), Decode { seq: Seq, cause: DecodeError }, Missing(Seq) });
callable!(fn berth_actors::replay::base, (snapshot: Option<&Snapshot>) -> Result<World, ReplayError>);
callable!(fn berth_actors::replay::fold, (world: &mut World, record: &Record) -> Result<(), ReplayError>);
callable!(fn berth_actors::replay::decode, (record: &Record) -> Result<Entry, ReplayError>);
callable!(fn berth_actors::replay::world_at, (archive: &Archive, seq: Seq) -> Result<World, ReplayError>);

closed_struct!(Difference { recorded: Option<Entry>, recomputed: Option<Entry> });

readable!(Verifier { skipped: u64, checked: u64 });
callable!(fn Verifier::check, (this: &mut Verifier, world: &World, entry: &Entry) -> Result<(), Box<Difference>>);
callable!(fn Verifier::finish, (this: &mut Verifier) -> Result<(), Box<Difference>>);

callable!(fn Journal::new, (log: Log, world: World, epoch: u64, used: Seq) -> Journal);
callable!(fn Journal::log, (this: &Journal) -> &Log);
callable!(fn Journal::world, (this: &Journal) -> World);
callable!(fn Journal::append,
    (this: &Journal, decide: impl FnOnce(&mut Batch, &mut World)) -> Option<(Vec<Entry>, Durable)>);
callable!(fn Journal::note, (this: &Journal, event: SystemEvent) -> Option<Durable>);
callable!(fn Journal::wants_snapshot, (this: &Journal) -> bool);
callable!(fn Journal::snapshot, (this: &Journal) -> berth_store::Result<()>);
callable!(fn Journal::maintain, (this: &Journal, retention: Retention) -> berth_store::Result<()>);

callable!(fn View::pool, (this: &View, name: &str) -> Option<Arc<Pool>>);
callable!(fn View::balancer, (this: &View, name: &str) -> Option<Arc<Balancer>>);
callable!(fn View::pools, (this: &View) -> Vec<Arc<Pool>>);
callable!(fn View::balancers, (this: &View) -> Vec<Arc<Balancer>>);
callable!(fn View::retry, (this: &View, balancer: &str, op: &Op) -> Option<Retry>);
callable!(fn View::failing, (this: &View, balancer: &str) -> usize);
callable!(fn berth_actors::runtime::now, () -> Millis);

callable!(fn Engine::start,
    (journal: Journal, view: Arc<View>, driver: Arc<dyn Driver>, observer: Arc<dyn Observer>) -> Engine);
callable!(fn Engine::wish, (this: &Engine, wishes: Vec<Wish>));
callable!(fn Engine::tell, (this: &Engine, balancer: Name, mail: Mail));

closed_struct!(Commit { state: State, entries: Vec<Entry> });

callable!(fn Core::new, (state: State, seed: u64) -> Core);
callable!(fn Core::state, (this: &Core) -> &State);
callable!(fn Core::reset, (this: &mut Core, state: State));
callable!(fn Core::receive, (this: &mut Core, mail: Mail));
callable!(fn Core::answer, (this: &mut Core, call: Call, outcome: Outcome));
callable!(fn Core::decide, (this: &mut Core, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>));
callable!(fn Core::committed, (this: &mut Core, entries: Vec<Entry>) -> Commit);
callable!(fn Core::calls, (this: &mut Core, pacing: impl FnOnce(&Balancer) -> Pacing, now: Millis) -> Vec<Call>);
callable!(fn Core::next_due, (this: &Core, now: Millis) -> Option<Millis>);
callable!(fn Core::retries, (this: &Core) -> _);
callable!(fn Core::is_committing, (this: &Core) -> bool);
callable!(fn Core::has_mail, (this: &Core) -> bool);
callable!(fn Core::is_finished, (this: &Core) -> bool);

closed_enum!(Mail {
    Pool(berth_actors::model::pool::Command), Balancer(berth_actors::model::balancer::Command, Option<Seq>),
    Published(Stamp), Wake,
});

closed_enum!(State { Pool(Arc<Pool>), Balancer(Arc<Balancer>) });
callable!(fn State::of, (stream: &Stream, world: &World) -> Option<State>);
callable!(fn State::store_in, (this: &State, world: &mut World));

closed_struct!(Call { op: Op, balancer: Arc<Balancer>, attempt: u32 });
callable!(fn Call::grant, (this: &Call) -> Option<&Grant>);
callable!(fn Call::holder, (this: &Call) -> Option<&Holder>);

closed_struct!(Pacing { concurrency: usize, first_delay: Millis, max_delay: Millis, survey_every: Option<Millis> });

const _: fn(BTreeMap<Stream, Vec<Mail>>) -> Outbox = Outbox;

callable!(fn Router::new, (world: &World) -> Router);
callable!(fn Router::is_open, (this: &Router) -> bool);
callable!(fn Router::wish, (this: &mut Router, wish: Wish, out: &mut Outbox));
callable!(fn Router::committed, (this: &mut Router, commit: &Commit, out: &mut Outbox));
callable!(fn Router::rebuilt, (this: &mut Router, state: &State, out: &mut Outbox));

readable!(Retry { at: Millis, attempts: u32 });

closed_struct!(Backends { pool: Name, port: PortAsk, members: Arc<Members> });

closed_struct!(BalancerWish { spec: Option<Arc<Spec>>, adopt: Option<(Attributes, bool)>, adoptees: Vec<Adoptee> });

closed_struct!(ClaimWish {
    ask: Option<(Name, Arc<Request>)>, backends: Vec<Backends>, groups: Option<BTreeMap<Name, Arc<Members>>>,
});
const _: &str = POOL_KIND;

closed_enum!(PoolWish { Spec(Arc<PoolSpec>), Frozen });

closed_enum!(Wish {
    Pool(Name, Option<PoolWish>, Seen), Claim(ObjectRef, Option<ClaimWish>, Seen),
    Balancer(Name, Option<BalancerWish>), Orders(Name, Orders, Seen), Legacies(ObjectRef, Name, Legacies),
    Announced(ObjectRef, BTreeSet<Name>), Listed(BTreeSet<String>),
});

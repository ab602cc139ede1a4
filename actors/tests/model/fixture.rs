//! Short ways to write requests and wishes.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Op, Outcome};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{
    Member, Members, ObjectRef, Owner, PortAsk, PortRules, Protocol, Request, Route, Seen, Target,
};
use berth_actors::{Backends, Call, ClaimWish, POOL_KIND, PoolWish, Wish};

pub const POOL: &str = "games";

/// `name` or `namespace/name`.
pub fn service(name: &str) -> ObjectRef {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectRef::new("service", namespace, name)
}

pub fn tcp(port: u16) -> PortAsk {
    PortAsk::new(port, Protocol::Tcp)
}

pub fn udp(port: u16) -> PortAsk {
    PortAsk::new(port, Protocol::Udp)
}

pub fn exact(ask: PortAsk) -> PortAsk {
    PortAsk { exact: Some(ask.wanted.port), ..ask }
}

pub fn named(name: &str, ask: PortAsk) -> PortAsk {
    PortAsk { name: name.into(), ..ask }
}

pub fn udp_run(first: u16, last: u16) -> Vec<PortAsk> {
    (first..=last).map(|port| PortAsk { run: Some(first), ..udp(port) }).collect()
}

pub fn http(host: &str, path: &str) -> PortAsk {
    let mut ask = exact(PortAsk::new(80, Protocol::Http));
    ask.wanted.route = Some(Arc::new(Route { host: host.into(), path: path.into() }));
    ask
}

pub fn request(name: &str, ports: &[PortAsk]) -> Request {
    Request { owner: Owner { claim: service(name), uid: name.into(), target: None }, created: 0, ports: ports.into() }
}

pub fn pool_of(balancers: u32, max_listeners: u32) -> PoolSpec {
    let rules = PortRules { max_listeners, cooldown: 0, ..PortRules::default() };
    PoolSpec { create_max: Some(balancers), rules, ..PoolSpec::default() }
}

pub fn pool_wish(spec: PoolSpec) -> Wish {
    Wish::Pool(POOL.into(), Some(PoolWish::Spec(Arc::new(spec))), Seen::default())
}

pub fn wish_for(request: Request, backends: &[&str]) -> Wish {
    let member = |address: &&str| (Arc::new(Target::Address((*address).into())), Member::default());
    let members: Arc<Members> = Arc::new(backends.iter().map(member).collect());
    let behind = |port: &PortAsk| Backends { pool: POOL.into(), port: port.clone(), members: members.clone() };
    let (claim, backends) = (request.owner.claim.clone(), request.ports.iter().map(behind).collect());
    let wish = ClaimWish { ask: Some((POOL.into(), Arc::new(request))), backends, groups: None };
    Wish::Claim(claim, Some(wish), Seen::default())
}

pub fn claim(name: &str, ports: &[PortAsk]) -> Wish {
    wish_for(request(name, ports), &[])
}

pub fn deleted(name: &str) -> Wish {
    Wish::Claim(service(name), None, Seen::default())
}

pub fn listed() -> Wish {
    Wish::Listed([POOL_KIND.into(), "service".into()].into())
}

pub fn success(call: &Call) -> Outcome {
    let address = (call.op == Op::CreateBalancer).then(|| format!("{}.example", call.balancer.name));
    Outcome::Done(Answer { handle: [("id".into(), "made".into())].into(), address, ..Answer::default() })
}

/// The name under which to store new samples beside the old, which are never replaced.
pub fn new_samples() -> Option<String> {
    std::env::var("BERTH_ADD_SAMPLES").ok()
}

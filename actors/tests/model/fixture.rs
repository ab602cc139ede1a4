//! Short ways to write requests and desired state.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{
    BackendSpec, BackendSpecs, DesiredPort, ObjectRef, Owner, PortRules, Protocol, Request, Route, Seen, Target,
};
use berth_actors::{Call, Desired, DesiredBackends, DesiredClaim, DesiredPool, Driver, POOL_KIND, Pacing};
use futures::future::BoxFuture;

pub const POOL: &str = "games";

/// `name` or `namespace/name`.
pub fn service(name: &str) -> ObjectRef {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectRef::new("service", namespace, name)
}

pub fn tcp(port: u16) -> DesiredPort {
    DesiredPort::new(port, Protocol::Tcp)
}

pub fn udp(port: u16) -> DesiredPort {
    DesiredPort::new(port, Protocol::Udp)
}

pub fn exact(ask: DesiredPort) -> DesiredPort {
    DesiredPort { exact: Some(ask.wanted.port), ..ask }
}

pub fn named(name: &str, ask: DesiredPort) -> DesiredPort {
    DesiredPort { name: name.into(), ..ask }
}

pub fn udp_run(first: u16, last: u16) -> Vec<DesiredPort> {
    (first..=last).map(|port| DesiredPort { run: Some(first), ..udp(port) }).collect()
}

pub fn http(host: &str, path: &str) -> DesiredPort {
    let mut ask = exact(DesiredPort::new(80, Protocol::Http));
    ask.wanted.route = Some(Arc::new(Route { host: host.into(), path: path.into() }));
    ask
}

pub fn request(name: &str, ports: &[DesiredPort]) -> Request {
    Request::new(Owner { claim: service(name), uid: name.into(), target: None }, 0, ports.into())
}

pub fn pool_of(balancers: u32, max_listeners: u32) -> PoolSpec {
    let rules = PortRules { max_listeners, cooldown: 0, ..PortRules::default() };
    PoolSpec { create_max: Some(balancers), rules, ..PoolSpec::default() }
}

pub fn desired_pool(spec: PoolSpec) -> Desired {
    Desired::Pool(POOL.into(), Some(DesiredPool::Spec(Arc::new(spec))), Seen::default())
}

pub fn claim_with_backends(request: Request, backends: &[&str]) -> Desired {
    let spec = |address: &&str| (Arc::new(Target::Address((*address).into())), BackendSpec::default());
    let backend_specs: Arc<BackendSpecs> = Arc::new(backends.iter().map(spec).collect());
    let behind =
        |port: &DesiredPort| DesiredBackends { pool: POOL.into(), port: port.clone(), wanted: backend_specs.clone() };
    let (claim, backends) = (request.owner.claim.clone(), request.ports.iter().map(behind).collect());
    let desired =
        DesiredClaim { requests: vec![(POOL.into(), Arc::new(request))], backends, ..DesiredClaim::default() };
    Desired::Claim(claim, Some(desired), Seen::default())
}

pub fn claim(name: &str, ports: &[DesiredPort]) -> Desired {
    claim_with_backends(request(name, ports), &[])
}

pub fn deleted(name: &str) -> Desired {
    Desired::Claim(service(name), None, Seen::default())
}

pub fn listed() -> Desired {
    Desired::Listed([POOL_KIND.into(), "service".into()].into())
}

pub fn success(call: &Call) -> Outcome {
    let address = (call.op == Op::CreateBalancer).then(|| format!("{}.example", call.balancer.name));
    Outcome::Done(Answer { handle: [("id".into(), "made".into())].into(), address, ..Answer::default() })
}

/// The name under which to store new samples beside the old, which are never replaced.
pub fn new_samples() -> Option<String> {
    std::env::var("BERTH_ADD_SAMPLES").ok()
}

/// The driver of a test that makes the calls itself.
pub struct NeverCalled;

impl Driver for NeverCalled {
    fn pacing(&self, _: &Spec) -> Pacing {
        unreachable!()
    }

    fn execute(&self, _: Call) -> BoxFuture<'static, Outcome> {
        unreachable!()
    }
}

//! The limits on what a tenant may ask for. The desired state of every door passes [`enforce`].
//!
//! A door also calls the checks here as early as it can, so that it never builds what would be
//! refused, and can tell the object's owner.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::Desired;
use berth_actors::model::{Attributes, BackendSpecs, Request, budget};

use crate::api::Problem;

/// No balancer holds more.
pub const MAX_PORTS: usize = 1000;
pub const MAX_SOURCE_RANGES: usize = 100;
/// Of one claim or group, over all its ports and balancers.
pub const MAX_BACKENDS: usize = 50_000;
/// Past that limit, each further listener still gets this many, so that none goes dark.
const FEWEST_BACKENDS: usize = 4;
/// Of one object that names its balancers itself.
pub const MAX_BALANCERS: usize = 100;
pub const MAX_ADDRESS_BYTES: usize = 1 << 10;
/// The log holds a copy for each backend.
pub const MAX_BACKEND_PARAMETER_KIB: usize = 4;
/// Enough for a chain of certificates.
pub const MAX_BALANCER_PARAMETER_KIB: usize = 64;

pub fn check_count(what: &str, count: usize, limit: usize) -> Result<(), String> {
    if count <= limit { Ok(()) } else { Err(format!("there are {count} {what}, and the limit is {limit}")) }
}

pub fn check_size(field: &str, bytes: usize, limit_kib: usize) -> Result<(), String> {
    if bytes <= limit_kib << 10 {
        Ok(())
    } else {
        Err(format!("the size of {field} is {} KiB, and the limit is {limit_kib} KiB", bytes.div_ceil(1024)))
    }
}

pub fn check_map(field: &str, map: &Attributes, limit_kib: usize) -> Result<(), String> {
    check_size(field, map.iter().map(|(key, value)| key.len() + value.len() + 6).sum(), limit_kib)
}

pub fn check_ports(count: usize) -> Result<(), Problem> {
    check_count("ports", count, MAX_PORTS).map_err(|message| Problem::new("TooManyPorts", message))
}

pub fn check_source_ranges(count: usize) -> Result<(), Problem> {
    check_count("source ranges", count, MAX_SOURCE_RANGES).map_err(Problem::invalid)
}

pub fn check_request(request: &Request) -> Result<(), Problem> {
    if request.ports.len() > MAX_PORTS {
        check_ports(request.ports.iter().map(|port| port.wanted.socket()).collect::<BTreeSet<_>>().len())?;
    }
    for port in &request.ports {
        check_source_ranges(port.settings.source_ranges.0.len())?;
    }
    check_size("its ports and their settings", budget::size_of(request), budget::MAX_BYTES >> 10)
        .map_err(|message| Problem::new("ClaimTooLarge", format!("{message}; split it into several claims")))
}

pub fn too_many_backends() -> Problem {
    let message = format!("it has reached the limit of {MAX_BACKENDS} backends, so any more are not registered");
    Problem::new("TooManyBackends", message)
}

/// Shares one object's backends out among its listeners, in turn.
#[derive(Default)]
pub struct Allowance {
    spent: usize,
}

impl Allowance {
    /// The most that the next listener may have.
    pub fn left(&self) -> usize {
        MAX_BACKENDS.saturating_sub(self.spent).max(FEWEST_BACKENDS)
    }

    pub fn spend(&mut self, specs: &mut Arc<BackendSpecs>) {
        if specs.len() > self.left() {
            let kept = specs.iter().take(self.left());
            *specs = Arc::new(kept.map(|(target, spec)| (target.clone(), spec.clone())).collect());
        }
        self.spent += specs.len();
    }
}

/// Cuts a desired claim down to the limits. A claim that asks for too much keeps the ports that it has.
pub fn enforce(desired: &mut Desired) {
    let Desired::Claim(_, Some(claim), _) = desired else { return };
    if claim.requests.iter().any(|(_, request)| check_request(request).is_err()) {
        claim.requests.clear();
    }
    let mut allowance = Allowance::default();
    for backends in &mut claim.backends {
        allowance.spend(&mut backends.wanted);
    }
    for specs in claim.groups.iter_mut().flat_map(|groups| groups.values_mut()) {
        allowance.spend(specs);
    }
}

#[cfg(test)]
mod tests {
    use berth_actors::model::balancer::{BalancerCopy, Grant};
    use berth_actors::model::{
        BackendSpec, DesiredPort, Destination, DestinationPart, ObjectRef, Owner, PinnedTarget, Placement, Protocol,
        Route, Seen, Stamp, Target,
    };
    use berth_actors::{DesiredBackends, DesiredClaim};

    use super::*;
    use crate::api::BalancerStatus;

    fn owner() -> Owner {
        let claim = ObjectRef::new("portclaim", "shop", "web");
        Owner { claim: claim.clone(), uid: "uid".into(), target: Some(claim) }
    }

    #[test]
    fn a_claim_past_the_limits_is_cut_whatever_door_it_came_from() {
        let ports: Vec<_> = (1..=1001).map(|port| DesiredPort::new(port, Protocol::Tcp)).collect();
        let backend = |host| (Arc::new(Target::Address(format!("host-{host}").into())), BackendSpec::default());
        let specs: Arc<BackendSpecs> = Arc::new((0..30_000).map(backend).collect());
        let behind =
            |port: &DesiredPort| DesiredBackends { pool: "edge".into(), port: port.clone(), wanted: specs.clone() };
        let backends = ports[..3].iter().map(behind).collect();
        let requests = vec![("edge".into(), Arc::new(Request::new(owner(), 0, ports)))];
        let mut desired = Desired::Claim(
            owner().claim,
            Some(DesiredClaim { requests, backends, ..DesiredClaim::default() }),
            Seen::default(),
        );
        enforce(&mut desired);
        let Desired::Claim(_, Some(cut), _) = desired else { panic!() };
        assert_eq!(cut.requests, []);
        assert!(cut.backends.iter().map(|backends| backends.wanted.len()).eq([30_000, 20_000, FEWEST_BACKENDS]));
    }

    #[test]
    fn the_budget_never_counts_less_than_the_json_of_a_balancer() {
        let odd = || "\"\\\u{1}é".repeat(20);
        let grant = |port| {
            let mut desired = DesiredPort {
                name: odd(),
                exact: Some(port),
                run: Some(port),
                ..DesiredPort::new(port, Protocol::Https)
            };
            desired.wanted.route = Some(Arc::new(Route { host: odd(), path: odd() }));
            desired.settings.other = [(odd(), odd())].into();
            desired.settings.source_ranges = "10.0.0.0/8".parse().unwrap();
            desired.settings.pinned_target = Some(PinnedTarget::Number(port));
            let part = DestinationPart::Ordinal(port);
            desired.destination = Some(Arc::new(Destination { namespace: odd(), service: odd(), part }));
            let time = 1_800_000_000_123;
            let grant = Grant {
                owner: owner(),
                id: "0".repeat(36),
                stamp: Stamp { epoch: 99_999, seq: 999_999_999_999 },
                handle: Some(Arc::new(desired.settings.other.clone())),
                outdated: true,
                unenforced: vec![odd()],
                adopted: true,
                awaited: false,
                widens_from: None,
                granted: time,
                serving: Some(time),
                released: Some(time),
                desired,
                placement: Placement {
                    address: Some(odd()),
                    pools: vec![odd().into(); 4],
                    stay: true,
                    class: Some(odd().into()),
                    host: Some(odd()),
                    own_ranges: Some("192.0.2.0/24".parse().unwrap()),
                },
                chosen: Some(port),
            };
            (grant.desired.wanted.clone(), Arc::new(grant))
        };
        let copy = BalancerCopy { grants: (60_000..60_100).map(grant).collect(), ..BalancerCopy::default() };
        let json = serde_json::to_string(&BalancerStatus::new(&copy)).unwrap();
        assert!(json.len() <= budget::size_of_copy(&copy), "{} bytes", json.len());
    }
}

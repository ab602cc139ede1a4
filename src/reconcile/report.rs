//! What the recorded state says of one claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_actors::model::balancer::{Decision, Failure, Listener, Op};
use berth_actors::model::pool::{PoolClaim, Reservation};
use berth_actors::model::{Balancer, ListenerKey, Name, ObjectRef, Reason, Request, budget};
use berth_actors::runtime::View;

use crate::api::{Condition, Endpoint, Problem, without_strangers};
use crate::capabilities::delegated::is_lost;
use crate::reconcile::limits;
use crate::reconcile::objects::Shared;
use crate::reconcile::refusals::{Refusals, WRITTEN};
use crate::reconcile::status::{PENDING, Task};

pub const SETTINGS_ENFORCED: &str = "SettingsEnforced";
pub const BACKENDS_REGISTERED: &str = "BackendsRegistered";
pub const MOVED: &str = "Moved";
pub const LISTENER_LOST: &str = "ListenerLost";
pub const NOT_ENFORCEABLE: &str = "NotEnforceable";

pub struct Report {
    pub claim: ObjectRef,
    /// The confirmed listeners, those of the newest reservation first.
    pub endpoints: Vec<Endpoint>,
    pub ready: Result<(), Problem>,
    /// Conditions that are False but do not make the claim unready.
    pub warnings: Vec<Condition>,
    /// The balancers where it has a reservation.
    pub balancers: Vec<Arc<Balancer>>,
    /// Those of them that it gives up when its move ends.
    pub leaving: Vec<Arc<Balancer>>,
}

impl Report {
    /// `asked` is the pool and request that the claim's object now amounts to.
    pub fn of(shared: &Shared, claim: &ObjectRef, asked: Result<(&str, &Request), &Problem>) -> Self {
        let Shared { view, refusals, .. } = shared;
        let balancers = balancers_of(view, claim, asked.ok());
        let mut warnings = Vec::new();
        let ready = asked.map_err(Problem::clone).and_then(|(pool, request)| {
            limits::check_request(request)?;
            let known = view.pool(pool).and_then(|pool| pool.claims.get(claim).cloned());
            let known = known.filter(|known| known.request.asks_the_same(request));
            let known = known.ok_or_else(|| pending("it has yet to be recorded"))?;
            let state_of = |reservation: &Reservation| state_with_refusals(&balancers, reservation, refusals);
            readiness(&known, request, &balancers, state_of).map_err(|problem| problem.told_in(claim.namespace()))?;
            let new_place = known.reservation.as_ref().filter(|_| known.previous.is_some());
            let obstacle = new_place.and_then(|new| state_of(new).err()).filter(|problem| problem.reason != PENDING);
            warnings.extend(waiting(&known).or(obstacle).map(|problem| problem.condition(MOVED)));
            Ok(())
        });
        let refused = [Task::Target, Task::Gate].into_iter().find_map(|task| refusals.of(task, claim));
        warnings.extend(refused.map(|problem| problem.condition(WRITTEN)));
        warnings.extend(unenforced(&balancers, claim));
        warnings.extend(too_many_backends(&balancers, claim).or_else(|| failing_backends(&balancers, claim)));
        warnings.extend(failing_balancer(&balancers, claim));
        for warning in &mut warnings {
            warning.message = without_strangers(&warning.message, claim.namespace());
        }
        let mut endpoints: Vec<_> = balancers.iter().flat_map(|balancer| endpoints(view, balancer, claim)).collect();
        let leaving = leaving(&balancers, claim, asked.ok());
        mark_leaving(&mut endpoints, &leaving);
        Self { claim: claim.clone(), endpoints, ready, warnings, balancers, leaving }
    }

    /// Takes in the report on another of the claim's pools. It is ready once it is so in all of them.
    pub fn also(&mut self, pool: &str, other: Self) {
        let named =
            other.ready.map_err(|problem| Problem::new(problem.reason, format!("in pool {pool}: {}", problem.message)));
        // One pool's own problem makes the others wait, so that is the one to show.
        let weight = |ready: &Result<(), Problem>| match ready {
            Ok(()) => 0,
            Err(problem) if problem.reason == PENDING => 1,
            Err(problem) if problem.reason == Reason::NoCommonPort.code() => 2,
            Err(_) => 3,
        };
        if weight(&named) > weight(&self.ready) {
            self.ready = named;
        }
        for warning in other.warnings {
            if Condition::find(&self.warnings, &warning.kind).is_none() {
                self.warnings.push(warning);
            }
        }
    }

    /// Adds to `SettingsEnforced` what Berth ignores of the claim's objects.
    pub fn note_ignored(&mut self, messages: &[String]) {
        let Some(ignored) = ignored(messages) else { return };
        match self.warnings.iter_mut().find(|known| known.kind == SETTINGS_ENFORCED) {
            Some(known) => {
                let both = format!("{}; {}", known.message, ignored.message);
                *known = Condition::new(SETTINGS_ENFORCED, false, &known.reason, both);
            }
            None => self.warnings.push(ignored),
        }
    }

    /// Whether it has a place that it is about to leave.
    pub fn is_moving(&self) -> bool {
        let request =
            self.balancers.first().and_then(|first| first.reservations.get(&self.claim)).map(|it| &it.request);
        self.balancers.len() > request.map_or(1, |request| request.placement.pools.len().max(1))
    }

    /// Whether the port has lost its backends, for want of a safeguard.
    pub fn is_emptied(&self, endpoint: &Endpoint) -> bool {
        let on_its_balancer = self.balancers.iter().filter(|balancer| *balancer.name == endpoint.balancer);
        let mut listeners = on_its_balancer.flat_map(|balancer| balancer.listeners_of(&self.claim));
        listeners.any(|(key, listener)| key.port == endpoint.external_port && listener.is_emptied)
    }

    pub fn is_pending(&self) -> bool {
        self.ready.as_ref().is_err_and(|problem| problem.reason == PENDING)
    }

    pub fn is_registering(&self) -> bool {
        Condition::find(&self.warnings, BACKENDS_REGISTERED).is_some_and(|condition| condition.reason == PENDING)
    }

    /// The balancers that it has endpoints on, less those where a cloud has yet to make some of its listeners.
    pub fn serving_balancers(&self) -> BTreeSet<Name> {
        let complete = self.balancers.iter().filter(|balancer| !balancer.awaits_listeners_of(&self.claim));
        let names = complete.map(|balancer| balancer.name.clone());
        names.filter(|name| self.endpoints.iter().any(|endpoint| endpoint.balancer == **name)).collect()
    }
}

/// The condition of an object that has settings without an effect.
pub fn ignored(messages: &[String]) -> Option<Condition> {
    (!messages.is_empty()).then(|| Condition::new(SETTINGS_ENFORCED, false, "SettingIgnored", messages.join("; ")))
}

/// Those where the claim has a reservation, with its pools in the order in which it names them.
fn balancers_of(view: &View, claim: &ObjectRef, asked: Option<(&str, &Request)>) -> Vec<Arc<Balancer>> {
    let mut named = Vec::new();
    if let Some((first, request)) = asked {
        named.push(first);
        named.extend(request.placement.pools.iter().map(|pool| &**pool));
    }
    let mut pools = view.pools();
    pools.sort_by_key(|pool| named.iter().position(|name| *pool.name == **name).unwrap_or(usize::MAX));
    let reservations = pools.iter().filter_map(|pool| pool.claims.get(claim)).flat_map(|known| known.reservations());
    reservations.filter_map(|reservation| view.balancer(&reservation.balancer)).collect()
}

/// Those in a pool that the claim no longer asks, and all but the newest in each other pool.
fn leaving(balancers: &[Arc<Balancer>], claim: &ObjectRef, asked: Option<(&str, &Request)>) -> Vec<Arc<Balancer>> {
    // An object with a mistake goes by what it asked before.
    let recorded = balancers.iter().find_map(|it| Some((it.spec.pool_name(), &*it.reservations.get(claim)?.request)));
    let Some((first, request)) = asked.or(recorded) else { return Vec::new() };
    let mut pools = BTreeSet::new();
    let mut leaving = Vec::new();
    for balancer in balancers {
        let pool = balancer.spec.pool_name();
        let is_newest = pools.insert(pool);
        let is_asked = first == pool || request.placement.pools.iter().any(|other| **other == *pool);
        if !is_newest || !is_asked {
            leaving.push(balancer.clone());
        }
    }
    leaving
}

/// A claim is ready if any of its reservations serves what it asks for now.
fn readiness(
    known: &PoolClaim,
    request: &Request,
    balancers: &[Arc<Balancer>],
    state_of: impl Fn(&Reservation) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let mut first_problem = None;
    for reservation in known.reservations().filter(|reservation| reservation.request.asks_the_same(request)) {
        let Err(problem) = state_of(reservation) else { return Ok(()) };
        first_problem.get_or_insert(problem);
    }
    let problem = waiting(known).or_else(|| lacks_bytes(balancers, known, request)).or(first_problem);
    Err(problem.unwrap_or_else(|| pending("it has yet to be placed")))
}

fn waiting(known: &PoolClaim) -> Option<Problem> {
    let reason = known.waiting.as_ref()?;
    Some(if reason.is_passing() { pending("a balancer of the pool has yet to get its address") } else { reason.into() })
}

fn pending(message: impl Into<String>) -> Problem {
    Problem::new(PENDING, message)
}

/// An edit that the pool holds back, since its balancer's object would grow too large.
fn lacks_bytes(balancers: &[Arc<Balancer>], known: &PoolClaim, request: &Request) -> Option<Problem> {
    let reservation = known.reservation.as_ref()?;
    let balancer = balancers.iter().find(|balancer| balancer.name == reservation.balancer)?;
    if reservation.request.asks_the_same(request) || budget::allows_edit(balancer, request, &known.numbers) {
        return None;
    }
    let message = format!("the edit would take {} past its limit of 1 MiB for ports and their settings", balancer.name);
    Some(Problem::new("BalancerFull", message))
}

fn too_many_backends(balancers: &[Arc<Balancer>], claim: &ObjectRef) -> Option<Condition> {
    let listeners = balancers.iter().flat_map(|balancer| balancer.listeners_of(claim));
    let count: usize = listeners.map(|(_, listener)| listener.backends.wanted.len()).sum();
    (count >= limits::MAX_BACKENDS).then(|| limits::too_many_backends().condition(BACKENDS_REGISTERED))
}

/// Why an operation is not done.
pub fn unfinished(balancer: &Balancer, op: &Op, failure: Option<&Failure>) -> Problem {
    match failure {
        Some(failure) if !failure.is_running() => Problem::failed(&balancer.name, op, failure),
        _ => pending(format!("{}: {op}", balancer.name)),
    }
}

/// The operation on the balancer itself that is not done, if any.
pub fn balancer_problem(balancer: &Balancer) -> Option<Problem> {
    let op = if balancer.spec.retire.is_some() && balancer.listeners.is_empty() {
        Op::DeleteBalancer
    } else if balancer.handle.is_none() {
        Op::CreateBalancer
    } else if !balancer.has_inventory || balancer.failure.is_some() {
        Op::TakeInventory
    } else {
        return None;
    };
    Some(unfinished(balancer, &op, balancer.failure.as_ref()))
}

/// The first listener that the driver fails on.
pub fn listener_problem(balancer: &Balancer) -> Option<Problem> {
    balancer.listeners.iter().find_map(|(key, listener)| problem_of(balancer, key, listener))
}

fn problem_of(balancer: &Balancer, key: &ListenerKey, listener: &Listener) -> Option<Problem> {
    let op = if !listener.is_live() {
        match listener.backends.leaving.iter().find(|(_, backend)| backend.failure.is_some()) {
            Some((backend, _)) => Op::Deregister(Some(key.clone()), backend.clone()),
            None => Op::DeleteListener(key.clone()),
        }
    } else if listener.grant.handle.is_none() {
        Op::CreateListener(key.clone())
    } else {
        Op::UpdateListener(key.clone())
    };
    let failure = balancer.failure_of(&op).filter(|failure| !failure.is_running())?;
    Some(unfinished(balancer, &op, Some(failure)))
}

/// Work that seems only to be under way may wait for the balancer's object.
fn state_with_refusals(
    balancers: &[Arc<Balancer>],
    reservation: &Reservation,
    refusals: &Refusals,
) -> Result<(), Problem> {
    reservation_state(balancers, reservation).map_err(|problem| {
        refusals.of_balancer(&reservation.balancer).filter(|_| problem.reason == PENDING).unwrap_or(problem)
    })
}

fn reservation_state(balancers: &[Arc<Balancer>], reservation: &Reservation) -> Result<(), Problem> {
    let claim = &reservation.request.owner.claim;
    let not_arrived = || pending(format!("{} has yet to grant it", reservation.balancer));
    let balancer = balancers.iter().find(|balancer| balancer.name == reservation.balancer).ok_or_else(not_arrived)?;
    let arrived = reservation.on(balancer).ok_or_else(not_arrived)?;
    let own_problem =
        || balancer.all_listeners_of(claim).find_map(|(key, listener)| problem_of(balancer, key, listener));
    if let Some(problem) = not_enforceable(balancer, claim) {
        return Err(problem);
    }
    match &arrived.decision {
        Decision::Granted if balancer.is_serving(claim) => {
            let is_outdated = balancer.listeners_of(claim).any(|(_, listener)| listener.failure.is_some());
            match own_problem() {
                Some(problem) if is_outdated => Err(problem),
                _ => Ok(()),
            }
        }
        Decision::Waiting { reason, .. } if !reason.is_passing() => Err(reason.into()),
        Decision::Waiting { reason: Reason::Releasing, .. } => Err(own_problem()
            .or_else(|| listener_problem(balancer))
            .unwrap_or_else(|| pending(Reason::Releasing.to_string()))),
        _ => Err(own_problem()
            .or_else(|| balancer_problem(balancer))
            .or_else(|| lost_listener(balancer, claim))
            .or_else(|| awaited_listener(balancer, claim))
            .unwrap_or_else(|| pending(format!("{}: setting up its listeners", balancer.name)))),
    }
}

fn not_enforceable(balancer: &Balancer, claim: &ObjectRef) -> Option<Problem> {
    let (key, refusal) = balancer.listeners_of(claim).find_map(|(key, it)| Some((key, it.refusal.as_ref()?)))?;
    Some(Problem::new(NOT_ENFORCEABLE, format!("{}: port {key} is kept closed, since {}", balancer.name, refusal.why)))
}

/// A port that was served and is now closed is an outage, however soon it will be open again.
fn lost_listener(balancer: &Balancer, claim: &ObjectRef) -> Option<Problem> {
    let mut listeners = balancer.listeners_of(claim);
    listeners.any(|(_, listener)| is_lost(&listener.grant)).then(|| {
        let message = format!("{}: the driver has lost a listener, and Berth is making it again", balancer.name);
        Problem::new(LISTENER_LOST, message)
    })
}

fn awaited_listener(balancer: &Balancer, claim: &ObjectRef) -> Option<Problem> {
    let message = || format!("{}: the cloud's controller has yet to make its listeners", balancer.name);
    balancer.awaits_listeners_of(claim).then(|| pending(message()))
}

/// In the order in which the claim lists its ports.
fn endpoints(view: &View, balancer: &Balancer, claim: &ObjectRef) -> Vec<Endpoint> {
    // The old place of a move hears of no edit, so the name is that of the claim's newest place in the pool.
    let known = view.pool(balancer.spec.pool_name()).and_then(|pool| pool.claims.get(claim).cloned());
    let host = known.and_then(|known| known.reservations().next()?.request.placement.host.clone()).unwrap_or_default();
    let ports = balancer.reservations.get(claim).map(|reservation| &reservation.request.ports[..]).unwrap_or_default();
    let positions: BTreeMap<_, _> = ports.iter().enumerate().map(|(position, port)| (&port.wanted, position)).collect();
    let mut listeners: Vec<_> = balancer.listeners_of(claim).filter(|(_, it)| it.grant.serving.is_some()).collect();
    listeners.sort_by_cached_key(|(_, listener)| positions.get(&listener.grant.desired.wanted));
    let endpoints = listeners.into_iter().map(|(key, listener)| Endpoint {
        name: listener.grant.desired.name.clone(),
        protocol: key.protocol.to_string(),
        port: listener.grant.desired.wanted.port,
        address: balancer.address.clone().unwrap_or_default(),
        external_port: key.port,
        balancer: balancer.name.to_string(),
        host: host.clone(),
        leaving: false,
    });
    endpoints.collect()
}

/// None is marked while the claim has no other.
fn mark_leaving(endpoints: &mut [Endpoint], leaving: &[Arc<Balancer>]) {
    let is_old = |endpoint: &Endpoint| leaving.iter().any(|balancer| *balancer.name == endpoint.balancer);
    if !endpoints.iter().all(is_old) {
        endpoints.iter_mut().for_each(|endpoint| endpoint.leaving = is_old(endpoint));
        endpoints.sort_by_key(|endpoint| endpoint.leaving);
    }
}

fn unenforced(balancers: &[Arc<Balancer>], claim: &ObjectRef) -> Option<Condition> {
    let mut settings = BTreeSet::new();
    for (key, listener) in balancers.iter().flat_map(|balancer| balancer.listeners_of(claim)) {
        // `Ready` tells of a safeguard that is missing.
        let safeguards = if listener.grant.unenforced.is_empty() { Vec::new() } else { listener.safeguards().names() };
        let others = listener.grant.unenforced.iter().filter(|name| !safeguards.contains(name));
        settings.extend(others.map(|name| format!("{name} for {}", key.protocol)));
    }
    if settings.is_empty() {
        return None;
    }
    let message = format!("the driver does not enforce {}", Vec::from_iter(settings).join(", "));
    Some(Condition::new(SETTINGS_ENFORCED, false, "SettingNotEnforced", message))
}

/// A balancer that fails as a whole may no longer serve ports that it once confirmed.
fn failing_balancer(balancers: &[Arc<Balancer>], claim: &ObjectRef) -> Option<Condition> {
    let serving = balancers.iter().filter(|balancer| balancer.is_serving(claim));
    let problem =
        serving.filter_map(|balancer| balancer_problem(balancer)).find(|problem| problem.reason != PENDING)?;
    Some(problem.condition("DriverReachable"))
}

fn failing_backends(balancers: &[Arc<Balancer>], claim: &ObjectRef) -> Option<Condition> {
    for balancer in balancers {
        for (key, listener) in balancer.listeners_of(claim) {
            let backends = &listener.backends;
            for (backend, state) in backends.leaving.iter().chain(backends.unfinished()) {
                let Some(failure) = state.failure.as_deref().filter(|failure| !failure.is_running()) else { continue };
                let op = match &state.address {
                    None => Op::Resolve,
                    Some(_) if backends.wanted.contains_key(backend) => Op::Register,
                    Some(_) => Op::Deregister,
                };
                let op = op(Some(key.clone()), backend.clone());
                return Some(unfinished(balancer, &op, Some(failure)).condition(BACKENDS_REGISTERED));
            }
        }
    }
    None
}

//! What the recorded state says of one claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_actors::Wish;
use berth_actors::model::balancer::{Listener, Op, Standing, Tenancy, Trouble};
use berth_actors::model::pool::Seat;
use berth_actors::model::{Balancer, ListenerKey, Name, ObjectRef, Reason, Request, budget};
use berth_actors::runtime::View;

use crate::api::{Condition, Endpoint, MOVE_GRACE_ANNOTATION, Problem};
use crate::reconcile::limits;
use crate::reconcile::status::{Env, PENDING, Writer};
use crate::support;

pub const SETTINGS_ENFORCED: &str = "SettingsEnforced";
pub const DRIVER_FAILING: &str = "DriverFailing";
pub const LISTENER_LOST: &str = "ListenerLost";

pub struct Report {
    claim: ObjectRef,
    /// The confirmed listeners, those of the newest seat first.
    pub endpoints: Vec<Endpoint>,
    pub ready: Result<(), Problem>,
    /// Conditions that are False but do not make the claim unready.
    pub warnings: Vec<Condition>,
    /// The balancers where it has a seat.
    pub balancers: Vec<Arc<Balancer>>,
}

impl Report {
    /// `asked` is the pool and request that the claim's object now amounts to.
    pub fn of(view: &View, claim: &ObjectRef, asked: Result<(&str, &Request), &Problem>) -> Self {
        let mut pools = view.pools();
        let named = asked.iter().flat_map(|(first, request)| [*first].into_iter().chain(request.pools()));
        pools.sort_by_key(|pool| named.clone().position(|name| *pool.name == *name).unwrap_or(usize::MAX));
        let seats = pools.iter().filter_map(|pool| pool.claims.get(claim)).flat_map(|known| known.seats());
        let balancers: Vec<_> = seats.filter_map(|seat| view.balancer(&seat.balancer)).collect();
        let shares: Vec<_> = balancers.iter().map(|balancer| Share::of(balancer, claim)).collect();
        let mut warnings = Vec::new();
        let ready = asked.map_err(Problem::clone).and_then(|(pool, request)| {
            limits::check_request(request)?;
            let known = view.pool(pool).and_then(|pool| pool.claims.get(claim).cloned());
            let known = known
                .filter(|known| known.asked.asks_the_same(request))
                .ok_or_else(|| pending("it has yet to be recorded"))?;
            let state =
                |seat: &Seat| seat_state(shares.iter().find(|share| share.balancer.name == seat.balancer), seat);
            let current = || known.seats().filter(|seat| seat.request.asks_the_same(request));
            let waiting = known.waiting.as_ref().map(|reason| match reason.is_passing() {
                true => pending("a balancer of the pool has yet to get its address"),
                false => reason.into(),
            });
            if current().any(|seat| state(seat).is_ok()) {
                warnings.extend(waiting.map(|problem| problem.condition("Moved")));
                return Ok(());
            }
            Err(waiting
                .or_else(|| lacks_bytes(&balancers, known.seat.as_ref()?, request))
                .or_else(|| state(current().next()?).err())
                .unwrap_or_else(|| pending("it has yet to be placed")))
        });
        let backend_problem = too_many_backends(&shares).or_else(|| failing_backends(&shares));
        warnings.extend(unenforced(&shares).into_iter().chain(backend_problem));
        warnings.extend(failing_balancer(&shares));
        let endpoints = shares.iter().flat_map(endpoints).collect();
        Self { claim: claim.clone(), endpoints, ready, warnings, balancers }
    }

    /// Takes in the report on another of the claim's pools. It is ready once it is so in all of them.
    pub fn also(&mut self, pool: &str, other: Self) {
        let named =
            other.ready.map_err(|problem| Problem::new(problem.reason, format!("in pool {pool}: {}", problem.message)));
        // One pool's own trouble makes the others wait, so that is the one to show.
        let weight = |ready: &Result<(), Problem>| match ready {
            Ok(()) => 0,
            Err(problem) if problem.reason == PENDING => 1,
            Err(problem) if problem.reason == Reason::NO_COMMON_NUMBER.code() => 2,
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

    /// Whether it has a place that it is about to leave.
    pub fn is_moving(&self) -> bool {
        let request =
            self.balancers.first().and_then(|first| first.tenancies.get(&self.claim)).map(|tenancy| &tenancy.request);
        self.balancers.len() > request.map_or(1, |request| request.pools().count().max(1))
    }

    /// How long both ends of its move are published. A drain can ask for another time than the usual.
    pub fn move_grace(&self, env: &Env) -> Duration {
        let cache = env.shared.cache.read();
        let drained = self.balancers.iter().filter(|balancer| balancer.orders.drain);
        let objects = drained.filter_map(|balancer| cache.cluster.balancers.named("", &balancer.name));
        let asked = objects.filter_map(|object| support::duration(object.meta.annotation(MOVE_GRACE_ANNOTATION)?).ok());
        asked.max().unwrap_or(env.move_grace)
    }

    /// Lets a move finish, once clients have had time to read the new endpoints.
    pub fn announce(&self, writer: &mut Writer<'_>) {
        let balancers = self.serving_balancers();
        if !self.is_moving() || writer.has_lasted(format!("{balancers:?}"), self.move_grace(writer.env)) {
            writer.env.engine.wish(vec![Wish::Announced(self.claim.clone(), balancers)]);
        }
    }

    pub fn is_pending(&self) -> bool {
        self.ready.as_ref().is_err_and(|problem| problem.reason == PENDING)
    }

    /// The balancers that it has endpoints on.
    pub fn serving_balancers(&self) -> BTreeSet<Name> {
        self.endpoints.iter().map(|endpoint| Name::from(endpoint.balancer.as_str())).collect()
    }
}

/// One claim's part of a balancer. It is found once, since a balancer can have thousands of listeners.
struct Share<'a> {
    balancer: &'a Balancer,
    tenancy: Option<&'a Tenancy>,
    /// Those that it has released too.
    listeners: Vec<(&'a ListenerKey, &'a Arc<Listener>)>,
}

impl<'a> Share<'a> {
    fn of(balancer: &'a Balancer, claim: &ObjectRef) -> Self {
        let listeners = balancer.listeners.iter().filter(|(_, held)| held.grant.owner.claim == *claim).collect();
        Self { balancer, tenancy: balancer.tenancies.get(claim).map(Arc::as_ref), listeners }
    }

    fn live(&self) -> impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)> {
        self.listeners.iter().copied().filter(|(_, held)| held.is_live())
    }

    fn is_serving(&self) -> bool {
        self.tenancy.is_some_and(|tenancy| tenancy.standing == Standing::Granted)
            && self.live().all(|(_, held)| held.grant.handle.is_some())
    }
}

fn pending(message: impl Into<String>) -> Problem {
    Problem::new(PENDING, message)
}

/// An edit that the pool holds back, since its balancer's object would grow too large.
fn lacks_bytes(balancers: &[Arc<Balancer>], seat: &Seat, request: &Request) -> Option<Problem> {
    let balancer = balancers.iter().find(|balancer| balancer.name == seat.balancer)?;
    if seat.request.asks_the_same(request) || budget::allows_edit(balancer, request) {
        return None;
    }
    let message = format!("the edit would take {} past its limit of 1 MiB for ports and their settings", balancer.name);
    Some(Problem::new("BalancerFull", message))
}

fn too_many_backends(shares: &[Share]) -> Option<Condition> {
    let count: usize = shares.iter().flat_map(Share::live).map(|(_, held)| held.holders.len()).sum();
    (count >= limits::MAX_BACKENDS).then(|| limits::too_many_backends().condition("BackendsRegistered"))
}

/// Why an operation is not done.
pub fn unfinished(balancer: &Balancer, op: &Op, trouble: Option<&Trouble>) -> Problem {
    match trouble {
        Some(trouble) if !trouble.running => {
            Problem::new(DRIVER_FAILING, format!("{}: {op} failed: {}", balancer.name, trouble.message))
        }
        _ => pending(format!("{}: {op}", balancer.name)),
    }
}

/// The operation on the balancer itself that is not done, if any.
pub fn balancer_problem(balancer: &Balancer) -> Option<Problem> {
    let op = match (&balancer.handle, balancer.spec.retire) {
        (_, Some(_)) if balancer.listeners.keys().all(ListenerKey::is_implicit) => Op::DeleteBalancer,
        (None, _) => Op::CreateBalancer,
        _ if !balancer.surveyed || balancer.trouble.is_some() => Op::Survey,
        _ => return None,
    };
    Some(unfinished(balancer, &op, balancer.trouble.as_ref()))
}

/// The first listener that the driver fails on.
pub fn listener_problem(balancer: &Balancer) -> Option<Problem> {
    problem_among(balancer, balancer.listeners.iter())
}

fn problem_among<'a>(
    balancer: &Balancer,
    listeners: impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)>,
) -> Option<Problem> {
    let suspects = listeners.filter(|(_, held)| held.trouble.is_some() || !held.leaving.is_empty());
    let problems = suspects.filter_map(|(key, held)| {
        let failing_removal = held.leaving.iter().find(|(_, holder)| !held.is_live() && holder.trouble.is_some());
        let op = match (&held.grant.handle, failing_removal) {
            (_, Some((holder, _))) => Op::Deregister(key.clone(), holder.clone()),
            _ if !held.is_live() => Op::DeleteListener(key.clone()),
            (None, _) => Op::CreateListener(key.clone()),
            (Some(_), _) => Op::UpdateListener(key.clone()),
        };
        Some(unfinished(balancer, &op, Some(balancer.trouble_of(&op)?)))
    });
    problems.into_iter().find(|problem| problem.reason != PENDING)
}

fn seat_state(share: Option<&Share>, seat: &Seat) -> Result<(), Problem> {
    let tenancy = share.and_then(|share| share.tenancy).filter(|found| found.request == seat.request);
    let (share, tenancy) =
        share.zip(tenancy).ok_or_else(|| pending(format!("{} has yet to grant it", seat.balancer)))?;
    let balancer = share.balancer;
    let own_problem = || problem_among(balancer, share.listeners.iter().copied());
    match &tenancy.standing {
        Standing::Granted if share.is_serving() => {
            let outdated = share.live().any(|(_, held)| held.trouble.is_some());
            own_problem().filter(|_| outdated).map_or(Ok(()), Err)
        }
        Standing::Waiting { reason, .. } if !reason.is_passing() => Err(reason.into()),
        Standing::Waiting { reason: Reason::Releasing, .. } => Err(own_problem()
            .or_else(|| listener_problem(balancer))
            .unwrap_or_else(|| pending(Reason::Releasing.to_string()))),
        _ => Err(own_problem()
            .or_else(|| balancer_problem(balancer))
            .or_else(|| lost_listener(share))
            .unwrap_or_else(|| pending(format!("{}: creating its listeners", balancer.name)))),
    }
}

/// A port that was served and is now closed is an outage, however soon it will be open again.
fn lost_listener(share: &Share) -> Option<Problem> {
    let balancer = share.balancer;
    share.live().any(|(_, held)| held.grant.serving.is_some() && held.grant.handle.is_none()).then(|| {
        let message = format!("{}: the driver has lost a listener, and Berth is making it again", balancer.name);
        Problem::new(LISTENER_LOST, message)
    })
}

fn endpoints(share: &Share) -> Vec<Endpoint> {
    let balancer = share.balancer;
    let asks = share.tenancy.map(|tenancy| &tenancy.request.ports[..]).unwrap_or_default();
    let mut listeners: Vec<_> = share.live().filter(|(_, held)| held.grant.serving.is_some()).collect();
    let positions: BTreeMap<_, _> = asks.iter().enumerate().map(|(position, ask)| (&ask.wanted, position)).collect();
    listeners.sort_by_cached_key(|(_, held)| positions.get(&held.grant.ask.wanted));
    let endpoints = listeners.into_iter().map(|(key, held)| Endpoint {
        name: held.grant.ask.name.clone(),
        protocol: key.protocol.to_string(),
        port: held.grant.ask.wanted.port,
        address: balancer.address.clone().unwrap_or_default(),
        external_port: key.port,
        balancer: balancer.name.to_string(),
    });
    endpoints.collect()
}

fn unenforced(shares: &[Share]) -> Option<Condition> {
    let listeners = shares.iter().flat_map(Share::live);
    let settings = listeners
        .flat_map(|(key, held)| held.grant.unenforced.iter().map(|name| format!("{name} for {}", key.protocol)));
    let settings: Vec<_> = settings.collect::<BTreeSet<_>>().into_iter().collect();
    let message = format!("the driver does not enforce {}", settings.join(", "));
    (!settings.is_empty()).then(|| Condition::new(SETTINGS_ENFORCED, false, "SettingNotEnforced", message))
}

/// A balancer that fails as a whole may no longer serve ports that it once confirmed.
fn failing_balancer(shares: &[Share]) -> Option<Condition> {
    let serving = shares.iter().filter(|share| share.is_serving());
    let problem =
        serving.filter_map(|share| balancer_problem(share.balancer)).find(|problem| problem.reason != PENDING)?;
    Some(problem.condition("DriverReachable"))
}

fn failing_backends(shares: &[Share]) -> Option<Condition> {
    let is_failing = |trouble: &Option<Box<Trouble>>| trouble.as_ref().is_some_and(|trouble| !trouble.running);
    let mut listeners = shares.iter().flat_map(|share| share.live().map(move |found| (share.balancer, found)));
    listeners.find_map(|(balancer, (key, held))| {
        let (holder, state) = held.leaving.iter().chain(&held.holders).find(|(_, state)| is_failing(&state.trouble))?;
        let op: fn(_, _) -> Op = match &state.address {
            None => Op::Resolve,
            Some(_) if held.holders.contains_key(holder) => Op::Register,
            Some(_) => Op::Deregister,
        };
        Some(
            unfinished(balancer, &op(key.clone(), holder.clone()), state.trouble.as_deref())
                .condition("BackendsRegistered"),
        )
    })
}

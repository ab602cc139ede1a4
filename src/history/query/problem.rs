//! What waits or fails, as `state`, `why` and `search` all list it.

use std::collections::HashMap;

use berth_actors::model::balancer::{Decision, Op};
use berth_actors::model::pool::PoolClaim;
use berth_actors::model::{Balancer, DrainWait, KnownProblem, ObjectRef, Pool, Reason, Severity, World};
use berth_actors::runtime::View;
use serde::{Deserialize, Serialize};

use crate::api;
use crate::history::time::Time;

/// An answer that is cut here still gives the full count.
pub const MAX_PROBLEMS: usize = 1000;

/// What a problem waits for that only a condition tells of.
pub const A_REPAIR: &str = "a repair";

/// A claim that waits, an operation that is not done, or a problem that an object's conditions tell of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Problem {
    pub object: Option<String>,
    /// The Service or pod that a hand-written claim points at.
    pub target: Option<String>,
    pub balancer: Option<String>,
    pub pool: Option<String>,
    pub waits_for: String,
    pub failing: bool,
    /// Nothing waits, but not all is as it was asked for.
    #[serde(default)]
    pub warning: bool,
    /// It comes and goes, and need not have been there at this very moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub intermittent: bool,
    /// The reason in the object's condition.
    pub reason: Option<String>,
    /// The driver's last answer, or the condition's message.
    pub message: Option<String>,
    pub attempts: u32,
    pub since: Option<Time>,
    /// Only a running controller knows it, and only between two attempts.
    pub next_retry: Option<Time>,
    /// For a claim or an operation, the message of a condition that tells of it.
    #[serde(skip)]
    condition_message: Option<String>,
}

impl Problem {
    pub fn of_claim(pool: &Pool, claim: &PoolClaim, world: &World) -> Option<Self> {
        let owner = &claim.request.owner;
        let balancer = claim.reservation.as_ref().map(|reservation| &reservation.balancer);
        let arrived = balancer.and_then(|name| world.balancers.get(name)?.reservations.get(&owner.claim));
        let reason = claim.waiting.as_ref().or(match arrived.map(|arrived| &arrived.decision) {
            Some(Decision::Waiting { reason, .. } | Decision::Refused(reason)) => Some(reason),
            _ => None,
        })?;
        // That pool's own reason tells it.
        if let Reason::OtherPool { pool: other } = reason
            && let Some(there) = world.pools.get(other).and_then(|other| other.claims.get(&owner.claim))
            && there.waiting.as_ref().is_some_and(|reason| !reason.is_joint())
        {
            return None;
        }
        Some(Self {
            object: Some(owner.claim.to_string()),
            target: text(&owner.target),
            balancer: text(&balancer),
            pool: Some(pool.name.to_string()),
            waits_for: format!("its ports: {reason}"),
            reason: (!reason.is_passing()).then(|| reason.code().to_owned()),
            condition_message: Some(condition_message(reason.into())),
            ..Self::default()
        })
    }

    /// What keeps each claim on a balancer that is being drained.
    pub fn of_drain(balancer: &Balancer, world: &World) -> Vec<Self> {
        let pool = balancer.spec.pool().and_then(|pool| world.pools.get(pool));
        let problem = |(claim, wait): (ObjectRef, DrainWait)| {
            // Its condition `Moved` tells of the same wait.
            let in_pool = pool.and_then(|pool| Self::of_claim(pool, pool.claims.get(&claim)?, world));
            Self {
                object: Some(claim.to_string()),
                balancer: Some(balancer.name.to_string()),
                pool: text(&balancer.spec.pool()),
                waits_for: wait.to_string(),
                ..in_pool.unwrap_or_default()
            }
        };
        DrainWait::all(balancer, world).into_iter().map(problem).collect()
    }

    /// `view` is the running controller's, if the question is about the present.
    pub fn of_op(balancer: &Balancer, op: &Op, view: Option<&View>) -> Self {
        let owner = op.listener().and_then(|key| balancer.listeners.get(key)).map(|held| &held.grant.owner);
        let object = op.backend().map(|backend| &backend.claim).or(owner.map(|owner| &owner.claim));
        let failure = balancer.failure_of(op);
        let retry = view.and_then(|view| view.retry(&balancer.name, op));
        // The log counts a repeating failure ever more rarely.
        let attempts = failure.map(|failure| failure.attempts).max(retry.as_ref().map(|retry| retry.attempts));
        let failed = failure.filter(|failure| !failure.is_running());
        let told = failed.map(|failure| api::Problem::failed(&balancer.name, op, failure));
        Self {
            object: text(&object),
            target: owner.filter(|owner| Some(&owner.claim) == object).and_then(|owner| text(&owner.target)),
            balancer: Some(balancer.name.to_string()),
            pool: text(&balancer.spec.pool()),
            waits_for: op.to_string(),
            failing: failed.is_some(),
            warning: false,
            intermittent: false,
            reason: told.as_ref().map(|told| told.reason.to_owned()),
            message: failure.map(|failure| failure.message.clone()),
            attempts: attempts.unwrap_or(0),
            since: failure.map(|failure| Time(failure.since)),
            next_retry: retry.map(|retry| Time(retry.at)),
            condition_message: told.map(condition_message),
        }
    }

    pub fn of_known(known: &KnownProblem) -> Self {
        Self {
            object: text(&known.object),
            target: text(&known.target),
            balancer: text(&known.balancer),
            pool: text(&known.pool),
            waits_for: A_REPAIR.into(),
            failing: known.severity == Severity::Failing,
            warning: known.severity == Severity::Warning,
            intermittent: known.is_intermittent,
            reason: Some(known.reason.clone()),
            message: Some(known.message.clone()),
            since: known.since.map(Time),
            ..Self::default()
        }
    }

    /// Every waiting claim, and every operation that has failed or is still running.
    pub fn all_in_model(world: &World) -> Vec<Self> {
        let mut problems = Vec::new();
        for pool in world.pools.values() {
            problems.extend(pool.claims.values().filter_map(|claim| Self::of_claim(pool, claim, world)));
        }
        for balancer in world.balancers.values() {
            problems.extend(with_failure(balancer).map(|op| Self::of_op(balancer, &op, None)));
        }
        problems
    }

    /// The object and the target, of those that it has.
    pub fn objects(&self) -> impl Iterator<Item = &str> {
        self.object.iter().chain(&self.target).map(String::as_str)
    }

    pub fn is_berths_own(&self) -> bool {
        self.object.is_none() && self.balancer.is_none() && self.pool.is_none()
    }

    /// Whether `known` only repeats this one. A failure can hold up others, while a wait is its claim's own.
    fn is_repeated_by(&self, known: &Self) -> bool {
        let concerns_it = self.failing || self.object == known.object;
        // A joint claim's condition starts with the name of the pool.
        let messages = self.condition_message.as_ref().zip(known.message.as_ref());
        let object = known.object.as_deref().and_then(ObjectRef::parse);
        let for_tenant = |own| api::without_strangers(own, object.as_ref().map_or("", ObjectRef::namespace));
        concerns_it && messages.is_some_and(|(own, told)| told.ends_with(own) || told.ends_with(&for_tenant(own)))
    }
}

fn condition_message(problem: api::Problem) -> String {
    problem.condition("Ready").message
}

/// Berth's own problems first, then failing calls, other failures, waits and warnings, each by age.
/// A known problem that repeats one of the model only lends it its reason.
pub fn combine(mut problems: Vec<Problem>, known: impl IntoIterator<Item = Problem>) -> Vec<Problem> {
    let mut by_object = HashMap::<Option<String>, Vec<usize>>::new();
    for (index, problem) in problems.iter().enumerate() {
        by_object.entry(problem.object.clone()).or_default().push(index);
    }
    let count_in_model = problems.len();
    let of_balancers = by_object.remove(&None).unwrap_or_default();
    for known in known {
        // A claim's problem may be its balancer's, and a pool's may be that of anything in it.
        let mut causes: Vec<_> = match known.object {
            Some(_) => by_object.get(&known.object).into_iter().flatten().chain(&of_balancers).copied().collect(),
            None => (0..count_in_model).collect(),
        };
        causes.retain(|&index| problems[index].is_repeated_by(&known));
        for &index in &causes {
            problems[index].reason = known.reason.clone();
        }
        if causes.is_empty() {
            problems.push(known);
        }
    }
    problems.sort_by_key(|it| (!it.is_berths_own(), !it.failing, it.warning, it.attempts == 0, it.since));
    problems
}

/// The operations that are not done, and rechecks that fail.
pub fn unfinished(balancer: &Balancer) -> impl Iterator<Item = Op> {
    let work = balancer.pending().into_iter();
    let work = work.filter(|work| work.every.is_none() || balancer.failure_of(&work.op).is_some());
    let mut ops: Vec<_> = work.map(|work| work.op).collect();
    // No decision waits for a routine inventory, but one that fails is shown.
    if balancer.failure.is_some() && balancer.can_be_listed() && !ops.contains(&Op::TakeInventory) {
        ops.insert(0, Op::TakeInventory);
    }
    ops.into_iter()
}

/// The unfinished operations whose last call failed or is still running.
pub fn with_failure(balancer: &Balancer) -> impl Iterator<Item = Op> {
    unfinished(balancer).filter(|op| balancer.failure_of(op).is_some())
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

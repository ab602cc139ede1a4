//! Pools, balancers, ports and backends at one moment.

use anyhow::{Result, bail};
use berth_actors::model::balancer::{self, Holder, HolderKey, Listener, Op, Retire, Standing};
use berth_actors::model::pool::PoolClaim;
use berth_actors::model::{self, Attributes, ListenerKey, World};
use serde::{Deserialize, Serialize};

use super::{Point, Question, Reader, Unanswerable};
use crate::history::time::{Moment, Time};

/// A brief answer lists no more waiting claims and failures than this.
const MAX_BRIEF_PROBLEMS: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    pub at: Moment,
    pub pool: Option<String>,
    pub balancer: Option<String>,
    /// Leaves out ports and backends.
    pub brief: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub at: Point,
    pub pools: Vec<Pool>,
    pub balancers: Vec<Balancer>,
    /// Failing operations first, then the oldest.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub balancers: usize,
    /// With those that it may still create.
    pub max_balancers: usize,
    pub listeners: usize,
    pub max_listeners: usize,
    pub claims: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Balancer {
    pub name: String,
    pub pool: Option<String>,
    pub address: Option<String>,
    pub id: Attributes,
    pub state: String,
    pub listeners: usize,
    /// `None` if it stands alone.
    pub max_listeners: Option<u32>,
    pub backends: usize,
    pub failing: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
}

#[derive(Serialize, Deserialize)]
pub struct Port {
    pub balancer: String,
    pub address: Option<String>,
    /// `None` for the one listener of a balancer that stands alone.
    pub port: Option<u16>,
    pub listener: String,
    pub state: String,
    pub owner: Option<String>,
    pub uid: Option<String>,
    pub backends: Vec<Backend>,
}

#[derive(Serialize, Deserialize)]
pub struct Backend {
    pub target: String,
    pub address: Option<String>,
    pub claim: String,
    pub state: String,
}

/// A claim that waits, or an operation that is not done.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub object: Option<String>,
    pub balancer: Option<String>,
    pub waits_for: String,
    pub failing: bool,
    /// The driver's last answer.
    pub message: Option<String>,
    pub attempts: u32,
    pub since: Option<Time>,
}

impl Question for State {
    const NAME: &str = "state";
    type Answer = Report;

    fn answer(&self, reader: &Reader) -> Result<Report> {
        let world = reader.world(self.at)?;
        let fits = |filter: &Option<String>, name: Option<&str>| filter.is_none() || filter.as_deref() == name;
        let pools = world.pools.values().filter(|pool| self.balancer.is_none() && fits(&self.pool, Some(&pool.name)));
        let balancers = world.balancers.values();
        let balancers =
            balancers.filter(|b| fits(&self.balancer, Some(&b.name)) && fits(&self.pool, b.spec.pool.as_deref()));

        let claims = pools.clone().flat_map(|pool| pool.claims.values());
        let mut problems: Vec<_> = claims.filter_map(|claim| Problem::of_claim(claim, &world)).collect();
        for balancer in balancers.clone() {
            problems.extend(troubled(balancer).map(|op| Problem::of_op(balancer, &op)));
        }
        problems.sort_by_key(|problem| (!problem.failing, problem.since));
        let problem_count = problems.len();
        problems.truncate(if self.brief { MAX_BRIEF_PROBLEMS } else { problem_count });

        let pools: Vec<_> = pools.map(|pool| Pool::of(pool, &world)).collect();
        let balancers: Vec<_> = balancers.map(|balancer| Balancer::of(balancer, self.brief)).collect();
        if let Some(name) = self.balancer.as_ref().or(self.pool.as_ref()).filter(|_| pools.len() + balancers.len() == 0)
        {
            let kind = if self.balancer.is_some() { "balancer" } else { "pool" };
            bail!(Unanswerable(format!("there is no {kind} {name} at record {}", world.seq)));
        }
        let notes = Vec::from_iter(reader.loss_after(world.seq)?);
        Ok(Report { at: Point::of(&world), pools, balancers, problems, problem_count, notes })
    }
}

impl Pool {
    fn of(pool: &model::Pool, world: &World) -> Self {
        let members = pool.members.keys().filter_map(|name| world.balancers.get(name));
        let max_balancers =
            pool.members.len().max(pool.spec.existing.len() + pool.spec.create_max.unwrap_or(0) as usize);
        Self {
            name: pool.name.to_string(),
            balancers: pool.members.len(),
            max_balancers,
            listeners: members.map(|balancer| balancer.sockets().len()).sum(),
            max_listeners: max_balancers.saturating_mul(pool.spec.rules.max_listeners as usize),
            claims: pool.claims.len(),
        }
    }
}

impl Balancer {
    fn of(balancer: &model::Balancer, brief: bool) -> Self {
        let is_failing = |op: &Op| balancer.trouble_of(op).is_some_and(|trouble| !trouble.running);
        Self {
            name: balancer.name.to_string(),
            pool: balancer.spec.pool.as_deref().map(str::to_owned),
            address: balancer.address.clone(),
            id: balancer.handle.as_deref().cloned().unwrap_or_default(),
            state: balancer_state(balancer).into(),
            listeners: balancer.sockets().len(),
            max_listeners: balancer.spec.pool.as_ref().map(|_| balancer.spec.rules.max_listeners),
            backends: balancer.listeners.values().map(|listener| listener.holders.len()).sum(),
            failing: troubled(balancer).filter(is_failing).count(),
            ports: if brief { Vec::new() } else { Port::all(balancer) },
        }
    }
}

impl Port {
    fn unheld(balancer: &model::Balancer, key: &ListenerKey, state: &str) -> Self {
        Self {
            balancer: balancer.name.to_string(),
            address: balancer.address.clone(),
            port: (!key.is_implicit()).then_some(key.port),
            listener: if key.is_implicit() { "all".into() } else { key.to_string() },
            state: state.into(),
            owner: None,
            uid: None,
            backends: Vec::new(),
        }
    }

    pub fn held(balancer: &model::Balancer, key: &ListenerKey, listener: &Listener) -> Self {
        let (owner, port) = (&listener.grant.owner, Self::unheld(balancer, key, listener_state(listener)));
        Self {
            owner: Some(owner.claim.to_string()),
            uid: Some(owner.uid.clone()),
            backends: backends(listener),
            ..port
        }
    }

    fn all(balancer: &model::Balancer) -> Vec<Self> {
        let held = balancer.listeners.iter().map(|(key, listener)| Self::held(balancer, key, listener));
        let cooling = (balancer.cooling.iter())
            .map(|(key, port)| Self { owner: Some(port.claim.to_string()), ..Self::unheld(balancer, key, "cooling") });
        let foreign = balancer.foreign.iter().map(|(key, orphan)| Self::unheld(balancer, key, foreign_state(*orphan)));
        let mut ports: Vec<_> = held.chain(cooling).chain(foreign).collect();
        ports.sort_by_key(|port| port.port);
        ports
    }
}

impl Problem {
    pub fn of_claim(claim: &PoolClaim, world: &World) -> Option<Self> {
        let object = &claim.asked.owner.claim;
        let balancer = claim.seat.as_ref().map(|seat| &seat.balancer);
        let tenancy = balancer.and_then(|name| world.balancers.get(name)?.tenancies.get(object));
        let reason = claim.waiting.as_ref().or(match tenancy.map(|tenancy| &tenancy.standing) {
            Some(Standing::Waiting { reason, .. } | Standing::Refused(reason)) => Some(reason),
            _ => None,
        })?;
        Some(Self {
            object: Some(object.to_string()),
            balancer: balancer.map(|name| name.to_string()),
            waits_for: format!("its ports: {reason}"),
            failing: false,
            message: None,
            attempts: 0,
            since: None,
        })
    }

    pub fn of_op(balancer: &model::Balancer, op: &Op) -> Self {
        let owner = || Some(&balancer.listeners.get(op.listener()?)?.grant.owner.claim);
        let trouble = balancer.trouble_of(op);
        Self {
            object: op.holder().map(|holder| &holder.claim).or_else(owner).map(|claim| claim.to_string()),
            balancer: Some(balancer.name.to_string()),
            waits_for: op.to_string(),
            failing: trouble.is_some_and(|trouble| !trouble.running),
            message: trouble.map(|trouble| trouble.message.clone()),
            attempts: trouble.map_or(0, |trouble| trouble.attempts),
            since: trouble.map(|trouble| Time(trouble.since)),
        }
    }
}

/// The operations that are not done, and rechecks that fail.
pub fn unfinished(balancer: &model::Balancer) -> impl Iterator<Item = Op> {
    // Asking for surveys shows one that fails, however often the driver really wants them.
    let work = balancer.pending(Some(0)).into_iter();
    work.filter(|work| work.every.is_none() || balancer.trouble_of(&work.op).is_some()).map(|work| work.op)
}

fn troubled(balancer: &model::Balancer) -> impl Iterator<Item = Op> {
    unfinished(balancer).filter(|op| balancer.trouble_of(op).is_some())
}

pub fn balancer_state(balancer: &model::Balancer) -> &'static str {
    match balancer.spec.retire {
        _ if balancer.gone => "gone",
        Some(Retire::Delete) => "deleting",
        Some(Retire::Retain) => "leaving",
        None if balancer.handle.is_none() => "creating",
        None if balancer.orders.drain => "draining",
        None if !balancer.is_schedulable() => "cordoned",
        None => "ready",
    }
}

pub fn listener_state(listener: &Listener) -> &'static str {
    match &*listener.grant {
        balancer::Grant { released: Some(_), .. } => "releasing",
        balancer::Grant { handle: None, .. } => "granted",
        balancer::Grant { outdated: true, .. } => "updating",
        _ => "serving",
    }
}

pub fn foreign_state(is_orphan: bool) -> &'static str {
    if is_orphan { "orphan" } else { "foreign" }
}

pub fn backend_state(listener: &Listener, key: &HolderKey, holder: &Holder) -> &'static str {
    match holder.registered {
        _ if listener.leaving.contains_key(key) => "leaving",
        true => "registered",
        false => "joining",
    }
}

pub fn backends(listener: &Listener) -> Vec<Backend> {
    let backend = |(key, holder): (&HolderKey, &std::sync::Arc<Holder>)| Backend {
        target: key.target.to_string(),
        address: holder.address.as_deref().map(str::to_owned),
        claim: key.claim.to_string(),
        state: backend_state(listener, key, holder).into(),
    };
    listener.holders.iter().chain(&listener.leaving).map(backend).collect()
}

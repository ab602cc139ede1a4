//! Pools, balancers, ports and backends at one moment.

use std::borrow::Cow;

use anyhow::{Result, bail};
use berth_actors::model::balancer::{self, BackendKey, Backends, Op, Retire};
use berth_actors::model::{self, Attributes, ListenerKey, World};
use serde::{Deserialize, Serialize};

use super::problem::{MAX_PROBLEMS, Problem, combine, with_failure};
use super::served::Served;
use super::{Point, Question, Reader, Unanswerable};
use crate::history::Usage;
use crate::history::time::Moment;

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
    pub listeners: u32,
    /// The capacity that the pool's status shows.
    pub max_listeners: u64,
    pub claims: usize,
    /// Released ports that only their last owner may have.
    #[serde(default)]
    pub cooling: u32,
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
    pub pool: Option<String>,
    pub address: Option<String>,
    /// `None` for the one listener of a balancer that stands alone.
    pub port: Option<u16>,
    pub listener: String,
    /// The number that the port has on its Service or pod.
    pub owner_port: Option<u16>,
    pub state: String,
    pub owner: Option<String>,
    pub uid: Option<String>,
    /// The Service or pod that a hand-written claim points at.
    pub target: Option<String>,
    /// The driver's answer, while a call for the listener, its balancer or one of its backends fails.
    pub failure: Option<String>,
    pub backends: BackendList,
}

/// A state can have very many, so each is put into words only when it is written.
#[derive(Deserialize)]
#[serde(from = "Vec<Backend>")]
pub enum BackendList {
    Recorded(Backends),
    Read(Vec<Backend>),
}

impl From<Vec<Backend>> for BackendList {
    fn from(read: Vec<Backend>) -> Self {
        Self::Read(read)
    }
}

impl BackendList {
    pub fn shown(&self) -> Cow<'_, [Backend]> {
        match self {
            Self::Recorded(all) => backends(all).into(),
            Self::Read(read) => read.into(),
        }
    }
}

impl Serialize for BackendList {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.shown().serialize(serializer)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Backend {
    pub target: String,
    pub address: Option<String>,
    pub claim: String,
    /// The route that leads to it, behind a Gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    pub state: String,
    /// The driver's answer, while a call for it fails.
    pub failure: Option<String>,
}

impl Question for State {
    const NAME: &str = "state";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Report;

    fn answer(&self, reader: &Reader) -> Result<Report> {
        let world = reader.world(self.at)?;
        let fits = |filter: &Option<String>, name: Option<&str>| filter.is_none() || filter.as_deref() == name;
        let pools = world.pools.values().filter(|pool| self.balancer.is_none() && fits(&self.pool, Some(&pool.name)));
        let balancers = world.balancers.values();
        let balancers = balancers
            .filter(|b| fits(&self.balancer, Some(&b.name)) && fits(&self.pool, b.spec.pool().map(|pool| &**pool)));

        let mut problems = combine(Problem::all_in_model(&world), reader.known_problems(self.at, &world)?);
        problems.retain(|p| fits(&self.balancer, p.balancer.as_deref()) && fits(&self.pool, p.pool.as_deref()));
        let problem_count = problems.len();
        if self.brief {
            problems.truncate(MAX_PROBLEMS);
        }

        let pools = Pool::all(pools.map(|pool| &**pool), &world, reader)?;
        let balancers: Vec<_> = balancers.map(|balancer| Balancer::of(balancer, self.brief)).collect();
        if pools.is_empty()
            && balancers.is_empty()
            && let Some(name) = self.balancer.as_ref().or(self.pool.as_ref())
        {
            let kind = if self.balancer.is_some() { "balancer" } else { "pool" };
            let whose = if reader.team.is_some() { " that this token's namespaces use" } else { "" };
            bail!(Unanswerable(format!("there is no {kind} {name}{whose} at record {}", world.seq)));
        }
        let notes = reader.caveats(world.seq)?;
        Ok(Report { at: Point::of(&world), pools, balancers, problems, problem_count, notes })
    }
}

impl Pool {
    /// A team's figures are its own use, and the room that is left for anyone.
    pub fn all<'a>(pools: impl Iterator<Item = &'a model::Pool>, world: &World, reader: &Reader) -> Result<Vec<Self>> {
        let whole = reader
            .team
            .as_ref()
            .map(|_| reader.for_everyone().focused(|_, _| false).world(Moment::Record(world.seq)))
            .transpose()?;
        let show = |pool: &model::Pool| {
            let own = usage(pool, world);
            let of_all = whole.as_ref().and_then(|whole| Some(usage(whole.pools.get(&pool.name)?, whole)));
            let of_all = of_all.as_ref().unwrap_or(&own);
            Self {
                name: pool.name.to_string(),
                balancers: pool.balancers.len(),
                max_balancers: pool.balancers.len() + of_all.creatable as usize,
                listeners: own.used,
                max_listeners: u64::from(own.used) + of_all.capacity - u64::from(of_all.used),
                claims: pool.claims.len(),
                cooling: own.cooling,
            }
        };
        Ok(pools.map(show).collect())
    }
}

fn usage(pool: &model::Pool, world: &World) -> Usage {
    let balancers = pool.balancers.keys().filter_map(|name| world.balancers.get(name));
    Usage::of(pool, balancers.map(|balancer| &**balancer))
}

impl Balancer {
    pub fn of(balancer: &model::Balancer, brief: bool) -> Self {
        let is_failing = |op: &Op| balancer.failure_of(op).is_some_and(|failure| !failure.is_running());
        Self {
            name: balancer.name.to_string(),
            pool: balancer.spec.pool().map(ToString::to_string),
            address: balancer.address.clone(),
            id: balancer.handle.as_deref().cloned().unwrap_or_default(),
            state: balancer_state(balancer).into(),
            listeners: balancer.sockets().len() + usize::from(balancer.standalone.is_some()),
            max_listeners: balancer.spec.is_pooled().then_some(balancer.spec.rules.max_listeners),
            backends: balancer.all_backends().map(|(_, backends)| backends.wanted.len()).sum(),
            failing: with_failure(balancer).filter(is_failing).count(),
            ports: if brief { Vec::new() } else { Port::all(balancer) },
        }
    }
}

impl Port {
    fn unheld(balancer: &model::Balancer, key: Option<&ListenerKey>, state: &str) -> Self {
        Self {
            balancer: balancer.name.to_string(),
            pool: balancer.spec.pool().map(ToString::to_string),
            address: balancer.address.clone(),
            owner_port: None,
            port: key.map(|key| key.port),
            listener: key.map_or("all".into(), ListenerKey::to_string),
            state: state.into(),
            owner: None,
            uid: None,
            target: None,
            failure: None,
            backends: Vec::new().into(),
        }
    }

    pub fn held(served: &Served) -> Self {
        let owner = &served.owner;
        Self {
            owner: Some(owner.claim.to_string()),
            uid: Some(owner.uid.clone()),
            target: owner.target.as_ref().map(ToString::to_string),
            owner_port: served.key.and_then(|key| Some(served.balancer.listeners.get(key)?.grant.desired.wanted.port)),
            failure: failure(served),
            backends: BackendList::Recorded(served.backends.clone()),
            ..Self::unheld(served.balancer, served.key, served.state)
        }
    }

    fn all(balancer: &model::Balancer) -> Vec<Self> {
        let held = Served::all(balancer).map(|served| Self::held(&served));
        let cooling = (balancer.cooling.iter()).map(|(key, port)| Self {
            owner: Some(port.claim.to_string()),
            ..Self::unheld(balancer, Some(key), "cooling")
        });
        let foreign =
            balancer.foreign.iter().map(|(key, orphan)| Self::unheld(balancer, Some(key), foreign_state(*orphan)));
        let mut ports: Vec<_> = held.chain(cooling).chain(foreign).collect();
        ports.sort_by_key(|port| port.port);
        ports
    }
}

fn failure(served: &Served) -> Option<String> {
    let of_backends = served.backends.all().filter_map(|(_, backend)| backend.failure.as_deref());
    let mut failures = served.failure.into_iter().chain(of_backends).chain(&served.balancer.failure);
    failures.find(|failure| !failure.is_running()).map(|failure| failure.message.clone())
}

pub fn balancer_state(balancer: &model::Balancer) -> &'static str {
    match balancer.spec.retire {
        _ if balancer.gone => "gone",
        Some(Retire::Delete) => "deleting",
        Some(Retire::Retain) => "leaving",
        None if balancer.handle.is_none() => "creating",
        None if balancer.controls.drain => "draining",
        None if !balancer.is_schedulable() => "cordoned",
        None => "ready",
    }
}

pub fn foreign_state(is_orphan: bool) -> &'static str {
    if is_orphan { "orphan" } else { "foreign" }
}

pub fn backend_state(all: &Backends, key: &BackendKey, backend: &balancer::Backend) -> &'static str {
    if all.leaving.contains_key(key) {
        "leaving"
    } else if backend.registered {
        "registered"
    } else {
        "joining"
    }
}

pub fn backends(all: &Backends) -> Vec<Backend> {
    let shown = all.all().map(|(key, backend)| Backend {
        target: key.target.to_string(),
        address: backend.address.as_deref().map(str::to_owned),
        claim: key.claim.to_string(),
        route: backend.spec.route.as_ref().map(ToString::to_string),
        state: backend_state(all, key, backend).into(),
        failure: backend
            .failure
            .as_ref()
            .filter(|failure| !failure.is_running())
            .map(|failure| failure.message.clone()),
    });
    shown.collect()
}

//! How an object came to be as it is, and what it waits for.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_actors::model::balancer::Op;
use berth_actors::model::{Balancer, ListenerKey};
use serde::{Deserialize, Serialize};

use super::history::Line;
use super::problem::{MAX_PROBLEMS, Problem, combine, unfinished};
use super::served::Served;
use super::state::Port;
use super::story::chain;
use super::subject::Subject;
use super::{Point, Question, Reader};
use crate::history::time::Moment;

const MAX_PORTS: usize = 1000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Why {
    pub object: String,
    #[serde(default)]
    pub at: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub object: String,
    pub at: Point,
    /// It has records, but Berth no longer holds anything for it.
    #[serde(default)]
    pub gone: bool,
    /// The listeners that it holds or stands behind.
    pub ports: Vec<Port>,
    #[serde(default)]
    pub port_count: usize,
    pub waits: Vec<Problem>,
    #[serde(default)]
    pub wait_count: usize,
    pub chain: Vec<Line>,
    /// How many of its records are not in `chain`.
    pub omitted: usize,
    pub complete_from: Option<Point>,
    /// Whether a controller is there to retry.
    pub running: bool,
    /// Why the answer may not be true.
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Question for Why {
    const NAME: &str = "why";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Explanation;

    fn answer(&self, reader: &Reader) -> Result<Explanation> {
        let subject = Subject::find(&self.object, reader)?;
        let focus = subject.clone();
        let world = reader.focused(move |_, claim| focus.may_concern_backends_of(claim)).world(self.at)?;
        let mut ports = Vec::new();
        let mut waits = Vec::new();
        for pool in world.pools.values() {
            let claims =
                pool.claims.values().filter(|c| subject.is_pool(&pool.name) || subject.is_owner(&c.request.owner));
            waits.extend(claims.filter_map(|claim| Problem::of_claim(pool, claim, &world)));
        }
        for balancer in world.balancers.values() {
            let (listeners, operations) = share_of(&subject, balancer);
            ports.extend(listeners.values().map(Port::held));
            waits.extend(operations.iter().map(|op| Problem::of_op(balancer, op, reader.view(self.at))));
            if balancer.controls.drain && subject.is_balancer(&balancer.name) {
                waits.extend(Problem::of_drain(balancer, &world));
            }
        }
        let concerns = |problem: &Problem| subject.has(problem) || problem.is_berths_own();
        let mut waits = combine(waits, reader.known_problems(self.at, &world)?.into_iter().filter(concerns));

        let (chain, omitted) = chain(reader, &subject, world.seq)?;
        let is_present = waits.iter().any(|wait| !wait.is_berths_own()) || subject.is_in(&world);
        if chain.is_empty() && !is_present {
            subject.must_be_known(reader)?;
        }
        let wait_count = waits.len();
        let port_count = ports.len();
        waits.truncate(MAX_PROBLEMS);
        ports.truncate(MAX_PORTS);
        Ok(Explanation {
            object: subject.to_string(),
            at: Point::of(&world),
            gone: !is_present && !chain.is_empty(),
            ports,
            port_count,
            waits,
            wait_count,
            chain,
            omitted,
            complete_from: reader.cut()?,
            running: reader.live.is_some(),
            notes: reader.caveats(world.seq)?,
        })
    }
}

type Listeners<'a> = BTreeMap<Option<&'a ListenerKey>, Served<'a>>;

/// The listeners that the subject holds or stands behind, and the unfinished operations that concern it.
fn share_of<'a>(subject: &Subject, balancer: &'a Balancer) -> (Listeners<'a>, Vec<Op>) {
    let is_whole = subject.is_balancer(&balancer.name);
    let is_in_pool = balancer.spec.pool().is_some_and(|pool| subject.is_pool(pool));
    let has_reservation =
        balancer.reservations.values().any(|reservation| subject.is_owner(&reservation.request.owner));
    let owns = |served: &Served| is_whole || subject.is_owner(&served.owner) || subject.is_route_on(served.backends);
    let is_behind = |served: &Served| served.backends.all().any(|(key, _)| subject.is_backend(key));
    let own = Served::all(balancer).filter(|served| owns(served) || is_behind(served));
    let own: Listeners = own.map(|served| (served.key, served)).collect();
    if own.is_empty() && !(is_whole || is_in_pool || has_reservation) {
        return (own, Vec::new());
    }
    let concerns = |op: &Op| match own.get(&op.listener()) {
        _ if op.is_about_balancer() => true,
        None => is_in_pool,
        Some(served) => owns(served) || op.backend().is_none_or(|backend| subject.is_backend(backend)),
    };
    let operations = unfinished(balancer).filter(concerns).collect();
    (own, operations)
}

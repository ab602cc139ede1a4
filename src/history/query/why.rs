//! How an object came to be as it is, and what it waits for.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use berth_actors::model::balancer::Op;
use berth_actors::model::{Balancer, BalancerEvent, Event, ListenerKey, Name, PoolEvent, Seq, tag};
use berth_actors::replay;
use berth_store::Record;
use serde::{Deserialize, Serialize};

use super::history::Line;
use super::problem::{MAX_PROBLEMS, Problem, combine, unfinished};
use super::served::Served;
use super::state::Port;
use super::subject::Subject;
use super::{Point, Question, Reader};
use crate::history::time::Moment;

/// Kept apart, so that backend churn cannot push out the decision about the port.
const MAX_PORT_RECORDS: usize = 100;
const MAX_BACKEND_RECORDS: usize = 30;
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
}

impl Question for Why {
    const NAME: &str = "why";
    type Answer = Explanation;

    fn answer(&self, reader: &Reader) -> Result<Explanation> {
        let subject = Subject::parse(&self.object)?;
        let world = reader.world(self.at)?;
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
        }
        let concerns = |problem: &Problem| subject.has(problem) || problem.is_berths_own();
        let mut waits = combine(waits, reader.live_problems(self.at).into_iter().filter(concerns));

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

/// The subject's last reservation.
struct Placed {
    balancer: Name,
    /// The record that led to it.
    from: Seq,
    /// The record in which a listener first served it there.
    served: Option<Seq>,
}

/// The subject's newest records up to `last`, and how many were left out.
fn chain(reader: &Reader, subject: &Subject, last: Seq) -> Result<(Vec<Line>, usize)> {
    let mut of_ports = VecDeque::new();
    let mut of_backends = VecDeque::new();
    let mut total = 0;
    let mut placed: Option<Placed> = None;
    reader.scan(1..=last, &[subject.tag()], |record| {
        let event = replay::decode(record)?.event;
        match &event {
            Event::Pool(_, PoolEvent::Reserved { balancer, .. }) => {
                let from = record.cause.unwrap_or(record.seq);
                placed = Some(Placed { balancer: balancer.clone(), from, served: None });
            }
            Event::Balancer(_, BalancerEvent::ListenerCreated { .. } | BalancerEvent::ListenerAdopted { .. }) => {
                if let Some(placed) = &mut placed {
                    placed.served.get_or_insert(record.seq);
                }
            }
            _ => {}
        }
        match event {
            Event::Balancer(_, event) if event.is_about_backends() => {
                keep(&mut of_backends, record, MAX_BACKEND_RECORDS)
            }
            _ => keep(&mut of_ports, record, MAX_PORT_RECORDS),
        }
        total += 1;
        Ok(true)
    })?;
    let omitted = total - of_ports.len() - of_backends.len();
    let of_balancer = match (subject, placed) {
        (Subject::Object(_), Some(placed)) => making_of_balancer(reader, &placed, last)?,
        _ => VecDeque::new(),
    };
    let mut lines: Vec<_> = of_ports.iter().chain(&of_backends).chain(&of_balancer).map(Line::of).collect();
    lines.sort_by_key(|line| line.seq);
    Ok((lines, omitted))
}

/// The making of the balancer that a claim waited for is part of its story, but does not carry its name.
fn making_of_balancer(reader: &Reader, placed: &Placed, last: Seq) -> Result<VecDeque<Record>> {
    let mut records = VecDeque::new();
    reader.scan(placed.from..=placed.served.unwrap_or(last), &[tag::balancer(&placed.balancer)], |record| {
        if matches!(
            replay::decode(record)?.event,
            Event::Pool(_, PoolEvent::Added { .. })
                | Event::Balancer(_, BalancerEvent::Created { .. } | BalancerEvent::DriverFailed { claim: None, .. })
        ) {
            keep(&mut records, record, MAX_BACKEND_RECORDS);
        }
        Ok(true)
    })?;
    Ok(records)
}

fn keep(newest: &mut VecDeque<Record>, record: &Record, limit: usize) {
    if newest.len() == limit {
        newest.pop_front();
    }
    newest.push_back(record.clone());
}

//! How an object came to be as it is, and what it waits for.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use berth_actors::model::balancer::{Listener, Op};
use berth_actors::model::{Balancer, BalancerEvent, Event, Name, PoolEvent, Seq, tag};
use berth_actors::replay;
use berth_store::Record;
use serde::{Deserialize, Serialize};

use super::history::Line;
use super::state::{Port, Problem, unfinished};
use super::subject::Subject;
use super::{Point, Question, Reader};
use crate::history::time::{Moment, Time};

/// Kept apart, so that backend churn cannot push out the decision about the port.
const MAX_PORT_RECORDS: usize = 100;
const MAX_BACKEND_RECORDS: usize = 30;
const MAX_ROWS: usize = 200;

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
    /// The listeners that it holds or stands behind.
    pub ports: Vec<Port>,
    pub waits: Vec<Wait>,
    pub chain: Vec<Line>,
    /// How many of its records are not in `chain`.
    pub omitted: usize,
    pub complete_from: Option<Point>,
    /// Whether a controller is there to retry.
    pub running: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Wait {
    #[serde(flatten)]
    pub problem: Problem,
    /// Only a running controller knows it, and only between two attempts.
    pub next_retry: Option<Time>,
}

impl Question for Why {
    const NAME: &str = "why";
    type Answer = Explanation;

    fn answer(&self, reader: &Reader) -> Result<Explanation> {
        let (subject, world) = (Subject::parse(&self.object)?, reader.world(self.at)?);
        let (mut ports, mut waits) = (Vec::new(), Vec::new());
        for pool in world.pools.values() {
            let claims =
                pool.claims.values().filter(|c| subject.is_pool(&pool.name) || subject.is_owner(&c.asked.owner));
            let problems = claims.filter_map(|claim| Problem::of_claim(claim, &world));
            waits.extend(problems.map(|problem| Wait { problem, next_retry: None }));
        }
        for balancer in world.balancers.values() {
            let is_whole = subject.is_balancer(&balancer.name);
            let is_in_pool = balancer.spec.pool.as_ref().is_some_and(|pool| subject.is_pool(pool));
            let owns = |listener: &Listener| is_whole || subject.is_owner(&listener.grant.owner);
            let is_behind =
                |held: &Listener| held.holders.keys().chain(held.leaving.keys()).any(|key| subject.is_holder(key));
            let own: BTreeMap<_, _> =
                balancer.listeners.iter().filter(|(_, held)| owns(held) || is_behind(held)).collect();
            let is_tenant = balancer.tenancies.values().any(|tenancy| subject.is_owner(&tenancy.request.owner));
            if own.is_empty() && !(is_whole || is_in_pool || is_tenant) {
                continue;
            }
            let concerns = |op: &Op| match op.listener().map(|key| own.get(key)) {
                None => true,
                Some(None) => is_in_pool,
                Some(Some(held)) => owns(held) || op.holder().is_none_or(|holder| subject.is_holder(holder)),
            };
            let view = reader.live.as_ref().filter(|_| self.at == Moment::Now).map(|live| &*live.view);
            waits.extend(unfinished(balancer).filter(concerns).map(|op| Wait::of(balancer, &op, view)));
            ports.extend(own.iter().map(|(key, listener)| Port::held(balancer, key, listener)));
        }
        waits.sort_by_key(|wait| !wait.problem.failing);
        waits.truncate(MAX_ROWS);
        ports.truncate(MAX_ROWS);

        let (chain, omitted) = chain(reader, &subject, world.seq)?;
        if chain.is_empty() {
            subject.must_be_known(reader)?;
        }
        let (object, at, running) = (subject.to_string(), Point::of(&world), reader.live.is_some());
        Ok(Explanation { object, at, ports, waits, chain, omitted, complete_from: reader.cut()?, running })
    }
}

impl Wait {
    fn of(balancer: &Balancer, op: &Op, view: Option<&berth_actors::runtime::View>) -> Self {
        let (mut problem, retry) = (Problem::of_op(balancer, op), view.and_then(|view| view.retry(&balancer.name, op)));
        // The log counts a repeating failure ever more rarely.
        problem.attempts = problem.attempts.max(retry.as_ref().map_or(0, |retry| retry.attempts));
        Self { problem, next_retry: retry.map(|retry| Time(retry.at)) }
    }
}

/// The subject's newest records up to `last`, and how many were left out.
fn chain(reader: &Reader, subject: &Subject, last: Seq) -> Result<(Vec<Line>, usize)> {
    let (mut of_ports, mut of_backends, mut total) = (VecDeque::new(), VecDeque::new(), 0);
    // Where and when it was last placed, and when a listener first served it there.
    let mut placed: Option<(Name, Seq, Option<Seq>)> = None;
    reader.scan(1..=last, &[subject.tag()], |record| {
        let event = replay::decode(record)?.event;
        match (&event, &mut placed) {
            (Event::Pool(_, PoolEvent::Reserved { balancer, .. }), _) => {
                placed = Some((balancer.clone(), record.cause.unwrap_or(record.seq), None));
            }
            (
                Event::Balancer(_, BalancerEvent::ListenerCreated { .. } | BalancerEvent::ListenerAdopted { .. }),
                Some((_, _, served @ None)),
            ) => {
                *served = Some(record.seq);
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

    // The making of the balancer that it waited for is part of its story, but does not carry its name.
    let mut of_balancer = VecDeque::new();
    if let (Subject::Object(_), Some((name, from, served))) = (subject, placed) {
        reader.scan(from..=served.unwrap_or(last), &[tag::balancer(&name)], |record| {
            if matches!(
                replay::decode(record)?.event,
                Event::Pool(_, PoolEvent::Added { .. })
                    | Event::Balancer(_, BalancerEvent::Created { .. } | BalancerEvent::Setback { claim: None, .. })
            ) {
                keep(&mut of_balancer, record, MAX_BACKEND_RECORDS);
            }
            Ok(true)
        })?;
    }
    let mut lines: Vec<_> = of_ports.iter().chain(&of_backends).chain(&of_balancer).map(Line::of).collect();
    lines.sort_by_key(|line| line.seq);
    Ok((lines, omitted))
}

fn keep(newest: &mut VecDeque<Record>, record: &Record, limit: usize) {
    if newest.len() == limit {
        newest.pop_front();
    }
    newest.push_back(record.clone());
}

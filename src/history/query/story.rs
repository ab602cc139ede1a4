//! The records that tell how an object came to be as it is.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use berth_actors::model::balancer::TenureEnd;
use berth_actors::model::{BalancerEvent, Event, Name, PoolEvent, Seq, tag};
use berth_actors::replay;
use berth_store::Record;

use super::Reader;
use super::history::Line;
use super::subject::Subject;

/// Kept apart, so that backend churn or a flapping problem cannot push out the decision about the port.
const MAX_PORT_RECORDS: usize = 100;
const MAX_BACKEND_RECORDS: usize = 30;
const MAX_PROBLEM_RECORDS: usize = 20;
const MAX_INTERRUPTIONS: usize = 10;
/// Enough for a claim on four pools that moves once.
const MAX_PLACEMENTS: usize = 8;

/// One of the subject's reservations.
struct Placed {
    balancer: Name,
    /// The record that led to it.
    from: Seq,
    /// The record in which a listener first served it there, or in which it left.
    served: Option<Seq>,
}

/// The subject's newest records up to `last`, and how many were left out.
pub fn chain(reader: &Reader, subject: &Subject, last: Seq) -> Result<(Vec<Line>, usize)> {
    let [mut of_ports, mut of_backends, mut of_problems] = <[VecDeque<Record>; 3]>::default();
    let mut total = 0;
    let mut placements = VecDeque::new();
    reader.scan(1..=last, &[subject.tag()], |record| {
        let event = replay::decode(record)?.event;
        follow_placements(&mut placements, record, &event);
        match event {
            _ if event.is_about_backends() => keep(&mut of_backends, record, MAX_BACKEND_RECORDS),
            Event::System(_) if record.tags.iter().any(|it| it == tag::PROBLEM) => {
                keep(&mut of_problems, record, MAX_PROBLEM_RECORDS);
            }
            _ => keep(&mut of_ports, record, MAX_PORT_RECORDS),
        }
        total += 1;
        Ok(true)
    })?;
    let mut records: Vec<_> = of_ports.into_iter().chain(of_backends).chain(of_problems).collect();
    let omitted = total - records.len();

    // These are part of its story, but do not carry its name.
    records.extend(outside_causes(reader, &records)?);
    if let Subject::Object(_) = subject {
        for placed in &placements {
            records.extend(making_of_balancer(reader, placed, last)?);
        }
    }
    if let Some(first) = records.iter().map(|record| record.seq).min() {
        records.extend(reader.newest(first..=last, &[tag::INTERRUPTION.into()], MAX_INTERRUPTIONS, |_| true)?);
    }
    records.sort_by_key(|record| record.seq);
    records.dedup_by_key(|record| record.seq);
    Ok((records.iter().map(Line::of).collect(), omitted))
}

fn follow_placements(placements: &mut VecDeque<Placed>, record: &Record, event: &Event) {
    match event {
        Event::Pool(_, PoolEvent::Reserved { balancer, .. }) => {
            if placements.len() == MAX_PLACEMENTS {
                placements.pop_front();
            }
            let from = record.cause.unwrap_or(record.seq);
            placements.push_back(Placed { balancer: balancer.clone(), from, served: None });
        }
        Event::Balancer(name, event)
            if event.opens_listener()
                || matches!(event, BalancerEvent::ListenerAdopted { .. } | BalancerEvent::Released { .. }) =>
        {
            for placed in placements.iter_mut().filter(|placed| placed.balancer == *name) {
                placed.served.get_or_insert(record.seq);
            }
        }
        _ => {}
    }
}

/// The edits of a pool or a balancer that lie behind any of `records`.
fn outside_causes(reader: &Reader, records: &[Record]) -> Result<Vec<Record>> {
    let mut known: BTreeSet<_> = records.iter().map(|record| record.seq).collect();
    let mut causes = Vec::new();
    for record in records {
        let mut next = match replay::decode(record)?.event {
            Event::Pool(_, PoolEvent::MoveNeeded { .. })
            | Event::Balancer(
                _,
                BalancerEvent::TenureEnded { because: TenureEnd::AddressChanged, .. }
                | BalancerEvent::AccessChanged { .. }
                | BalancerEvent::ListenerRefused { .. },
            ) => record.cause,
            _ => None,
        };
        while let Some(seq) = next.filter(|seq| known.insert(*seq))
            && let Some(cause) = reader.first(seq..=seq, &[])?
        {
            // A balancer's settings come from its pool's.
            let is_passed_on =
                matches!(replay::decode(&cause)?.event, Event::Balancer(_, BalancerEvent::Configured { .. }));
            next = if is_passed_on { cause.cause } else { None };
            causes.push(cause);
        }
    }
    Ok(causes)
}

/// The making of the balancer that a claim waited for.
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

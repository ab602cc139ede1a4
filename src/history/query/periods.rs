//! The owners and allow-lists of one address and port, over a stretch of time.

use anyhow::{Result, bail};
use berth_actors::model::{Balancer, Event, ObjectRef, Seq};
use berth_actors::replay;
use serde::{Deserialize, Serialize};

use super::holder::Holder;
use super::tenure::Tenure;
use super::{Point, Reader, Unanswerable};
use crate::history::PortFilter;
use crate::history::time::{Moment, Time};

const MAX_PERIODS: usize = 5000;

/// A time in which neither the owner nor the allow-list changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub from: Time,
    /// `None` if it lasts beyond the time that was asked about.
    pub until: Option<Time>,
    pub owner: String,
    pub uid: String,
    pub target: Option<String>,
    pub balancer: String,
    pub listener: String,
    /// Who was allowed in. Empty for everyone, and `None` where only the tenure has been kept.
    pub source_ranges: Option<Vec<String>>,
}

impl Period {
    fn starting(from: Time, Holder { tenure, source_ranges, .. }: Holder) -> Self {
        let Tenure { owner, uid, target, balancer, listener, .. } = tenure;
        Self { from, until: None, owner, uid, target, balancer, listener, source_ranges }
    }

    fn goes_on_as(&self, later: &Self) -> bool {
        *later == Self { from: later.from, ..self.clone() }
    }
}

/// `tenures` are all that the endpoint has had. What limits the answer is added to `notes`.
pub fn between(
    reader: &Reader,
    endpoint: &PortFilter,
    tenures: &[(Tenure, Option<Seq>)],
    since: Option<Moment>,
    end: Point,
    notes: &mut Vec<String>,
) -> Result<Vec<Period>> {
    let start = match since {
        None => Point { seq: 0, time: Time(0) },
        Some(moment @ Moment::At(time)) => Point { seq: reader.past(moment)?, time },
        Some(moment) => Point::of(&reader.world(moment)?),
    };
    if start.seq > end.seq {
        bail!(Unanswerable("since is later than until".into()));
    }
    let mut periods = Vec::new();
    let mut complete_from = start;
    if let Some(cut) = reader.cut()?.filter(|cut| start.seq < cut.seq) {
        periods.extend(tenures.iter().filter_map(|(tenure, _)| clipped(tenure, start.time, cut.time.min(end.time))));
        notes.push(format!("before {}, allow-lists are not known, and the oldest owners may be missing", cut.time));
        complete_from = cut;
    }
    if complete_from.seq <= end.seq {
        // Those from the tenures end where complete history takes over.
        periods.iter_mut().for_each(|period| period.until = period.until.or(Some(complete_from.time)));
        // A port also changes through records that are nobody's, such as a balancer's new address.
        periods.extend(replayed(&reader.for_everyone(), endpoint, complete_from, end.seq, notes)?);
    }
    if let Some(team) = &reader.team {
        periods.retain(|period| ObjectRef::parse(&period.owner).is_some_and(|owner| team.owns(&owner)));
    }
    periods.retain(|period| period.until != Some(period.from));
    periods.sort_by_key(|period| period.from);
    if periods.len() > MAX_PERIODS {
        notes.push(format!("only the first {MAX_PERIODS} of {} rows are shown; ask for less time", periods.len()));
        periods.truncate(MAX_PERIODS);
    }
    Ok(periods)
}

fn clipped(tenure: &Tenure, start: Time, end: Time) -> Option<Period> {
    let overlaps = tenure.granted <= end && tenure.ended.is_none_or(|ended| ended > start);
    let period = Period::starting(tenure.granted.max(start), Holder::of_tenure(tenure.clone()));
    overlaps.then_some(Period { until: tenure.ended.filter(|ended| *ended <= end), ..period })
}

/// Steps through the balancers' records, and looks at the endpoint after each.
fn replayed(
    reader: &Reader,
    endpoint: &PortFilter,
    start: Point,
    last: Seq,
    notes: &mut Vec<String>,
) -> Result<Vec<Period>> {
    let mut world = reader.world(Moment::Record(start.seq))?;
    let periods_on = |balancer: &Balancer, time| {
        Holder::all_on(balancer, endpoint).into_iter().map(move |holder| Period::starting(time, holder))
    };
    let mut open: Vec<_> = world.balancers.values().flat_map(|balancer| periods_on(balancer, start.time)).collect();
    let mut closed = Vec::new();
    reader.scan(start.seq + 1..=last, &[], |record| {
        let time = Time(record.time);
        if record.skipped > 0 {
            notes.push(format!("records before {time} are lost, so changes just before then may be missing"));
        }
        let entry = replay::decode(record)?;
        let Event::Balancer(name, event) = &entry.event else { return Ok(true) };
        if event.is_about_backends() {
            return Ok(true);
        }
        world.apply(&entry.event, entry.meta);
        let mut now: Vec<_> = world.balancers.get(name).into_iter().flat_map(|it| periods_on(it, time)).collect();
        let has_ended = |period: &mut Period| *period.balancer == **name && !now.iter().any(|it| period.goes_on_as(it));
        closed.extend(open.extract_if(.., has_ended).map(|period| Period { until: Some(time), ..period }));
        now.retain(|new| !open.iter().any(|period| period.goes_on_as(new)));
        open.extend(now);
        Ok(true)
    })?;
    closed.extend(open);
    Ok(closed)
}

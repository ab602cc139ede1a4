//! Records, a page at a time.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use berth_actors::model::pool::MoveCause;
use berth_actors::model::{BalancerEvent, DecodeError, Entry, Event, PoolEvent, Seen, Seq, tag};
use berth_store::Record;
use serde::{Deserialize, Serialize};

use super::subject::Subject;
use super::tenure::Tenure;
use super::{Extent, Point, Question, Reader};
use crate::history::time::{Moment, Time};
use crate::history::{PortFilter, sentence};

pub const MAX_PAGE: usize = 5000;

/// A record, for people and programs.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub seq: Seq,
    pub time: Time,
    pub epoch: u64,
    pub kind: String,
    pub class: Option<String>,
    pub cause: Option<Seq>,
    pub pool: Option<String>,
    pub balancer: Option<String>,
    pub port: Option<u16>,
    /// If it is about several ports: all of them, `port` first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    pub objects: Vec<String>,
    /// The field manager behind a watch event.
    pub manager: Option<String>,
    pub message: String,
    /// How many records just before this one are lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenure: Option<Tenure>,
}

impl Line {
    /// A record that cannot be decoded still gets a line, so that it hides no others.
    pub fn of(record: &Record) -> Self {
        Self::showing(record, Entry::from_record(record))
    }

    /// Of a record about several ports, it shows only what `filter` asks about.
    fn on_port(record: &Record, filter: Option<&PortFilter>) -> Self {
        let mut decoded = Entry::from_record(record);
        if let (Ok(Entry { event: Event::Alike(_, alike), .. }), Some(filter)) = (&mut decoded, filter)
            && let Some(asked) = alike.clone().only(|event| is_on_socket(event, filter))
        {
            *alike = asked;
        }
        Self::showing(record, decoded)
    }

    fn showing(record: &Record, decoded: Result<Entry, DecodeError>) -> Self {
        let event = decoded.as_ref().ok().map(|entry| &entry.event);
        let tags = Entry::tags_of(record);
        let tagged = |prefix: String| tags.iter().find_map(|tag| tag.strip_prefix(&prefix)).map(str::to_owned);
        let is_object = |tag: &&String| tag.split_once('/').is_some_and(|(kind, _)| !kind.contains(':'));
        let mut objects: Vec<_> = tags.iter().filter(is_object).cloned().collect();
        objects.dedup();
        let listeners = event.into_iter().flat_map(Event::of_balancer).filter_map(BalancerEvent::listener);
        let ports: Vec<_> = listeners.map(|key| key.port).collect();
        Self {
            seq: record.seq,
            time: Time(record.time),
            epoch: record.epoch,
            kind: record.kind.clone(),
            class: decoded.as_ref().ok().map(|entry| <&str>::from(entry.class_in(record)).to_owned()),
            cause: record.cause,
            pool: tagged(tag::pool("")),
            balancer: tagged(tag::balancer("")),
            port: ports.first().copied(),
            ports: if ports.len() > 1 { ports } else { Vec::new() },
            objects,
            manager: event.and_then(seen).and_then(|seen| seen.manager.as_deref()).map(str::to_owned),
            message: decoded.as_ref().map_or_else(|error| format!("this record cannot be read: {error}"), sentence),
            // Among the records that outlive pruning, a gap is no loss.
            lost_before: Some(record.skipped).filter(|lost| *lost > 0 && !record.lasting),
            tenure: event.and_then(Tenure::ended_by),
        }
    }
}

fn seen(event: &Event) -> Option<&Seen> {
    use {BalancerEvent as B, PoolEvent as P};
    match event {
        Event::Pool(_, P::Configured { seen, .. } | P::Asked { seen, .. } | P::Withdrawn { seen, .. })
        | Event::Pool(_, P::MoveNeeded { cause: MoveCause::Drain(seen), .. })
        | Event::Balancer(
            _,
            B::ControlsSet { seen, .. } | B::BackendsChanged { seen, .. } | B::BackendAbandoned { seen, .. },
        ) => Some(seen),
        Event::Alike(_, alike) => match alike.first() {
            B::BackendsChanged { seen, .. } => Some(seen),
            _ => None,
        },
        _ => None,
    }
}

/// An event that names no listener may be about any.
fn is_on_socket(event: &BalancerEvent, filter: &PortFilter) -> bool {
    event.listener().is_none_or(|key| filter.has_socket(key.port, key.protocol))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub object: Option<String>,
    pub port: Option<PortFilter>,
    pub balancer: Option<String>,
    pub pool: Option<String>,
    pub since: Option<Moment>,
    pub until: Moment,
    /// Continues a page that ended here.
    pub after: Option<Seq>,
    /// Only this many of the newest.
    pub last: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Page<T> {
    pub records: Vec<T>,
    /// The next page's `after`.
    pub through: Seq,
    pub more: bool,
    /// Present if the range reaches back to before this point.
    pub complete_from: Option<Point>,
}

/// The records from `since` to `until`, both included.
pub fn range(reader: &Reader, since: Option<Moment>, until: Moment) -> Result<RangeInclusive<Seq>> {
    let first = match since {
        None => 1,
        Some(Moment::Record(seq)) => seq.max(1),
        Some(Moment::At(time)) => reader.seq_at(Moment::At(Time(time.0 - 1)))? + 1,
        Some(Moment::Now) => reader.head() + 1,
    };
    Ok(first..=reader.seq_at(until)?)
}

impl Question for History {
    const NAME: &str = "history";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Page<Line>;

    fn answer(&self, reader: &Reader) -> Result<Page<Line>> {
        let object = self.object.as_deref().map(|text| Subject::find(text, reader)).transpose()?;
        let subjects = [object, self.balancer.clone().map(Subject::Balancer), self.pool.clone().map(Subject::Pool)];
        let mut tags: Vec<_> = subjects.iter().flatten().map(Subject::tag).collect();
        // The index is asked for the first tag, and only an object is rarer than a port.
        if let Some(filter) = &self.port {
            tags.insert(usize::from(self.object.is_some()), tag::port(filter.port));
        }
        let on_port = self.port.as_ref().map(|filter| OnPort::new(reader, filter)).transpose()?;
        let is_wanted = |record: &Record| on_port.as_ref().is_none_or(|on_port| on_port.has(record));
        let (first, last) = range(reader, self.since, self.until)?.into_inner();
        let first = first.max(self.after.unwrap_or(0).saturating_add(1));
        let line = |record: &Record| Line::on_port(record, self.port.as_ref());
        let mut records = Vec::new();
        match self.last {
            Some(wanted) => {
                records.extend(reader.newest(first..=last, &tags, wanted.min(MAX_PAGE), is_wanted)?.iter().map(line))
            }
            None => reader.scan(first..=last, &tags, |record| {
                records.extend(is_wanted(record).then(|| line(record)));
                Ok(records.len() < MAX_PAGE)
            })?,
        }
        let complete_from = reader.cut()?.filter(|cut| first <= cut.seq);
        if records.is_empty() && self.after.is_none() {
            subjects.iter().flatten().try_for_each(|subject| subject.must_be_known(reader))?;
            if self.until != Moment::Now && last < complete_from.map_or(1, |cut| cut.seq) {
                bail!(reader.too_early(self.until)?);
            }
        }
        let stopped_at = match self.last {
            Some(_) => None,
            None => records.get(MAX_PAGE - 1).map(|line| line.seq),
        };
        Ok(Page { records, through: stopped_at.unwrap_or(last), more: stopped_at.is_some(), complete_from })
    }
}

/// Tells which records of a port's number are of one address and protocol.
struct OnPort<'a> {
    filter: &'a PortFilter,
    /// `None` if any address will do.
    tenures: Option<Vec<Tenure>>,
}

impl<'a> OnPort<'a> {
    fn new(reader: &Reader, filter: &'a PortFilter) -> Result<Self> {
        if filter.address.is_none() {
            return Ok(Self { filter, tenures: None });
        }
        let tenures = Tenure::all_on(reader, &reader.world(Moment::Now)?, filter)?;
        Ok(Self { filter, tenures: Some(tenures.into_iter().map(|(tenure, _)| tenure).collect()) })
    }

    fn has(&self, record: &Record) -> bool {
        let event = Entry::decode(record).ok().map(|(_, event)| event);
        let events = event.as_ref().map_or(&[][..], Event::of_balancer);
        let is_on_socket = events.is_empty() || events.iter().any(|event| is_on_socket(event, self.filter));
        let is_cooldown = matches!(events, [BalancerEvent::CooldownEnded { .. }]);
        let is_during = |tenure: &Tenure| {
            let has_ended = tenure.ended.is_some_and(|ended| ended.0 < record.time) && !is_cooldown;
            tenure.granted.0 <= record.time && !has_ended && record.tags.contains(&tag::balancer(&tenure.balancer))
        };
        is_on_socket && self.tenures.as_ref().is_none_or(|tenures| tenures.iter().any(is_during))
    }
}

/// How much history there is.
#[derive(Serialize, Deserialize)]
pub struct Span {}

impl Question for Span {
    const NAME: &str = "extent";
    const IS_FOR_TEAMS: bool = true;
    type Answer = Extent;

    fn answer(&self, reader: &Reader) -> Result<Extent> {
        reader.extent()
    }
}

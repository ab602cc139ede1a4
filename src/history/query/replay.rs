//! Stepping through the log, and checking it. Nothing here can reach a driver.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use berth_actors::model::{Class, Entry, Event, RULES_VERSION, Seq, World};
use berth_actors::replay::{self, Verifier};
use serde::{Deserialize, Serialize};

use super::diff::{Change, changes};
use super::history::{Line, MAX_PAGE, Page, range};
use super::{Point, Question, Reader};
use crate::history::sentence;
use crate::history::time::Moment;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    pub since: Option<Moment>,
    pub until: Moment,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    #[serde(flatten)]
    pub line: Line,
    pub changes: Vec<Change>,
}

/// The state before the range, the range's last record, and the cut if the range starts at one.
fn start(reader: &Reader, since: Option<Moment>, until: Moment) -> Result<(World, Seq, Option<Point>)> {
    let (first, last) = range(reader, since, until)?.into_inner();
    let cut = reader.cut()?;
    let oldest = cut.map_or(0, |cut| cut.seq);
    if let Some(since) = since
        && first <= oldest
    {
        bail!(reader.too_early(since)?);
    }
    if last < oldest.max(1) && until != Moment::Now {
        bail!(reader.too_early(until)?);
    }
    let before = reader.world(Moment::Record(oldest.max(first - 1)))?;
    let starting_cut = if since.is_none() { cut } else { None };
    Ok((before, last, starting_cut))
}

impl Question for Replay {
    const NAME: &str = "replay";
    type Answer = Page<Step>;

    fn answer(&self, reader: &Reader) -> Result<Page<Step>> {
        let (mut world, last, complete_from) = start(reader, self.since, self.until)?;
        let mut records = Vec::new();
        reader.scan(world.seq + 1..=last, &[], |record| {
            let before = world.clone();
            let event = replay::decode(record)?.event;
            replay::fold(&mut world, record)?;
            let only = if let Event::Pool(_, event) = &event { event.claim() } else { None };
            records.push(Step { line: Line::of(record), changes: changes(&before, &world, only) });
            Ok(records.len() < MAX_PAGE)
        })?;
        Ok(Page { more: records.len() == MAX_PAGE, records, through: world.seq, complete_from })
    }
}

/// Runs the decisions again from the recorded inputs.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Redecide(pub Replay);

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub records: u64,
    /// Decisions that were made again.
    pub checked: u64,
    /// Decisions under other rules, or whose input is before the range.
    pub unchecked: u64,
    pub rules: u32,
    pub other_rules: BTreeSet<u32>,
    pub complete_from: Option<Point>,
    pub difference: Option<Difference>,
}

#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub seq: Seq,
    pub input: Option<Side>,
    pub recorded: Option<Side>,
    pub recomputed: Option<Side>,
}

#[derive(Serialize, Deserialize)]
pub struct Side {
    pub message: String,
    /// Every field, since two decisions can differ in what no sentence says.
    pub fields: String,
}

impl Side {
    fn of(entry: &Entry) -> Self {
        Self { message: sentence(entry), fields: format!("{:?}", entry.event) }
    }
}

impl Question for Redecide {
    const NAME: &str = "replay/verify";
    const IS_LONG: bool = true;
    type Answer = Verdict;

    fn answer(&self, reader: &Reader) -> Result<Verdict> {
        let (mut world, last, complete_from) = start(reader, self.0.since, self.0.until)?;
        let mut verifier = Verifier::default();
        let mut outcome = Ok(());
        let mut input = None;
        let mut records = 0;
        let mut other_rules = BTreeSet::new();
        reader.scan(world.seq + 1..=last, &[], |record| {
            let entry = replay::decode(record)?;
            outcome = verifier.check(&world, &entry);
            if outcome.is_ok() {
                replay::fold(&mut world, record)?;
                if world.rules != RULES_VERSION {
                    other_rules.insert(world.rules);
                }
                records += 1;
                if entry.event.describe().2 != Class::Decided {
                    input = Some(entry);
                }
            }
            Ok(outcome.is_ok())
        })?;
        // A range may end between an input and its decisions; the log never does.
        if outcome.is_ok() && last == reader.head() {
            outcome = verifier.finish();
        }
        let difference = outcome.err().map(|difference| Difference {
            seq: world.seq + 1,
            input: input.as_ref().map(Side::of),
            recorded: difference.recorded.as_ref().map(Side::of),
            recomputed: difference.recomputed.as_ref().map(Side::of),
        });
        Ok(Verdict {
            records,
            checked: verifier.checked,
            unchecked: verifier.skipped,
            rules: RULES_VERSION,
            other_rules,
            complete_from,
            difference,
        })
    }
}

/// Checks every byte of the log.
#[derive(Serialize, Deserialize)]
pub struct Integrity {}

#[derive(Serialize, Deserialize)]
pub struct Intact {
    pub records: u64,
    /// `SEQ:HASH`, which vouches for every record up to it.
    pub head: String,
    /// Ranges that a recovery has declared lost.
    pub lost: Vec<(Seq, Seq)>,
    pub complete_from: Option<Point>,
}

impl Question for Integrity {
    const NAME: &str = "log/verify";
    const IS_LONG: bool = true;
    type Answer = Intact;

    fn answer(&self, reader: &Reader) -> Result<Intact> {
        let berth_store::Verified { records, head, lost } = reader.archive.verify()?;
        Ok(Intact { records, head: head.to_string(), lost, complete_from: reader.cut()? })
    }
}

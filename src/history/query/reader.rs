//! One fixed view of the log, and the ways to find a moment and its state in it.

use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use berth_actors::model::{Entry, KnownProblem, Millis, Seq, Team, World};
use berth_actors::replay;
use berth_actors::runtime::{View, now};
use berth_store::{Archive, Query, Record};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Unanswerable;
use crate::history::time::{Moment, Time};
use crate::history::{Diagnosis, Examination, Peers};

/// How far ahead an asker's clock may be.
const CLOCK_SKEW: Millis = 60_000;
/// With more records than this to catch up on, a snapshot is the shorter way.
const MAX_CATCH_UP: Seq = 20_000;

#[derive(Clone)]
pub struct Reader {
    pub archive: Archive,
    /// With one, every state, record and problem that it gives is only that team's part.
    pub team: Option<Arc<Team>>,
    /// Present if the controller is running.
    pub live: Option<Arc<Live>>,
    /// Set when nobody waits for the answer any more.
    pub abandoned: CancellationToken,
}

/// What a running controller's readers share.
pub struct Live {
    view: Arc<View>,
    diagnosis: Option<Arc<dyn Diagnosis>>,
    /// The state at the last head that was asked for. Unlike the view, it is of one exact record.
    /// With it goes how often the log had been rewound, since a number then names another record.
    latest: Mutex<(usize, World)>,
}

/// A moment, found in the log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    /// The last record at or before it.
    pub seq: Seq,
    pub time: Time,
}

/// How much history there is.
#[derive(Serialize, Deserialize)]
pub struct Extent {
    pub head: Seq,
    /// From here on every state can be rebuilt.
    pub complete_from: Point,
}

impl Live {
    pub fn new(view: Arc<View>, diagnosis: Option<Arc<dyn Diagnosis>>) -> Self {
        Self { view, diagnosis, latest: Mutex::default() }
    }

    pub fn peers(&self) -> Option<Peers> {
        self.diagnosis.as_ref()?.peers()
    }

    /// It blocks.
    pub fn examine(&self) -> std::io::Result<Examination> {
        self.diagnosis.as_ref().ok_or_else(|| std::io::Error::other("no controller runs here"))?.examine()
    }

    pub fn doubt(&self) -> Option<String> {
        self.diagnosis.as_ref()?.doubt()
    }
}

impl Reader {
    pub fn stopped(archive: Archive) -> Self {
        Self { archive, team: None, live: None, abandoned: CancellationToken::new() }
    }

    /// It reads every team's part, so its caller must pass on nothing that names anyone.
    pub(super) fn for_everyone(&self) -> Self {
        Self { team: None, ..self.clone() }
    }

    pub fn head(&self) -> Seq {
        self.archive.head().seq
    }

    /// The running controller's view, if `moment` is the present.
    pub fn view(&self, moment: Moment) -> Option<&View> {
        self.live_at(moment).map(|live| &*live.view)
    }

    /// What the controller finds wrong, if it acts and `moment` is the present.
    pub(super) fn live_problems(&self, moment: Moment) -> Option<Vec<KnownProblem>> {
        let mut problems = self.live_at(moment)?.diagnosis.as_ref()?.live_problems()?;
        problems.retain(|problem| self.team.as_ref().is_none_or(|team| team.owns_problem(problem)));
        Some(problems)
    }

    /// Why an answer about the state after record `seq` may not be true.
    pub fn caveats(&self, seq: Seq) -> Result<Vec<String>> {
        Ok(self.loss_after(seq)?.into_iter().chain(self.doubt_of(seq)).collect())
    }

    /// A standby that is not in step may also have records that the leader's log has not.
    pub fn doubt_of(&self, seq: Seq) -> Option<String> {
        let live = self.live.as_ref()?;
        let is_in_doubt = seq >= self.head() || live.peers().is_some_and(|peers| peers.is_standby);
        live.doubt().filter(|_| is_in_doubt).map(|doubt| format!("this answer may be out of date: {doubt}"))
    }

    fn live_at(&self, moment: Moment) -> Option<&Live> {
        if moment == Moment::Now { self.live.as_deref() } else { None }
    }

    /// Visits the records in `range` that carry all of `tags`, for as long as `visit` says true.
    pub fn scan(
        &self,
        range: RangeInclusive<Seq>,
        tags: &[String],
        mut visit: impl FnMut(&Record) -> Result<bool>,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let mut visit = |record: &Record| {
            let has_tags = tags.iter().all(|tag| Entry::tags_of(record).contains(tag));
            if has_tags && self.may_read(record) { visit(record) } else { Ok(true) }
        };
        let stop = self.archive.scan(&Query { range, tags: tags.to_vec() }, |record| match visit(record) {
            Ok(true) if !self.abandoned.is_cancelled() => ControlFlow::Continue(()),
            outcome => ControlFlow::Break(outcome),
        })?;
        ensure!(!self.abandoned.is_cancelled(), "the question was abandoned");
        stop.transpose()?;
        Ok(())
    }

    fn may_read(&self, record: &Record) -> bool {
        let Some(team) = &self.team else { return true };
        // The tags rule out most records, and need no decoding.
        team.owns_tags(Entry::tags_of(record)) && Entry::from_record(record).is_ok_and(|entry| team.owns_entry(&entry))
    }

    /// The last `wanted` records that `is_wanted` takes. The log is only read forwards, so this looks ever further back.
    pub fn newest(
        &self,
        range: RangeInclusive<Seq>,
        tags: &[String],
        wanted: usize,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<VecDeque<Record>> {
        let (first, mut end) = range.into_inner();
        let mut width = wanted as Seq;
        let mut found = VecDeque::new();
        while found.len() < wanted && end >= first {
            let start = end.saturating_sub(width).max(first);
            let mut earlier = VecDeque::new();
            self.scan(start..=end, tags, |record| {
                earlier.extend(is_wanted(record).then(|| record.clone()));
                if earlier.len() + found.len() > wanted {
                    earlier.pop_front();
                }
                Ok(true)
            })?;
            earlier.append(&mut found);
            found = earlier;
            end = start - 1;
            width = width.saturating_mul(16);
        }
        Ok(found)
    }

    pub fn first(&self, range: RangeInclusive<Seq>, tags: &[String]) -> Result<Option<Record>> {
        let mut first = None;
        self.scan(range, tags, |record| {
            first = Some(record.clone());
            Ok(false)
        })?;
        Ok(first)
    }

    /// Where history starts, if something before it has been pruned or set aside.
    pub fn cut(&self) -> Result<Option<Point>> {
        Ok(self.archive.complete_from()?.map(|(seq, time)| Point { seq, time: Time(time) }))
    }

    pub fn extent(&self) -> Result<Extent> {
        let complete_from = match self.cut()? {
            Some(cut) => cut,
            None => {
                let first = self.for_everyone().first(1..=Seq::MAX, &[])?;
                Point { seq: 0, time: Time(first.map_or_else(now, |first| first.time)) }
            }
        };
        Ok(Extent { head: self.head(), complete_from })
    }

    /// The last record at or before `moment`, whether or not it is still there.
    pub fn seq_at(&self, moment: Moment) -> Result<Seq> {
        Ok(match moment {
            Moment::Now => self.head(),
            Moment::Record(seq) => seq.min(self.head()),
            Moment::At(time) => self.archive.seq_at(time.0)?,
        })
    }

    /// Like [`Self::seq_at`], for a moment that must have come.
    pub fn past(&self, moment: Moment) -> Result<Seq> {
        match moment {
            Moment::Record(seq) if seq > self.head() => {
                bail!(Unanswerable(format!("there is no record {seq}: the log ends at record {}", self.head())))
            }
            Moment::At(time) if time.0 > now() + CLOCK_SKEW => bail!(Unanswerable(format!("{time} is in the future"))),
            _ => self.seq_at(moment),
        }
    }

    /// Like [`Self::past`], for a moment whose state must be known.
    pub fn retained(&self, moment: Moment) -> Result<Seq> {
        let seq = self.past(moment)?;
        let is_before_start = seq == 0 && matches!(moment, Moment::At(_));
        if is_before_start || self.cut()?.is_some_and(|cut| seq < cut.seq) {
            bail!(self.too_early(moment)?);
        }
        Ok(seq)
    }

    pub fn too_early(&self, moment: Moment) -> Result<Unanswerable> {
        let Point { seq, time } = self.extent()?.complete_from;
        Ok(Unanswerable(match seq {
            0 => format!("{moment} is before the log begins, at {time}"),
            _ => format!("{moment} is before retention: history is complete from {time} (record {seq})"),
        }))
    }

    pub fn world(&self, moment: Moment) -> Result<World> {
        if let Some(team) = &self.team {
            return Ok(team.part_of(&self.for_everyone().world(moment)?));
        }
        let seq = self.retained(moment)?;
        match &self.live {
            Some(live) if seq == self.head() => self.latest_world(live, seq),
            _ => Ok(replay::world_at(&self.archive, seq)?),
        }
    }

    /// The state at the head `seq`, caught up from the last one that was asked for if that is near.
    fn latest_world(&self, live: &Live, seq: Seq) -> Result<World> {
        let (rewinds, mut world) = live.latest.lock().clone();
        // Pruning may have taken records that follow it.
        let is_followed = world.seq > 0 && self.cut()?.is_none_or(|cut| cut.seq <= world.seq);
        let is_near = is_followed && seq.checked_sub(world.seq).is_some_and(|behind| behind <= MAX_CATCH_UP);
        let catch_up = |world: &mut World| {
            self.scan(world.seq + 1..=seq, &[], |record| Ok(replay::fold(world, record).map(|()| true)?))
        };
        if !is_near || rewinds != self.archive.rewinds().len() || catch_up(&mut world).is_err() || world.seq != seq {
            world = replay::world_at(&self.archive, seq)?;
        }
        *live.latest.lock() = (self.archive.rewinds().len(), world.clone());
        Ok(world)
    }

    /// A warning, if records that followed `seq` were lost, so that the state there may be stale.
    fn loss_after(&self, seq: Seq) -> Result<Option<String>> {
        let next = self.for_everyone().first(seq + 1..=self.head(), &[])?.filter(|next| next.skipped > 0);
        Ok(next.map(|next| {
            let first = next.seq.saturating_sub(next.skipped);
            let last = next.seq - 1;
            format!("records {first} to {last} are lost, so changes up to {} may be missing", Time(next.time))
        }))
    }
}

impl Point {
    pub fn of(world: &World) -> Self {
        Self { seq: world.seq, time: Time(world.time) }
    }
}

//! One fixed view of the log, and the ways to find a moment and its state in it.

use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_actors::model::{
    Ending, Entry, Event, Focus, KnownProblem, ListenerKey, Millis, ObjectRef, Recorded, Seq, Sharing, SystemEvent,
    Team, World,
};
use berth_actors::replay;
use berth_actors::runtime::{View, now};
use berth_store::{Archive, Query, Record};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Unanswerable;
use crate::history::time::{Moment, Time};
use crate::history::{Diagnosis, Examination, Peers};

/// How far ahead an asker's clock may be.
const CLOCK_SKEW: Millis = 60_000;
/// With more records than this to catch up on, a snapshot is the shorter way.
const MAX_CATCH_UP: Seq = 20_000;
/// How often a question that waits for its turn looks whether anybody still wants it.
const ABANDONMENT_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Reader {
    pub archive: Archive,
    /// With one, every state, record and problem that it gives is only that team's part.
    pub team: Option<Arc<Team>>,
    /// Present if the controller is running.
    pub live: Option<Arc<Live>>,
    /// Set when nobody waits for the answer any more.
    pub abandoned: CancellationToken,
    /// With one, its past states may lack the backends of other listeners.
    focus: Option<Arc<Focus>>,
    /// Its turn at rebuilding states, once it has needed one. `None` if it need not wait for a turn.
    turn: Option<Arc<OnceLock<Turn>>>,
}

type Turn = ArcMutexGuard<RawMutex, ()>;

/// What a running controller's readers share.
pub struct Live {
    view: Arc<View>,
    diagnosis: Option<Arc<dyn Diagnosis>>,
    latest: Mutex<Option<Latest>>,
    /// A state that has little in common with the present is as large as that. So one question at a time has any.
    rebuilding: Arc<Mutex<()>>,
}

/// The state at the last head that was asked for. Unlike the view, it is of one exact record.
#[derive(Clone)]
struct Latest {
    world: World,
    /// How often the log had been rewound, since a number then names another record.
    rewinds: usize,
    is_in_use: bool,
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
        Self { view, diagnosis, latest: Mutex::default(), rebuilding: Arc::default() }
    }

    /// Drops the latest state, unless it was asked for since the last call. It shares ever less with the present.
    pub fn forget_unused(&self) {
        self.latest.lock().take_if(|latest| !std::mem::take(&mut latest.is_in_use));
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
        Self { archive, team: None, live: None, abandoned: CancellationToken::new(), focus: None, turn: None }
    }

    /// For one question to a running controller. One that `is_long` would hold up the others if it took a turn.
    pub fn running(archive: Archive, live: Arc<Live>, team: Option<Arc<Team>>, is_long: bool) -> Self {
        Self { team, live: Some(live), turn: (!is_long).then(Arc::default), ..Self::stopped(archive) }
    }

    /// For a question that needs the backends of only some listeners, which it knows by their keys and claims.
    pub(super) fn focused(&self, focus: impl Fn(&ListenerKey, &ObjectRef) -> bool + Send + Sync + 'static) -> Self {
        Self { focus: Some(Arc::new(focus)), ..self.clone() }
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
        Ok(self.own_part(self.whole_world(moment, None)?))
    }

    /// Two states, which share what they have in common.
    pub(super) fn worlds(&self, first: Moment, second: Moment) -> Result<[World; 2]> {
        let first = self.whole_world(first, None)?;
        let second = self.whole_world(second, Some(&first))?;
        Ok([first, second].map(|world| self.own_part(world)))
    }

    fn own_part(&self, world: World) -> World {
        self.team.as_ref().map(|team| team.part_of(&world)).unwrap_or(world)
    }

    /// It is made from `other`, if that is a little earlier.
    fn whole_world(&self, moment: Moment, other: Option<&World>) -> Result<World> {
        let seq = self.retained(moment)?;
        match &self.live {
            Some(live) if seq == self.head() => self.latest_world(live, seq),
            _ => self.rebuild(seq, other, self.focus.as_deref()),
        }
    }

    /// The state at the head `seq`, caught up from the last one that was asked for if that is near.
    fn latest_world(&self, live: &Live, seq: Seq) -> Result<World> {
        let rewinds = self.archive.rewinds().len();
        let last = || live.latest.lock().clone().filter(|last| last.rewinds == rewinds).map(|last| last.world);
        let world = match last() {
            Some(last) if last.seq == seq => last,
            Some(last) => self.rebuild(seq, Some(&last), None)?,
            None => {
                // Another question may be at it already.
                self.take_turn()?;
                self.rebuild(seq, last().as_ref(), None)?
            }
        };
        *live.latest.lock() = Some(Latest { world: world.clone(), rewinds, is_in_use: true });
        Ok(world)
    }

    fn rebuild(&self, seq: Seq, other: Option<&World>, focus: Option<&Focus>) -> Result<World> {
        let present = self.live.iter().map(|live| &*live.view as &dyn Recorded);
        let others: Vec<_> = present.chain(other.map(|other| other as &dyn Recorded)).collect();
        let sharing = || Sharing::new(others.clone(), focus);
        // Pruning may have taken records that follow it.
        let oldest = self.cut()?.map_or(1, |cut| cut.seq).max(seq.saturating_sub(MAX_CATCH_UP));
        if let Some(near) = other.filter(|other| (oldest..=seq).contains(&other.seq))
            && let Ok(world) = replay::rebuild(&self.archive, Some(near.clone()), seq, sharing())
        {
            return Ok(world);
        }
        self.take_turn()?;
        Ok(replay::rebuild(&self.archive, None, seq, sharing())?)
    }

    /// It lasts until the question is answered.
    fn take_turn(&self) -> Result<()> {
        loop {
            ensure!(!self.abandoned.is_cancelled(), "the question was abandoned");
            match self.turn.as_ref().zip(self.live.as_ref()) {
                Some((turn, live)) if turn.get().is_none() => {
                    if let Some(taken) = live.rebuilding.try_lock_arc_for(ABANDONMENT_CHECK) {
                        turn.get_or_init(|| taken);
                    }
                }
                _ => return Ok(()),
            }
        }
    }

    /// A warning, if the state at `seq` may be stale: the records that followed were lost, or their leader was.
    fn loss_after(&self, seq: Seq) -> Result<Option<String>> {
        let (mut has_started, mut warning) = (false, None);
        self.for_everyone().scan(seq + 1..=self.head(), &[], |record| {
            let time = Time(record.time);
            if record.skipped > 0 && !has_started {
                let (first, last) = (record.seq.saturating_sub(record.skipped), record.seq - 1);
                warning = Some(format!("records {first} to {last} are lost, so changes up to {time} may be missing"));
                return Ok(false);
            }
            // An epoch's first records say that it has started, what became of the cluster, and how the last one ended.
            let Ok(Entry { event: Event::System(event), .. }) = Entry::from_record(record) else { return Ok(false) };
            Ok(match event {
                SystemEvent::Started { .. } => !std::mem::replace(&mut has_started, true),
                SystemEvent::ClusterRebuilt { .. } | SystemEvent::ClusterWentBack { .. } => has_started,
                SystemEvent::Failover { predecessor, .. } if has_started && predecessor.ending != Ending::Stopped => {
                    warning = Some(format!("the leader was lost, so changes of backends up to {time} may be missing"));
                    false
                }
                _ => false,
            })
        })?;
        Ok(warning)
    }
}

impl Point {
    pub fn of(world: &World) -> Self {
        Self { seq: world.seq, time: Time(world.time) }
    }
}

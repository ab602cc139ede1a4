//! Which changes of a problem are worth a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::{KnownProblem, Millis, ProblemKey, SystemEvent};
use tokio::time::Instant;

/// A problem that ends sooner is never recorded.
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// After this long without a change, a problem's past no longer counts against it. No record waits longer.
const CALM: Duration = Duration::from_secs(60);
/// When it comes back this often with no calm in between, it is recorded once as intermittent.
const RETURNS_TO_BE_INTERMITTENT: u32 = 2;

#[derive(Clone, Copy)]
pub struct Time {
    pub steady: Instant,
    pub wall: Millis,
}

pub struct Damper(BTreeMap<ProblemKey, Track>);

struct Track {
    /// As the log has it.
    recorded: Option<Arc<KnownProblem>>,
    /// As it was at the last look, and since when.
    seen: Option<Arc<KnownProblem>>,
    seen_since: Time,
    /// Since when the log has not had what is seen.
    differs_since: Option<Instant>,
    /// The reasons that it has ended with since it was last calm.
    ended_with: Vec<String>,
    /// How often its cause has changed since it was last calm.
    changes: u32,
}

impl Damper {
    pub fn new(recorded: impl IntoIterator<Item = Arc<KnownProblem>>, now: Time) -> Self {
        Self(recorded.into_iter().map(|problem| (problem.key(), Track::new(Some(problem), now))).collect())
    }

    /// Takes in all that is wrong now, and returns the events to record.
    pub fn follow<'a>(&mut self, problems: impl Iterator<Item = &'a KnownProblem>, now: Time) -> Vec<SystemEvent> {
        let mut present = BTreeMap::new();
        for problem in problems {
            present.entry(problem.key()).or_insert(problem);
        }
        for key in present.keys() {
            if !self.0.contains_key(key) {
                self.0.insert(key.clone(), Track::new(None, now));
            }
        }
        let mut events = Vec::new();
        self.0.retain(|key, track| {
            track.see(present.get(key).copied(), now);
            events.extend(track.next_event(now));
            track.recorded.is_some() || track.seen.is_some() || !track.is_calm(now)
        });
        events
    }
}

impl Track {
    fn new(recorded: Option<Arc<KnownProblem>>, now: Time) -> Self {
        Self { recorded, seen: None, seen_since: now, differs_since: None, ended_with: Vec::new(), changes: 0 }
    }

    fn is_calm(&self, now: Time) -> bool {
        now.steady - self.seen_since.steady >= CALM
    }

    fn see(&mut self, problem: Option<&KnownProblem>, now: Time) {
        if self.seen.as_deref() != problem {
            self.seen = problem.cloned().map(Arc::new);
            self.seen_since = now;
        }
        if self.is_calm(now) {
            self.ended_with.clear();
            self.changes = 0;
        }
        self.differs_since = (self.seen != self.recorded).then(|| self.differs_since.unwrap_or(now.steady));
    }

    fn next_event(&mut self, now: Time) -> Option<SystemEvent> {
        let differs_for = now.steady - self.differs_since?;
        let noticed = self.seen_since.wall;
        let event = match (self.recorded.clone(), self.seen.clone()) {
            (Some(recorded), seen) if recorded.is_intermittent && !self.is_calm(now) => {
                // Only another cause that has lasted is news.
                let lasts = now.steady - self.seen_since.steady >= self.wait();
                let seen = seen.filter(|seen| seen.reason != recorded.reason && lasts)?;
                self.changes += 1;
                SystemEvent::ProblemChanged { problem: intermittent(&seen), noticed }
            }
            (Some(problem), None) => {
                self.ended_with.push(problem.reason.clone());
                SystemEvent::ProblemEnded { problem, noticed }
            }
            (None, Some(seen)) if differs_for >= FIRST_WAIT => {
                let returns = self.ended_with.iter().filter(|reason| **reason == seen.reason).count() as u32;
                let problem = if returns >= RETURNS_TO_BE_INTERMITTENT { intermittent(&seen) } else { seen };
                SystemEvent::ProblemBegan { problem, noticed }
            }
            (Some(_), Some(problem)) if differs_for >= self.wait() => {
                self.changes += 1;
                SystemEvent::ProblemChanged { problem, noticed }
            }
            _ => return None,
        };
        self.recorded = match &event {
            SystemEvent::ProblemBegan { problem, .. } | SystemEvent::ProblemChanged { problem, .. } => {
                Some(problem.clone())
            }
            _ => None,
        };
        self.differs_since = None;
        Some(event)
    }

    /// How long a new cause has to last. It doubles with each change.
    fn wait(&self) -> Duration {
        FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.changes)).min(CALM)
    }
}

fn intermittent(problem: &KnownProblem) -> Arc<KnownProblem> {
    Arc::new(KnownProblem { is_intermittent: true, ..problem.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks once a second for `seconds`. Returns each record's second, kind, reason and the second that it tells of.
    fn records(seconds: u64, reason_at: impl Fn(u64) -> Option<&'static str>) -> Vec<String> {
        let start = Instant::now();
        let mut damper = Damper::new([], Time { steady: start, wall: 0 });
        let mut records = Vec::new();
        for second in 0..seconds {
            let problem = reason_at(second).map(|reason| KnownProblem { reason: reason.into(), ..Default::default() });
            let now = Time { steady: start + Duration::from_secs(second), wall: second as Millis };
            for event in damper.follow(problem.iter(), now) {
                let (kind, ..) = event.describe();
                let (SystemEvent::ProblemBegan { problem, noticed }
                | SystemEvent::ProblemChanged { problem, noticed }
                | SystemEvent::ProblemEnded { problem, noticed }) = event
                else {
                    panic!("{event:?}")
                };
                let manner = if problem.is_intermittent { " on and off" } else { "" };
                records.push(format!("{second}: {kind} {}{manner} at {noticed}", problem.reason));
            }
        }
        records
    }

    #[test]
    fn a_problem_that_lasts_is_recorded_with_its_real_times() {
        let found = records(200, |second| (10..30).contains(&second).then_some("NoPods"));
        assert_eq!(found, ["13: problem-began NoPods at 10", "30: problem-ended NoPods at 30"]);
    }

    #[test]
    fn one_that_passes_at_once_is_not() {
        assert_eq!(records(200, |second| (second % 10 < 2).then_some("NoPods")), [""; 0]);
    }

    #[test]
    fn an_hour_of_flapping_takes_six_records() {
        let found = records(4000, |second| (second < 3600 && second % 20 < 10).then_some("NoPods"));
        assert_eq!(found.len(), 6, "{found:?}");
        assert_eq!(
            found[4..],
            ["43: problem-began NoPods on and off at 40", "3650: problem-ended NoPods on and off at 3590"]
        );
    }

    #[test]
    fn one_that_stops_flapping_and_stays_is_no_longer_intermittent() {
        let found = records(400, |second| (second >= 200 || second % 20 < 10).then_some("NoPods"));
        assert_eq!(found.last().unwrap(), "260: problem-changed NoPods at 200");
    }

    #[test]
    fn a_cause_that_keeps_changing_is_recorded_ever_more_rarely() {
        let found = records(3600, |second| Some(if second % 20 < 10 { "NoPods" } else { "NoReadyPods" }));
        assert_eq!(found.len(), 3, "{found:?}");
    }
}

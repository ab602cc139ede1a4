//! The problems of one moment, from the log and, for the present, from the running controller.

use std::sync::Arc;

use anyhow::Result;
use berth_actors::model::{Event, KnownProblem, Millis, Seq, SystemEvent, World, tag};
use berth_actors::replay;

use super::Reader;
use super::problem::Problem;
use crate::history::time::Moment;

/// A problem's record is written at most this long after the change that it tells of.
const LONGEST_DELAY: Millis = 70_000;

impl Reader {
    /// What the conditions said at `moment`, whose state is `world`.
    pub fn known_problems(&self, moment: Moment, world: &World) -> Result<Vec<Problem>> {
        let mut problems = world.problems.clone();
        match (moment, self.live_problems(moment)) {
            (_, Some(live)) => {
                problems = problems.into_iter().filter(|(_, problem)| problem.is_intermittent).collect();
                for problem in live {
                    problems.entry(problem.key()).or_insert_with(|| Arc::new(problem));
                }
            }
            (Moment::At(time), None) => {
                for (problem, is_there) in self.changes_noticed_by(time.0, world.seq)? {
                    if is_there {
                        problems.insert(problem.key(), problem);
                    } else {
                        problems.remove(&problem.key());
                    }
                }
            }
            (Moment::Now | Moment::Record(_), None) => {}
        }
        Ok(problems.values().map(|problem| Problem::of_known(problem)).collect())
    }

    /// The changes that were noticed by `time` and recorded after `seq`, each with whether its problem was there then.
    fn changes_noticed_by(&self, time: Millis, seq: Seq) -> Result<Vec<(Arc<KnownProblem>, bool)>> {
        let mut changes = Vec::new();
        // A leader that was cut off writes all that it has noticed meanwhile in one later commit.
        let mut first_commit = None;
        self.scan(seq + 1..=Seq::MAX, &[tag::PROBLEM.into()], |record| {
            if record.time > (time + LONGEST_DELAY).max(*first_commit.get_or_insert(record.time)) {
                return Ok(false);
            }
            let (problem, noticed, is_there) = match replay::decode(record)?.event {
                Event::System(
                    SystemEvent::ProblemBegan { problem, noticed } | SystemEvent::ProblemChanged { problem, noticed },
                ) => (problem, noticed, true),
                Event::System(SystemEvent::ProblemEnded { problem, noticed }) => (problem, noticed, false),
                _ => return Ok(true),
            };
            changes.extend((noticed <= time).then_some((problem, is_there)));
            Ok(true)
        })?;
        Ok(changes)
    }
}

//! Answers about one pod that wait a moment for those about its other ports, so that they share a record.

use std::collections::{BTreeSet, HashSet};
use std::mem::{Discriminant, discriminant};

use super::schedule::Schedule;
use crate::Call;
use crate::model::balancer::{Op, Outcome};
use crate::model::{Millis, ObjectRef};

const LONGEST_WAIT: Millis = 50;

#[derive(Default)]
pub(super) struct Gathering {
    waiting: Vec<(Call, Outcome)>,
    until: Option<Millis>,
}

impl Gathering {
    /// The answers to record now, of the `new` ones and those that waited.
    pub(super) fn due(&mut self, new: Vec<(Call, Outcome)>, schedule: &Schedule, now: Millis) -> Vec<(Call, Outcome)> {
        let is_over = self.until.take_if(|until| *until <= now).is_some();
        if new.is_empty() && !is_over {
            return new;
        }
        let mut answers = std::mem::take(&mut self.waiting);
        answers.extend(new);
        if is_over {
            return answers;
        }
        let answered: BTreeSet<_> = answers.iter().map(|(call, _)| &call.op).collect();
        let open: HashSet<_> = schedule.in_flight().filter(|op| !answered.contains(op)).filter_map(kin).collect();
        let has_open_kin = |(call, outcome): &(Call, Outcome)| {
            matches!(outcome, Outcome::Done(_)) && kin(&call.op).is_some_and(|kin| open.contains(&kin))
        };
        (self.waiting, answers) = answers.into_iter().partition(has_open_kin);
        self.until = (!self.waiting.is_empty()).then(|| self.until.unwrap_or(now + LONGEST_WAIT));
        answers
    }

    pub(super) fn end(&self) -> Option<Millis> {
        self.until
    }
}

/// The same for calls that do one thing for one pod of one claim.
fn kin(op: &Op) -> Option<(Discriminant<Op>, &ObjectRef, &str)> {
    let (_, backend) = op.listener().zip(op.backend())?;
    Some((discriminant(op), &backend.claim, backend.target.host()))
}

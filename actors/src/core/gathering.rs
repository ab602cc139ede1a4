//! Answers that wait a moment for those about the same claim's other ports.
//!
//! Those about one pod then share a record. Listeners open in one commit, so their backends reach the driver together.

use std::collections::{BTreeSet, HashSet};
use std::mem::{Discriminant, discriminant};

use super::schedule::Schedule;
use crate::Call;
use crate::model::balancer::{Op, Outcome};
use crate::model::{Balancer, Millis, ObjectRef};

const LONGEST_WAIT: Millis = 50;

#[derive(Default)]
pub(super) struct Gathering {
    waiting: Vec<(Call, Outcome)>,
    until: Option<Millis>,
}

impl Gathering {
    /// The answers to record now, of the `new` ones and those that waited.
    pub(super) fn due(
        &mut self,
        new: Vec<(Call, Outcome)>,
        state: &Balancer,
        schedule: &Schedule,
        now: Millis,
    ) -> Vec<(Call, Outcome)> {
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
        let open: HashSet<_> =
            schedule.in_flight().filter(|op| !answered.contains(op)).filter_map(|op| kin(op, state)).collect();
        let has_open_kin = |(call, outcome): &(Call, Outcome)| {
            matches!(outcome, Outcome::Done(_)) && kin(&call.op, state).is_some_and(|kin| open.contains(&kin))
        };
        (self.waiting, answers) = answers.into_iter().partition(has_open_kin);
        self.until = (!self.waiting.is_empty()).then(|| self.until.unwrap_or(now + LONGEST_WAIT));
        answers
    }

    pub(super) fn end(&self) -> Option<Millis> {
        self.until
    }
}

/// The same for calls that open the ports of one claim, or that do one thing for one of its pods.
fn kin<'a>(op: &'a Op, state: &'a Balancer) -> Option<(Discriminant<Op>, &'a ObjectRef, Option<&'a str>)> {
    if let Op::CreateListener(key) = op {
        return Some((discriminant(op), &state.listeners.get(key)?.grant.owner.claim, None));
    }
    let (_, backend) = op.listener().zip(op.backend())?;
    Some((discriminant(op), &backend.claim, Some(backend.target.host())))
}

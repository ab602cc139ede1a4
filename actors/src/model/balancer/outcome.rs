//! What a driver answers, and how that becomes an input worth recording.

use super::{Balancer, BalancerEvent as E, Failure, FailureKind, Inventory, Op, Refusal};
use crate::model::{Attributes, Millis};

/// A driver's message is cut to this, since it goes into the log, statuses and Events.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done(Answer),
    Running {
        message: String,
        retry_after: Option<Millis>,
    },
    /// Nothing was done, since the listener would lack a safeguard.
    Refused(Refusal),
    /// The operation may have taken effect all the same.
    Failed {
        kind: FailureKind,
        message: String,
        retry_after: Option<Millis>,
    },
}

impl Outcome {
    pub fn failed(message: impl ToString) -> Self {
        Self::failed_as(FailureKind::Other, message)
    }

    pub fn failed_as(kind: FailureKind, message: impl ToString) -> Self {
        Self::Failed { kind, message: message.to_string(), retry_after: None }
    }
}

/// What a finished operation gave. Each operation fills only its own fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// Of a new balancer or listener; for a backend, its `injectedInfo`.
    pub handle: Attributes,
    /// A balancer's public address, or a backend's.
    pub address: Option<String>,
    pub unenforced: Vec<String>,
    /// The listener is not there yet: a cloud's own controller will make it.
    pub is_delegated: bool,
    /// `None` if the driver cannot list.
    pub inventory: Option<Inventory>,
}

/// A call that has ended.
pub struct Attempt<'a> {
    pub op: Op,
    /// The balancer as the call knew it.
    pub before: &'a Balancer,
    /// 1 for the first.
    pub number: u32,
}

impl Balancer {
    /// The inputs that the outcome amounts to. There are none if it changes nothing.
    pub fn observe_outcome(&self, attempt: Attempt, outcome: Outcome) -> Vec<E> {
        let Attempt { op, before, number } = attempt;
        if self.seq == 0 || self.gone || !self.has_same_subject(before, &op) {
            return Vec::new();
        }
        Vec::from_iter(match outcome {
            Outcome::Done(answer) if op == Op::TakeInventory => {
                return self.compare(answer.inventory.as_ref(), before);
            }
            Outcome::Done(answer) if matches!(op, Op::CreateListener(_) | Op::UpdateListener(_)) => {
                return self.listener_confirmation(op, before, answer);
            }
            Outcome::Done(answer) => self.confirmation(op, before, answer),
            Outcome::Refused(refusal) => self.refusal(&op, before, refusal),
            Outcome::Running { message, .. } => self.failure(op, FailureKind::Running, message, number),
            Outcome::Failed { kind, message, .. } => self.failure(op, kind, message, number),
        })
    }

    /// Whether `op` is still about what it was about `before`. Names and ports get reused, so
    /// an answer that comes after its subject was abandoned must not count for the next one.
    fn has_same_subject(&self, before: &Self, op: &Op) -> bool {
        let is_same = match op.listener() {
            Some(key) => {
                self.listeners.get(key).map(|it| &it.grant.id) == before.listeners.get(key).map(|it| &it.grant.id)
            }
            None if op.is_about_balancer() => true,
            None => {
                self.standalone.as_ref().map(|it| it.first_record)
                    == before.standalone.as_ref().map(|it| it.first_record)
            }
        };
        is_same && self.spec.origin == before.spec.origin
    }

    /// A driver may find out only as it works that a safeguard does not hold. That counts as a refusal too.
    fn listener_confirmation(&self, op: Op, before: &Self, answer: Answer) -> Vec<E> {
        let Some(asked) = op.listener().and_then(|key| before.listeners.get(key)) else { return Vec::new() };
        let mut settings = asked.safeguards().names();
        settings.retain(|name| answer.unenforced.contains(name));
        if settings.is_empty() {
            return Vec::from_iter(self.confirmation(op, before, answer));
        }
        let why = format!("the driver does not enforce {}", settings.join(" or "));
        let refusal = self.refusal(&op, before, Refusal::new(settings, why));
        let creation = if asked.is_open() { None } else { self.confirmation(op, before, answer) };
        creation.into_iter().chain(refusal).collect()
    }

    fn refusal(&self, op: &Op, before: &Self, refusal: Refusal) -> Option<E> {
        let key = op.listener()?;
        let listener = self.listeners.get(key)?;
        let is_current = listener.is_live() && listener.revised.seq <= before.seq;
        let is_news = listener.refusal.as_ref() != Some(&refusal) || listener.failure.is_some();
        let claim = listener.grant.owner.claim.clone();
        (is_current && is_news).then(|| E::ListenerRefused { claim, listener: key.clone(), refusal })
    }

    fn confirmation(&self, op: Op, before: &Self, answer: Answer) -> Option<E> {
        let Answer { handle, address, unenforced, is_delegated, .. } = answer;
        let as_of = before.seq;
        let was_terminating = before.backend(&op).is_some_and(|backend| backend.spec.terminating);
        let held = op.listener().and_then(|key| self.listeners.get(key));
        let claim = held.map(|held| held.grant.owner.claim.clone());
        let known = self.backend(&op);
        Some(match op {
            Op::CreateBalancer => E::Created { handle, address },
            Op::UpdateBalancer if self.outdated.is_none() && self.failure.is_none() => return None,
            Op::UpdateBalancer => E::Updated { as_of },
            Op::DeleteBalancer => E::Deleted {},
            Op::TakeInventory => return None,
            Op::CreateListener(listener) if is_delegated => {
                E::ListenerDelegated { claim: claim?, listener, unenforced }
            }
            Op::CreateListener(listener) => E::ListenerCreated { claim: claim?, listener, handle, unenforced },
            Op::UpdateListener(listener) => E::ListenerUpdated { claim: claim?, listener, unenforced, as_of },
            Op::DeleteListener(_) if held?.is_live() => return None,
            Op::DeleteListener(listener) => E::ListenerDeleted { claim: claim?, listener },
            // Once it has an address it may be registered there, so the address never changes.
            Op::Resolve(..) if known?.address.is_some() => return None,
            Op::Resolve(listener, backend) => E::BackendResolved { listener, backend, address: address?.into() },
            Op::Register(listener, backend) => {
                let known = known?;
                if known.registered && known.failure.is_none() && (handle.is_empty() || handle == known.injected) {
                    return None;
                }
                let address = known.address.clone()?;
                if was_terminating {
                    E::BackendDraining { listener, backend, address, injected: handle, as_of }
                } else {
                    E::BackendRegistered { listener, backend, address, injected: handle, as_of }
                }
            }
            Op::Deregister(listener, backend) => {
                E::BackendDeregistered { listener, backend, address: known?.address.clone()? }
            }
        })
    }

    fn failure(&self, op: Op, kind: FailureKind, mut message: String, attempts: u32) -> Option<E> {
        self.cause_of(&op)?;
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        if self.failure_of(&op).is_some_and(|known| is_repeat(known, kind, &message, attempts)) {
            return None;
        }
        let of_listener = || Some(&self.listeners.get(op.listener()?)?.grant.owner.claim);
        let claim = op.backend().map(|backend| &backend.claim).or_else(of_listener).cloned();
        Some(E::DriverFailed { op, claim, kind, message, attempts })
    }
}

/// Whether a failure is too much like the recorded one to be worth a record of its own.
fn is_repeat(known: &Failure, kind: FailureKind, message: &str, attempts: u32) -> bool {
    // Some drivers put a request id in each message, so new wording alone soon stops counting.
    let is_reworded = known.message != message && attempts <= 4;
    // A driver that never says the same twice is still recorded only now and then.
    let is_due = attempts <= 16 || attempts.abs_diff(known.attempts) >= 4;
    let tells_more = is_due && !words(&known.message).eq(words(message));
    let is_reminder = attempts > known.attempts && attempts.is_power_of_two();
    known.kind == kind && !is_reworded && !tells_more && !is_reminder
}

/// A message's words, less those with a digit in them, such as ids, times and counts.
fn words(message: &str) -> impl Iterator<Item = &str> {
    message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

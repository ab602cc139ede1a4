//! What a balancer is told, and how that becomes an input worth recording.

use std::sync::Arc;

use super::{
    Adoptee, Balancer, BalancerEvent as E, HolderKey, Inventory, Legacies, Listener, Op, Orders, Origin, Retire, Spec,
    Sweep,
};
use crate::model::{Attributes, ListenerKey, Machine, Members, Millis, ObjectRef, Request, Seen, Seq};

/// A driver's message is cut to this, since it goes into the log, statuses and Events.
const MAX_MESSAGE_BYTES: usize = 1000;

/// Every command says how things should be, so a repeat changes nothing.
#[derive(Clone, Debug)]
pub enum Command {
    Configure(Arc<Spec>),
    Order(Orders, Seen),
    Close,
    /// Only for the balancer of this origin, since its name may have passed to another.
    For(Origin, Box<Command>),
    Adopt {
        handle: Attributes,
        outdated: bool,
    },
    Assign {
        request: Arc<Request>,
        ticket: Seq,
    },
    Release(ObjectRef),
    /// All the foreign listeners that a claim may take over.
    Offer(ObjectRef, Legacies),
    /// All that `claim` wants behind a listener.
    Members {
        claim: ObjectRef,
        listener: ListenerKey,
        members: Arc<Members>,
        seen: Seen,
    },
    AdoptBackends {
        listener: ListenerKey,
        adoptees: Vec<Adoptee>,
    },
    AbandonBackend {
        listener: ListenerKey,
        holder: HolderKey,
        seen: Seen,
    },
    /// `as_of` is the last record that the call knew of.
    Report {
        op: Op,
        as_of: Seq,
        attempts: u32,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done(Answer),
    Running {
        message: String,
        retry_after: Option<Millis>,
    },
    /// The operation may have taken effect all the same.
    Failed {
        message: String,
        retry_after: Option<Millis>,
    },
}

impl Outcome {
    pub fn failed(message: impl ToString) -> Self {
        Self::Failed { message: message.to_string(), retry_after: None }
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
    /// `None` if the driver cannot list.
    pub inventory: Option<Inventory>,
}

impl Balancer {
    /// The input that `command` amounts to, or `None` if it changes nothing.
    pub fn observe(&self, command: Command) -> Option<E> {
        match command {
            Command::Configure(spec) => {
                let is_news = match self.exists() {
                    true => !self.gone && self.spec != spec && self.spec.origin == spec.origin,
                    // Only its object says whether a balancer that stands alone may exist.
                    false => spec.retire.is_none_or(|retire| retire == Retire::Delete && spec.pool.is_none()),
                };
                is_news.then_some(E::Configured { spec })
            }
            _ if !self.exists() => None,
            Command::For(origin, command) => self.observe(*command).filter(|_| self.spec.origin == origin),
            Command::Close => self.gone.then_some(E::Closed {}),
            Command::Order(orders, seen) => (self.orders != orders).then_some(E::Ordered { orders, seen }),
            Command::Adopt { handle, outdated } => self.handle.is_none().then_some(E::Adopted { handle, outdated }),
            Command::Assign { request, ticket } => {
                let known = self.tenancies.get(&request.owner.claim);
                let is_news = known.is_none_or(|known| known.ticket != ticket || known.request != request);
                is_news.then_some(E::Assigned { request, ticket })
            }
            Command::Offer(claim, legacies) => self.observe_offer(claim, legacies),
            Command::Release(claim) => self.tenancies.contains_key(&claim).then_some(E::Released { claim }),
            Command::Members { claim, listener, members, seen } => {
                let held = self.listeners.get(&listener)?;
                let is_theirs = listener.is_implicit() || held.grant.owner.claim == claim;
                (held.is_live() && is_theirs).then(|| members_change(held, claim, listener, &members, seen))?
            }
            Command::AdoptBackends { listener, mut adoptees } => {
                let held = self.listeners.get(&listener)?;
                adoptees.retain(|adoptee| held.holder(&adoptee.holder).is_none_or(|known| known.address.is_none()));
                (!adoptees.is_empty()).then_some(E::BackendsAdopted { listener, adoptees })
            }
            Command::AbandonBackend { listener, holder, seen } => {
                self.listeners.get(&listener)?.holder(&holder)?;
                Some(E::BackendAbandoned { listener, holder, seen })
            }
            Command::Report { .. } if self.gone => None,
            Command::Report { op, as_of, attempts, outcome } => match outcome {
                Outcome::Done(answer) => self.confirmation(op, as_of, answer),
                Outcome::Running { message, .. } => self.setback(op, true, message, attempts),
                Outcome::Failed { message, .. } => self.setback(op, false, message, attempts),
            },
        }
    }

    /// The first cooling port whose time is up.
    pub fn observe_time(&self, now: Millis) -> Option<E> {
        let (key, cooling) = self.cooling.iter().find(|(_, cooling)| cooling.until <= now)?;
        Some(E::CooldownEnded { claim: cooling.claim.clone(), listener: key.clone() })
    }

    fn confirmation(&self, op: Op, as_of: Seq, answer: Answer) -> Option<E> {
        let Answer { handle, address, unenforced, inventory } = answer;
        let held = op.listener().and_then(|key| self.listeners.get(key));
        let claim = held.map(|held| held.grant.owner.claim.clone());
        let known = op.holder().and_then(|holder| held?.holder(holder));
        Some(match op {
            Op::CreateBalancer => E::Created { handle, address },
            Op::UpdateBalancer if self.outdated.is_none() && self.trouble.is_none() => return None,
            Op::UpdateBalancer => E::Updated { as_of },
            Op::DeleteBalancer => E::Deleted {},
            Op::Survey => E::Surveyed { findings: Arc::new(self.compare(inventory.as_ref(), as_of)?) },
            Op::CreateListener(listener) => E::ListenerCreated { claim: claim?, listener, handle, unenforced },
            Op::UpdateListener(listener) => E::ListenerUpdated { claim: claim?, listener, unenforced, as_of },
            Op::DeleteListener(_) if held?.is_live() => return None,
            Op::DeleteListener(listener) => E::ListenerDeleted { claim: claim?, listener },
            // Once it has an address it may be registered there, so the address never changes.
            Op::Resolve(..) if known?.address.is_some() => return None,
            Op::Resolve(listener, holder) => E::BackendResolved { listener, holder, address: address?.into() },
            Op::Register(listener, holder) => {
                let known = known?;
                if known.registered && known.trouble.is_none() && (handle.is_empty() || handle == known.injected) {
                    return None;
                }
                E::BackendRegistered { listener, holder, address: known.address.clone()?, injected: handle, as_of }
            }
            Op::Deregister(listener, holder) => {
                E::BackendDeregistered { listener, holder, address: known?.address.clone()? }
            }
        })
    }

    fn setback(&self, op: Op, running: bool, mut message: String, attempts: u32) -> Option<E> {
        self.cause_of(&op)?;
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let is_news = self.trouble_of(&op).is_none_or(|known| {
            // Some drivers put a request id in each message, so new wording alone soon stops counting.
            let is_reworded = known.message != message && attempts <= 4;
            // A driver that never says the same twice is still recorded only now and then.
            let is_due = attempts <= 16 || attempts.abs_diff(known.attempts) >= 4;
            let has_new_cause = is_due && !words(&known.message).eq(words(&message));
            known.running != running
                || is_reworded
                || has_new_cause
                || (attempts > known.attempts && attempts.is_power_of_two())
        });
        let listener = || Some(self.listeners.get(op.listener()?)?.grant.owner.claim.clone());
        let claim = op.holder().map(|holder| holder.claim.clone()).or_else(listener);
        is_news.then_some(E::Setback { op, claim, running, message, attempts })
    }

    /// Whether `op` is still about what it was about in `earlier`. Names and ports get reused, so
    /// an answer that comes after its subject was abandoned must not count for the next one.
    pub fn has_same_subject(&self, earlier: &Self, op: &Op) -> bool {
        let id = |state: &Self| Some(state.listeners.get(op.listener()?)?.grant.id.clone());
        self.spec.origin == earlier.spec.origin && id(self) == id(earlier)
    }

    /// The record that made `op` necessary, or `None` if what it is about is gone.
    pub fn cause_of(&self, op: &Op) -> Option<Seq> {
        let Some(key) = op.listener() else { return Some(self.revised.seq) };
        let listener = self.listeners.get(key)?;
        op.holder().map_or(Some(listener.revised.seq), |holder| Some(listener.holder(holder)?.revised))
    }
}

/// A message's words, less those with a digit in them, such as ids, times and counts.
fn words(message: &str) -> impl Iterator<Item = &str> {
    message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

fn members_change(
    held: &Listener,
    claim: ObjectRef,
    listener: ListenerKey,
    members: &Members,
    seen: Seen,
) -> Option<E> {
    let (mut joined, mut left) = (Vec::new(), Vec::new());
    let mut wanted = members.iter().peekable();
    let entry = |(target, member): (&Arc<_>, &crate::model::Member)| (Arc::clone(target), member.clone());
    // Both are in the order of their targets.
    for (key, holder) in held.holders_of(&claim) {
        joined.extend(std::iter::from_fn(|| wanted.next_if(|(target, _)| **target < key.target)).map(entry));
        match wanted.next_if(|(target, _)| **target == key.target) {
            Some((_, member)) if *member == holder.member => {}
            Some(changed) => joined.push(entry(changed)),
            None => left.push(key.target.clone()),
        }
    }
    joined.extend(wanted.map(entry));
    let is_news = !joined.is_empty() || !left.is_empty() || held.sweep == Sweep::AwaitingMembers;
    is_news.then_some(E::MembersChanged { claim, listener, joined, left, seen })
}

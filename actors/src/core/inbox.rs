//! Unread commands. A later one replaces an earlier one on the same subject, which bounds the inbox
//! while the disk is slow.

use std::collections::BTreeMap;

use crate::model::{ListenerKey, ObjectRef, Seen, Seq, balancer, pool};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Spec,
    Controls,
    Claim(ObjectRef),
    Move(ObjectRef),
    Offer(ObjectRef),
    Ranges(ObjectRef),
    Target(ObjectRef),
    Backends(ObjectRef, Option<ListenerKey>),
    Departures(ObjectRef, ListenerKey),
}

pub(super) trait HasSubject {
    /// `None` if nothing replaces it.
    fn subject(&self) -> Option<Subject>;

    /// The changes in the cluster that it follows from.
    fn seen(&mut self) -> Option<&mut Seen>;
}

pub(super) struct Inbox<T> {
    unread: Vec<T>,
    places: BTreeMap<Subject, usize>,
}

impl<T: HasSubject> Inbox<T> {
    pub(super) fn new() -> Self {
        Self { unread: Vec::new(), places: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn put(&mut self, mut command: T) {
        let end = self.unread.len();
        let place = command.subject().map_or(end, |subject| *self.places.entry(subject).or_insert(end));
        match self.unread.get_mut(place) {
            Some(earlier) => {
                if let Some((earlier, later)) = earlier.seen().zip(command.seen()) {
                    *later = earlier.and(later);
                }
                *earlier = command;
            }
            None => self.unread.push(command),
        }
    }

    /// The spec comes first, since what does not exist yet ignores all other commands.
    pub(super) fn take(&mut self) -> Vec<T> {
        if let Some(&spec) = std::mem::take(&mut self.places).get(&Subject::Spec) {
            self.unread[..=spec].rotate_right(1);
        }
        std::mem::take(&mut self.unread)
    }
}

impl HasSubject for pool::Command {
    fn subject(&self) -> Option<Subject> {
        Some(match self {
            Self::Configure(..) => Subject::Spec,
            Self::Ask(request, _) => Subject::Claim(request.owner.claim.clone()),
            Self::Withdraw(claim, _) => Subject::Claim(claim.clone()),
            Self::FinishMove(claim, _) => Subject::Move(claim.clone()),
        })
    }

    fn seen(&mut self) -> Option<&mut Seen> {
        match self {
            Self::Ask(_, seen) | Self::Withdraw(_, seen) => Some(seen),
            // The router repeats a pool's last change with every spec.
            Self::Configure(..) | Self::FinishMove(..) => None,
        }
    }
}

/// With the record that led to it.
impl HasSubject for (balancer::Command, Option<Seq>) {
    fn subject(&self) -> Option<Subject> {
        use balancer::Command as C;
        Some(match &self.0 {
            C::Configure(_) => Subject::Spec,
            C::Control(..) => Subject::Controls,
            C::Assign { request, .. } => Subject::Claim(request.owner.claim.clone()),
            C::Release(claim) => Subject::Claim(claim.clone()),
            C::Admit(claim, ..) | C::AdmitNoMore(claim, ..) => Subject::Ranges(claim.clone()),
            C::Retarget(claim, ..) => Subject::Target(claim.clone()),
            C::Offer(claim, _) => Subject::Offer(claim.clone()),
            C::SetBackends { claim, listener, .. } => Subject::Backends(claim.clone(), listener.clone()),
            C::RemoveBackends { claim, listener, .. } => Subject::Departures(claim.clone(), listener.clone()),
            C::Close | C::For(..) | C::Adopt { .. } | C::AdoptBackends(_) | C::AbandonBackend(..) => return None,
        })
    }

    fn seen(&mut self) -> Option<&mut Seen> {
        match &mut self.0 {
            balancer::Command::SetBackends { seen, .. } | balancer::Command::RemoveBackends { seen, .. } => Some(seen),
            _ => None,
        }
    }
}

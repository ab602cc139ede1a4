//! What saves a balancer from looking at all its listeners. `apply` keeps it, and it is never stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::backends::BACKEND_RANKS;
use super::{Decision, Listener, Rank, Reservation};
use crate::model::{ListenerKey, ObjectRef};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::model) struct Index {
    /// Each claim's listeners, with those that it has released.
    by_claim: OrdMap<ObjectRef, Arc<BTreeSet<ListenerKey>>>,
    /// The listeners that the driver has work for.
    pub(super) unfinished: OrdSet<ListenerKey>,
    /// Those of them that it has work for besides their backends.
    pub(super) unsettled: OrdSet<ListenerKey>,
    /// Those of them with work on backends, by the [rank](BACKEND_RANKS) of that work.
    by_rank: [OrdSet<ListenerKey>; BACKEND_RANKS.len()],
    /// The claims whose reservations are not granted.
    pub(super) ungranted: OrdSet<ObjectRef>,
    /// The claims that name an address.
    pub(super) addressed: OrdSet<ObjectRef>,
}

impl Index {
    pub(super) fn listeners_of(&self, claim: &ObjectRef) -> impl Iterator<Item = &ListenerKey> + use<'_> {
        self.by_claim.get(claim).into_iter().flat_map(|keys| keys.iter())
    }

    /// Takes in a listener that is new or has changed. Its claim never changes.
    pub(super) fn put_listener(&mut self, key: &ListenerKey, listener: &Listener) {
        let claim = &listener.grant.owner.claim;
        if self.by_claim.get(claim).is_none_or(|keys| !keys.contains(key)) {
            Arc::make_mut(self.by_claim.entry(claim.clone()).or_default()).insert(key.clone());
        }
        self.note_work(key, Some(listener));
    }

    pub(super) fn remove_listener(&mut self, key: &ListenerKey, listener: &Listener) {
        let claim = &listener.grant.owner.claim;
        if let Some(keys) = self.by_claim.get_mut(claim) {
            Arc::make_mut(keys).remove(key);
            if keys.is_empty() {
                self.by_claim.remove(claim);
            }
        }
        self.note_work(key, None);
    }

    fn note_work(&mut self, key: &ListenerKey, listener: Option<&Listener>) {
        let is_unsettled = listener.is_some_and(Listener::is_unsettled);
        set(&mut self.unsettled, key, is_unsettled);
        let mut is_unfinished = is_unsettled;
        for (rank, keys) in BACKEND_RANKS.into_iter().zip(&mut self.by_rank) {
            let has_work = listener.is_some_and(|listener| listener.backends.has_work_of(rank));
            set(keys, key, has_work);
            is_unfinished |= has_work;
        }
        set(&mut self.unfinished, key, is_unfinished);
    }

    pub(super) fn with_work_on_backends(&self, rank: Rank) -> impl Iterator<Item = &ListenerKey> {
        BACKEND_RANKS.iter().zip(&self.by_rank).filter(move |(its, _)| **its == rank).flat_map(|(_, keys)| keys)
    }

    pub(super) fn set_reservation(&mut self, claim: &ObjectRef, reservation: Option<&Reservation>) {
        set(&mut self.ungranted, claim, reservation.is_some_and(|it| it.decision != Decision::Granted));
        set(&mut self.addressed, claim, reservation.is_some_and(|it| it.request.placement.address.is_some()));
    }
}

fn set<T: Ord + Clone>(set: &mut OrdSet<T>, item: &T, belongs: bool) {
    if belongs && !set.contains(item) {
        set.insert(item.clone());
    } else if !belongs && set.contains(item) {
        set.remove(item);
    }
}

//! What a balancer is told, and how that becomes an input worth recording.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::Change;
use super::{
    AdoptedBackend, AdoptedListeners, BackendKey, Balancer, BalancerEvent as E, Controls, Listener, Origin, Retire,
    Spec,
};
use crate::model::{
    Attributes, BackendSpecs, ListenerKey, Machine, Numbers, ObjectRef, OwnRanges, Request, Seen, Seq, Settings,
    SourceRanges, Target,
};

/// Every command says how things should be, so a repeat changes nothing.
#[derive(Clone, Debug)]
pub enum Command {
    Configure(Arc<Spec>),
    Control(Controls, Seen),
    Close,
    /// Only for the balancer of this origin, since its name may have passed to another.
    For(Origin, Box<Command>),
    Adopt {
        handle: Attributes,
        outdated: bool,
    },
    Assign {
        request: Arc<Request>,
        numbers: Numbers,
        reservation: Seq,
    },
    Release(ObjectRef),
    /// Whom the claim's owner admits.
    Admit(ObjectRef, OwnRanges, Seen),
    /// The owner admits nobody else. It undoes a wider `Admit` that its sender has yet to see recorded.
    AdmitNoMore(ObjectRef, SourceRanges, Seen),
    /// A hand-written claim, and what it points at.
    Retarget(ObjectRef, ObjectRef, Seen),
    /// All the foreign listeners that a claim may adopt.
    Offer(ObjectRef, AdoptedListeners),
    /// All that `claim` wants behind a listener, or behind a balancer that stands alone.
    SetBackends {
        claim: ObjectRef,
        listener: Option<ListenerKey>,
        wanted: Arc<BackendSpecs>,
        /// Targets that are no longer wanted as they were, but that would still answer.
        still_serving: Arc<BTreeSet<Arc<Target>>>,
        seen: Seen,
    },
    /// For a listener whose backends cannot be worked out: it keeps all that it has but these.
    RemoveBackends {
        claim: ObjectRef,
        listener: ListenerKey,
        departed: Arc<BTreeSet<Arc<Target>>>,
        seen: Seen,
    },
    /// Only for a balancer that stands alone. A listener's backends are adopted with it.
    AdoptBackends(Vec<AdoptedBackend>),
    /// Only for a balancer that stands alone.
    AbandonBackend(BackendKey, Seen),
}

impl Balancer {
    /// The inputs that `command` amounts to. There are none if it changes nothing.
    pub fn observe(&self, command: Command) -> Vec<E> {
        match command {
            Command::Configure(spec) => self.observe_spec(spec),
            _ if !self.exists() => Vec::new(),
            Command::For(origin, command) if origin == self.spec.origin => self.observe(*command),
            Command::SetBackends { claim, listener: Some(key), wanted, still_serving, seen } => {
                let Some(listener) = self.listeners.get(&key) else { return Vec::new() };
                if !listener.is_live() || listener.grant.owner.claim != claim {
                    Vec::new()
                } else if listener.withholds_backends() {
                    let is_news = !wanted.is_empty() && !listener.is_withholding;
                    let settings = listener.unconfirmed();
                    Vec::from_iter(is_news.then_some(E::BackendsWithheld { claim, listener: key, settings }))
                } else {
                    listener.observe_backends(key, wanted, &still_serving, seen)
                }
            }
            command => self.observe_one(command).map(E::split).unwrap_or_default(),
        }
    }

    fn observe_one(&self, command: Command) -> Option<E> {
        match command {
            Command::Configure(_) | Command::For(..) | Command::SetBackends { listener: Some(_), .. } => None,
            Command::Close => self.gone.then_some(E::Closed {}),
            Command::Control(controls, seen) => {
                (self.controls != controls).then_some(E::ControlsSet { controls, seen })
            }
            Command::Adopt { handle, outdated } => self.handle.is_none().then_some(E::Adopted { handle, outdated }),
            Command::Assign { request, numbers, reservation } => {
                let known = self.reservations.get(&request.owner.claim);
                let is_known =
                    known.is_some_and(|it| it.id == reservation && it.request == request && it.numbers == numbers);
                (!is_known).then_some(E::Assigned { request, numbers, reservation })
            }
            Command::Release(claim) => self.reservations.contains_key(&claim).then_some(E::Released { claim }),
            Command::Admit(claim, asked, seen) => {
                self.reservations.get(&claim)?.news_in(&asked).map(|ranges| E::RangesAsked { claim, ranges, seen })
            }
            Command::AdmitNoMore(claim, most, seen) => {
                let known = self.reservations.get(&claim)?.own_ranges();
                (!most.covers(&known)).then(|| E::RangesAsked { claim, ranges: known.within(&most), seen })
            }
            Command::Retarget(claim, target, seen) => {
                let is_news = self.reservations.get(&claim)?.target() != Some(&target);
                is_news.then_some(E::Retargeted { claim, target, seen })
            }
            Command::Offer(claim, listeners) => self.observe_offer(claim, listeners),
            Command::SetBackends { claim, listener: None, wanted, seen, .. } => {
                let standalone = self.standalone.as_ref().filter(|standalone| standalone.released.is_none())?;
                let change = Change::between(&standalone.backends, &claim, &wanted);
                (!change.is_empty()).then(|| change.into_event(claim, None, seen))
            }
            Command::RemoveBackends { claim, listener, departed, seen } => {
                self.observe_departures(claim, listener, &departed, seen)
            }
            Command::AdoptBackends(mut backends) => {
                let known = self.backends(None)?;
                backends.retain(|backend| known.get(&backend.key).is_none_or(|known| known.address.is_none()));
                (!backends.is_empty()).then_some(E::BackendsAdopted { listener: None, backends })
            }
            Command::AbandonBackend(backend, seen) => {
                let is_known = self.backends(None)?.get(&backend).is_some();
                is_known.then_some(E::BackendAbandoned { listener: None, backend, seen })
            }
        }
    }

    fn observe_spec(&self, spec: Arc<Spec>) -> Vec<E> {
        if !self.takes_spec(&spec) {
            return Vec::new();
        }
        let [from, to] = [&self.spec, &spec].map(|spec| spec.attributes.get(Settings::SOURCE_RANGES).cloned());
        let edit = (self.exists() && from != to).then_some(E::RangesEdited { from, to });
        [E::Configured { spec }].into_iter().chain(edit).collect()
    }

    fn takes_spec(&self, spec: &Arc<Spec>) -> bool {
        if self.exists() {
            return !self.gone && self.spec != *spec && self.spec.origin == spec.origin;
        }
        // Only its object says whether a balancer that stands alone may exist.
        spec.retire.is_none_or(|retire| retire == Retire::Delete && !spec.is_pooled())
    }

    fn observe_departures(
        &self,
        claim: ObjectRef,
        key: ListenerKey,
        departed: &BTreeSet<Arc<Target>>,
        seen: Seen,
    ) -> Option<E> {
        // After a recovery, a change would pass for the whole list of what the listener should have.
        let listener = self.listeners.get(&key).filter(|it| !it.has_stale_backends())?;
        let targets = listener.backends.of(&claim).map(|(backend, _)| &backend.target);
        let left = targets.filter(|target| departed.contains(*target)).cloned().collect();
        let change = Change { joined: Vec::new(), left };
        (!change.is_empty()).then(|| change.into_event(claim, Some(key), seen))
    }
}

impl Listener {
    fn observe_backends(
        &self,
        key: ListenerKey,
        wanted: Arc<BackendSpecs>,
        still_serving: &BTreeSet<Arc<Target>>,
        seen: Seen,
    ) -> Vec<E> {
        let claim = &self.grant.owner.claim;
        let (wanted, kept) = self.with_predecessors(wanted, still_serving);
        let change = Change::between(&self.backends, claim, &wanted);
        if change.is_empty() && !self.has_stale_backends() {
            return Vec::new();
        }
        let successor = change.joined.iter().find(|(_, spec)| spec.successor).map(|(target, _)| target.clone());
        let mut inputs = change.into_event(claim.clone(), Some(key.clone()), seen).split();
        if let Some(successor) = successor {
            inputs.push(E::BackendsKept { claim: claim.clone(), listener: key, kept, successor });
        }
        inputs
    }
}

impl Change {
    fn into_event(self, claim: ObjectRef, listener: Option<ListenerKey>, seen: Seen) -> E {
        E::BackendsChanged { claim, listener, joined: self.joined, left: self.left, seen }
    }
}

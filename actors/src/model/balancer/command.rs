//! What a balancer is told, and how that becomes an input worth recording.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    AdoptedBackend, AdoptedListeners, BackendKey, Backends, Balancer, BalancerEvent as E, Controls, Origin, Retire,
    Spec, StrayCheck,
};
use crate::model::{Attributes, BackendSpecs, ListenerKey, Machine, Numbers, ObjectRef, Request, Seen, Seq, Target};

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
    /// The input that `command` amounts to, or `None` if it changes nothing.
    pub fn observe(&self, command: Command) -> Option<E> {
        match command {
            Command::Configure(spec) => self.takes_spec(&spec).then_some(E::Configured { spec }),
            _ if !self.exists() => None,
            Command::For(origin, command) if origin == self.spec.origin => self.observe(*command),
            Command::For(..) => None,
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
            Command::Offer(claim, listeners) => self.observe_offer(claim, listeners),
            Command::SetBackends { claim, listener: Some(key), wanted, still_serving, seen } => {
                self.observe_listeners_backends(claim, key, wanted, &still_serving, seen)
            }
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

    fn takes_spec(&self, spec: &Arc<Spec>) -> bool {
        if self.exists() {
            return !self.gone && self.spec != *spec && self.spec.origin == spec.origin;
        }
        // Only its object says whether a balancer that stands alone may exist.
        spec.retire.is_none_or(|retire| retire == Retire::Delete && !spec.is_pooled())
    }

    fn observe_listeners_backends(
        &self,
        claim: ObjectRef,
        key: ListenerKey,
        wanted: Arc<BackendSpecs>,
        still_serving: &BTreeSet<Arc<Target>>,
        seen: Seen,
    ) -> Option<E> {
        let listener = self.listeners.get(&key).filter(|it| it.is_live() && it.grant.owner.claim == claim)?;
        let wanted = listener.with_predecessors(wanted, still_serving);
        let change = Change::between(&listener.backends, &claim, &wanted);
        let is_news = !change.is_empty() || listener.stray_check == StrayCheck::AwaitingBackends;
        is_news.then(|| change.into_event(claim, Some(key), seen))
    }

    fn observe_departures(
        &self,
        claim: ObjectRef,
        key: ListenerKey,
        departed: &BTreeSet<Arc<Target>>,
        seen: Seen,
    ) -> Option<E> {
        // After a recovery, a change would pass for the whole list of what the listener should have.
        let listener = self.listeners.get(&key).filter(|it| it.stray_check != StrayCheck::AwaitingBackends)?;
        let targets = listener.backends.of(&claim).map(|(backend, _)| &backend.target);
        let left = targets.filter(|target| departed.contains(*target)).cloned().collect();
        let change = Change { joined: BackendSpecs::new(), left };
        (!change.is_empty()).then(|| change.into_event(claim, Some(key), seen))
    }
}

/// How the backends that one claim wants differ from those that it has.
struct Change {
    joined: BackendSpecs,
    left: Vec<Arc<Target>>,
}

impl Change {
    fn between(recorded: &Backends, claim: &ObjectRef, wanted: &BackendSpecs) -> Self {
        let mut change = Self { joined: BackendSpecs::new(), left: Vec::new() };
        let mut wanted = wanted.iter().peekable();
        // Both are in the order of their targets, so one walk compares them.
        for (key, backend) in recorded.of(claim) {
            while let Some((target, spec)) = wanted.next_if(|(target, _)| **target < key.target) {
                change.joined.insert(target.clone(), spec.clone());
            }
            match wanted.next_if(|(target, _)| **target == key.target) {
                Some((_, spec)) if *spec == backend.spec => {}
                Some((target, spec)) => {
                    change.joined.insert(target.clone(), spec.clone());
                }
                None => change.left.push(key.target.clone()),
            }
        }
        change.joined.extend(wanted.map(|(target, spec)| (target.clone(), spec.clone())));
        change
    }

    fn is_empty(&self) -> bool {
        self.joined.is_empty() && self.left.is_empty()
    }

    fn into_event(self, claim: ObjectRef, listener: Option<ListenerKey>, seen: Seen) -> E {
        E::BackendsChanged { claim, listener, joined: self.joined.into_iter().collect(), left: self.left, seen }
    }
}

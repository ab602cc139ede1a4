//! Who may connect to a port. It has backends only while its driver keeps all others out.

use std::sync::Arc;

use super::{Balancer, BalancerEvent as E, Grant, Listener, Op, Reservation, StrayCheck};
use crate::model::{ListenerKey, Meta, Millis, ObjectRef, OwnRanges, Safeguards, SourceRanges, Step};

/// How long a driver may work on a new safeguard before the port loses its backends.
const PATIENCE: Millis = 10_000;

impl Reservation {
    /// Whom its owner admits. A request has the same ranges for all its ports.
    pub(crate) fn own_ranges(&self) -> SourceRanges {
        let requested = self.request.ports.first().map(|port| &port.settings.source_ranges);
        self.ranges.as_ref().or(requested).cloned().unwrap_or_default()
    }

    /// The ranges to record, if `asked` is news.
    pub(crate) fn news_in(&self, asked: &OwnRanges) -> Option<SourceRanges> {
        let known = self.own_ranges();
        match asked {
            OwnRanges::Exactly(ranges) => (!ranges.admit_the_same(&known)).then(|| ranges.clone()),
            OwnRanges::AtMost(ranges) => {
                // Once they are recorded, no later request widens them.
                let could_widen = self.ranges.is_none() && !known.admit_everyone();
                (could_widen || !ranges.covers(&known)).then(|| known.within(ranges))
            }
        }
    }
}

impl Balancer {
    /// Who may connect to a claim's ports: those whom both its owner and its pool admit now.
    pub(super) fn ranges_for(&self, reservation: &Reservation) -> SourceRanges {
        reservation.own_ranges().within(&self.spec.every_port.source_ranges)
    }

    /// The balancer as the driver is to see it for `op`. A creation that a lost leader may have made, and given
    /// backends, is repeated with the ranges that it had. The update that follows waits for those backends to go.
    pub(crate) fn as_told_for(self: &Arc<Self>, op: &Op) -> Arc<Self> {
        let mut told = self.clone();
        if let Op::CreateListener(key) = op
            && let Some(listener) = self.listeners.get(key).filter(|it| it.stray_check != StrayCheck::NotNeeded)
            && let Some(had) = listener.narrower_ranges()
        {
            Arc::make_mut(&mut told).change_listener(key, |listener| {
                Arc::make_mut(&mut listener.grant).desired.settings.source_ranges = had;
            });
        }
        told
    }

    /// Whether the claim has no port here that the driver does not refuse.
    pub fn is_useless_to(&self, claim: &ObjectRef) -> bool {
        self.listeners_of(claim).all(|(_, listener)| listener.refusal.is_some())
    }

    /// A driver may judge a port by its balancer's ranges and by its own settings, so it is asked again when those
    /// change.
    pub(super) fn doubt_safeguards(&mut self, old_ranges: &SourceRanges, has_other_driver: bool, meta: Meta) {
        let ranges = self.shared_ranges();
        if !has_other_driver && *old_ranges == ranges {
            return;
        }
        let is_wider = !old_ranges.covers(&ranges);
        let is_in_doubt = |listener: &Listener| {
            let asked = listener.safeguards();
            listener.refusal.is_some()
                || has_other_driver && !asked.names().is_empty()
                || is_wider && !asked.ranges.covers(&ranges)
        };
        for (key, listener) in self.listeners.clone() {
            if listener.is_live() && is_in_doubt(&listener) {
                self.change_listener(&key, |listener| listener.ask_again(meta));
            }
        }
    }
}

impl Listener {
    /// Those that it is meant to have.
    pub fn safeguards(&self) -> Safeguards {
        Safeguards::of(&self.grant.desired.settings)
    }

    /// Those that it has for certain, as far as the driver has said.
    fn confirmed(&self) -> Safeguards {
        self.assured.clone().unwrap_or_else(|| self.safeguards()).without(&self.grant.unenforced)
    }

    /// The names of the safeguards that the driver has not confirmed.
    pub fn unconfirmed(&self) -> Vec<String> {
        if self.assured.is_none() && self.grant.unenforced.is_empty() {
            return Vec::new();
        }
        self.safeguards().missing_from(&self.confirmed())
    }

    /// Whether the driver has it, with every safeguard. Nothing may say that a port works before this holds.
    pub fn is_usable(&self) -> bool {
        self.is_open() && self.unconfirmed().is_empty()
    }

    /// Who can connect, as far as the driver has said. Empty for everyone.
    pub fn admitted(&self) -> SourceRanges {
        if self.is_emptied && self.backends.leaving.is_empty() {
            return SourceRanges::nobody();
        }
        self.confirmed().ranges
    }

    /// Whether a lost log may have made it with other settings, and given it backends. Only repeating the creation
    /// finds those, so that goes ahead whatever the driver can enforce.
    pub(crate) fn may_exist_unrecorded(&self) -> bool {
        self.grant.handle.is_none()
            && !self.grant.awaited
            && self.grant.outdated
            && self.stray_check != StrayCheck::NotNeeded
    }

    /// Whether the driver's next update would let new clients reach backends that are on their way out: those that
    /// are being removed, those that wait for a successor, and those that a lost log has left behind.
    pub fn would_expose_old_backends(&self) -> bool {
        let widens = !self.narrowest_ranges().covers(&self.grant.desired.settings.source_ranges);
        let keeps_predecessors = || self.backends.wanted.values().any(|backend| backend.spec.successor);
        widens
            && self.is_usable()
            && (!self.backends.leaving.is_empty() || self.stray_check != StrayCheck::NotNeeded || keeps_predecessors())
    }

    /// The narrowest ranges that the driver may have its backends behind.
    fn narrowest_ranges(&self) -> SourceRanges {
        let confirmed = self.confirmed().ranges;
        self.lost_ranges.as_ref().map_or(confirmed.clone(), |lost| confirmed.within(lost))
    }

    /// [`Self::narrowest_ranges`], if its own are wider.
    fn narrower_ranges(&self) -> Option<SourceRanges> {
        let desired = &self.grant.desired.settings.source_ranges;
        Some(self.narrowest_ranges()).filter(|had| desired.covers(had) && !had.covers(desired))
    }

    /// The narrower ranges that the driver has for certain, while its own widen.
    fn widens_from(&self) -> Option<&SourceRanges> {
        let desired = &self.grant.desired.settings.source_ranges;
        let had = &self.assured.as_ref()?.ranges;
        (self.is_live() && self.grant.outdated && desired.covers(had) && !had.covers(desired)).then_some(had)
    }

    /// Whether the driver may admit more clients than it did for `stale`. It has then lost the backends that were not
    /// meant for them. A copy does not say which lists an outdated listener has had on its way.
    pub(super) fn may_have_widened_since(&self, stale: &Self) -> bool {
        let had = stale.narrowest_ranges();
        if self.grant.outdated {
            !had.admit_everyone()
        } else {
            !had.covers(&self.grant.desired.settings.source_ranges)
        }
    }

    /// Its grant, as the cluster keeps it.
    pub(super) fn copy(&self) -> Arc<Grant> {
        match self.widens_from() {
            Some(had) => Arc::new(Grant { widens_from: Some(had.clone()), ..Grant::clone(&self.grant) }),
            None => self.grant.clone(),
        }
    }

    /// Whether it takes no backends for now. One that has some keeps following its pods while the driver works.
    pub(super) fn withholds_backends(&self) -> bool {
        // After a recovery, an empty listener may well have backends at the driver.
        let is_empty = self.backends.wanted.is_empty() && !self.is_being_recovered();
        self.is_emptied || self.is_open() && is_empty && !self.is_usable()
    }

    /// Call this before its settings change. Until the driver answers, it may have any of those that it was given.
    pub(super) fn outdate(&mut self, meta: Meta) {
        let present = self.safeguards();
        self.assured = Some(self.assured.as_ref().map_or(present.clone(), |assured| assured.or(&present)));
        self.ask_again(meta);
    }

    fn ask_again(&mut self, meta: Meta) {
        Arc::make_mut(&mut self.grant).outdated = true;
        self.revised = meta.stamp();
        self.failure = None;
        self.refusal = None;
    }

    fn has_given_up(&self, now: Millis) -> bool {
        let failure = self.failure.as_ref();
        self.refusal.is_some() || failure.is_some_and(|it| !it.is_running() || now - it.since >= PATIENCE)
    }
}

/// Gives each of a claim's ports the ranges that it should have now.
pub(super) fn follow_ranges(step: &mut Step<Balancer>, claim: &ObjectRef) {
    let state = step.state();
    let Some(ranges) = state.reservations.get(claim).map(|reservation| state.ranges_for(reservation)) else { return };
    for key in state.listeners_of(claim).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
        set_ranges(step, &key, &ranges);
    }
}

pub(super) fn set_ranges(step: &mut Step<Balancer>, key: &ListenerKey, to: &SourceRanges) {
    let Some(grant) = step.state().listeners.get(key).map(|listener| listener.grant.clone()) else { return };
    let from = &grant.desired.settings.source_ranges;
    if !from.admit_the_same(to) {
        let claim = grant.owner.claim.clone();
        step.emit(E::AccessChanged { claim, listener: key.clone(), from: from.clone(), to: to.clone() });
        guard(step, key);
    }
}

/// Takes the backends off a port that the driver does not safeguard, and lets them back once it does.
///
/// The driver gets one attempt at an edit first, or every edit of a list would be an outage.
pub(super) fn guard(step: &mut Step<Balancer>, key: &ListenerKey) {
    // A cloud's own controller may open an awaited listener at any moment.
    let may_be_open = |listener: &&Arc<Listener>| listener.is_open() || listener.is_live() && listener.grant.awaited;
    let Some(listener) = step.state().listeners.get(key).filter(may_be_open) else { return };
    let claim = listener.grant.owner.claim.clone();
    let settings = listener.unconfirmed();
    if listener.is_emptied && settings.is_empty() {
        step.emit(E::PortRestored { claim, listener: key.clone() });
    } else if !listener.is_emptied && !settings.is_empty() && listener.has_given_up(step.meta().time) {
        step.emit(E::PortEmptied { claim, listener: key.clone(), settings });
    }
}

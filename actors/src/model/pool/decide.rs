//! A pool's rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Offer, Pool, PoolBalancer, PoolClaim, PoolEvent as E, Retained};
use crate::model::balancer::{Origin, Retire};
use crate::model::{Balancer, Name, Reason, Step};

/// What to do about a claim.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::model) enum Choice {
    Nothing,
    Admit,
    Reserve(Name),
    Create,
    Wait(Reason),
}

pub(super) fn decide(step: &mut Step<Pool>, input: &E) {
    match input {
        E::Configured { .. } | E::Recovered { .. } | E::TakenOver { .. } | E::Removed { .. } => {
            add_existing(step);
            take_back_retained(step);
        }
        E::Emptied { balancer, unwanted } => {
            if let Some(retire) = step.state().retirement(balancer, *unwanted) {
                step.emit(E::Retired { balancer: balancer.clone(), retire });
            }
        }
        _ => {}
    }
    if step.state().spec.deleting && step.state().balancers.is_empty() {
        step.emit(E::Closed {});
    }
}

fn add_existing(step: &mut Step<Pool>) {
    let spec = step.state().spec.clone();
    if spec.deleting {
        return;
    }
    for handle in &spec.existing {
        let origin = Origin::Existing { handle: handle.clone() };
        if !step.state().balancers.values().any(|balancer| balancer.origin == origin) {
            step.emit(E::Added { balancer: step.state().next_balancer(), origin });
        }
    }
}

/// A pool that gives up empty balancers would lose them again at once, so it waits until a claim needs one.
fn take_back_retained(step: &mut Step<Pool>) {
    if step.state().spec.deleting || step.state().spec.reclaim.is_some() {
        return;
    }
    while step.state().may_create()
        && let Some(origin) = step.state().next_retained()
    {
        step.emit(E::Added { balancer: step.state().next_balancer(), origin });
    }
}

impl Pool {
    /// A balancer that it can take back instead of buying one.
    pub(in crate::model) fn next_retained(&self) -> Option<Origin> {
        let is_in_pool = |id: &str| self.balancers.values().any(|balancer| balancer.origin.record_id() == Some(id));
        let fits = |it: &&Retained| it.driver == self.spec.driver && it.parameters == self.spec.parameters;
        let retained = self.retained.iter().filter(fits).find(|it| !is_in_pool(&it.id))?;
        Some(Origin::Retained { id: retained.id.clone() })
    }

    pub(in crate::model) fn next_balancer(&self) -> Name {
        format!("{}-{}", self.name, self.last_number + 1).into()
    }

    /// What becomes of a balancer that is empty; `None` if it stays.
    pub(in crate::model) fn retirement(&self, name: &Name, unwanted: bool) -> Option<Retire> {
        let balancer = self.balancers.get(name).filter(|balancer| balancer.retire.is_none())?;
        let must_go = unwanted || self.spec.deleting;
        let retire = match &balancer.origin {
            Origin::Existing { handle } => (must_go || !self.spec.existing.contains(handle)).then_some(Retire::Retain),
            Origin::Created { .. } | Origin::Retained { .. } => self.spec.reclaim.or(must_go.then_some(Retire::Retain)),
        }?;
        (!self.has_reservation_on(name)).then_some(retire)
    }

    pub(in crate::model) fn has_reservation_on(&self, balancer: &Name) -> bool {
        self.claims.values().any(|claim| claim.reservations().any(|it| it.balancer == *balancer))
    }

    pub(in crate::model) fn choose(
        &self,
        claim: &PoolClaim,
        offers: &[Offer],
        obstacle: Option<&Reason>,
        moving: bool,
    ) -> Choice {
        let choice = if let Err(reason) = self.check_limits(claim) {
            Choice::Wait(reason)
        } else if claim.has_pending_edit() {
            Choice::Admit
        } else if claim.reservation.is_some() && !moving {
            if claim.waiting.is_some() { Choice::Admit } else { Choice::Nothing }
        } else if self.spec.deleting {
            Choice::Wait(Reason::PoolDeleting)
        } else {
            self.place(claim, offers, obstacle)
        };
        match choice {
            Choice::Wait(reason) if claim.waiting.as_ref() == Some(&reason) => Choice::Nothing,
            choice => choice,
        }
    }

    fn place(&self, claim: &PoolClaim, offers: &[Offer], obstacle: Option<&Reason>) -> Choice {
        if let Some(offer) = offers.iter().min_by_key(|offer| self.preference(offer)) {
            return Choice::Reserve(offer.balancer.clone());
        }
        if let Err(reason) = self.new_balancer().fits(&claim.request, &claim.numbers) {
            return Choice::Wait(reason);
        }
        match obstacle {
            // A new balancer would not help with these.
            Some(reason) if claim.request.placement.address.is_some() || reason.is_joint() || reason.limits_lists() => {
                Choice::Wait(reason.clone())
            }
            _ if self.may_create() => Choice::Create,
            _ => Choice::Wait(obstacle.cloned().unwrap_or(Reason::PoolFull { max: self.spec.create_max })),
        }
    }

    /// The least is the best.
    pub(in crate::model) fn preference(&self, offer: &Offer) -> impl Ord + use<> {
        let fullness = if self.spec.spread { -i64::from(offer.free) } else { i64::from(offer.free) };
        (!offer.returning, offer.failing, fullness, Self::number_of(&offer.balancer))
    }

    /// A balancer as the pool would create it.
    pub(in crate::model) fn new_balancer(&self) -> Balancer {
        let spec = self.balancer_spec(&PoolBalancer { origin: Origin::default(), retire: None });
        Balancer::unrecorded(Arc::new(spec), None)
    }

    pub(in crate::model) fn may_create(&self) -> bool {
        let created = self.balancers.values().filter(|balancer| balancer.origin.record_id().is_some());
        self.spec.create_max.is_some_and(|max| created.count() < max as usize)
    }

    /// A lowered limit takes nothing away: only a claim that grows is held to it.
    pub(in crate::model) fn check_limits(&self, claim: &PoolClaim) -> Result<(), Reason> {
        let held = |claim: &PoolClaim| claim.reservation.as_ref().map_or(0, |it| it.request.ports.len());
        let request = &claim.request;
        if request.ports.len() <= held(claim) {
            return Ok(());
        }
        let sockets: BTreeSet<_> = request.ports.iter().map(|port| port.wanted.socket()).collect();
        let needed = sockets.len() as u32;
        if needed > self.spec.rules.max_listeners {
            return Err(Reason::TooManyPorts { needed, max: self.spec.rules.max_listeners });
        }
        let Some(max) = self.spec.max_ports_per_namespace else { return Ok(()) };
        let neighbours = self.claims.iter().filter(|(other, _)| other.namespace() == request.owner.claim.namespace());
        let used = neighbours.map(|(_, other)| held(other)).sum::<usize>() - held(claim);
        if used + request.ports.len() > max as usize { Err(Reason::NamespaceLimit { max }) } else { Ok(()) }
    }
}

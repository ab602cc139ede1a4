//! A pool's rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Offer, Pool, PoolClaim, PoolEvent as E, PoolMember};
use crate::model::balancer::{Origin, Retire};
use crate::model::{Balancer, Name, Reason, Step};

/// What to do about a claim.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Nothing,
    Admit,
    Reserve(Name),
    Create,
    Wait(Reason),
}

pub(super) fn decide(step: &mut Step<Pool>, input: &E) {
    match input {
        E::Configured { .. } | E::Recovered { .. } | E::Removed { .. } => add_existing(step),
        E::Emptied { balancer, unwanted } => {
            if let Some(retire) = step.state().retirement(balancer, *unwanted) {
                step.emit(E::Retired { balancer: balancer.clone(), retire });
            }
        }
        E::CapacitySeen { claim, offers, obstacle, moving } => {
            let (pool, claim) = (step.state(), claim.clone());
            match pool.claims.get(&claim).map_or(Choice::Nothing, |known| pool.choose(known, offers, obstacle, *moving))
            {
                Choice::Nothing => {}
                Choice::Admit => step.emit(E::Admitted { claim }),
                Choice::Wait(reason) => step.emit(E::Waiting { claim, reason }),
                Choice::Reserve(balancer) => step.emit(E::Reserved { claim, balancer }),
                Choice::Create => {
                    let balancer = add(step, Origin::Created { id: step.meta().id(0) });
                    step.emit(E::Reserved { claim, balancer });
                }
            }
        }
        _ => {}
    }
    if step.state().spec.deleting && step.state().members.is_empty() {
        step.emit(E::Closed {});
    }
}

fn add_existing(step: &mut Step<Pool>) {
    let spec = step.state().spec.clone();
    for handle in spec.existing.iter().filter(|_| !spec.deleting) {
        let origin = Origin::Existing { handle: handle.clone() };
        if !step.state().members.values().any(|member| member.origin == origin) {
            add(step, origin);
        }
    }
}

fn add(step: &mut Step<Pool>, origin: Origin) -> Name {
    let balancer = Name::from(format!("{}-{}", step.state().name, step.state().last_number + 1));
    step.emit(E::Added { balancer: balancer.clone(), origin });
    balancer
}

impl Pool {
    /// What becomes of a balancer that is empty; `None` if it stays.
    pub(super) fn retirement(&self, balancer: &Name, unwanted: bool) -> Option<Retire> {
        let member = self.members.get(balancer).filter(|member| member.retire.is_none())?;
        let must_go = unwanted || self.spec.deleting;
        let retire = match &member.origin {
            Origin::Existing { handle } => (must_go || !self.spec.existing.contains(handle)).then_some(Retire::Retain),
            Origin::Created { .. } => self.spec.reclaim.or(must_go.then_some(Retire::Retain)),
        }?;
        let is_reserved = self.claims.values().any(|claim| claim.seats().any(|seat| seat.balancer == *balancer));
        (!is_reserved).then_some(retire)
    }

    pub(super) fn choose(
        &self,
        claim: &PoolClaim,
        offers: &[Offer],
        obstacle: &Option<Reason>,
        moving: bool,
    ) -> Choice {
        let choice = match (self.check_limits(claim), &claim.seat) {
            (Err(reason), _) => Choice::Wait(reason),
            (Ok(()), Some(seat)) if seat.request != claim.asked => Choice::Admit,
            (Ok(()), Some(_)) if !moving => claim.waiting.as_ref().map_or(Choice::Nothing, |_| Choice::Admit),
            (Ok(()), _) if self.spec.deleting => Choice::Wait(Reason::PoolDeleting),
            (Ok(()), _) => self.place(claim, offers, obstacle),
        };
        if matches!(&choice, Choice::Wait(reason) if claim.waiting.as_ref() == Some(reason)) {
            Choice::Nothing
        } else {
            choice
        }
    }

    fn place(&self, claim: &PoolClaim, offers: &[Offer], obstacle: &Option<Reason>) -> Choice {
        if let Some(offer) = offers.iter().min_by_key(|offer| self.preference(offer)) {
            return Choice::Reserve(offer.balancer.clone());
        }
        if let Err(reason) = self.new_balancer().fits(&claim.asked) {
            return Choice::Wait(reason);
        }
        match obstacle {
            // A new balancer would not help with these.
            Some(reason) if claim.asked.address().is_some() || *reason == Reason::NO_COMMON_NUMBER => {
                Choice::Wait(reason.clone())
            }
            _ if self.may_create() => Choice::Create,
            _ => Choice::Wait(obstacle.clone().unwrap_or(Reason::PoolFull { max: self.spec.create_max })),
        }
    }

    /// The least is the best.
    pub(super) fn preference(&self, offer: &Offer) -> impl Ord + use<> {
        let fullness = if self.spec.spread { -i64::from(offer.free) } else { i64::from(offer.free) };
        (!offer.returning, offer.failing, fullness, Self::number_of(&offer.balancer))
    }

    /// A balancer as the pool would create it.
    pub(super) fn new_balancer(&self) -> Balancer {
        let spec = self.balancer_spec(&PoolMember { origin: Origin::default(), retire: None });
        Balancer { spec: Arc::new(spec), ..Balancer::default() }
    }

    pub(super) fn may_create(&self) -> bool {
        let created = self.members.values().filter(|member| matches!(member.origin, Origin::Created { .. })).count();
        self.spec.create_max.is_some_and(|max| created < max as usize)
    }

    /// A lowered limit takes nothing away: only a claim that grows is held to it.
    pub(super) fn check_limits(&self, claim: &PoolClaim) -> Result<(), Reason> {
        let held = |claim: &PoolClaim| claim.seat.as_ref().map_or(0, |seat| seat.request.ports.len());
        let asked = &claim.asked;
        if asked.ports.len() <= held(claim) {
            return Ok(());
        }
        let sockets: BTreeSet<_> = asked.ports.iter().map(|ask| ask.wanted.socket()).collect();
        let (needed, max) = (sockets.len() as u32, self.spec.rules.max_listeners);
        if needed > max {
            return Err(Reason::TooManyPorts { needed, max });
        }
        let Some(max) = self.spec.max_ports_per_namespace else { return Ok(()) };
        let neighbours = self.claims.iter().filter(|(other, _)| other.namespace() == asked.owner.claim.namespace());
        let used = neighbours.map(|(_, other)| held(other)).sum::<usize>() - held(claim);
        if used + asked.ports.len() > max as usize { Err(Reason::NamespaceLimit { max }) } else { Ok(()) }
    }
}

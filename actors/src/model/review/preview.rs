//! What a drain would do, by a real review of a copy of the state.

use std::sync::Arc;

use super::forecast::{Forecast, suppose};
use super::{Context, Memory, review};
use crate::model::balancer::Controls;
use crate::model::{Balancer, BalancerEvent, Batch, DrainWait, Meta, Name, ObjectRef, Pool, Request, Seen, World};

/// The first notes the numbers that each claim would keep. The second places it, once its balancer has heard that.
const REVIEWS: usize = 2;

pub struct ForeseenMove {
    pub claim: ObjectRef,
    /// Its next balancer, as that would be with the claim's ports granted. `None` if the claim cannot move yet.
    pub to: Option<Arc<Balancer>>,
    /// What would keep it on the drained balancer.
    pub wait: DrainWait,
}

/// One for each claim on the balancer. `None` if no pool has a balancer of that name.
pub fn preview_drain(world: &World, name: &Name) -> Option<Vec<ForeseenMove>> {
    let mut drained = Balancer::clone(world.balancers.get(name)?);
    let mut pool = Pool::clone(world.pools.get(drained.spec.pool()?)?);
    let mut batch = Batch::new(Meta { epoch: world.epoch, seq: world.seq + 1, time: world.time, nonce: 0 });
    let spared = if drained.controls.drain { Vec::new() } else { suppose_idle(&mut pool, &mut drained) };
    let controls = Controls { unschedulable: true, drain: true, ..drained.controls.clone() };
    batch.run(&mut drained, BalancerEvent::ControlsSet { controls, seen: Seen::default() }, None);
    let mut drained = Arc::new(drained);
    let mut world = world.clone();
    for _ in 0..REVIEWS {
        world.balancers.insert(name.clone(), drained.clone());
        review(&mut pool, &mut batch, &context_of(&world), &mut Memory::default());
        for claim in drained.clone().reservations.keys() {
            let reservation = pool.claims.get(claim).and_then(|known| known.reservation.as_ref());
            if let Some(here) = reservation.filter(|reservation| reservation.balancer == *name) {
                suppose(&mut drained, here.to_command(), batch.meta);
            }
        }
    }
    let forecast = Forecast::new(&pool, &context_of(&world).balancers_of(&pool), batch.meta);

    let mut moves = Vec::new();
    for known in drained.reservations.keys().filter_map(|claim| pool.claims.get(claim)) {
        let next = known.reservation.as_ref().map(|it| &it.balancer).filter(|next| *next != name);
        let to = next.and_then(|next| forecast.balancer(next)).cloned();
        let wait = match &to {
            None => DrainWait::of(known, &drained, &world),
            Some(_) if spared.contains(&known.request.owner.claim) => DrainWait::Match,
            Some(_) => DrainWait::after_move(known),
        };
        moves.push(ForeseenMove { claim: known.request.owner.claim.clone(), to, wait });
    }
    Some(moves)
}

fn context_of(world: &World) -> Context<'_> {
    Context { recorded: world, can_get_address: &|_, _| false, is_patient: false }
}

/// Every game server is spared until a drain has begun and found it idle. Returns the claims that no longer are.
fn suppose_idle(pool: &mut Pool, balancer: &mut Balancer) -> Vec<ObjectRef> {
    let unspare = |request: &mut Arc<Request>| Arc::make_mut(request).placement.stay = false;
    let mut spared = Vec::new();
    for (claim, mut reservation) in
        balancer.reservations.clone().into_iter().filter(|(_, it)| it.request.placement.stay)
    {
        unspare(&mut Arc::make_mut(&mut reservation).request);
        balancer.reservations.insert(claim.clone(), reservation);
        if let Some(known) = pool.claims.get_mut(&claim).map(Arc::make_mut) {
            unspare(&mut known.request);
            known.reservation.iter_mut().for_each(|reservation| unspare(&mut reservation.request));
        }
        spared.push(claim);
    }
    spared
}

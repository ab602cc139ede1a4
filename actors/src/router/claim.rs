//! The mail for one claim: to its pools, and to the balancers that it is on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Router;
use super::causes::{Causes, Occasion};
use super::state::MISSING;
use crate::model::balancer::{BackendKey, Command};
use crate::model::pool::{self, PoolClaim, Reservation};
use crate::model::{Balancer, Name, ObjectRef, OwnRanges, Pool, Seen, Seq, SourceRanges, budget};
use crate::{DesiredClaim, DesiredPool, Outbox};

/// For a claim of a kind that has not been listed.
static FROZEN: DesiredClaim = DesiredClaim {
    requests: Vec::new(),
    ranges: None,
    target: None,
    backends: Vec::new(),
    old_backends: BTreeMap::new(),
    groups: None,
};

/// One claim, while its mail is written.
struct Routing<'a> {
    router: &'a Router,
    claim: &'a ObjectRef,
    /// `None` if it is gone.
    desired: Option<&'a DesiredClaim>,
    /// The changes that this mail is the first to follow from.
    news: Causes,
    /// The last change of its requests.
    asked: Seen,
    /// The record that has led to this, if one has.
    cause: Option<Seq>,
}

impl Router {
    pub(super) fn is_moving(&self, claim: &ObjectRef) -> bool {
        let mut known = self.pools.values().filter_map(|pool| pool.claims.get(claim));
        known.next().is_some_and(|first| first.previous.is_some() || known.next().is_some())
    }

    pub(super) fn has_old_backends_serving(&self, claim: &ObjectRef) -> bool {
        let Some((desired, _)) = self.desired_claims.get(claim) else { return false };
        desired.old_backends.values().any(|old| !old.still_serving.is_empty())
    }

    pub(super) fn route_claim(&self, claim: &ObjectRef, occasion: Occasion, out: &mut Outbox) {
        if self.is_open() {
            let routing = self.routing(claim, occasion);
            routing.to_pools(out);
            routing.wake_joint_pools(routing.cause.is_some(), out);
            routing.to_balancers(out);
        }
    }

    /// A listener that opens can let a move finish, but changes nothing that its balancer should have.
    pub(super) fn route_opening(&self, claim: &ObjectRef, out: &mut Outbox) {
        if self.is_open() {
            let routing = self.routing(claim, Occasion::Repeat);
            routing.to_pools(out);
            routing.wake_joint_pools(true, out);
        }
    }

    fn routing<'a>(&'a self, claim: &'a ObjectRef, occasion: Occasion) -> Routing<'a> {
        let (desired, latest) = match self.desired_claims.get(claim) {
            Some((desired, latest)) => (Some(desired), latest.clone()),
            None => ((!self.is_listed(claim)).then_some(&FROZEN), Causes::of_both(Seen::new(MISSING))),
        };
        let (news, cause) = match occasion {
            Occasion::Desired(news) => (news, None),
            Occasion::Recorded(seq) => (Causes::default(), Some(seq)),
            Occasion::Repeat => (Causes { backends: latest.backends.clone(), ..Causes::default() }, None),
        };
        Routing { router: self, claim, desired, asked: news.after(&latest).requests, news, cause }
    }
}

impl Routing<'_> {
    /// The pools that have the claim.
    fn recorded(&self) -> impl Iterator<Item = (&Arc<Pool>, &Arc<PoolClaim>)> {
        self.router.pools.values().filter_map(|pool| Some((pool, pool.claims.get(self.claim)?)))
    }

    fn to_pools(&self, out: &mut Outbox) {
        let withdraw = || pool::Command::Withdraw(self.claim.clone(), self.asked.clone());
        let Some(desired) = self.desired else {
            for (pool, _) in self.recorded() {
                out.pool(&pool.name, withdraw());
            }
            return;
        };
        for (name, request) in &desired.requests {
            // A repeat must not lend an old cause to an edit that joins it in the inbox.
            let known = self.router.pools.get(name).and_then(|pool| pool.claims.get(self.claim));
            let is_recorded =
                known.is_some_and(|known| Arc::ptr_eq(&known.request, request) || known.request.asks_the_same(request));
            let seen = if is_recorded { &self.news.requests } else { &self.asked };
            out.pool(name, pool::Command::Ask(request.clone(), seen.clone()));
        }
        let serves_in_all_it_asks =
            || desired.requests.iter().all(|(name, _)| self.serving_reservation(name).is_some());
        for (pool, known) in self.recorded() {
            let name = &pool.name;
            if !desired.requests.is_empty() && !desired.asks(name) {
                // A claim that changes pool keeps its old ports until the new ones work.
                if known.reservation.is_none() || serves_in_all_it_asks() {
                    out.pool(name, withdraw());
                    continue;
                }
                // Its other pools have moved on, and would never agree with this one again.
                if known.request.placement.is_joint() {
                    out.pool(name, pool::Command::Ask(known.request.alone(), self.asked.clone()));
                }
            }
            if let Some(previous) = &known.previous
                && !self.is_pinned_to(previous, known)
                && let Some(reservation) =
                    self.serving_reservation(name).or_else(|| self.no_worse_than(previous, known))
            {
                out.pool(name, pool::Command::FinishMove(self.claim.clone(), reservation.id));
            }
        }
    }

    /// Its new reservation, if that is granted and no client can use the old one.
    fn no_worse_than<'a>(&self, previous: &Reservation, known: &'a PoolClaim) -> Option<&'a Reservation> {
        let is_useless = self.router.balancers.get(&previous.balancer).is_some_and(|old| old.is_useless_to(self.claim));
        known.reservation.as_ref().filter(|new| new.granted && is_useless)
    }

    /// Whether a claim that a drain has begun to move has since asked to stay.
    fn is_pinned_to(&self, previous: &Reservation, known: &PoolClaim) -> bool {
        let is_drained = self.router.balancers.get(&previous.balancer).is_some_and(|balancer| balancer.controls.drain);
        known.request.placement.stay && is_drained
    }

    /// Its reservation in `pool`, if that has its listeners and backends, and its owner knows of it.
    fn serving_reservation(&self, pool: &Name) -> Option<&Reservation> {
        let Self { router, claim, .. } = *self;
        let reservation = router.pools.get(pool)?.claims.get(claim)?.reservation.as_ref()?;
        let balancer = router.balancers.get(&reservation.balancer)?;
        let is_announced = router.announced.get(claim).is_some_and(|names| names.contains(&balancer.name));
        // A Service that is rewritten in place has to leave its old balancer before the new listeners can come.
        if !reservation.granted || !is_announced || !(balancer.is_serving(claim) || balancer.awaits_listeners_of(claim))
        {
            return None;
        }
        let backends = self.desired?.backends_in(pool);
        for (_, listener) in balancer.listeners_of(claim) {
            for target in backends.of(&listener.grant.desired)?.wanted.targets() {
                let key = BackendKey { claim: claim.clone(), target: target.clone() };
                if !listener.backends.wanted.get(&key)?.registered {
                    return None;
                }
            }
        }
        Some(reservation)
    }

    /// The pools of a joint claim follow its coordinator, and its balancers wait for each other's grants.
    fn wake_joint_pools(&self, has_news: bool, out: &mut Outbox) {
        for (pool, known) in self.recorded() {
            let mut requests = known.reservations().map(|reservation| &reservation.request).chain([&known.request]);
            if !requests.any(|request| request.placement.is_joint()) {
                continue;
            }
            let serves = |name: &Name| self.router.balancers.get(name).is_some_and(|it| it.is_serving(self.claim));
            let unopened: Vec<_> = known.reservations().map(|it| &it.balancer).filter(|name| !serves(name)).collect();
            if has_news || known.reservation.is_none() || !unopened.is_empty() {
                out.wake_pool(&pool.name);
            }
            for balancer in unopened {
                out.wake_balancer(balancer);
            }
        }
    }

    fn to_balancers(&self, out: &mut Outbox) {
        let Self { router, claim, .. } = *self;
        let mut reserved = BTreeSet::new();
        for (_, known) in self.recorded() {
            for reservation in known.reservations() {
                reserved.insert(&reservation.balancer);
                if router.balancers.get(&reservation.balancer).is_none_or(|balancer| reservation.on(balancer).is_none())
                {
                    out.balancer(&reservation.balancer, reservation.to_command(), Some(known.revised));
                }
            }
        }

        let groups = self.desired.and_then(|desired| desired.groups.as_ref()).into_iter().flat_map(BTreeMap::keys);
        let homes: BTreeSet<_> = router.homes.get(claim).into_iter().flatten().chain(groups).collect();
        for balancer in homes.into_iter().filter_map(|name| router.balancers.get(name)) {
            match balancer.spec.pool() {
                None => self.to_standalone(&balancer.name, out),
                Some(pool) if reserved.contains(&balancer.name) => self.to_listeners(balancer, pool, out),
                Some(_) => out.balancer(&balancer.name, Command::Release(claim.clone()), self.cause),
            }
        }
    }

    fn to_standalone(&self, balancer: &Name, out: &mut Outbox) {
        let wanted = match self.desired {
            None => Arc::default(),
            Some(DesiredClaim { groups: Some(groups), .. }) => groups.get(balancer).cloned().unwrap_or_default(),
            Some(DesiredClaim { groups: None, .. }) => return,
        };
        let command = Command::SetBackends {
            claim: self.claim.clone(),
            listener: None,
            wanted,
            still_serving: Arc::default(),
            seen: self.news.backends.clone(),
        };
        out.balancer(balancer, command, None);
    }

    /// The owner's ranges, if they are news to the balancer.
    fn ranges_for(&self, balancer: &Balancer, pool: &Name) -> Option<OwnRanges> {
        let asked = self.desired?.ranges.as_ref()?;
        let reservation = balancer.reservations.get(self.claim)?;
        let news = reservation.news_in(asked)?;
        // A list that is too long for the balancer still has to keep clients out.
        if !budget::allows_ranges(balancer, self.claim, &news) {
            return (!news.covers(&reservation.own_ranges())).then(|| OwnRanges::AtMost(SourceRanges::nobody()));
        }
        let has_pools_ranges = || match self.router.desired_pools.get(pool) {
            Some((DesiredPool::Spec(spec), _)) => {
                spec.every_port.source_ranges.covers(&balancer.spec.every_port.source_ranges)
            }
            _ => false,
        };
        match asked {
            // A request has its pool's ranges in it. Until the balancer has them too, nothing may replace it.
            OwnRanges::Exactly(ranges) if !has_pools_ranges() => {
                (!ranges.covers(&reservation.own_ranges())).then(|| OwnRanges::AtMost(ranges.clone()))
            }
            _ => Some(asked.clone()),
        }
    }

    /// It goes before the backends, which may be meant for fewer clients than an earlier command has let in.
    fn command_for_ranges(&self, balancer: &Balancer, pool: &Name) -> Option<Command> {
        if let Some(asked) = self.ranges_for(balancer, pool) {
            return Some(Command::Admit(self.claim.clone(), asked, self.asked.clone()));
        }
        let (OwnRanges::Exactly(asked) | OwnRanges::AtMost(asked)) = self.desired?.ranges.as_ref()?;
        let reservation = balancer.reservations.get(self.claim).filter(|_| !asked.admit_everyone())?;
        Some(Command::AdmitNoMore(self.claim.clone(), reservation.own_ranges(), self.asked.clone()))
    }

    fn to_listeners(&self, balancer: &Balancer, pool: &Name, out: &mut Outbox) {
        let Some(desired) = self.desired else { return };
        if let Some(target) = &desired.target
            && balancer.reservations.get(self.claim).is_some_and(|reservation| reservation.target() != Some(target))
        {
            let command = Command::Retarget(self.claim.clone(), target.clone(), self.asked.clone());
            out.balancer(&balancer.name, command, None);
        }
        if let Some(command) = self.command_for_ranges(balancer, pool) {
            out.balancer(&balancer.name, command, None);
        }
        let backends = desired.backends_in(pool);
        let old = desired.old_backends.get(pool).cloned().unwrap_or_default();
        for (key, listener) in balancer.listeners_of(self.claim) {
            let claim = self.claim.clone();
            let seen = self.news.backends.clone();
            let command = match backends.of(&listener.grant.desired) {
                Some(backends) => Command::SetBackends {
                    claim,
                    listener: Some(key.clone()),
                    wanted: backends.wanted.clone(),
                    still_serving: old.still_serving.clone(),
                    seen,
                },
                None if !old.departed.is_empty() => {
                    Command::RemoveBackends { claim, listener: key.clone(), departed: old.departed.clone(), seen }
                }
                None => continue,
            };
            out.balancer(&balancer.name, command, self.cause);
        }
    }
}

//! The mail for one claim: to its pools, and to the balancers that it is on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{MISSING, Outbox, Router};
use crate::model::balancer::{Command, HolderKey};
use crate::model::pool::{self, PoolClaim, Seat};
use crate::model::{ListenerKey, ObjectRef, Pool, Request, Seen, Seq, Stream};
use crate::{Backends, ClaimWish, Mail};

/// For a claim of a kind that has not been listed.
static FROZEN: ClaimWish = ClaimWish { ask: None, backends: Vec::new(), groups: None };

impl Router {
    pub(super) fn is_moving(&self, claim: &ObjectRef) -> bool {
        let mut known = self.pools.values().filter_map(|pool| pool.claims.get(claim));
        known.next().is_some_and(|first| first.previous.is_some() || known.next().is_some())
    }

    pub(super) fn route_claim(&self, claim: &ObjectRef, seen: Option<Seen>, cause: Option<Seq>, out: &mut Outbox) {
        if self.is_open() {
            let (wish, seen) = self.wish_of(claim, seen);
            self.route_to_pools(claim, wish, &seen, out);
            self.wake_parties(claim, cause.is_some(), out);
            self.route_to_balancers(claim, wish, &seen, cause, out);
        }
    }

    /// A listener that opens can let a move finish, but changes nothing that its balancer should have.
    pub(super) fn route_opening(&self, claim: &ObjectRef, out: &mut Outbox) {
        if self.is_open() {
            let (wish, seen) = self.wish_of(claim, None);
            self.route_to_pools(claim, wish, &seen, out);
            self.wake_parties(claim, true, out);
        }
    }

    fn wish_of(&self, claim: &ObjectRef, seen: Option<Seen>) -> (Option<&ClaimWish>, Seen) {
        let stored = self.claim_wishes.get(claim);
        let seen = seen.or(stored.map(|(_, seen)| seen.clone())).unwrap_or_else(|| Seen::new(MISSING));
        (stored.map(|(wish, _)| wish).or((!self.is_listed(claim)).then_some(&FROZEN)), seen)
    }

    fn route_to_balancers(
        &self,
        claim: &ObjectRef,
        wish: Option<&ClaimWish>,
        seen: &Seen,
        cause: Option<Seq>,
        out: &mut Outbox,
    ) {
        let seats = self.pools.values().filter_map(|pool| pool.claims.get(claim));
        let seats: Vec<_> = seats.flat_map(|known| known.seats().map(move |seat| (seat, known.revised))).collect();
        for (Seat { balancer, ticket, request, .. }, revised) in &seats {
            let tenancy = self.balancers.get(balancer).and_then(|recorded| recorded.tenancies.get(claim));
            if tenancy.is_none_or(|tenancy| tenancy.ticket != *ticket || tenancy.request != *request) {
                out.balancer(balancer, Command::Assign { request: request.clone(), ticket: *ticket }, Some(*revised));
            }
        }

        let groups = wish.and_then(|wish| wish.groups.as_ref());
        let homes = self.homes.get(claim).into_iter().flatten();
        let homes: BTreeSet<_> = homes.chain(groups.into_iter().flat_map(BTreeMap::keys)).collect();
        for (name, balancer) in homes.into_iter().filter_map(|name| self.balancers.get_key_value(name)) {
            let set_members = |listener: &ListenerKey, members| Command::Members {
                claim: claim.clone(),
                listener: listener.clone(),
                members,
                seen: seen.clone(),
            };
            let Some(pool) = &balancer.spec.pool else {
                if wish.is_none() || groups.is_some() {
                    let members = groups.and_then(|groups| groups.get(name)).cloned().unwrap_or_default();
                    out.balancer(name, set_members(&ListenerKey::IMPLICIT, members), None);
                }
                continue;
            };
            if !seats.iter().any(|(seat, _)| seat.balancer == *name) {
                out.balancer(name, Command::Release(claim.clone()), cause);
                continue;
            }
            let backends = wish.map(|wish| wish.backends_in(pool));
            for (key, listener) in balancer.listeners_of(claim) {
                let wanted = backends.as_ref().and_then(|backends| backends.of(&listener.grant.ask));
                if let Some(wanted) = wanted.filter(|wanted| listener.may_fill(&wanted.port)) {
                    out.balancer(name, set_members(key, wanted.members.clone()), cause);
                }
            }
        }
    }

    fn route_to_pools(&self, claim: &ObjectRef, wish: Option<&ClaimWish>, seen: &Seen, out: &mut Outbox) {
        let serves = |pool: &Pool| {
            let seat = pool.claims.get(claim).and_then(|known| known.seat.as_ref());
            seat.filter(|seat| wish.is_some_and(|wish| self.is_taking_traffic(claim, wish, pool, seat))).cloned()
        };
        let requests = wish.map(ClaimWish::requests).unwrap_or_default();
        for (name, request) in &requests {
            out.pool(name, pool::Command::Ask(request.clone(), seen.clone()));
        }
        let is_served =
            || requests.iter().all(|(name, _)| self.pools.get(name).and_then(|pool| serves(pool)).is_some());
        for (name, pool) in &self.pools {
            let Some(known) = pool.claims.get(claim) else { continue };
            // A claim that changes pool keeps its old ports until the new ones work.
            let is_elsewhere = wish.is_some_and(|wish| wish.ask.is_some() && !wish.asks(name));
            if wish.is_none() || is_elsewhere && (known.seat.is_none() || is_served()) {
                out.pool(name, pool::Command::Withdraw(claim.clone(), seen.clone()));
                continue;
            } else if is_elsewhere && known.asked.is_joint() {
                // Its other pools have moved on, and would never agree with this one again.
                out.pool(name, pool::Command::Ask(known.asked.alone(), seen.clone()));
            }
            if let Some(previous) = &known.previous
                && let Some(seat) = serves(pool).filter(|_| !self.is_pinned_to(previous, &known.asked))
            {
                out.pool(name, pool::Command::FinishMove(claim.clone(), seat.ticket));
            }
        }
    }

    /// Whether a claim that a drain has begun to move has since asked to stay.
    fn is_pinned_to(&self, previous: &Seat, asked: &Request) -> bool {
        asked.must_stay() && self.balancers.get(&previous.balancer).is_some_and(|balancer| balancer.orders.drain)
    }

    /// The pools and balancers of a claim on several pools decide by each other's state.
    fn wake_parties(&self, claim: &ObjectRef, has_news: bool, out: &mut Outbox) {
        for (name, pool) in &self.pools {
            let is_joint =
                |known: &&Arc<PoolClaim>| known.asked.is_joint() || known.seats().any(|seat| seat.request.is_joint());
            let Some(known) = pool.claims.get(claim).filter(is_joint) else { continue };
            let is_unopened =
                |seat: &&Seat| self.balancers.get(&seat.balancer).is_none_or(|found| !found.is_serving(claim));
            let unopened: Vec<_> = known.seats().filter(is_unopened).collect();
            if has_news || known.seat.is_none() || !unopened.is_empty() {
                out.send(Stream::Pool(name.clone()), Mail::Wake);
            }
            for seat in unopened {
                out.send(Stream::Balancer(seat.balancer.clone()), Mail::Wake);
            }
        }
    }

    /// Whether the seat has its listeners and backends, and its owner knows of it.
    fn is_taking_traffic(&self, claim: &ObjectRef, wish: &ClaimWish, pool: &Pool, seat: &Seat) -> bool {
        let Some(balancer) = self.balancers.get(&seat.balancer).filter(|_| seat.granted) else { return false };
        let backends = wish.backends_in(&pool.name);
        let has_backends = balancer.listeners_of(claim).all(|(_, listener)| {
            backends.of(&listener.grant.ask).is_some_and(|Backends { members, .. }| {
                let key = |target: &Arc<_>| HolderKey { claim: claim.clone(), target: Arc::clone(target) };
                members.keys().all(|target| listener.holders.get(&key(target)).is_some_and(|holder| holder.registered))
            })
        });
        let is_announced = self.announced.get(claim).is_some_and(|names| names.contains(&seat.balancer));
        has_backends && is_announced && balancer.is_serving(claim)
    }
}

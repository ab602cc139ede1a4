//! What follows from an actor's newly recorded state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Router;
use super::causes::Occasion;
use crate::commit::store;
use crate::model::{Balancer, BalancerEvent, Entry, Event, Machine, ObjectRef, Pool, PoolEvent, Seq};
use crate::{Commit, Outbox, State};

/// What one commit did to one claim.
#[derive(Default)]
struct News {
    /// Its last record that may change what the claim's pools and balancers should have.
    cause: Option<Seq>,
    has_opened_listener: bool,
    has_registered_backend: bool,
}

impl Router {
    pub fn committed(&mut self, commit: &Commit, out: &mut Outbox) {
        let news = news_by_claim(&commit.entries);
        match &commit.state {
            State::Pool(pool) => {
                let edit = commit.entries.iter().rfind(|entry| is_edit_of_pool(entry));
                self.last_edits.extend(edit.map(|entry| (pool.name.clone(), entry.meta.seq)));
                self.pool_committed(pool, out);
            }
            State::Balancer(balancer) => {
                // They came in the actor's first mail, so it has seen them.
                if let Some(desired) = self.desired_balancers.get_mut(&balancer.name)
                    && desired.is_for(balancer)
                    && balancer.exists()
                {
                    desired.adopted_backends.clear();
                }
                // A claim that was still arriving on a drained balancer moves on if its backends fail there.
                let may_redirect = balancer.controls.drain && commit.entries.iter().any(is_failure);
                let is_structural = may_redirect || commit.entries.iter().any(is_structural);
                self.balancer_committed(balancer, news.keys().copied(), is_structural, out);
            }
        }
        // In the order of the decisions, so that balancers meet claims as the pool foresaw.
        let mut news: Vec<_> = news.into_iter().collect();
        news.sort_by_key(|(_, news)| news.cause);
        for (claim, news) in news {
            let may_end_succession = news.has_registered_backend && self.has_old_backends_serving(claim);
            if news.cause.is_some() || may_end_succession {
                self.route_claim(claim, news.cause.map_or(Occasion::Repeat, Occasion::Recorded), out);
            } else if news.has_opened_listener {
                self.route_opening(claim, out);
            } else if self.is_moving(claim) {
                self.route_claim(claim, Occasion::Repeat, out);
            }
        }
    }

    /// Takes in the state of an actor that was rebuilt, and so lost its mail.
    pub fn rebuilt(&mut self, state: &State, out: &mut Outbox) {
        match state {
            State::Pool(pool) => self.pool_committed(pool, out),
            State::Balancer(balancer) => {
                self.forget_home(&balancer.name);
                self.add_home(balancer);
                self.balancer_committed(balancer, std::iter::empty(), true, out);
            }
        }
        self.route_all(out);
    }

    fn pool_committed(&mut self, pool: &Arc<Pool>, out: &mut Outbox) {
        let old = store(&mut self.pools, pool);
        if old.as_ref().is_none_or(|old| old.spec != pool.spec || old.balancers != pool.balancers) {
            for name in pool.balancers.keys() {
                self.route_balancer(name, out);
            }
        }
        if !pool.exists() && !self.desired_pools.contains_key(&pool.name) {
            self.last_specs.remove(&pool.name);
            self.last_edits.remove(&pool.name);
        }
        if old.is_some() != pool.exists() {
            self.route_pool(&pool.name, None, out);
            for (claim, (desired, _)) in &self.desired_claims {
                if desired.asks(&pool.name) {
                    self.route_claim(claim, Occasion::Repeat, out);
                }
            }
        }
        if self.is_open() {
            wake_coordinators(pool, out);
        }
    }

    fn balancer_committed<'a>(
        &mut self,
        balancer: &Arc<Balancer>,
        claims: impl Iterator<Item = &'a ObjectRef>,
        is_structural: bool,
        out: &mut Outbox,
    ) {
        let name = &balancer.name;
        let old = store(&mut self.balancers, balancer);
        for claim in claims {
            // Its group may have dropped this balancer while the backends were on their way.
            if self.update_home(claim, balancer) && !balancer.spec.is_pooled() {
                self.route_claim(claim, Occasion::Repeat, out);
            }
        }
        if !balancer.exists() {
            self.controls.remove(name);
            self.forget_home(name);
        }
        if !is_structural || !self.is_open() {
            return;
        }
        self.route_balancer(name, out);
        if old.as_ref().is_some_and(|old| old.spec.every_port != balancer.spec.every_port) {
            balancer.reservations.keys().for_each(|claim| self.route_claim(claim, Occasion::Repeat, out));
        }
        if let Some(pool) = old.as_ref().unwrap_or(balancer).spec.pool() {
            out.wake_pool(pool);
            if let Some(pool) = self.pools.get(pool) {
                wake_coordinators(pool, out);
            }
        } else if old.is_none() {
            for (claim, (desired, _)) in &self.desired_claims {
                if desired.groups.as_ref().is_some_and(|groups| groups.contains_key(name)) {
                    self.route_claim(claim, Occasion::Repeat, out);
                }
            }
        }
    }

    /// Returns whether the claim has come to the balancer, or has left it.
    fn update_home(&mut self, claim: &ObjectRef, balancer: &Balancer) -> bool {
        let has_backends = balancer.backends(None).is_some_and(|backends| backends.of(claim).next().is_some());
        let is_home = balancer.reservations.contains_key(claim) || has_backends;
        let homes = self.homes.entry(claim.clone()).or_default();
        let has_changed = if is_home { homes.insert(balancer.name.clone()) } else { homes.remove(&balancer.name) };
        if homes.is_empty() {
            self.homes.remove(claim);
        }
        has_changed
    }
}

/// What a pool can give its joint claims may have changed.
fn wake_coordinators(pool: &Pool, out: &mut Outbox) {
    for coordinator in pool.coordinators() {
        out.wake_pool(coordinator);
    }
}

fn is_edit_of_pool(entry: &Entry) -> bool {
    matches!(entry.event, Event::Pool(_, PoolEvent::Configured { .. } | PoolEvent::PortsReserved { .. }))
}

/// Whether it can change more than backends.
fn is_structural(entry: &Entry) -> bool {
    match &entry.event {
        Event::Balancer(_, BalancerEvent::BackendAbandoned { .. }) => true,
        Event::Balancer(_, event) => !event.is_about_backends(),
        Event::Alike(..) | Event::Pool(..) | Event::System(_) => false,
    }
}

fn is_failure(entry: &Entry) -> bool {
    matches!(entry.event, Event::Balancer(_, BalancerEvent::DriverFailed { .. }))
}

fn news_by_claim(entries: &[Entry]) -> BTreeMap<&ObjectRef, News> {
    let mut all = BTreeMap::<_, News>::new();
    for entry in entries {
        let seq = Some(entry.meta.seq);
        match &entry.event {
            Event::System(_) => {}
            Event::Pool(_, event) => {
                if let Some(claim) = event.claim() {
                    all.entry(claim).or_default().cause = seq;
                }
            }
            // Their owners may no longer want them.
            Event::Balancer(_, BalancerEvent::BackendsAdopted { backends, .. }) => {
                for backend in backends {
                    all.entry(&backend.key.claim).or_default().cause = seq;
                }
            }
            Event::Balancer(..) | Event::Alike(..) => {
                // Events that share a record are of one kind and one claim.
                let Some(event) = entry.event.of_balancer().first() else { continue };
                let Some(claim) = event.claim() else { continue };
                let news = all.entry(claim).or_default();
                match event {
                    _ if event.opens_listener() => news.has_opened_listener = true,
                    BalancerEvent::BackendRegistered { .. } => news.has_registered_backend = true,
                    // Its owner may still want it.
                    BalancerEvent::BackendAbandoned { .. } => news.cause = seq,
                    BalancerEvent::ListenerHeldBack { .. } | BalancerEvent::BackendsWithheld { .. } => {}
                    _ if event.is_about_backends() => {}
                    _ => news.cause = seq,
                }
            }
        }
    }
    all
}

//! Compares wishes with recorded state, and mails each actor what it lacks.
//!
//! It keeps nothing that a restart would miss: every mail follows from state, so a lost one is
//! sent again and a repeated one changes nothing.

mod claim;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::balancer::{Command, Legacies, Orders, Retire, Spec};
use crate::model::pool::{self, PoolSpec};
use crate::model::{
    Balancer, BalancerEvent, Event, ListenerKey, Machine, Name, ObjectRef, Pool, Seen, Seq, Stream, World,
};
use crate::{BalancerWish, ClaimWish, Commit, Mail, POOL_KIND, PoolWish, State, Wish};

const MISSING: &str = "it was missing from a full list";

/// Mail for each actor, in order.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Outbox(pub BTreeMap<Stream, Vec<Mail>>);

impl Outbox {
    fn send(&mut self, stream: Stream, mail: Mail) {
        self.0.entry(stream).or_default().push(mail);
    }

    fn pool(&mut self, name: &Name, command: pool::Command) {
        self.send(Stream::Pool(name.clone()), Mail::Pool(command));
    }

    fn balancer(&mut self, name: &Name, command: Command, cause: Option<Seq>) {
        self.send(Stream::Balancer(name.clone()), Mail::Balancer(command, cause));
    }
}

#[doc(hidden)]
#[derive(Default)]
pub struct Router {
    pools: BTreeMap<Name, Arc<Pool>>,
    balancers: BTreeMap<Name, Arc<Balancer>>,
    /// The balancers where a claim has a tenancy or backends.
    homes: BTreeMap<ObjectRef, BTreeSet<Name>>,
    pool_wishes: BTreeMap<Name, (PoolWish, Seen)>,
    /// The spec that each pool's object last had. The log may not have it yet when the object goes.
    last_specs: BTreeMap<Name, Arc<PoolSpec>>,
    claim_wishes: BTreeMap<ObjectRef, (ClaimWish, Seen)>,
    balancer_wishes: BTreeMap<Name, BalancerWish>,
    orders: BTreeMap<Name, (Orders, Seen)>,
    announced: BTreeMap<ObjectRef, BTreeSet<Name>>,
    legacies: BTreeMap<ObjectRef, (Name, Legacies)>,
    listed: BTreeSet<String>,
}

impl Router {
    pub fn new(world: &World) -> Self {
        let mut router = Self { pools: world.pools.clone(), balancers: world.balancers.clone(), ..Self::default() };
        world.balancers.values().for_each(|balancer| router.index(balancer));
        router
    }

    fn index(&mut self, balancer: &Balancer) {
        let groups = balancer.listeners.get(&ListenerKey::IMPLICIT).into_iter().flat_map(|held| held.holders.keys());
        for claim in balancer.tenancies.keys().chain(groups.map(|holder| &holder.claim)) {
            self.homes.entry(claim.clone()).or_default().insert(balancer.name.clone());
        }
    }

    /// No decision is made from a partial view.
    pub fn is_open(&self) -> bool {
        !self.listed.is_empty()
    }

    pub fn wish(&mut self, wish: Wish, out: &mut Outbox) {
        match wish {
            Wish::Pool(name, wish, seen) => {
                if let Some(PoolWish::Spec(spec)) = &wish {
                    self.last_specs.insert(name.clone(), spec.clone());
                }
                set(&mut self.pool_wishes, &name, wish.map(|wish| (wish, seen.clone())));
                self.route_pool(&name, Some(seen), out);
            }
            Wish::Claim(claim, wish, seen) => {
                if wish.is_none() {
                    self.announced.remove(&claim);
                    self.set_legacies(&claim, None, out);
                }
                set(&mut self.claim_wishes, &claim, wish.map(|wish| (wish, seen.clone())));
                self.route_claim(&claim, Some(seen), None, out);
            }
            Wish::Balancer(name, mut wish) => {
                if let (Some(new), Some(old)) = (&mut wish, self.balancer_wishes.remove(&name)) {
                    new.inherit(old);
                }
                set(&mut self.balancer_wishes, &name, wish);
                self.route_balancer(&name, out);
            }
            Wish::Orders(name, orders, seen) => {
                self.orders.insert(name.clone(), (orders, seen));
                self.route_balancer(&name, out);
            }
            Wish::Legacies(claim, pool, legacies) => {
                self.set_legacies(&claim, Some((pool, legacies)).filter(|(_, legacies)| !legacies.is_empty()), out);
            }
            Wish::Announced(claim, balancers) => {
                set(&mut self.announced, &claim, Some(balancers).filter(|_| self.claim_wishes.contains_key(&claim)));
                if self.is_moving(&claim) {
                    self.route_claim(&claim, None, None, out);
                }
            }
            Wish::Listed(kinds) => {
                self.listed.extend(kinds);
                self.route_all(out);
            }
        }
    }

    fn set_legacies(&mut self, claim: &ObjectRef, new: Option<(Name, Legacies)>, out: &mut Outbox) {
        let old = set(&mut self.legacies, claim, new.clone());
        if old == new || !self.is_open() {
            return;
        }
        let left = old.filter(|(old, _)| new.as_ref().is_none_or(|(pool, _)| pool != old));
        for (pool, legacies) in left.map(|(pool, _)| (pool, Legacies::new())).into_iter().chain(new) {
            for name in self.pools.get(&pool).into_iter().flat_map(|pool| pool.members.keys()) {
                out.balancer(name, Command::Offer(claim.clone(), legacies.clone()), None);
            }
        }
    }

    /// Takes in an actor's newly recorded state.
    pub fn committed(&mut self, commit: &Commit, out: &mut Outbox) {
        let mut claims = BTreeMap::new();
        let (mut is_structural, mut opened) = (false, BTreeSet::new());
        for entry in &commit.entries {
            let (claim, is_about_backends) = match &entry.event {
                Event::Pool(_, event) => (event.claim(), false),
                Event::Balancer(_, BalancerEvent::BackendsAdopted { adoptees, .. }) => {
                    // Their owners may no longer want them.
                    claims.extend(adoptees.iter().map(|adoptee| (adoptee.holder.claim.clone(), Some(entry.meta.seq))));
                    continue;
                }
                Event::Balancer(_, BalancerEvent::ListenerCreated { claim, .. }) => {
                    is_structural = true;
                    opened.insert(claim);
                    claims.entry(claim.clone()).or_default();
                    continue;
                }
                // Its owner may still want it.
                Event::Balancer(_, event @ BalancerEvent::BackendAbandoned { .. }) => (event.claim(), false),
                Event::Balancer(_, event) => (event.claim(), event.is_about_backends()),
                Event::System(_) => continue,
            };
            is_structural |= !is_about_backends;
            if let Some(claim) = claim {
                let cause: &mut Option<Seq> = claims.entry(claim.clone()).or_default();
                *cause = if is_about_backends { *cause } else { Some(entry.meta.seq) };
            }
        }
        match &commit.state {
            State::Pool(pool) => self.pool_committed(pool, out),
            State::Balancer(balancer) => {
                // They came in the actor's first mail, so it has seen them.
                let wish = self.balancer_wishes.get_mut(&balancer.name).filter(|wish| wish.is_for(balancer));
                wish.filter(|_| balancer.exists()).into_iter().for_each(|wish| wish.adoptees.clear());
                self.balancer_committed(balancer, claims.keys(), is_structural, out);
            }
        }
        // In the order of the decisions, so that balancers meet claims as the pool foresaw.
        let mut claims: Vec<_> = claims.into_iter().collect();
        claims.sort_by_key(|(_, cause)| *cause);
        for (claim, cause) in claims {
            if cause.is_none() && opened.contains(&claim) {
                self.route_opening(&claim, out);
            } else if cause.is_some() || self.is_moving(&claim) {
                self.route_claim(&claim, None, cause, out);
            }
        }
    }

    /// Takes in the state of an actor that was rebuilt, and so lost its mail.
    pub fn rebuilt(&mut self, state: &State, out: &mut Outbox) {
        match state {
            State::Pool(pool) => self.pool_committed(pool, out),
            State::Balancer(balancer) => {
                self.forget_home(&balancer.name);
                self.index(balancer);
                self.balancer_committed(balancer, std::iter::empty(), true, out);
            }
        }
        self.route_all(out);
    }

    fn forget_home(&mut self, balancer: &Name) {
        self.homes.retain(|_, homes| {
            homes.remove(balancer);
            !homes.is_empty()
        });
    }

    fn pool_committed(&mut self, pool: &Arc<Pool>, out: &mut Outbox) {
        let old = set(&mut self.pools, &pool.name, Some(pool.clone()).filter(|pool| pool.exists()));
        if old.as_ref().is_none_or(|old| old.spec != pool.spec || old.members != pool.members) {
            pool.members.keys().for_each(|name| self.route_balancer(name, out));
        }
        if !pool.exists() && !self.pool_wishes.contains_key(&pool.name) {
            self.last_specs.remove(&pool.name);
        }
        if old.is_some() != pool.exists() {
            self.route_pool(&pool.name, None, out);
            for (claim, _) in self.claim_wishes.iter().filter(|(_, (wish, _))| wish.asks(&pool.name)) {
                self.route_claim(claim, None, None, out);
            }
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
        let old = set(&mut self.balancers, name, Some(balancer.clone()).filter(|balancer| balancer.exists()));
        for claim in claims {
            let is_home = balancer.tenancies.contains_key(claim) || has_group(balancer, claim);
            let homes = self.homes.entry(claim.clone()).or_default();
            let has_changed = if is_home { homes.insert(name.clone()) } else { homes.remove(name) };
            if homes.is_empty() {
                self.homes.remove(claim);
            }
            // Its wish may have dropped this balancer while the members were on their way.
            if has_changed && balancer.spec.pool.is_none() {
                self.route_claim(claim, None, None, out);
            }
        }
        if !balancer.exists() {
            self.orders.remove(name);
            self.forget_home(name);
        }
        if !is_structural || !self.is_open() {
            return;
        }
        self.route_balancer(name, out);
        match old.as_ref().unwrap_or(balancer).spec.pool.clone() {
            Some(pool) => out.send(Stream::Pool(pool), Mail::Wake),
            None if old.is_none() => {
                let wants_it = |wish: &ClaimWish| wish.groups.as_ref().is_some_and(|groups| groups.contains_key(name));
                for (claim, _) in self.claim_wishes.iter().filter(|(_, (wish, _))| wants_it(wish)) {
                    self.route_claim(claim, None, None, out);
                }
            }
            None => {}
        }
    }

    fn route_all(&mut self, out: &mut Outbox) {
        if !self.is_open() {
            return;
        }
        for name in self.pools.keys().chain(self.pool_wishes.keys()).collect::<BTreeSet<_>>() {
            self.route_pool(name, None, out);
            out.send(Stream::Pool(name.clone()), Mail::Wake);
        }
        let members = self.pools.values().flat_map(|pool| pool.members.keys());
        let names = self.balancers.keys().chain(self.balancer_wishes.keys()).chain(members);
        for name in names.cloned().collect::<BTreeSet<_>>() {
            self.route_balancer(&name, out);
            out.send(Stream::Balancer(name), Mail::Wake);
        }
        let recorded = self.pools.values().flat_map(|pool| pool.claims.keys()).chain(self.homes.keys());
        for claim in self.claim_wishes.keys().chain(recorded).collect::<BTreeSet<_>>() {
            self.route_claim(claim, None, None, out);
        }
    }

    fn route_pool(&self, name: &Name, seen: Option<Seen>, out: &mut Outbox) {
        let (spec, seen) = match (self.pool_wishes.get(name), self.pools.get(name)) {
            _ if !self.listed.contains(POOL_KIND) => return,
            (Some((PoolWish::Spec(spec), seen)), _) => (spec.clone(), seen.clone()),
            (None, Some(pool)) => {
                let last = self.last_specs.get(name).unwrap_or(&pool.spec);
                let spec = PoolSpec { deleting: true, ..(**last).clone() };
                (Arc::new(spec), seen.unwrap_or_else(|| Seen::new(MISSING)))
            }
            _ => return,
        };
        out.pool(name, pool::Command::Configure(spec, seen));
    }

    fn route_balancer(&self, name: &Name, out: &mut Outbox) {
        if !self.is_open() {
            return;
        }
        let (recorded, wish) = (self.balancers.get(name), self.balancer_wishes.get(name));
        let is_missing = || wish.is_some() || ObjectRef::parse(name).is_some_and(|object| self.is_listed(&object));
        if let Some((pool, member)) = self.pools.values().find_map(|pool| Some((pool, pool.members.get(name)?))) {
            let spec = pool.balancer_spec(member);
            if recorded.is_none_or(|recorded| *recorded.spec != spec) {
                out.balancer(name, Command::Configure(Arc::new(spec)), Some(pool.seq));
            }
            for (claim, (_, legacies)) in self.legacies.iter().filter(|(_, (of, _))| *of == pool.name) {
                if recorded.is_none_or(|recorded| {
                    legacies.keys().any(|key| recorded.foreign.contains_key(key)) || !recorded.surveyed
                }) {
                    out.balancer(name, Command::Offer(claim.clone(), legacies.clone()), None);
                }
            }
        } else if let Some(wish) = wish.filter(|wish| recorded.is_none_or(|recorded| wish.is_for(recorded))) {
            let configure = wish.spec.clone().map(Command::Configure);
            let adopt = wish.adopt.clone().map(|(handle, outdated)| Command::Adopt { handle, outdated });
            let adoptees = Some(wish.adoptees.clone()).filter(|adoptees| !adoptees.is_empty());
            let backends =
                adoptees.map(|adoptees| Command::AdoptBackends { listener: ListenerKey::IMPLICIT, adoptees });
            let offers = adopt.into_iter().chain(backends).map(|command| match &wish.spec {
                Some(spec) => Command::For(spec.origin.clone(), Box::new(command)),
                None => command,
            });
            configure.into_iter().chain(offers).for_each(|command| out.balancer(name, command, None));
        } else if let Some(recorded) = recorded.filter(|_| is_missing()) {
            // Its object went without waiting for Berth, which is how a user says to leave it be.
            // A new object of the same name waits until this one is closed.
            let spec = Spec { retire: Some(Retire::Retain), ..(*recorded.spec).clone() };
            let command = if recorded.gone { Command::Close } else { Command::Configure(Arc::new(spec)) };
            out.balancer(name, command, None);
        }
        if let Some((orders, seen)) =
            self.orders.get(name).filter(|(orders, _)| recorded.is_some_and(|r| r.orders != *orders))
        {
            out.balancer(name, Command::Order(orders.clone(), seen.clone()), None);
        }
    }

    fn is_listed(&self, object: &ObjectRef) -> bool {
        self.listed.contains(object.kind())
    }
}

fn has_group(balancer: &Balancer, claim: &ObjectRef) -> bool {
    balancer.listeners.get(&ListenerKey::IMPLICIT).is_some_and(|held| held.holders_of(claim).next().is_some())
}

/// Inserts or removes, and returns what was there.
fn set<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}

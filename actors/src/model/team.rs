//! The part of the state and of the log that belongs to some namespaces.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::balancer::{Backend, BackendKey, Backends};
use super::{Balancer, Entry, KnownProblem, ObjectRef, Pool, Target, World};

/// The kinds of claim whose backends can be another namespace's.
const CROSSING_KINDS: [&str; 2] = ["gateway", "clbingress"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team(BTreeSet<String>);

impl Team {
    pub fn new(namespaces: BTreeSet<String>) -> Self {
        Self(namespaces)
    }

    pub fn owns(&self, object: &ObjectRef) -> bool {
        self.0.contains(object.namespace())
    }

    pub fn owns_problem(&self, problem: &KnownProblem) -> bool {
        problem.object.as_ref().is_some_and(|object| self.owns(object))
    }

    /// Whether a record with these tags is about the team's objects, and about no others.
    pub fn owns_tags(&self, tags: &[String]) -> bool {
        let objects = tags.iter().filter_map(|tag| ObjectRef::parse(tag));
        let mut objects = objects.filter(|object| !object.kind().contains(':')).peekable();
        objects.peek().is_some() && objects.all(|object| self.owns(&object))
    }

    pub fn owns_entry(&self, entry: &Entry) -> bool {
        let owns_backends = entry.event.of_balancer().iter().all(|event| {
            event.targets().all(|target| event.claim().is_some_and(|claim| self.owns_target(claim, target, None)))
        });
        self.owns_tags(&entry.tags) && owns_backends
    }

    /// A bare address is the claim's own, unless a route of another namespace may have brought it.
    fn owns_target(&self, claim: &ObjectRef, target: &Target, route: Option<&ObjectRef>) -> bool {
        let is_own = match target.namespace() {
            Some(namespace) => self.0.contains(namespace),
            None => route.is_some() || !CROSSING_KINDS.contains(&claim.kind()),
        };
        is_own && self.owns(claim) && route.is_none_or(|route| self.owns(route))
    }

    /// The team's claims, ports and problems, on the pools and balancers that have any. It is only for showing.
    pub fn part_of(&self, world: &World) -> World {
        let mut part = World { seq: world.seq, epoch: world.epoch, time: world.time, ..World::default() };
        for (name, balancer) in &world.balancers {
            part.balancers.extend(self.part_of_balancer(balancer).map(|own| (name.clone(), Arc::new(own))));
        }
        for (name, pool) in &world.pools {
            let own = self.part_of_pool(pool, &part);
            if !own.claims.is_empty() || !own.balancers.is_empty() {
                part.pools.insert(name.clone(), Arc::new(own));
            }
        }
        part.problems = world.problems.clone().into_iter().filter(|(_, problem)| self.owns_problem(problem)).collect();
        part
    }

    fn part_of_pool(&self, pool: &Pool, part: &World) -> Pool {
        let mut own = Pool { name: pool.name.clone(), seq: pool.seq, spec: pool.spec.clone(), ..Pool::default() };
        own.claims = pool.claims.clone().into_iter().filter(|(claim, _)| self.owns(claim)).collect();
        own.balancers = pool.balancers.clone();
        own.balancers.retain(|name, _| part.balancers.contains_key(name));
        own.rebuild_index();
        own
    }

    fn part_of_balancer(&self, balancer: &Balancer) -> Option<Balancer> {
        let is_own = if balancer.spec.is_pooled() {
            balancer.claims().any(|claim| self.owns(claim))
        } else {
            ObjectRef::parse(&balancer.name).is_some_and(|object| self.owns(&object))
        };
        if !is_own {
            return None;
        }
        let mut own = balancer.clone();
        own.reservations = own.reservations.into_iter().filter(|(claim, _)| self.owns(claim)).collect();
        own.listeners = own.listeners.into_iter().filter(|(_, it)| self.owns(&it.grant.owner.claim)).collect();
        own.cooling.retain(|_, cooling| self.owns(&cooling.claim));
        own.offers.retain(|claim, _| self.owns(claim));
        own.released = Default::default();
        own.foreign.clear();
        for (listener, backends) in own.clone().all_backends() {
            own.set_backends(listener, self.part_of_backends(backends));
        }
        own.rebuild_indexes();
        Some(own)
    }

    fn part_of_backends(&self, backends: &Backends) -> Backends {
        let is_own = |key: &BackendKey, backend: &Backend| {
            self.owns_target(&key.claim, &key.target, backend.spec.route.as_ref())
        };
        // Removing the others leaves the rest shared with the whole state.
        let [wanted, leaving] = [&backends.wanted, &backends.leaving].map(|all| {
            let others = all.iter().filter(|(key, backend)| !is_own(key, backend));
            others.fold(all.clone(), |own, (key, _)| own.without(key))
        });
        Backends::new(wanted, leaving)
    }
}

/// Its namespaces, with commas between.
impl Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
    }
}

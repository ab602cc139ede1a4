//! Keeps a state small while it is rebuilt from the log.
//!
//! The log repeats a pod's name for each of its ports, and a past state repeats most of the present one. A rebuilt
//! state points to what is in memory already, and can leave out the backends that a question is not about.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use imbl::OrdMap;

use super::balancer::{Backend, BackendKey, Backends, StrayCheck};
use super::packing::in_two_passes;
use super::{
    BackendSpec, Balancer, BalancerEvent as E, Event, ListenerKey, Meta, Name, ObjectRef, Recorded, Target, World,
};

/// Whether the backends of a listener are needed, by its key and its claim.
pub type Focus = dyn Fn(&ListenerKey, &ObjectRef) -> bool + Send + Sync;

type Listed = Vec<(BackendKey, Arc<Backend>)>;

#[derive(Default)]
pub struct Sharing<'a> {
    /// States in memory that the rebuilt one may resemble.
    others: Vec<&'a dyn Recorded>,
    focus: Option<&'a Focus>,
    objects: HashSet<ObjectRef>,
    texts: HashSet<Arc<str>>,
    specs: HashSet<Arc<BackendSpec>>,
}

impl<'a> Sharing<'a> {
    pub fn new(others: Vec<&'a dyn Recorded>, focus: Option<&'a Focus>) -> Self {
        Self { others, focus, ..Self::default() }
    }

    /// Gives a listener, or a balancer that stands alone, the backends that a snapshot has for it.
    pub(super) fn fill(
        &mut self,
        balancer: &mut Balancer,
        listener: Option<&ListenerKey>,
        wanted: Listed,
        leaving: Listed,
    ) {
        let claim = listener.and_then(|key| Some(&balancer.listeners.get(key)?.grant.owner.claim));
        if wanted.is_empty() && leaving.is_empty() || !self.needs(listener, claim) {
            return;
        }
        let others = self.backends_elsewhere(&balancer.name, listener);
        let has = |map: &OrdMap<_, _>, listed: &Listed| map.iter().eq(listed.iter().map(|(key, it)| (key, it)));
        let backends = match others.iter().find(|other| has(&other.wanted, &wanted) && has(&other.leaving, &leaving)) {
            Some(same) => same.clone(),
            None => {
                let [wanted, leaving] = [wanted, leaving]
                    .map(|listed| in_two_passes(listed).map(|backend| self.share_backend(backend, &others)).collect());
                Backends::new(wanted, leaving)
            }
        };
        balancer.set_backends(listener, backends);
    }

    /// Applies the next event of the log.
    pub(crate) fn apply(&mut self, world: &mut World, mut event: Event, meta: Meta) {
        let (name, events) = match &mut event {
            Event::Balancer(name, event) if event.is_about_backends() => (name.clone(), std::slice::from_mut(event)),
            Event::Alike(name, alike) => (name.clone(), alike.events_mut()),
            _ => return world.apply(&event, meta),
        };
        let balancer = world.balancers.get(&name);
        let is_needed = |event: &E| {
            // A change of its backends can make an inventory due, which concerns the whole balancer.
            let listener = balancer.zip(event.listener()).and_then(|(balancer, key)| balancer.listeners.get(key));
            self.needs(event.listener(), event.claim())
                || listener.is_some_and(|listener| listener.stray_check == StrayCheck::AwaitingBackends)
        };
        if !events.iter().any(is_needed) {
            return world.pass(meta);
        }
        events.iter_mut().for_each(|event| self.share_event(event));
        world.apply(&event, meta);
        if let Some(balancer) = world.balancers.get_mut(&name).map(Arc::make_mut) {
            event.of_balancer().iter().for_each(|event| self.share_if_at_rest(balancer, event.listener()));
        }
    }

    /// Shares all else that the state has in common with the others. Call it once the last event is applied.
    pub(crate) fn finish(&self, world: &mut World) {
        for other in &self.others {
            for pool in world.pools.values_mut() {
                let Some(its) = other.pool(&pool.name) else { continue };
                share_values(&mut Arc::make_mut(pool).claims, &its.claims);
            }
            for balancer in world.balancers.values_mut() {
                let Some(its) = other.balancer(&balancer.name) else { continue };
                share_balancer(Arc::make_mut(balancer), &its);
            }
        }
    }

    fn needs(&self, listener: Option<&ListenerKey>, claim: Option<&ObjectRef>) -> bool {
        self.focus.zip(listener.zip(claim)).is_none_or(|(focus, (listener, claim))| focus(listener, claim))
    }

    fn backends_elsewhere(&self, balancer: &Name, listener: Option<&ListenerKey>) -> Vec<Backends> {
        self.others.iter().filter_map(|other| other.balancer(balancer)?.backends(listener).cloned()).collect()
    }

    fn share_if_at_rest(&self, balancer: &mut Balancer, listener: Option<&ListenerKey>) {
        let Some(own) = balancer.backends(listener).filter(|own| own.unfinished().next().is_none()) else { return };
        if let Some(same) = self.backends_elsewhere(&balancer.name, listener).into_iter().find(|other| other == own) {
            balancer.set_backends(listener, same);
        }
    }

    fn share_backend(
        &mut self,
        (mut key, mut backend): (BackendKey, Arc<Backend>),
        others: &[Backends],
    ) -> (BackendKey, Arc<Backend>) {
        let Some((its_key, its)) = others.iter().find_map(|other| other.wanted.get_key_value(&key)) else {
            share(&mut self.objects, &mut key.claim);
            self.share_target(&mut key.target);
            share(&mut self.specs, &mut Arc::make_mut(&mut backend).spec);
            return (key, backend);
        };
        if *its == backend {
            return (its_key.clone(), its.clone());
        }
        let own = Arc::make_mut(&mut backend);
        share(&mut self.specs, &mut own.spec);
        if own.address == its.address {
            own.address.clone_from(&its.address);
        }
        (its_key.clone(), backend)
    }

    /// Only this kind brings new backends.
    fn share_event(&mut self, event: &mut E) {
        let E::BackendsChanged { claim, joined, .. } = event else { return };
        share(&mut self.objects, claim);
        joined.iter_mut().for_each(|(target, _)| self.share_target(target));
    }

    fn share_target(&mut self, target: &mut Arc<Target>) {
        if let Target::Pod { pod: object, uid: name, ip, .. } | Target::Node { service: object, node: name, ip, .. } =
            Arc::make_mut(target)
        {
            share(&mut self.objects, object);
            share(&mut self.texts, name);
            share(&mut self.texts, ip);
        }
    }
}

/// Replaces `value` with its equal in `known`, or adds it there.
fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, value: &mut T) {
    match known.get(value) {
        Some(equal) => *value = equal.clone(),
        None => drop(known.insert(value.clone())),
    }
}

fn share_balancer(own: &mut Balancer, other: &Balancer) {
    for (listener, backends) in own.clone().all_backends() {
        let Some(its) = other.backends(listener).filter(|its| !its.wanted.ptr_eq(&backends.wanted)) else { continue };
        let mut shared = backends.clone();
        share_values(&mut shared.wanted, &its.wanted);
        own.set_backends(listener, shared);
    }
    share_values(&mut own.listeners, &other.listeners);
    share_values(&mut own.reservations, &other.reservations);
}

fn share_values<K: Ord + Clone, V: Eq>(own: &mut OrdMap<K, Arc<V>>, other: &OrdMap<K, Arc<V>>) {
    if own == other {
        return own.clone_from(other);
    }
    for (key, value) in own.clone() {
        if let Some((its_key, same)) =
            other.get_key_value(&key).filter(|(_, its)| !Arc::ptr_eq(its, &value) && **its == value)
        {
            own.insert(its_key.clone(), same.clone());
        }
    }
}

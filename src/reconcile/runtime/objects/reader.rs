//! Reading the cache and the log while noting what was read, so that no door keeps indexes of its own.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::{self, Name, ObjectRef, Request};
use berth_actors::runtime::View;
use ipnet::IpNet;

use super::selection::Selection;
use super::settings::Settings;
use crate::cluster::watch::Unavailable;
use crate::cluster::*;
use crate::reconcile::dependencies::{Key, Reads};

pub struct Reader<'a> {
    pub settings: &'a Settings,
    cluster: &'a Cluster,
    view: &'a View,
    /// It is run again when its own object or claims change, so reading those needs no note.
    subject: Option<&'a ObjectRef>,
    /// The claims that the subject desired when its door last ran.
    last_desired: &'a [(ObjectRef, DesiredClaim)],
    /// The backends that its last run found among pods, and the pods that have changed since.
    pub(super) last_selections: &'a [Selection],
    pub(super) changed_pods: &'a [ObjectRef],
    pub(super) notes: RefCell<Notes>,
}

/// A value of the door's own type.
pub(super) type Kept = Arc<dyn Any + Send + Sync>;

/// What a reader has gathered.
#[derive(Default)]
pub(in crate::reconcile) struct Notes {
    pub reads: Reads,
    pub(super) kept: Option<Kept>,
    pub(super) selections: Vec<Selection>,
}

/// A table whose reads are noted.
pub struct Noted<'r, 'a, T> {
    reader: &'r Reader<'a>,
    table: &'a Table<T>,
}

macro_rules! tables {
    ($($name:ident: $kind:ty,)+) => {$(
        pub fn $name(&self) -> Noted<'_, 'a, $kind> {
            self.noting(&self.cluster.$name)
        }
    )+};
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, view: &'a View, settings: &'a Settings, subject: Option<&'a ObjectRef>) -> Self {
        Self {
            settings,
            cluster,
            view,
            subject,
            last_desired: &[],
            last_selections: &[],
            changed_pods: &[],
            notes: RefCell::default(),
        }
    }

    pub(super) fn after(
        self,
        last_desired: &'a [(ObjectRef, DesiredClaim)],
        last_selections: &'a [Selection],
        changed_pods: &'a [ObjectRef],
    ) -> Self {
        Self { last_desired, last_selections, changed_pods, ..self }
    }

    /// What a claim last asked of its pools, for a door that can only repeat that. It is empty after a start.
    ///
    /// [`Self::held`] can be a commit behind. A door that repeated it could undo each change with the one before,
    /// without end.
    pub fn last_asked(&self, claim: &ObjectRef) -> &'a [(Name, Arc<Request>)] {
        let last = self.last_desired.iter().find(|(known, _)| known == claim);
        last.map_or(&[], |(_, desired)| &desired.requests)
    }

    tables! {
        pods: Pod,
        services: Service,
        nodes: Node,
        namespaces: Namespace,
        stateful_sets: StatefulSet,
        slices: EndpointSlice,
        game_servers: GameServer,
        pools: Pool,
        balancers: Balancer,
        claims: PortClaim,
    }

    /// A door's own tables. Read anything but the subject itself through [`Self::noting`].
    pub fn part<T: Any>(&self, part: &'static Part<T>) -> &'a T {
        self.cluster.part(part)
    }

    pub fn noting<T>(&self, table: &'a Table<T>) -> Noted<'_, 'a, T> {
        Noted { reader: self, table }
    }

    /// The requests that the log holds for one of the subject's claims, with their pools.
    pub fn held(&self, claim: &ObjectRef) -> Vec<(Name, Arc<Request>)> {
        let mut held = Vec::new();
        for pool in self.view.pools() {
            let Some(known) = pool.claims.get(claim) else { continue };
            let requests =
                [&known.request].into_iter().chain(known.reservations().map(|reservation| &reservation.request));
            held.extend(requests.map(|request| (pool.name.clone(), request.clone())));
        }
        held.dedup();
        held
    }

    /// The balancers on which one of the subject's claims has a place, with its request there.
    pub fn reservations(&self, claim: &ObjectRef) -> Vec<(Arc<model::Balancer>, Arc<Request>)> {
        let pools = self.view.pools();
        let reservations =
            pools.iter().filter_map(|pool| pool.claims.get(claim)).flat_map(|known| known.reservations());
        reservations
            .filter_map(|reservation| Some((self.view.balancer(&reservation.balancer)?, reservation.request.clone())))
            .collect()
    }

    /// Has the subject run again when a backend of `claim` is registered.
    pub fn follow_registrations(&self, claim: &ObjectRef) {
        self.note(Key::Registered(claim.clone()), None);
    }

    /// Has the subject run again when a balancer in the log changes, its backends aside.
    pub fn follow_balancer(&self, name: &str) {
        self.note(Key::Balancer(name.into()), None);
    }

    /// The claims that the log holds for the subject `object`, by pool.
    pub fn recorded_claims(&self, object: &ObjectRef) -> BTreeMap<Name, ObjectRef> {
        let pools = self.view.pools();
        let mut claims = BTreeMap::new();
        if let Some(pool) = pools.iter().find(|pool| pool.claims.contains_key(object)) {
            claims.insert(pool.name.clone(), object.clone());
        }
        for pool in pools {
            let claim = object.on_pool(&pool.name);
            if pool.claims.contains_key(&claim) {
                claims.insert(pool.name.clone(), claim);
            }
        }
        claims
    }

    pub fn agents(&self) -> agents::Agents {
        agents::Agents::of(self.nodes().all(), &self.pods().select(&self.settings.agent_namespace, &agents::SELECTOR))
    }

    /// Every object, for a look whose result need not follow them.
    pub fn unnoted(&self) -> &'a Cluster {
        self.cluster
    }

    /// A pool in the log. What is followed is its spec, and whether it exists and has balancers.
    pub fn recorded_pool(&self, name: &str) -> Option<Arc<model::Pool>> {
        self.note_object(POOLS.object("", name));
        self.view.pool(name)
    }

    /// A balancer in the log. Its backends are not followed, since only desired state changes them.
    pub fn recorded_balancer(&self, name: &str) -> Option<Arc<model::Balancer>> {
        self.follow_balancer(name);
        self.view.balancer(name)
    }

    /// The balancers in the log that `is_wanted` picks. Only those are followed.
    pub fn recorded_balancers(&self, is_wanted: impl Fn(&model::Balancer) -> bool) -> Vec<Arc<model::Balancer>> {
        let mut balancers = self.view.balancers();
        balancers.retain(|balancer| is_wanted(balancer));
        for balancer in &balancers {
            self.note(Key::Balancer(balancer.name.clone()), None);
        }
        balancers
    }

    /// [`Cluster::check_external`]. The subject is run again when an object gets or loses the address.
    pub fn check_external(&self, ip: IpAddr, external: &[IpNet]) -> Result<(), String> {
        self.note(Key::Ip(ip), None);
        self.cluster.check_external(ip, external)
    }

    /// Has the cache keep what a door worked out for the subject, until the door runs on it again.
    /// Status jobs get it from [`super::Cache::kept`], and so need not work it out themselves.
    pub fn keep<T: Any + Send + Sync>(&self, value: T) {
        self.notes.borrow_mut().kept = Some(Arc::new(value));
    }

    pub(in crate::reconcile) fn finish(self) -> Notes {
        self.notes.into_inner()
    }

    fn note(&self, key: Key, selector: Option<Arc<Labels>>) {
        self.notes.borrow_mut().reads.note(key, selector);
    }

    fn note_object(&self, object: ObjectRef) {
        if self.subject != Some(&object) {
            self.note(Key::Object(object), None);
        }
    }
}

impl<'a, T: Body> Noted<'_, 'a, T> {
    /// `None` also for an object of another kind.
    pub fn get(&self, object: &ObjectRef) -> Option<&'a Arc<Object<T>>> {
        self.reader.note_object(object.clone());
        self.table.get(object)
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<&'a Arc<Object<T>>> {
        self.get(&self.table.resource.object(namespace, name))
    }

    pub fn select(&self, namespace: &str, selector: &Arc<Labels>) -> Vec<&'a Arc<Object<T>>> {
        self.follow(namespace, selector);
        self.table.select(namespace, selector)
    }

    pub fn has_any(&self, namespace: &str, selector: &Arc<Labels>, holds: impl Fn(&Object<T>) -> bool) -> bool {
        self.follow(namespace, selector);
        self.table.has_any(namespace, selector, holds)
    }

    /// Has the subject run again when an object changes that has these labels, or had them.
    pub(super) fn follow(&self, namespace: &str, selector: &Arc<Labels>) {
        let kind = self.table.resource.id;
        match self.table.rarest_label(namespace, selector) {
            Some(label) => self.reader.note(Key::Label(kind, label), Some(selector.clone())),
            None => self.reader.note(Key::Namespace(kind, namespace.to_owned()), None),
        }
    }

    /// The objects that traffic to `ip` reaches.
    pub fn at(&self, ip: IpAddr) -> impl Iterator<Item = &'a Arc<Object<T>>> + use<'a, T> {
        self.reader.note(Key::Ip(ip), None);
        self.table.at(ip)
    }

    /// The objects that name `referent`, in the order of their names.
    pub fn referring_to(&self, referent: &ObjectRef) -> impl Iterator<Item = &'a Arc<Object<T>>> + use<'a, T> {
        self.reader.note(Key::Referring(referent.clone()), None);
        self.table.referring_to(referent.clone())
    }

    /// Why the kind cannot be read, if Berth does without it.
    pub fn unavailable(&self) -> Option<Unavailable> {
        let why = self.table.unavailable?;
        self.reader.note_object(self.table.resource.object("", ""));
        Some(why)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<&'a Arc<Object<T>>> {
        self.select(namespace, &Arc::default())
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Arc<Object<T>>> + use<'a, T> {
        self.reader.note(Key::Kind(self.table.resource.id), None);
        self.table.iter()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reconcile::dependencies::Dependencies;
    use crate::reconcile::objects::fixture::{Fixture, pod};

    fn labels(app: &str) -> Arc<Labels> {
        Arc::new([("app".to_owned(), app.to_owned())].into())
    }

    /// What a Service named `web` depends on after `read`.
    fn after(fixture: &Fixture, read: impl FnOnce(&Reader)) -> Dependencies {
        let subject = SERVICES.object("shop", "web");
        let reader = fixture.reader(&subject);
        read(&reader);
        let mut dependencies = Dependencies::default();
        dependencies.set(&subject, reader.finish().reads);
        dependencies
    }

    #[test]
    fn a_selector_follows_pods_that_join_or_leave_it_and_no_others() {
        let mut fixture = Fixture::default();
        let dependencies = after(&fixture, |reader| assert!(reader.pods().select("shop", &labels("web")).is_empty()));
        let mut concerns = |object| dependencies.affected_by(&fixture.put(object)).len() == 1;
        assert!(concerns(pod("shop/a", "web")));
        assert!(concerns(pod("shop/a", "other")), "it left");
        assert!(!concerns(pod("shop/a", "third")));
        assert!(!concerns(pod("elsewhere/a", "web")));
    }

    #[test]
    fn an_object_that_was_missing_is_followed() {
        let mut fixture = Fixture::default();
        let dependencies = after(&fixture, |reader| assert!(reader.pods().named("shop", "a").is_none()));
        assert_eq!(dependencies.affected_by(&fixture.put(pod("shop/a", "web"))).len(), 1);
    }

    #[test]
    fn a_later_run_replaces_what_an_earlier_one_read() {
        let mut fixture = Fixture::default();
        let mut dependencies = after(&fixture, |reader| assert_eq!(reader.nodes().all().count(), 0));
        let change = fixture.put(json!({"kind": "Node", "metadata": {"name": "n"}}));
        assert_eq!(dependencies.affected_by(&change).len(), 1);
        dependencies.set(&SERVICES.object("shop", "web"), Reads::default());
        assert!(dependencies.affected_by(&change).is_empty());
    }

    #[test]
    fn reads_of_the_log_are_followed_too() {
        let dependencies = after(&Fixture::default(), |reader| {
            assert!(reader.recorded_pool("edge").is_none() && reader.recorded_balancer("edge-1").is_none());
        });
        assert_eq!(dependencies.readers_of(&Key::Object(POOLS.object("", "edge"))).count(), 1);
        assert_eq!(dependencies.readers_of(&Key::Balancer("edge-1".into())).count(), 1);
        assert_eq!(dependencies.readers_of(&Key::Balancer("edge-2".into())).count(), 0);
    }
}

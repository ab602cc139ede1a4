//! The cached objects of one kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{ObjectRef, Seen};

use super::watch::Unavailable;
use super::{Body, Labels, Meta, Object, Resource};

pub struct Table<T> {
    pub resource: &'static Resource,
    objects: BTreeMap<ObjectRef, Arc<Object<T>>>,
    by_label: Option<HashMap<LabelKey, BTreeSet<ObjectRef>>>,
    by_ip: BTreeSet<(IpAddr, ObjectRef)>,
    by_referent: BTreeSet<(ObjectRef, ObjectRef)>,
    strays: BTreeSet<ObjectRef>,
    /// Why a kind that Berth can do without has never been listed.
    pub unavailable: Option<Unavailable>,
}

/// One label in one namespace.
pub type LabelKey = Box<str>;

fn label_key(namespace: &str, (key, value): (&String, &String)) -> LabelKey {
    format!("{namespace} {key}={value}").into()
}

#[derive(Clone, Debug)]
pub struct Change {
    pub object: ObjectRef,
    pub old: Option<Arc<Meta>>,
    pub new: Option<Arc<Meta>>,
    /// False if only something that no decision reads has changed, such as a status that Berth wrote.
    pub matters: bool,
    /// A deletion that no watch event told of.
    pub is_inferred: bool,
    /// The addresses that it had or has.
    pub ips: Vec<IpAddr>,
    /// The objects that it named or names.
    pub referents: Vec<ObjectRef>,
}

impl Change {
    /// With nothing known of the object, before or after.
    pub fn of(object: ObjectRef) -> Self {
        Self { object, old: None, new: None, matters: true, is_inferred: false, ips: Vec::new(), referents: Vec::new() }
    }

    pub fn adding<T: Body>(found: &Object<T>) -> Self {
        Self {
            new: Some(found.meta.clone()),
            ips: found.owned_ips(),
            referents: found.referents(),
            ..Self::of(found.meta.object.clone())
        }
    }

    pub fn seen(&self) -> Seen {
        let verb = match (&self.old, &self.new) {
            (None, None) => "can now be read",
            (_, None) if self.is_inferred => "was missing from a fresh list",
            (_, None) => "was deleted",
            (None, Some(_)) => "was added",
            (Some(old), Some(new)) if new.terminating && !old.terminating => "is being deleted",
            (Some(_), Some(_)) => "was changed",
        };
        let manager = self.new.as_ref().filter(|new| !new.terminating).and_then(|new| new.last_manager());
        Seen { what: format!("{} {verb}", self.object.as_str().replace("//", "/")).into(), manager }
    }

    /// Its labels before and after, as [`Table::rarest_label`] names them.
    pub fn label_keys(&self) -> BTreeSet<LabelKey> {
        let labels = self.old.iter().chain(&self.new).flat_map(|meta| meta.labels.iter());
        labels.map(|label| label_key(self.object.namespace(), label)).collect()
    }
}

impl<T: Body> Table<T> {
    pub fn new(resource: &'static Resource) -> Self {
        Self {
            resource,
            objects: BTreeMap::new(),
            by_label: None,
            by_ip: BTreeSet::new(),
            by_referent: BTreeSet::new(),
            strays: BTreeSet::new(),
            unavailable: None,
        }
    }

    pub fn indexed_by_label(self) -> Self {
        Self { by_label: Some(HashMap::new()), ..self }
    }

    pub fn get(&self, object: &ObjectRef) -> Option<&Arc<Object<T>>> {
        self.objects.get(object)
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<&Arc<Object<T>>> {
        self.get(&self.resource.object(namespace, name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object<T>>> {
        self.objects.values()
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<Object<T>>> {
        let after = self.objects.range(self.resource.object(namespace, "")..);
        after.take_while(move |(object, _)| object.namespace() == namespace).map(|(_, found)| found)
    }

    /// Every object, as if it had just been added.
    pub fn as_added(&self) -> Vec<Change> {
        self.iter().map(|found| Change::adding(found)).collect()
    }

    /// The objects that traffic to `ip` reaches.
    pub fn at(&self, ip: IpAddr) -> impl Iterator<Item = &Arc<Object<T>>> {
        let after = self.by_ip.range((ip, self.resource.object("", ""))..);
        after.take_while(move |(found, _)| *found == ip).filter_map(|(_, object)| self.get(object))
    }

    /// The objects that name `referent`, in the order of their names.
    pub fn referring_to(&self, referent: ObjectRef) -> impl Iterator<Item = &Arc<Object<T>>> {
        let after = self.by_referent.range((referent.clone(), self.resource.object("", ""))..);
        after.take_while(move |(found, _)| *found == referent).filter_map(|(_, object)| self.get(object))
    }

    /// The objects for which [`Body::is_stray`] holds.
    pub fn strays(&self) -> impl Iterator<Item = &Arc<Meta>> {
        self.strays.iter().filter_map(|object| Some(&self.get(object)?.meta))
    }

    pub fn is_stray(&self, object: &ObjectRef) -> bool {
        self.strays.contains(object)
    }

    /// Notes whether the kind can be read. A change of that counts as one of the nameless object.
    pub fn set_unavailable(&mut self, unavailable: Option<Unavailable>) -> Option<Change> {
        let has_changed = std::mem::replace(&mut self.unavailable, unavailable) != unavailable;
        has_changed.then(|| Change::of(self.resource.object("", "")))
    }

    /// The label of `selector` that the fewest objects of the namespace have.
    pub fn rarest_label(&self, namespace: &str, selector: &Labels) -> Option<LabelKey> {
        let count = |key: &LabelKey| self.by_label.as_ref().and_then(|index| index.get(key)).map_or(0, BTreeSet::len);
        selector.iter().map(|label| label_key(namespace, label)).min_by_key(count)
    }

    /// The objects of the namespace that have all these labels.
    pub fn select(&self, namespace: &str, selector: &Labels) -> Vec<&Arc<Object<T>>> {
        self.candidates(namespace, selector).filter(|found| found.meta.has_labels(selector)).collect()
    }

    /// Whether [`Self::select`] would give one for which `holds` is true.
    pub fn has_any(&self, namespace: &str, selector: &Labels, holds: impl Fn(&Object<T>) -> bool) -> bool {
        self.candidates(namespace, selector).any(|found| found.meta.has_labels(selector) && holds(found))
    }

    fn candidates<'a: 'n, 'n>(
        &'a self,
        namespace: &'n str,
        selector: &Labels,
    ) -> Box<dyn Iterator<Item = &'a Arc<Object<T>>> + 'n> {
        match self.by_label.as_ref().zip(self.rarest_label(namespace, selector)) {
            Some((index, key)) => Box::new(index.get(&key).into_iter().flatten().filter_map(|it| self.get(it))),
            None => Box::new(self.in_namespace(namespace)),
        }
    }

    pub fn put(&mut self, object: Object<T>) -> Change {
        let key = object.meta.object.clone();
        let new = Arc::new(object);
        let old = self.objects.insert(key.clone(), new.clone());
        let matters = old.as_ref().is_none_or(|old| {
            let bodies_alike = old.get().zip(new.get()).is_some_and(|(old, new)| old.decides_alike(new));
            !(bodies_alike && old.meta.decides_alike(&new.meta))
        });
        Change { matters, ..self.reindex(key, old.as_deref(), Some(&new)) }
    }

    /// `last` is the object as it was when it went.
    pub fn delete(&mut self, last: &Object<T>) -> Option<Change> {
        self.remove(&last.meta.object, false)
    }

    fn remove(&mut self, object: &ObjectRef, is_inferred: bool) -> Option<Change> {
        let old = self.objects.remove(object)?;
        Some(Change { is_inferred, ..self.reindex(object.clone(), Some(&old), None) })
    }

    /// A relist is a diff, so deletions during a gap are found.
    pub fn replace(&mut self, listed: Vec<Object<T>>) -> Vec<Change> {
        let present: BTreeSet<_> = listed.iter().map(|object| &object.meta.object).collect();
        let missing: Vec<_> = self.objects.keys().filter(|object| !present.contains(object)).cloned().collect();
        let mut changes: Vec<_> = missing.iter().filter_map(|object| self.remove(object, true)).collect();
        changes.extend(self.put_all(listed));
        changes
    }

    /// Puts those that are new or have changed.
    pub fn put_all(&mut self, listed: Vec<Object<T>>) -> Vec<Change> {
        let mut changes = Vec::new();
        for object in listed {
            if self.get(&object.meta.object).is_none_or(|known| known.meta.version != object.meta.version) {
                changes.push(self.put(object));
            }
        }
        changes
    }

    fn reindex(&mut self, object: ObjectRef, old: Option<&Object<T>>, new: Option<&Object<T>>) -> Change {
        if new.is_some_and(T::is_stray) {
            self.strays.insert(object.clone());
        } else {
            self.strays.remove(&object);
        }
        let ips = move_in(&mut self.by_ip, &object, [old, new].map(|it| it.map(Object::owned_ips)));
        let referents = move_in(&mut self.by_referent, &object, [old, new].map(|it| it.map(Object::referents)));
        let [old, new] = [old, new].map(|found| found.map(|found| found.meta.clone()));
        self.reindex_labels(Change { old, new, ips, referents, ..Change::of(object) })
    }

    fn reindex_labels(&mut self, change: Change) -> Change {
        let [old, new] = [&change.old, &change.new].map(|meta| meta.as_ref().map(|meta| &meta.labels));
        let Some(index) = &mut self.by_label else { return change };
        if old == new {
            return change;
        }
        let key = |label| label_key(change.object.namespace(), label);
        for key in old.into_iter().flat_map(|labels| labels.iter()).map(key) {
            let Some(objects) = index.get_mut(&key) else { continue };
            objects.remove(&change.object);
            if objects.is_empty() {
                index.remove(&key);
            }
        }
        for key in new.into_iter().flat_map(|labels| labels.iter()).map(key) {
            index.entry(key).or_default().insert(change.object.clone());
        }
        change
    }
}

/// Moves an object from its old keys to its new ones, and returns both.
fn move_in<K: Ord + Clone>(
    index: &mut BTreeSet<(K, ObjectRef)>,
    object: &ObjectRef,
    keys: [Option<Vec<K>>; 2],
) -> Vec<K> {
    let [mut old, new] = keys.map(Option::unwrap_or_default);
    if old != new {
        for key in &old {
            index.remove(&(key.clone(), object.clone()));
        }
        index.extend(new.iter().map(|key| (key.clone(), object.clone())));
        old.extend(new);
    }
    old
}

//! Which subjects read what, and so which to run again after a change.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{Name, ObjectRef};

use crate::cluster::{Change, LabelKey, Labels};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// For a pool, this also stands for what the log says of it.
    Object(ObjectRef),
    /// With a kind. It stands for a selector that has this label.
    Label(&'static str, LabelKey),
    Namespace(&'static str, String),
    Kind(&'static str),
    /// A balancer in the log.
    Balancer(Name),
    /// Which of a claim's backends the log has as registered.
    Registered(ObjectRef),
    /// Whatever pod, node or Service has this address.
    Ip(IpAddr),
    /// Whatever names this object, as a route names its Gateway.
    Referring(ObjectRef),
}

/// What one run of a door read, each with the selector that it read by.
#[derive(Debug, Default, PartialEq)]
pub struct Reads(Vec<(Key, Option<Arc<Labels>>)>);

impl Reads {
    pub(super) fn note(&mut self, key: Key, selector: Option<Arc<Labels>>) {
        // Repeats come close together, such as once for each port of a Service.
        if !self.0.iter().rev().take(8).any(|(known, by)| *known == key && *by == selector) {
            self.0.push((key, selector));
        }
    }

    /// For a subject that desires nothing, which may be gone and would then never be forgotten.
    pub(super) fn forget_balancers(&mut self) {
        self.0.retain(|(key, _)| !matches!(key, Key::Balancer(_)));
    }
}

#[derive(Default)]
pub struct Dependencies {
    /// A reader without selectors depends on everything under the key.
    readers: HashMap<Key, HashMap<ObjectRef, Vec<Arc<Labels>>>>,
    reads: HashMap<ObjectRef, Reads>,
    /// The kinds that were ever read by label, by namespace or whole.
    kinds: BTreeSet<&'static str>,
}

impl Dependencies {
    pub fn set(&mut self, subject: &ObjectRef, mut reads: Reads) {
        if *self.reads.get(subject).unwrap_or(&Reads::default()) == reads {
            return;
        }
        self.forget(subject);
        for (key, selector) in &reads.0 {
            if let Key::Label(kind, _) | Key::Namespace(kind, _) | Key::Kind(kind) = key {
                self.kinds.insert(kind);
            }
            let readers = self.readers.entry(key.clone()).or_default();
            readers.entry(subject.clone()).or_default().extend(selector.clone());
        }
        if !reads.0.is_empty() {
            reads.0.shrink_to_fit();
            self.reads.insert(subject.clone(), reads);
        }
    }

    fn forget(&mut self, subject: &ObjectRef) {
        for (key, _) in self.reads.remove(subject).unwrap_or_default().0 {
            let Some(readers) = self.readers.get_mut(&key) else { continue };
            readers.remove(subject);
            if readers.is_empty() {
                self.readers.remove(&key);
            }
        }
    }

    pub(super) fn readers_of(&self, key: &Key) -> impl Iterator<Item = &ObjectRef> {
        self.readers.get(key).into_iter().flat_map(HashMap::keys)
    }

    /// The subjects that might come out differently after `change`, besides the changed object itself.
    pub fn affected_by(&self, change: &Change) -> BTreeSet<ObjectRef> {
        let mut keys = vec![Key::Object(change.object.clone())];
        keys.extend(change.ips.iter().copied().map(Key::Ip));
        keys.extend(change.referents.iter().cloned().map(Key::Referring));
        if let Some(&kind) = self.kinds.get(change.object.kind()) {
            keys.extend([Key::Kind(kind), Key::Namespace(kind, change.object.namespace().to_owned())]);
            keys.extend(change.label_keys().into_iter().map(|label| Key::Label(kind, label)));
        }
        let is_selected =
            |selector: &Arc<Labels>| change.old.iter().chain(&change.new).any(|meta| meta.has_labels(selector));
        let readers = keys.iter().filter_map(|key| self.readers.get(key)).flatten();
        let affected = readers.filter(|(_, selectors)| selectors.is_empty() || selectors.iter().any(is_selected));
        affected.map(|(subject, _)| subject.clone()).collect()
    }
}

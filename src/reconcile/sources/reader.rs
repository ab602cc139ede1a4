//! Reading the cache while noting what was read, so that no source keeps indexes of its own.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_actors::model::ObjectRef;
use berth_actors::runtime::View;

use super::Settings;
use crate::cluster::{Body, Change, Cluster, LabelKey, Labels, Object, Table};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Object(ObjectRef),
    /// With a kind. It stands for a selector that has this label.
    Label(&'static str, LabelKey),
    Namespace(&'static str, String),
    Kind(&'static str),
}

#[derive(Debug, Default)]
pub struct Reads(Vec<(Key, Option<Arc<Labels>>)>);

pub struct Reader<'a> {
    /// What is read from here directly is not noted.
    pub cluster: &'a Cluster,
    /// The recorded state. Changes to it are not followed.
    pub view: &'a View,
    pub settings: &'a Settings,
    reads: RefCell<Reads>,
}

impl<'a> Reader<'a> {
    pub fn new(cluster: &'a Cluster, view: &'a View, settings: &'a Settings) -> Self {
        Self { cluster, view, settings, reads: RefCell::default() }
    }

    fn note(&self, key: Key, selector: Option<Arc<Labels>>) {
        let reads = &mut self.reads.borrow_mut().0;
        // Repeats come close together, such as once for each port of a Service.
        if !reads.iter().rev().take(8).any(|(known, by)| *known == key && *by == selector) {
            reads.push((key, selector));
        }
    }

    pub fn get<T: Body>(&self, table: &'a Table<T>, namespace: &str, name: &str) -> Option<&'a Arc<Object<T>>> {
        let object = table.resource.object(namespace, name);
        let found = table.get(&object);
        self.note(Key::Object(object), None);
        found
    }

    pub fn select<T: Body>(
        &self,
        table: &'a Table<T>,
        namespace: &str,
        selector: &Arc<Labels>,
    ) -> Vec<&'a Arc<Object<T>>> {
        match table.rarest_label(namespace, selector) {
            Some(label) => self.note(Key::Label(table.resource.id, label), Some(selector.clone())),
            None => self.note(Key::Namespace(table.resource.id, namespace.to_owned()), None),
        }
        table.select(namespace, selector)
    }

    pub fn all<T: Body>(&self, table: &'a Table<T>) -> impl Iterator<Item = &'a Arc<Object<T>>> + use<'a, T> {
        self.note(Key::Kind(table.resource.id), None);
        table.iter()
    }

    pub fn finish(self) -> Reads {
        self.reads.into_inner()
    }
}

/// Which subjects read what.
#[derive(Default)]
pub struct Dependencies {
    readers: HashMap<Key, HashMap<ObjectRef, Vec<Arc<Labels>>>>,
    reads: HashMap<ObjectRef, Reads>,
    kinds: BTreeSet<&'static str>,
}

impl Dependencies {
    pub fn set(&mut self, subject: &ObjectRef, reads: Reads) {
        if self.reads.get(subject).map_or(reads.0.is_empty(), |known| known.0 == reads.0) {
            return;
        }
        for (key, _) in self.reads.remove(subject).unwrap_or_default().0 {
            if self.readers.get_mut(&key).is_some_and(|readers| readers.remove(subject).is_some() && readers.is_empty())
            {
                self.readers.remove(&key);
            }
        }
        for (key, selector) in &reads.0 {
            if let Key::Label(kind, _) | Key::Namespace(kind, _) | Key::Kind(kind) = key {
                self.kinds.insert(kind);
            }
            self.readers.entry(key.clone()).or_default().entry(subject.clone()).or_default().extend(selector.clone());
        }
        if !reads.0.is_empty() {
            self.reads.insert(subject.clone(), reads);
        }
    }

    /// The subjects that might come out differently after `change`.
    pub fn affected_by(&self, change: &Change) -> BTreeSet<ObjectRef> {
        let mut keys = vec![Key::Object(change.object.clone())];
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

//! The stored objects, and the changes that watches have yet to read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Waker;

use serde_json::Value;

use super::kinds::Kind;
use super::refusal::Refusal;
use super::route::Route;

/// An object's namespace and name.
pub type Key = (String, String);

#[derive(Debug)]
pub struct Stored {
    pub value: Value,
    pub json: String,
    /// What each manager last gave to a server-side apply.
    pub applied: BTreeMap<String, Value>,
}

impl Stored {
    pub fn new(value: Value, applied: BTreeMap<String, Value>) -> Arc<Self> {
        Arc::new(Self { json: value.to_string(), value, applied })
    }

    /// The versions of a CRD differ only in their names.
    pub fn in_version(&self, api_version: &str) -> String {
        if self.value["apiVersion"] == api_version {
            return self.json.clone();
        }
        let mut converted = self.value.clone();
        converted["apiVersion"] = api_version.into();
        converted.to_string()
    }
}

#[derive(Clone)]
pub struct Change {
    pub revision: u64,
    pub old: Option<Arc<Stored>>,
    /// After a deletion, the object's last state.
    pub new: Arc<Stored>,
    pub is_deletion: bool,
}

#[derive(Clone, Default)]
pub struct Table {
    pub objects: BTreeMap<Key, Arc<Stored>>,
    pub changes: Vec<Change>,
    pub waiting: Vec<Waker>,
}

/// It sees each object that is written, with all that is then stored.
pub type Witness = Arc<dyn Fn(&Value, &State) + Send + Sync>;

#[derive(Clone, Default)]
pub struct State {
    pub kinds: Vec<Arc<Kind>>,
    /// By each kind's qualified name.
    tables: BTreeMap<String, Table>,
    pub revision: u64,
    /// No watch can start from before this.
    pub compacted: u64,
    /// The rest of each list that was cut into pages, with its revision.
    pub continuations: Vec<(u64, Vec<Arc<Stored>>)>,
    /// `None` for the usual range.
    pub node_ports: Option<RangeInclusive<u64>>,
    pub witness: Option<Witness>,
    last_number: u32,
}

impl State {
    pub fn kind(&self, route: &Route) -> Result<Arc<Kind>, Refusal> {
        let is_meant = |kind: &&Arc<Kind>| {
            kind.plural == route.plural && kind.group == route.group && kind.version == route.version
        };
        self.kinds.iter().find(is_meant).cloned().ok_or_else(Refusal::no_such_path)
    }

    pub fn table(&mut self, qualified: &str) -> &mut Table {
        self.tables.entry(qualified.to_owned()).or_default()
    }

    pub fn objects<'a>(&'a self, qualified: &str) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
        self.tables.get(qualified).into_iter().flat_map(|table| table.objects.values())
    }

    pub fn values(&self, qualified: &str) -> Vec<&Value> {
        self.objects(qualified).map(|object| &object.value).collect()
    }

    pub fn get(&self, qualified: &str, namespace: &str, name: &str) -> Option<&Arc<Stored>> {
        self.tables.get(qualified)?.objects.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// For UIDs, generated names and cluster IPs.
    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// Stores or deletes an object under the next revision, and tells the watches.
    pub fn commit(
        &mut self,
        kind: &Kind,
        key: Key,
        mut value: Value,
        applied: BTreeMap<String, Value>,
        is_deletion: bool,
    ) -> Arc<Stored> {
        self.revision += 1;
        let revision = self.revision;
        value["metadata"]["resourceVersion"] = revision.to_string().into();
        let new = Stored::new(value, applied);
        let table = self.table(&kind.qualified());
        let old = if is_deletion { table.objects.remove(&key) } else { table.objects.insert(key, new.clone()) };
        table.changes.push(Change { revision, old, new: new.clone(), is_deletion });
        table.waiting.drain(..).for_each(Waker::wake);
        self.witness.iter().for_each(|witness| witness(&new.value, self));
        new
    }

    /// Keeps its count, since no real server gives a UID twice.
    pub fn go_back_to(&mut self, earlier: Self) {
        *self = Self { last_number: self.last_number, witness: self.witness.take(), ..earlier };
    }

    /// Forgets all changes, so that each watch that has not read them must list again.
    pub fn compact(&mut self) {
        self.revision += 1;
        self.compacted = self.revision;
        for table in self.tables.values_mut() {
            table.changes.clear();
            table.waiting.drain(..).for_each(Waker::wake);
        }
    }
}

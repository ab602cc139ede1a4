//! Creating, changing and deleting an object.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::runtime::now;
use serde_json::{Value, json};

use super::json::{copy_field, default, items, remove, text};
use super::kinds::Kind;
use super::refusal::Refusal;
use super::route::Route;
use super::state::{Key, State, Stored};
use super::{built_in, patch, schema};

/// What no write can change.
const SET_BY_SERVER: [&str; 7] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
];

type Written = Result<Arc<Stored>, Refusal>;

/// One write to one object.
pub struct Write<'a> {
    pub state: &'a mut State,
    pub kind: &'a Kind,
    pub route: Route,
}

impl Write<'_> {
    pub fn create(&mut self, object: Value) -> Written {
        self.route.name = match object["metadata"]["name"].as_str() {
            Some(name) => name.to_owned(),
            None => format!("{}{:05}", text(&object["metadata"]["generateName"]), self.state.next_number()),
        };
        if self.find().is_ok() {
            let message = format!("{} {:?} already exists", self.kind.qualified(), self.route.name);
            return Err(Refusal::new(409, "AlreadyExists", message));
        }
        self.insert(object, BTreeMap::new())
    }

    pub fn replace(&mut self, object: Value) -> Written {
        let old = self.find()?;
        check_preconditions(&old.value, &object["metadata"])?;
        let needs_version = self.kind.schema.is_some() || self.kind.is("Lease");
        if needs_version && object["metadata"]["resourceVersion"].is_null() {
            return Err(Refusal::invalid("metadata.resourceVersion: must be specified for an update"));
        }
        self.update(&old, object, old.applied.clone())
    }

    pub fn patch(&mut self, content_type: &str, patch: Value) -> Written {
        let merge = match content_type {
            "application/apply-patch+yaml" => return self.apply(patch),
            "application/merge-patch+json" => patch::merge,
            "application/strategic-merge-patch+json" if self.kind.is("Pod") => patch::merge_strategically,
            other => return Err(Refusal::not_simulated(format!("{other} for {}", self.kind.plural))),
        };
        let old = self.find()?;
        let mut object = old.value.clone();
        merge(&mut object, &patch);
        self.update(&old, object, old.applied.clone())
    }

    fn apply(&mut self, applied: Value) -> Written {
        let manager = self.manager().to_owned();
        let Ok(old) = self.find() else { return self.insert(applied.clone(), [(manager, applied)].into()) };
        let mut object = old.value.clone();
        // A slice's lists are replaced whole, as a CRD's are.
        let merges_lists = self.kind.schema.is_none() && !self.kind.is("EndpointSlice");
        patch::apply(&mut object, old.applied.get(&manager).unwrap_or_default(), &applied, merges_lists);
        let mut by_manager = old.applied.clone();
        by_manager.insert(manager, applied);
        self.update(&old, object, by_manager)
    }

    /// Binds a pod to a node, as the scheduler does.
    pub fn bind(&mut self, binding: &Value) -> Written {
        let old = self.find()?;
        if old.value["spec"]["nodeName"].is_string() {
            return Err(Refusal::conflict("the pod is already assigned to a node"));
        }
        let mut pod = old.value.clone();
        pod["spec"]["nodeName"] = binding["target"]["name"].clone();
        Ok(self.commit(pod, old.applied.clone()))
    }

    pub fn delete(&mut self, options: &Value) -> Written {
        if self.kind.is("CustomResourceDefinition") || self.kind.is("Namespace") {
            return Err(Refusal::not_simulated(format!("the deletion of {}", self.kind.plural)));
        }
        let old = self.find()?;
        check_preconditions(&old.value, &options["preconditions"])?;
        let mut object = old.value.clone();
        let grace = self.grace_seconds(&object, options);
        let metadata = &mut object["metadata"];
        if metadata["deletionGracePeriodSeconds"].as_i64().is_some_and(|given| given <= grace) {
            return Ok(old);
        }
        // Only a pod, or an object that has to wait, is ever seen with a deletion time.
        if !self.kind.is("Pod") && metadata["finalizers"].is_null() {
            return Ok(self.remove(&old));
        }
        let is_first = metadata["deletionTimestamp"].is_null();
        metadata["deletionTimestamp"] = timestamp(now() + grace * 1000).into();
        metadata["deletionGracePeriodSeconds"] = grace.into();
        if is_first {
            self.raise_generation(&mut object);
        }
        let marked = self.commit(object, old.applied.clone());
        Ok(if is_due_to_go(&marked.value) { self.remove(&marked) } else { marked })
    }

    fn grace_seconds(&self, object: &Value, options: &Value) -> i64 {
        let has_ended = matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed");
        if !self.kind.is("Pod") || object["spec"]["nodeName"].is_null() || has_ended {
            return 0;
        }
        let asked =
            options["gracePeriodSeconds"].as_i64().or(self.route.number("gracePeriodSeconds").map(u64::cast_signed));
        asked.or(object["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or(0)
    }

    fn key(&self) -> Key {
        (self.route.namespace.clone(), self.route.name.clone())
    }

    fn manager(&self) -> &str {
        self.route.parameter("fieldManager").unwrap_or("unknown")
    }

    pub fn find(&self) -> Written {
        let qualified = self.kind.qualified();
        let found = self.state.get(&qualified, &self.route.namespace, &self.route.name);
        found.cloned().ok_or_else(|| Refusal::not_found(&qualified, &self.route.name))
    }

    fn insert(&mut self, mut object: Value, applied: BTreeMap<String, Value>) -> Written {
        let namespace = &self.route.namespace;
        if self.kind.is_namespaced && self.state.get("namespaces", "", namespace).is_none() {
            return Err(Refusal::not_found("namespaces", namespace));
        }
        if self.kind.has_status && !self.kind.is("Node") {
            remove(&mut object, "status");
        }
        let metadata = &mut object["metadata"];
        SET_BY_SERVER.iter().for_each(|field| remove(metadata, field));
        metadata["uid"] = format!("00000000-0000-4000-8000-{:012}", self.state.next_number()).into();
        metadata["creationTimestamp"] = timestamp(now()).into();
        self.raise_generation(&mut object);
        self.complete(&Value::Null, &mut object)?;
        self.note_manager(&Value::Null, &mut object);
        Ok(self.commit(object, applied))
    }

    fn update(&mut self, stored: &Arc<Stored>, given: Value, applied: BTreeMap<String, Value>) -> Written {
        let mut old = stored.value.clone();
        old["apiVersion"] = self.route.api_version().into();
        check_version(&old, &given["metadata"])?;
        // The status of a custom resource takes no notice of its metadata.
        let ignores_uid = self.route.subresource == "status" && self.kind.schema.is_some();
        if differs(&old, &given["metadata"], "uid") && !ignores_uid {
            return Err(Refusal::invalid("metadata.uid: field is immutable"));
        }
        let mut object = if self.route.subresource == "status" {
            let mut object = old.clone();
            copy_field(&given, &mut object, "status");
            object
        } else {
            let mut object = given;
            if self.kind.has_status {
                copy_field(&old, &mut object, "status");
            }
            SET_BY_SERVER.iter().for_each(|field| copy_field(&old["metadata"], &mut object["metadata"], field));
            object
        };
        self.complete(&old, &mut object)?;
        check_finalizers(&old["metadata"], &object["metadata"])?;
        if is_due_to_go(&object) {
            // The write is not stored, so watches see the object go with its last finalizer still on it.
            self.remove(stored);
            return Ok(Stored::new(object, applied));
        }
        if object == old {
            let unchanged = Stored::new(old, applied);
            let key = self.key();
            self.state.table(&self.kind.qualified()).objects.insert(key, unchanged.clone());
            return Ok(unchanged);
        }
        let is_exempt = |field: &str| field == "metadata" || field == "status" && self.kind.has_status;
        if changed_fields(&old, &object).any(|field| !is_exempt(field)) {
            self.raise_generation(&mut object);
        }
        self.note_manager(&old, &mut object);
        Ok(self.commit(object, applied))
    }

    fn complete(&mut self, old: &Value, object: &mut Value) -> Result<(), Refusal> {
        object["apiVersion"] = self.route.api_version().into();
        object["kind"] = self.kind.name.clone().into();
        let metadata = &mut object["metadata"];
        metadata["name"] = self.route.name.clone().into();
        metadata["namespace"] = self.kind.is_namespaced.then(|| self.route.namespace.clone()).into();
        built_in::drop_empty(metadata);
        match &self.kind.schema {
            Some(schema) => schema::conform(object, schema),
            None => built_in::complete(self.state, self.kind, old, object)?,
        }
        Ok(())
    }

    fn raise_generation(&self, object: &mut Value) {
        if self.kind.has_generation {
            let generation = &mut object["metadata"]["generation"];
            *generation = (generation.as_u64().unwrap_or(0) + 1).into();
        }
    }

    /// Notes who changed which top-level fields, and when.
    fn note_manager(&self, old: &Value, object: &mut Value) {
        let is_own = |entry: &Value| entry["manager"] == self.manager();
        let (own, mut entries): (Vec<_>, Vec<_>) = items(&old["metadata"]["managedFields"]).cloned().partition(is_own);
        let mut entry = own.into_iter().next().unwrap_or_default();
        default(&mut entry, "manager", self.manager());
        entry["time"] = timestamp(now()).into();
        for field in changed_fields(old, object).filter(|field| ["metadata", "spec", "status"].contains(field)) {
            entry["fieldsV1"][format!("f:{field}")] = json!({});
        }
        entries.push(entry);
        object["metadata"]["managedFields"] = entries.into();
    }

    fn remove(&mut self, last: &Stored) -> Arc<Stored> {
        self.state.commit(self.kind, self.key(), last.value.clone(), BTreeMap::new(), true)
    }

    fn commit(&mut self, object: Value, applied: BTreeMap<String, Value>) -> Arc<Stored> {
        if self.kind.is("CustomResourceDefinition") {
            self.state.kinds.retain(|kind| kind.qualified() != self.route.name);
            self.state.kinds.extend(Kind::defined_by(&object).into_iter().map(Arc::new));
        }
        self.state.commit(self.kind, self.key(), object, applied, false)
    }
}

fn changed_fields<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    let fields = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    fields.map(String::as_str).filter(|field| old[field] != new[field])
}

fn differs(old: &Value, given: &Value, field: &str) -> bool {
    !text(&given[field]).is_empty() && given[field] != old["metadata"][field]
}

fn check_preconditions(old: &Value, given: &Value) -> Result<(), Refusal> {
    if differs(old, given, "uid") {
        return Err(Refusal::conflict("Precondition failed: the UID differs"));
    }
    check_version(old, given)
}

fn check_version(old: &Value, given: &Value) -> Result<(), Refusal> {
    if differs(old, given, "resourceVersion") {
        return Err(Refusal::conflict("the object has been modified; please apply your changes to the latest version"));
    }
    Ok(())
}

/// Whether nothing holds its deletion back.
fn is_due_to_go(object: &Value) -> bool {
    object["metadata"]["deletionGracePeriodSeconds"] == 0 && object["metadata"]["finalizers"].is_null()
}

fn check_finalizers(old: &Value, new: &Value) -> Result<(), Refusal> {
    let is_added = |finalizer: &Value| items(&old["finalizers"]).all(|known| known != finalizer);
    if old["deletionTimestamp"].is_string() && items(&new["finalizers"]).any(is_added) {
        return Err(Refusal::invalid("no new finalizers can be added if the object is being deleted"));
    }
    Ok(())
}

/// In whole seconds, as Kubernetes stores times.
fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_second(millis / 1000).unwrap_or_default().to_string()
}

//! One change to one object, as a value that can be sent, counted or only described.

use berth_actors::model::ObjectRef;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::Value;

use super::object::FIELD_MANAGER;
use super::{ApiError, Meta, Resource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Replace,
    MergePatch,
    /// Creates the object if it is missing. Unlike for `Create`, a role can allow that for one name alone.
    Apply,
    /// Merges lists by their keys, such as conditions by type. Only the built-in kinds support it.
    StrategicPatch,
    /// Deletes the object with this UID, and not a later one of its name.
    Delete {
        uid: String,
    },
}

#[derive(Clone, Debug)]
pub struct Write {
    pub verb: Verb,
    pub resource: &'static Resource,
    pub object: ObjectRef,
    /// Whether it goes to the `status` subresource.
    pub is_status: bool,
    pub body: Value,
    pub manager: &'static str,
}

impl Write {
    pub fn new(verb: Verb, resource: &'static Resource, object: &ObjectRef, mut body: Value) -> Self {
        if matches!(verb, Verb::Create | Verb::Replace | Verb::Apply) {
            body["apiVersion"] = resource.api_version().into();
            body["kind"] = resource.kind.into();
            body["metadata"]["name"] = object.name().into();
        }
        Self { verb, resource, object: object.clone(), is_status: false, body, manager: FIELD_MANAGER }
    }

    pub fn create(resource: &'static Resource, object: &ObjectRef, body: Value) -> Self {
        Self::new(Verb::Create, resource, object, body)
    }

    /// A write that fails with a conflict if the object has changed since `meta` was read.
    pub fn change(verb: Verb, resource: &'static Resource, meta: &Meta, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = meta.version.to_string().into();
        Self::new(verb, resource, &meta.object, body)
    }

    pub fn delete(resource: &'static Resource, meta: &Meta) -> Self {
        Self::new(Verb::Delete { uid: meta.uid.to_string() }, resource, &meta.object, Value::Null)
    }

    pub fn of_status(self) -> Self {
        Self { is_status: true, ..self }
    }

    pub(super) fn request(&self) -> Result<http::Request<Vec<u8>>, ApiError> {
        let requests = self.resource.requests(self.object.namespace());
        let name = super::resource::escape(self.object.name());
        let post = PostParams { field_manager: Some(self.manager.into()), ..PostParams::default() };
        let bytes = || self.body.to_string().into_bytes();
        let patch = |patch: Patch<&Value>| {
            let params = PatchParams::apply(self.manager);
            if self.is_status {
                requests.patch_subresource("status", &name, &params, &patch)
            } else {
                requests.patch(&name, &params, &patch)
            }
        };
        let request = match &self.verb {
            Verb::Create => requests.create(&post, bytes()),
            Verb::Replace if self.is_status => requests.replace_subresource("status", &name, &post, bytes()),
            Verb::Replace => requests.replace(&name, &post, bytes()),
            Verb::MergePatch => patch(Patch::Merge(&self.body)),
            Verb::Apply => patch(Patch::Apply(&self.body)),
            Verb::StrategicPatch => patch(Patch::Strategic(&self.body)),
            Verb::Delete { uid } => {
                let preconditions = Preconditions { uid: Some(uid.clone()), resource_version: None };
                requests.delete(&name, &DeleteParams::default().preconditions(preconditions))
            }
        };
        request.map_err(ApiError::other)
    }
}

/// The merge patch that turns `old` into `new`.
pub fn replacing(old: Value, new: Value) -> Value {
    let Value::Object(old) = old else { return new };
    let Value::Object(mut patch) = new else { return new };
    for (key, old) in old {
        let field = patch.remove(&key).map_or(Value::Null, |new| replacing(old, new));
        patch.insert(key, field);
    }
    Value::Object(patch)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::SERVICES;

    #[test]
    fn the_verb_and_not_the_path_picks_the_kind_of_patch() {
        let write = Write::new(Verb::MergePatch, &SERVICES, &SERVICES.object("pods", "web"), json!({})).of_status();
        let request = write.request().unwrap();
        assert_eq!(request.uri().path(), "/api/v1/namespaces/pods/services/web/status");
        assert_eq!(request.headers()["content-type"], "application/merge-patch+json");
    }

    #[test]
    fn a_name_from_a_user_cannot_reach_another_path() {
        for name in ["../secrets/key", "web?dryRun=All"] {
            assert!(
                Write::new(Verb::MergePatch, &SERVICES, &SERVICES.object("shop", name), json!({})).request().is_err()
            );
        }
    }

    #[test]
    fn a_replacing_patch_removes_what_is_no_longer_there() {
        let patch = replacing(json!({"a": {"b": 1, "c": 2}, "d": 3}), json!({"a": {"b": 4}}));
        assert_eq!(patch, json!({"a": {"b": 4, "c": null}, "d": null}));
    }
}

//! Reading an object, so that one that cannot be read hurts only itself.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{Millis, ObjectRef};
use internment::ArcIntern;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Resource;
use crate::api::{self, BACKUP_ANNOTATION, ORIGIN_ANNOTATION, Problem, is_for_berth, parse_time};

/// The name under which the API server records Berth's changes.
pub(super) const FIELD_MANAGER: &str = "berth";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub object: ObjectRef,
    pub uid: Arc<str>,
    pub version: u64,
    pub generation: Option<i64>,
    pub created: Millis,
    pub terminating: bool,
    /// Shared among objects with equal labels, such as a Deployment's pods.
    pub labels: ArcIntern<Labels>,
    pub annotations: Labels,
    pub finalizers: Box<[String]>,
    pub owner: Option<Box<OwnerReference>>,
    /// The field manager that changed it last, Berth aside.
    pub manager: Option<ArcIntern<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug)]
pub struct Object<T> {
    pub meta: Arc<Meta>,
    /// An unreadable object is frozen, never empty.
    pub body: Result<T, Problem>,
}

/// Two are equal if they are one version of one object.
impl<T> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        self.meta.version == other.meta.version && self.meta.uid == other.meta.uid
    }
}

/// What Berth keeps of a kind, besides its metadata.
pub trait Body: Sized + Send + Sync + 'static {
    type Spec: DeserializeOwned;
    type Status: DeserializeOwned;

    fn project(spec: Option<Self::Spec>, status: Option<Self::Status>, raw: &RawValue) -> Result<Self, String>;

    /// Whether every decision made from `self` would be the same from `other`.
    fn decides_alike(&self, _other: &Self) -> bool {
        false
    }

    /// The addresses at which traffic reaches it.
    fn owned_ips(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    /// The objects that it names, and that it can be looked up by. `namespace` is its own.
    fn referents(&self, _namespace: &str) -> Vec<ObjectRef> {
        Vec::new()
    }

    /// Whether it says something to Berth without naming a pool. Few objects do, so their table lists them.
    fn is_stray(_object: &Object<Self>) -> bool {
        false
    }

    /// Annotations can be large and can hold a whole manifest, so only those in use are kept.
    fn keeps_annotation(key: &str) -> bool {
        is_for_berth(key)
    }
}

/// A custom resource, kept whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Custom<Spec, Status> {
    pub spec: Spec,
    /// `None` also if it cannot be read, since Berth is about to write it.
    pub status: Option<Status>,
}

impl<Spec, Status> Body for Custom<Spec, Status>
where
    Spec: DeserializeOwned + PartialEq + Send + Sync + 'static,
    Status: DeserializeOwned + Send + Sync + 'static,
{
    type Spec = Spec;
    type Status = Box<RawValue>;

    fn project(spec: Option<Spec>, status: Option<Box<RawValue>>, _: &RawValue) -> Result<Self, String> {
        let spec = spec.map_or_else(|| serde_json::from_str("{}"), Ok).map_err(|error| error.to_string())?;
        Ok(Self { spec, status: status.and_then(|status| serde_json::from_str(status.get()).ok()) })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

#[derive(Deserialize)]
struct Wire<Spec, Status> {
    metadata: WireMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMeta {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: Option<i64>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    labels: Option<Labels>,
    annotations: Option<Labels>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    managed_fields: Option<Vec<ManagedFields>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    manager: String,
    time: Option<String>,
}

impl<T: Body> Object<T> {
    /// Fails only if even the metadata cannot be read, which the API server does not allow.
    pub fn parse(resource: &Resource, raw: &RawValue) -> Result<Self, serde_json::Error> {
        let (metadata, body) = match serde_json::from_str::<Wire<T::Spec, T::Status>>(raw.get()) {
            Ok(Wire { metadata, spec, status }) => (metadata, T::project(spec, status, raw)),
            Err(error) => {
                let wire: Wire<serde::de::IgnoredAny, serde::de::IgnoredAny> = serde_json::from_str(raw.get())?;
                (wire.metadata, Err(describe::<T>(raw, &error)))
            }
        };
        let body = body.map_err(|cause| Problem::new("Unreadable", format!("the object cannot be read: {cause}")));
        let object = resource.object(&metadata.namespace, &metadata.name);
        Ok(Self { meta: Arc::new(metadata.project(object, T::keeps_annotation)), body })
    }

    pub fn get(&self) -> Option<&T> {
        self.body.as_ref().ok()
    }

    pub fn owned_ips(&self) -> Vec<IpAddr> {
        self.get().map(T::owned_ips).unwrap_or_default()
    }

    pub fn referents(&self) -> Vec<ObjectRef> {
        self.get().map(|body| body.referents(self.meta.namespace())).unwrap_or_default()
    }
}

/// Names the field, since a line and column mean nothing in the API server's JSON.
fn describe<T: Body>(raw: &RawValue, error: &serde_json::Error) -> String {
    let json = &mut serde_json::Deserializer::from_str(raw.get());
    let path =
        serde_path_to_error::deserialize::<_, Wire<T::Spec, T::Status>>(json).err().map(|e| e.path().to_string());
    let message = error.to_string();
    format!("{}: {}", path.unwrap_or_default(), message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
}

impl WireMeta {
    fn project(self, object: ObjectRef, keeps_annotation: fn(&str) -> bool) -> Meta {
        let managers = self.managed_fields.into_iter().flatten().filter(|fields| fields.manager != FIELD_MANAGER);
        Meta {
            object,
            uid: self.uid.into(),
            version: self.resource_version.parse().unwrap_or(0),
            generation: self.generation,
            created: self.creation_timestamp.and_then(|time| parse_time(&time).ok()).unwrap_or(0),
            terminating: self.deletion_timestamp.is_some(),
            labels: ArcIntern::new(self.labels.unwrap_or_default()),
            annotations: self.annotations.into_iter().flatten().filter(|(key, _)| keeps_annotation(key)).collect(),
            finalizers: self.finalizers.unwrap_or_default().into(),
            owner: self.owner_references.into_iter().flatten().next().map(Box::new),
            manager: managers.max_by(|a, b| a.time.cmp(&b.time)).map(|fields| fields.manager.into()),
        }
    }
}

impl Meta {
    /// Whether it has a key in Berth's name, but no pool.
    pub fn has_stray_keys(&self) -> bool {
        let annotations = self.annotations.keys().filter(|key| !api::shows_endpoints(key));
        let mut keys = annotations.chain(self.labels.keys());
        self.annotation(api::POOL_ANNOTATION).is_none() && keys.any(|key| is_for_berth(key))
    }

    /// The metadata in the API server's reply to a request.
    pub fn of_reply(object: &ObjectRef, reply: &serde_json::Value) -> Self {
        let wire = WireMeta::deserialize(&reply["metadata"]).unwrap_or_default();
        wire.project(object.clone(), |_| false)
    }

    /// An owner reference to it.
    pub fn reference(&self, resource: &Resource) -> serde_json::Value {
        serde_json::json!({"apiVersion": resource.api_version(), "kind": resource.kind, "name": self.name(), "uid": self.uid})
    }

    pub fn namespace(&self) -> &str {
        self.object.namespace()
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn last_manager(&self) -> Option<Arc<str>> {
        self.manager.as_ref().map(|manager| manager.as_str().into())
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|found| found == finalizer)
    }

    pub fn has_labels(&self, selector: &Labels) -> bool {
        selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }

    pub(super) fn decides_alike(&self, other: &Self) -> bool {
        (&self.uid, self.terminating, &self.labels, &self.finalizers)
            == (&other.uid, other.terminating, &other.labels, &other.finalizers)
            && self.annotations_that_matter().eq(other.annotations_that_matter())
    }

    /// What Berth notes for a restore matters only on the object that a restore has made.
    fn annotations_that_matter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.annotations.iter().filter(|(key, value)| match key.as_str() {
            ORIGIN_ANNOTATION => !value.contains(&*self.uid),
            key => key != BACKUP_ANNOTATION,
        })
    }
}

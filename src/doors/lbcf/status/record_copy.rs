//! Copies a desired backend from the log to its `BackendRecord`.

use std::sync::Arc;

use berth_actors::model::balancer::{Backend, BackendKey};
use berth_actors::model::{Balancer, ObjectRef, Protocol, Target};
use serde_json::{Value, json};

use super::conditions::{failed, put, success};
use crate::api::{Condition, lenient};
use crate::capabilities::lbcf::short_name;
use crate::cluster::{ApiError, Meta, Object, Resource};
use crate::doors::lbcf::api_group::BINDS;
use crate::doors::lbcf::metrics::Metrics;
use crate::doors::lbcf::names::{self, label_value};
use crate::doors::lbcf::objects::{EnsurePolicy, Record, RecordSpec, RecordStatus};
use crate::doors::lbcf::served::Lbcf;
use crate::hooks::request::map;
use crate::reconcile::status::{Env, Writer};

/// A backend that the log has.
pub struct Held {
    pub balancer: Arc<Balancer>,
    pub key: BackendKey,
    pub backend: Arc<Backend>,
    pub is_desired: bool,
}

/// A record's group or Bind.
pub struct Owner {
    pub resource: &'static Resource,
    meta: Arc<Meta>,
    is_readable: bool,
    ensure_policy: Option<EnsurePolicy>,
}

pub fn owner(lbcf: &Lbcf, env: &Env, claim: &ObjectRef) -> Option<Owner> {
    let cache = env.shared.cache.read();
    let tables = cache.cluster.part(lbcf.tables());
    let backends = tables.backends_of(claim);
    Some(Owner {
        resource: lbcf.resource_of(claim)?,
        meta: tables.owner(claim)?.clone(),
        is_readable: backends.is_some(),
        ensure_policy: backends.and_then(|backends| backends.ensure_policy.clone()),
    })
}

impl Owner {
    fn reference(&self) -> Value {
        let mut reference = self.meta.reference(self.resource);
        reference["controller"] = true.into();
        reference["blockOwnerDeletion"] = true.into();
        reference
    }
}

/// Makes the record, or brings it up to date. Returns its metadata, if it exists.
pub async fn write(
    lbcf: &Lbcf,
    writer: &mut Writer<'_>,
    object: &ObjectRef,
    held: &Held,
    owner: &Owner,
    found: Option<&Object<Record>>,
) -> Result<Option<Meta>, ApiError> {
    let old = found.and_then(|found| found.get()?.read());
    let old_spec = old.as_ref().map(|old| &old.spec);
    let policy = if owner.is_readable {
        owner.ensure_policy.as_ref()
    } else {
        old_spec.and_then(|old| old.ensure_policy.as_ref())
    };
    let (labels, mut spec) = describe(lbcf, held);
    spec["ensurePolicy"] = json!(policy);

    let meta = match found {
        Some(found) => update(lbcf, writer, Meta::clone(&found.meta), owner, spec, old_spec).await?,
        None => {
            let metadata = json!({"labels": labels, "finalizers": [lbcf.record_finalizer()], "ownerReferences": [owner.reference()]});
            let metrics = Metrics::of(writer.env);
            let creation = writer.create(lbcf.records, object, json!({"metadata": metadata, "spec": spec}));
            metrics.time(lbcf.records.kind, "Create", creation).await?
        }
    };
    let Some(meta) = meta else { return Ok(None) };
    lbcf.memory.written.insert(object);

    let old = old.map(|old| old.status).unwrap_or_default();
    let status = status(lbcf, object, &held.backend, &old);
    put(writer, lbcf.records, &meta, &status, &old).await?;
    Ok(Some(meta))
}

/// Patches the spec and the owner, if either differs.
async fn update(
    lbcf: &Lbcf,
    writer: &mut Writer<'_>,
    meta: Meta,
    owner: &Owner,
    mut spec: Value,
    old: Option<&RecordSpec>,
) -> Result<Option<Meta>, ApiError> {
    let is_owned = meta.owner.as_ref().is_some_and(|known| *known.uid == *owner.meta.uid);
    let new = lenient::<RecordSpec>(spec.clone()).map_err(ApiError::other)?;
    if is_owned && old.is_some_and(|old| says_the_same(old, &new)) {
        return Ok(Some(meta));
    }
    clear_old_keys(&mut spec, old);
    let patch = json!({"metadata": {"ownerReferences": [owner.reference()]}, "spec": spec});
    let metrics = Metrics::of(writer.env);
    let version = metrics.time(lbcf.records.kind, "Update", writer.patch(lbcf.records, &meta, patch)).await?;
    Ok(version.map(|version| Meta { version, ..meta }))
}

/// A merge patch keeps the keys that it does not name.
fn clear_old_keys(spec: &mut Value, old: Option<&RecordSpec>) {
    if let Some(old) = old {
        let maps = [("lbInfo", &old.lb_info), ("lbAttributes", &old.lb_attributes), ("parameters", &*old.parameters)];
        for (field, known) in maps {
            let Some(fields) = spec[field].as_object_mut() else { continue };
            for key in known.keys() {
                fields.entry(key).or_insert(Value::Null);
            }
        }
    }
    if let Some(fields) = spec["ensurePolicy"].as_object_mut() {
        fields.entry("minPeriod").or_insert(Value::Null);
    }
}

fn status(lbcf: &Lbcf, record: &ObjectRef, backend: &Backend, old: &RecordStatus) -> RecordStatus {
    let conditions = match &backend.failure {
        Some(failure) => vec![failed("Registered", failure)],
        None if backend.registered => {
            vec![success("Registered", &lbcf.memory.success_messages.lock().remove(record), &old.conditions)]
        }
        // It must not vouch for parameters that the driver does not have yet.
        None if !old.conditions.is_empty() => vec![Condition::new("Registered", false, "OperationInProgress", "")],
        None => Vec::new(),
    };
    RecordStatus {
        backend_addr: backend.address.as_deref().unwrap_or_default().to_owned(),
        injected_info: backend.injected.clone(),
        conditions: Condition::follow(conditions, &old.conditions, None),
    }
}

/// Compares what can change under one name.
fn says_the_same(old: &RecordSpec, new: &RecordSpec) -> bool {
    let node_port = |spec: &RecordSpec| spec.service_backend.as_ref().map(|backend| backend.node_port);
    let is_always = |spec: &RecordSpec| spec.ensure_policy.clone().filter(|policy| policy.policy == "Always");
    (&old.lb_info, &old.lb_attributes, &old.parameters, node_port(old), is_always(old))
        == (&new.lb_info, &new.lb_attributes, &new.parameters, node_port(new), is_always(new))
}

/// A record's labels and spec.
fn describe(lbcf: &Lbcf, Held { balancer, key, backend, .. }: &Held) -> (Value, Value) {
    let driver = names::driver_of(&balancer.spec);
    let driver = driver.as_ref().map_or("", ObjectRef::name);
    let name = short_name(&balancer.name);
    let mut spec = json!({
        "lbName": name, "lbDriver": driver, "lbInfo": balancer.handle,
        "lbAttributes": map(&balancer.spec.attributes), "parameters": map(&backend.spec.parameters),
    });
    let port = |number: &u16, protocol: &Protocol| {
        let protocol = lbcf.spelling(key).unwrap_or_else(|| protocol.to_string());
        json!({(if lbcf.is_new { "port" } else { "portNumber" }): number, "protocol": protocol})
    };
    let is_bind = key.claim.kind() == BINDS.id;
    let keys = if is_bind { ["driver", "lb", "bind"] } else { ["lb-driver", "lb-name", "backend-group"] };
    let mut labels: Vec<_> = keys.into_iter().zip([driver, name, key.claim.name()]).collect();
    match &*key.target {
        Target::Pod { pod, port: number, protocol, .. } => {
            labels.push((if is_bind { "pod" } else { "backend-pod" }, pod.name()));
            spec["podBackend"] = json!({"name": pod.name(), "port": port(number, protocol)});
        }
        Target::Node { node, service, port: number, node_port, protocol, .. } => {
            labels.push(("backend-service", service.name()));
            spec["serviceBackend"] = json!({"name": service.name(), "port": port(number, protocol), "nodePort": node_port, "nodeName": node});
        }
        address => spec["staticAddr"] = address.to_string().into(),
    }
    (labels.into_iter().map(|(key, value)| (lbcf.key(key), label_value(value))).collect(), spec)
}

//! A `BackendRecord` for each holder of a backend, written behind the log.

use std::sync::Arc;

use berth_actors::Mail;
use berth_actors::model::balancer::{Backend, BackendKey, Command};
use berth_actors::model::{Balancer, Name, ObjectRef, Protocol, Seen, Target};
use serde_json::{Value, json};

use super::balancer::put;
use super::{announce, setback, success};
use crate::api::{Condition, lenient};
use crate::cluster::{ApiError, Meta, Object};
use crate::doors::lbcf::Metrics;
use crate::doors::lbcf::names::{self, label_value};
use crate::doors::lbcf::objects::{Record, RecordSpec, RecordStatus};
use crate::doors::lbcf::{BINDS, Lbcf, rules};
use crate::hooks::request::map;
use crate::reconcile::status::{Env, Writer};

const UNCLAIMED: &str = "its balancer is gone or cannot be read, so its backend cannot be removed; \
    see to that by hand, then remove its finalizer";

struct Held {
    balancer: Arc<Balancer>,
    key: BackendKey,
    holder: Arc<Backend>,
    is_wanted: bool,
}

/// Whether a user took the record's finalizer off, which says to leave its backend alone.
pub fn is_forced(door: &Lbcf, record: &ObjectRef, found: Option<&Meta>) -> bool {
    found.map_or_else(|| door.memory.written.contains(record), |meta| !meta.has_finalizer(&door.record_finalizer()))
}

pub fn abandon(env: &Env, balancer: &Name, holder: &BackendKey) {
    let seen = Seen::new("its record's finalizer was removed");
    let command = Command::AbandonBackend(holder.clone(), seen);
    env.engine.tell(balancer.clone(), Mail::Balancer(command, None));
}

/// The holders that a record stands for, the wanted one first, or `None` while one is being adopted.
fn holders(door: &Lbcf, env: &Env, record: &ObjectRef) -> Option<Vec<Held>> {
    // Held throughout: a commit links its holders only after the view has them.
    let (mut all, mut found) = (door.memory.slots.lock(), Vec::new());
    let Some(slots) = all.get_mut(record) else { return Some(found) };
    slots.retain(|slot| {
        let held = env.shared.view.balancer(&slot.balancer).and_then(|balancer| {
            let backends = balancer.backends(None)?;
            let (holder, is_wanted) = (backends.get(&slot.key)?.clone(), backends.wanted.contains_key(&slot.key));
            Some(Held { key: slot.key.clone(), holder, is_wanted, balancer })
        });
        let stays = held.is_some() || slot.is_awaited;
        found.extend(held);
        stays
    });
    if slots.iter().any(|slot| slot.is_awaited) {
        return None;
    } else if slots.is_empty() {
        all.remove(record);
    }
    found.sort_by_key(|held| !held.is_wanted);
    Some(found)
}

pub async fn write(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let Some(all) = holders(door, env, object) else { return Ok(()) };
    let found = env.shared.cache.read().cluster.part(door.tables()).records.get(object).cloned();
    let meta = match (all.first(), &found) {
        (Some(held), _) if held.is_wanted => mirror(door, writer, object, held, found.as_deref()).await?,
        (Some(_), _) => {
            let mut meta = found.as_ref().map(|found| Meta::clone(&found.meta));
            if meta.is_none() && door.memory.written.contains(object) {
                meta = env.kube.get(door.records, object).await?.map(|read| Meta::of_reply(object, &read));
            }
            if is_forced(door, object, meta.as_ref()) {
                all.iter().for_each(|held| abandon(env, &held.balancer.name, &held.key));
            } else if let Some(meta) = meta.as_ref().filter(|meta| !meta.terminating) {
                door.memory.written.insert(object);
                Metrics::of(env).time(door.records.kind, "Delete", writer.delete(door.records, meta)).await?;
            }
            meta
        }
        (None, Some(found)) if is_unclaimed(door, env, found) => {
            if writer.is_first(UNCLAIMED.into()) {
                door.memory.tell(object, "FailedDeregister", UNCLAIMED.into());
            }
            Some(Meta::clone(&found.meta))
        }
        (None, _) => {
            door.memory.said.lock().remove(object);
            remove(door, writer, object, found.as_ref().map(|found| &*found.meta)).await?;
            None
        }
    };
    announce(door, writer, door.records, object, meta.as_ref()).await;
    Ok(())
}

/// Whether it tells of a backend that Berth could not take over.
fn is_unclaimed(door: &Lbcf, env: &Env, found: &Object<Record>) -> bool {
    let meta = &found.meta;
    if door.memory.written.knows(&meta.object) || !meta.has_finalizer(&door.record_finalizer()) {
        return false;
    }
    let Some(record) = found.get().and_then(Record::read) else { return true };
    let (namespace, name) = (meta.namespace(), &record.spec.lb_name);
    let mut balancers =
        [namespace, rules::home(namespace, name)].map(|home| door.balancers.object(home, name).to_string());
    if let Some(bind) = door.owner_of(meta).filter(|owner| owner.kind() == BINDS.id) {
        balancers.fill(names::bound(&bind, name).to_string());
    }
    !record.status.backend_addr.is_empty() && balancers.iter().all(|name| env.shared.view.balancer(name).is_none())
}

async fn remove(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef, meta: Option<&Meta>) -> Result<(), ApiError> {
    let metrics = &Metrics::of(writer.env);
    if let Some(meta) = meta.filter(|meta| !meta.terminating) {
        // The finalizer goes on the next run. A live record without one would look forced.
        return metrics.time(door.records.kind, "Delete", writer.delete(door.records, meta)).await;
    }
    if let Some(meta) = meta {
        door.memory.written.release(object).map_err(ApiError::other)?;
        writer.set_finalizer(door.records, meta, &door.record_finalizer(), false).await?;
    }
    door.memory.written.remove(object).map_err(ApiError::other)
}

/// Returns the record's metadata, if it exists.
async fn mirror(
    door: &Lbcf,
    writer: &mut Writer<'_>,
    object: &ObjectRef,
    held: &Held,
    found: Option<&Object<Record>>,
) -> Result<Option<Meta>, ApiError> {
    let (env, claim) = (writer.env, &held.key.claim);
    let (owner, policy) = env.shared.read(|reader| {
        let tables = reader.part(door.tables());
        (tables.owner(claim).cloned(), tables.backends_of(claim).map(|owner| owner.ensure_policy.clone()))
    });
    let owner = owner.zip(door.resource_of(claim)).filter(|_| held.balancer.handle.is_some());
    let Some((owner, owner_kind)) = owner else { return Ok(found.map(|found| Meta::clone(&found.meta))) };
    let old = found.and_then(|found| found.get()?.read());
    let policy = policy.unwrap_or_else(|| old.as_ref().and_then(|old| old.spec.ensure_policy.clone()));
    let (labels, mut spec) = describe(door, held);
    spec["ensurePolicy"] = json!(policy);
    let mut reference = owner.reference(owner_kind);
    (reference["controller"], reference["blockOwnerDeletion"]) = (true.into(), true.into());

    let is_written = door.memory.written.contains(object);
    if found.map_or(is_written, |found| found.meta.terminating) {
        // The garbage collector may be at work, with the watch on the owner behind.
        let read = env.kube.get(owner_kind, claim).await?.map(|read| Meta::of_reply(claim, &read));
        if read.is_none_or(|read| read.terminating) {
            return Ok(None);
        }
    }
    let meta = match found.map(|found| Meta::clone(&found.meta)) {
        Some(meta) if meta.terminating => return remove(door, writer, object, Some(&meta)).await.map(|()| None),
        Some(meta) => {
            let is_owned = meta.owner.as_ref().is_some_and(|known| *known.uid == *owner.uid);
            let new = lenient::<RecordSpec>(spec.clone()).map_err(ApiError::other)?;
            if is_owned && old.as_ref().is_some_and(|old| says_the_same(&old.spec, &new)) {
                Some(meta)
            } else {
                // A merge patch keeps the keys that it does not name.
                for (field, known) in old.iter().flat_map(|old| {
                    let spec = &old.spec;
                    [
                        ("lbInfo", &spec.lb_info),
                        ("lbAttributes", &spec.lb_attributes),
                        ("parameters", &*spec.parameters),
                    ]
                }) {
                    if let Some(fields) = spec[field].as_object_mut() {
                        known.keys().for_each(|key| _ = fields.entry(key).or_insert(Value::Null));
                    }
                }
                if let Some(fields) = spec["ensurePolicy"].as_object_mut() {
                    fields.entry("minPeriod").or_insert(Value::Null);
                }
                let patch = json!({"metadata": {"ownerReferences": [reference]}, "spec": spec});
                let write = writer.patch(door.records, &meta, patch);
                let version = Metrics::of(env).time(door.records.kind, "Update", write).await?;
                version.map(|version| Meta { version, ..meta })
            }
        }
        None => {
            let metadata =
                json!({"labels": labels, "finalizers": [door.record_finalizer()], "ownerReferences": [reference]});
            let creation = writer.create(door.records, object, json!({"metadata": metadata, "spec": spec}));
            Metrics::of(env).time(door.records.kind, "Create", creation).await?
        }
    };
    let Some(meta) = meta else { return Ok(None) };
    door.memory.written.insert(object);

    let (holder, old) = (&held.holder, old.map(|old| old.status).unwrap_or_default());
    let conditions = match &holder.failure {
        Some(trouble) => vec![setback("Registered", trouble)],
        None if holder.registered => {
            vec![success("Registered", &door.memory.said.lock().remove(object), &old.conditions)]
        }
        // It must not vouch for parameters that the driver does not have yet.
        None if !old.conditions.is_empty() => vec![Condition::new("Registered", false, "OperationInProgress", "")],
        None => Vec::new(),
    };
    let status = RecordStatus {
        backend_addr: holder.address.as_deref().unwrap_or_default().to_owned(),
        injected_info: holder.injected.clone(),
        conditions: Condition::follow(conditions, &old.conditions, None),
    };
    put(writer, door.records, &meta, &status, &old).await?;
    Ok(Some(meta))
}

/// Compares what can change under one name.
fn says_the_same(old: &RecordSpec, new: &RecordSpec) -> bool {
    let node_port = |spec: &RecordSpec| spec.service_backend.as_ref().map(|backend| backend.node_port);
    let is_always = |spec: &RecordSpec| spec.ensure_policy.clone().filter(|policy| policy.policy == "Always");
    (&old.lb_info, &old.lb_attributes, &old.parameters, node_port(old), is_always(old))
        == (&new.lb_info, &new.lb_attributes, &new.parameters, node_port(new), is_always(new))
}

/// A record's labels and spec.
fn describe(door: &Lbcf, Held { balancer, key, holder, .. }: &Held) -> (Value, Value) {
    let driver = names::driver_of(&balancer.spec);
    let (driver, name) = (driver.as_ref().map_or("", ObjectRef::name), names::short(&balancer.name));
    let mut spec = json!({
        "lbName": name, "lbDriver": driver, "lbInfo": balancer.handle,
        "lbAttributes": map(&balancer.spec.attributes), "parameters": map(&holder.spec.parameters),
    });
    let port = |number: &u16, protocol: &Protocol| {
        let protocol = door.spelling(key).unwrap_or_else(|| protocol.to_string());
        json!({(if door.is_new { "port" } else { "portNumber" }): number, "protocol": protocol})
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
    (labels.into_iter().map(|(key, value)| (door.key(key), label_value(value))).collect(), spec)
}

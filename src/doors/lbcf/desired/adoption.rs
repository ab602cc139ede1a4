//! Taking over the backends that records tell of, and that the log does not know.

use std::collections::HashSet;
use std::sync::Arc;

use berth_actors::model::balancer::{AdoptedBackend, BackendKey, Spec};
use berth_actors::model::{Attributes, BackendSpec, Name, ObjectRef, Target};

use crate::capabilities::lbcf::short_name;
use crate::cluster::{FamilyChoice, Meta, Object, PODS, SERVICES};
use crate::doors::lbcf::api_group::BINDS;
use crate::doors::lbcf::objects::{EnsurePolicy, Record, RecordSpec, Stored, holds};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{names, rules};
use crate::reconcile::objects::{Reader, targets};

/// `object` is the balancer's LoadBalancer or Bind, and `info` the `lbInfo` in its status.
pub fn adopted_backends(
    lbcf: &Lbcf,
    reader: &Reader,
    object: &ObjectRef,
    name: &Name,
    spec: &Spec,
    info: &Attributes,
) -> Vec<AdoptedBackend> {
    let tables = reader.part(lbcf.tables());
    let recorded =
        reader.recorded_balancer(name).filter(|state| state.spec.origin == spec.origin && state.handle.is_some());
    let in_log = recorded.iter().filter_map(|state| state.backends(None)).flat_map(|backends| backends.all());
    let known: HashSet<_> =
        in_log.filter(|(_, backend)| backend.address.is_some()).map(|(key, _)| lbcf.record_of(name, key)).collect();

    let adopt = |record: &Object<Record>| {
        let meta = &record.meta;
        let Stored { spec: given, status } = record.get()?.read()?;
        let claim = lbcf.owner_of(meta).filter(|owner| object.kind() != BINDS.id || owner == object)?;
        let has_namesake =
            meta.namespace() != object.namespace() && tables.balancers.named(meta.namespace(), object.name()).is_some();
        if status.backend_addr.is_empty() || has_namesake && given.lb_info != *info {
            return None;
        }
        let key = backend_key(lbcf, reader, name, claim, meta, &given)?;
        lbcf.memory.note_backend(&meta.object, name, &key, true);
        // At once, since a record that has lost its finalizer may be gone before its status job runs.
        if !lbcf.memory.written.knows(&meta.object) {
            lbcf.memory.written.insert(&meta.object);
        }
        let policy = tables.backends_of(&key.claim).map_or(&given.ensure_policy, |owner| &owner.ensure_policy);
        // Berth writes records behind the log, so one that the log has forgotten or lost may be out of date.
        let is_lbcfs = recorded.is_none() && !reader.settings.has_recovered();
        let is_current = is_lbcfs && !meta.terminating && given.lb_attributes == spec.attributes;
        Some(AdoptedBackend {
            spec: BackendSpec {
                resync: EnsurePolicy::resync(policy),
                parameters: given.parameters.clone(),
                ..BackendSpec::default()
            },
            key,
            id: meta.uid.to_string(),
            address: status.backend_addr.into(),
            injected: status.injected_info,
            registered: is_current && holds(&status.conditions, "Registered"),
        })
    };
    let records = records_naming(lbcf, reader, object, name).into_iter();
    records.filter(|record| !known.contains(&record.meta.object)).filter_map(|record| adopt(record)).collect()
}

/// The records whose label names this balancer, in the namespaces that may use it.
fn records_naming<'a>(
    lbcf: &Lbcf,
    reader: &Reader<'a>,
    object: &ObjectRef,
    name: &str,
) -> Vec<&'a Arc<Object<Record>>> {
    let tables = reader.part(lbcf.tables());
    let is_shared = object.name().starts_with(rules::SHARED_PREFIX);
    let balancer = tables.balancers.get(object).and_then(|found| Some((&found.meta, &found.get()?.spec)));
    let mut records: Vec<_> = match balancer {
        // A tenant's record must not make the driver act on a balancer that the tenant cannot use.
        Some((meta, spec)) if is_shared => {
            tables.records.iter().filter(|record| rules::is_in_scope(meta, spec, record.meta.namespace())).collect()
        }
        _ => tables.records.in_namespace(object.namespace()).collect(),
    };
    let key = lbcf.key(if object.kind() == BINDS.id { "lb" } else { "lb-name" });
    let value = names::label_value(short_name(name));
    records.retain(|record| record.meta.label(&key) == Some(&value));
    records
}

/// The backend that a record tells of, if the record has the name that this backend's would have.
fn backend_key(
    lbcf: &Lbcf,
    reader: &Reader,
    balancer: &str,
    claim: ObjectRef,
    record: &Meta,
    spec: &RecordSpec,
) -> Option<BackendKey> {
    let namespace = record.namespace();
    let key = |target: Arc<Target>| BackendKey { claim: claim.clone(), target };
    let has_name = |key: &BackendKey| lbcf.record_of(balancer, key) == record.object;
    if let Some(backend) = &spec.pod_backend {
        let pod = PODS.object(namespace, &backend.name);
        let port = backend.port.number();
        let protocol = backend.port.protocol();
        let live =
            reader.pods().get(&pod).and_then(|pod| targets::pod_target(pod, port, protocol, FamilyChoice::First));
        if let Some(live) = live.map(key).filter(has_name) {
            return Some(live);
        }
        let uid = format!("{}{}", names::LOST_POD, record.name()).into();
        return Some(key(Target::Pod { pod, uid, ip: "".into(), port, protocol }.into()));
    }
    let target = match &spec.service_backend {
        Some(backend) => {
            let ip = reader.nodes().named("", &backend.node_name).and_then(|node| node.get()?.ip());
            Target::Node {
                node: backend.node_name.as_str().into(),
                ip: ip.unwrap_or_default().into(),
                service: SERVICES.object(namespace, &backend.name),
                port: backend.port.number(),
                node_port: backend.node_port,
                protocol: backend.port.protocol(),
            }
        }
        None => Target::Address(spec.static_addr.as_deref()?.into()),
    };
    Some(key(target.into())).filter(has_name)
}

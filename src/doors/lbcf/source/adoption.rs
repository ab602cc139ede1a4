//! Taking over the backends that records tell of, and that the log does not know.

use std::collections::HashSet;
use std::sync::Arc;

use berth_actors::model::balancer::{AdoptedBackend, BackendKey, Spec};
use berth_actors::model::{Attributes, BackendSpec, Name, ObjectRef, Target};

use crate::cluster::{FamilyChoice, Meta, PODS, SERVICES};
use crate::doors::lbcf::objects::{EnsurePolicy, RecordSpec, Stored, holds};
use crate::doors::lbcf::{BINDS, Lbcf, names, rules};
use crate::reconcile::sources::{Reader, targets};

/// `object` is the balancer's LoadBalancer or Bind, and `info` the `lbInfo` in its status.
pub fn adoptees(
    door: &Lbcf,
    reader: &Reader,
    object: &ObjectRef,
    name: &Name,
    spec: &Spec,
    info: &Attributes,
) -> Vec<AdoptedBackend> {
    let tables = reader.part(door.tables());
    let recorded =
        reader.recorded_balancer(name).filter(|state| state.spec.origin == spec.origin && state.handle.is_some());
    let holders = recorded.iter().filter_map(|state| state.backends(None)).flat_map(|backends| backends.all());
    let known: HashSet<_> =
        holders.filter(|(_, holder)| holder.address.is_some()).map(|(key, _)| door.record_of(name, key)).collect();

    let is_bind = object.kind() == BINDS.id;
    let (key, value) = (door.key(if is_bind { "lb" } else { "lb-name" }), names::label_value(names::short(name)));
    let shared = tables.balancers.get(object).and_then(|found| Some((&found.meta, &found.get()?.spec)));
    let records: Vec<_> = match shared.filter(|_| object.name().starts_with(rules::SHARED_PREFIX)) {
        // A tenant's record must not make the driver act on a balancer that the tenant cannot use.
        Some((meta, spec)) => {
            tables.records.iter().filter(|record| rules::is_in_scope(meta, spec, record.meta.namespace())).collect()
        }
        None => tables.records.in_namespace(object.namespace()).collect(),
    };
    let records = records.into_iter().filter(|record| record.meta.label(&key) == Some(&value));
    let adoptees = records.filter(|record| !known.contains(&record.meta.object)).filter_map(|record| {
        let (meta, Stored { spec: given, status }) = (&record.meta, record.get()?.read()?);
        let claim = door.owner_of(meta).filter(|owner| !is_bind || owner == object)?;
        let has_namesake =
            meta.namespace() != object.namespace() && tables.balancers.named(meta.namespace(), object.name()).is_some();
        if status.backend_addr.is_empty() || has_namesake && given.lb_info != *info {
            return None;
        }
        let holder = holder(door, reader, name, claim, meta, &given)?;
        door.memory.link(&meta.object, name, &holder, true);
        if spec.retire.is_some() || meta.terminating {
            door.memory.written.note_leaving(&meta.object);
        }
        let policy = tables.backends_of(&holder.claim).map_or(&given.ensure_policy, |owner| &owner.ensure_policy);
        // Records are written behind the log, so one that the log has forgotten may be out of date.
        let is_current = recorded.is_none() && !meta.terminating && given.lb_attributes == spec.attributes;
        Some(AdoptedBackend {
            spec: BackendSpec {
                resync: EnsurePolicy::resync(policy),
                parameters: given.parameters.clone(),
                ..BackendSpec::default()
            },
            key: holder,
            id: meta.uid.to_string(),
            address: status.backend_addr.into(),
            injected: status.injected_info,
            registered: is_current && holds(&status.conditions, "Registered"),
        })
    });
    adoptees.collect()
}

fn holder(
    door: &Lbcf,
    reader: &Reader,
    balancer: &str,
    claim: ObjectRef,
    record: &Meta,
    spec: &RecordSpec,
) -> Option<BackendKey> {
    let namespace = record.namespace();
    let key = |target: Arc<Target>| BackendKey { claim: claim.clone(), target };
    let has_name = |key: &BackendKey| door.record_of(balancer, key) == record.object;
    if let Some(backend) = &spec.pod_backend {
        let (pod, port, protocol) =
            (PODS.object(namespace, &backend.name), backend.port.number(), backend.port.protocol());
        let live = reader
            .pods()
            .get(&pod)
            .and_then(|pod| targets::pod_target(pod, port, protocol, FamilyChoice::First))
            .map(key);
        let uid = format!("{}{}", names::LOST_POD, record.name()).into();
        return live.filter(has_name).or(Some(key(Target::Pod { pod, uid, ip: "".into(), port, protocol }.into())));
    }
    let target = match &spec.service_backend {
        Some(backend) => Target::Node {
            node: backend.node_name.as_str().into(),
            ip: reader
                .nodes()
                .named("", &backend.node_name)
                .and_then(|node| node.get()?.ip())
                .unwrap_or_default()
                .into(),
            service: SERVICES.object(namespace, &backend.name),
            port: backend.port.number(),
            node_port: backend.node_port,
            protocol: backend.port.protocol(),
        },
        None => Target::Address(spec.static_addr.as_deref()?.into()),
    };
    Some(key(target.into())).filter(has_name)
}

impl Lbcf {
    /// A record's group or Bind. A label may hold a shortened name, so the reference goes first.
    pub(in crate::doors::lbcf) fn owner_of(&self, record: &Meta) -> Option<ObjectRef> {
        let labelled = [(self.groups, "backend-group"), (&BINDS, "bind")];
        let (resource, name) =
            labelled.into_iter().find_map(|(resource, label)| Some((resource, record.label(&self.key(label))?)))?;
        Some(resource.object(record.namespace(), record.owner.as_ref().map_or(name, |owner| &owner.name)))
    }
}

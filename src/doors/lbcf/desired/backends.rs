//! The backends that a group or a Bind desires.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{BackendSpec, BackendSpecs, Name, ObjectRef, Target};

use crate::api::Problem;
use crate::cluster::{FamilyChoice, Object, Pod};
use crate::doors::lbcf::memory::UnreadyPod;
use crate::doors::lbcf::objects::{BackendChoice, EnsurePolicy, GroupSpec, PodChoice, ServiceChoice};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{names, restored, rules};
use crate::reconcile::limits::{self, MAX_BACKENDS};
use crate::reconcile::objects::{Reader, targets};

const NO_BALANCER: &str = "GetLoadBalancerFailed";

/// All of a group or Bind that does not depend on pods.
pub struct Plan<'a> {
    balancers: Vec<Name>,
    backends: &'a BackendChoice,
    fixed: Vec<Arc<Target>>,
    /// What is wrong with a part of it. The rest works.
    pub problem: Option<Problem>,
}

impl Plan<'_> {
    /// What its owner is told: its problem, or else that it has more backends than are registered.
    pub fn into_problem(self, reader: &Reader, namespace: &str) -> Option<Problem> {
        let of_pods = |choice: &PodChoice| chosen(reader, namespace, choice).len() * choice.ports().count();
        let each = self.fixed.len() + self.backends.pods.as_ref().map_or(0, of_pods);
        self.problem.or_else(|| (each * self.balancers.len() > MAX_BACKENDS).then(limits::too_many_backends))
    }
}

/// An error means that it keeps the backends that it has.
pub fn plan<'a>(lbcf: &Lbcf, reader: &Reader<'a>, owner: &ObjectRef) -> Option<Result<Plan<'a>, Problem>> {
    let tables = reader.part(lbcf.tables());
    if let Some(group) = tables.groups.get(owner) {
        let body = group.body.as_ref().map_err(Problem::clone);
        return Some(body.and_then(|body| plan_group(lbcf, reader, owner.namespace(), &body.spec)));
    }
    Some(tables.binds.get(owner)?.body.as_ref().map_err(Problem::clone).and_then(|body| {
        rules::bind(&body.spec).map_err(Problem::invalid)?;
        let balancers = body.spec.load_balancers.iter().map(|balancer| names::bound(owner, &balancer.name)).collect();
        Ok(Plan { balancers, backends: &body.spec.backends, fixed: Vec::new(), problem: None })
    }))
}

fn plan_group<'a>(lbcf: &Lbcf, reader: &Reader, namespace: &str, spec: &'a GroupSpec) -> Result<Plan<'a>, Problem> {
    rules::group(spec).map_err(Problem::invalid)?;
    let fixed = spec.addresses.iter().map(|address| Arc::new(Target::Address(address.as_str().into()))).collect();
    let mut plan = Plan { balancers: Vec::new(), backends: &spec.backends, fixed, problem: None };
    let table = reader.noting(&reader.part(lbcf.tables()).balancers);
    for name in spec.balancers() {
        let found = table.named(namespace, name).or_else(|| table.named(rules::home(namespace, name), name));
        let Some(found) = found else {
            plan.problem = Some(Problem::new(NO_BALANCER, format!("there is no LoadBalancer {name}")));
            continue;
        };
        let body =
            found.get().ok_or_else(|| Problem::new(NO_BALANCER, format!("LoadBalancer {name} cannot be read")))?;
        let has_bad_scope = rules::balancer(&found.meta, &body.spec).is_err() && found.meta.namespace() == namespace;
        if has_bad_scope || rules::is_in_scope(&found.meta, &body.spec, namespace) {
            plan.balancers.push(found.meta.object.as_str().into());
            if restored::problem(reader, &found.meta, &body.status).is_some() {
                let message = format!("LoadBalancer {name} was restored from a backup, and waits for its status");
                plan.problem = Some(Problem::new(NO_BALANCER, message));
            }
        } else {
            plan.problem =
                Some(Problem::new(NO_BALANCER, format!("the scope of LoadBalancer {name} lacks {namespace}")));
        }
    }
    match spec.service.as_ref().map(|choice| node_ports(reader, namespace, choice)) {
        Some(Ok(targets)) => plan.fixed = targets,
        Some(Err(NoNodePorts::Unreadable(problem))) => return Err(problem),
        Some(Err(NoNodePorts::Missing(problem))) => plan.problem = Some(problem),
        None => {}
    }
    Ok(plan)
}

enum NoNodePorts {
    /// The Service or its port is missing, so the group has no backends.
    Missing(Problem),
    /// The group keeps the backends that it has.
    Unreadable(Problem),
}

fn node_ports(reader: &Reader, namespace: &str, choice: &ServiceChoice) -> Result<Vec<Arc<Target>>, NoNodePorts> {
    let name = &choice.name;
    let number = choice.port.number();
    let protocol = choice.port.protocol();
    let Some(found) = reader.services().named(namespace, name).filter(|found| !found.meta.terminating) else {
        return Err(NoNodePorts::Missing(Problem::new("ServiceNotFound", format!("there is no Service {name}"))));
    };
    let service = found.body.as_ref().map_err(|problem| NoNodePorts::Unreadable(problem.clone()))?;
    let port = match service.port(number, protocol) {
        Some(port) if service.kind == "NodePort" => port,
        _ => {
            let message = format!("Service {name} needs type NodePort and a port {number}/{protocol}");
            return Err(NoNodePorts::Missing(Problem::new("NoNodePort", message)));
        }
    };
    let nodes = reader.nodes().all().filter(|node| node.meta.has_labels(&choice.node_selector));
    Ok(nodes.filter_map(|node| targets::node_target(node, &found.meta, port, FamilyChoice::First)).collect())
}

fn chosen<'a>(reader: &Reader<'a>, namespace: &str, choice: &PodChoice) -> Vec<&'a Arc<Object<Pod>>> {
    let table = reader.pods();
    let mut pods = match &choice.by_label {
        Some(by) => table.select(namespace, &by.selector),
        None => choice.by_name.iter().flatten().filter_map(|name| table.named(namespace, name)).collect(),
    };
    pods.retain(|pod| !pod.meta.terminating && choice.by_label.iter().all(|by| !by.except.contains(pod.meta.name())));
    pods
}

fn pod_targets(backends: &BackendChoice, pod: &Object<Pod>) -> Vec<Arc<Target>> {
    let ports = backends.pods.iter().flat_map(PodChoice::ports);
    ports.filter_map(|port| targets::pod_target(pod, port.number(), port.protocol(), FamilyChoice::First)).collect()
}

/// By balancer. `None` keeps the backends that it has.
pub fn desired(lbcf: &Lbcf, reader: &Reader, owner: &ObjectRef) -> Option<BTreeMap<Name, Arc<BackendSpecs>>> {
    let tables = reader.part(lbcf.tables());
    if tables.owner(owner).is_none_or(|meta| meta.terminating && !lbcf.is_protected(meta)) {
        lbcf.memory.unready.lock().remove(owner);
        // A Bind's backends go with its balancers, or stay with them if it is let go.
        return tables.groups.get(owner).map(|_| BTreeMap::new());
    }
    let Plan { balancers, backends, fixed, .. } = plan(lbcf, reader, owner)?.ok()?;
    let spec = BackendSpec {
        parameters: backends.parameters.clone(),
        resync: EnsurePolicy::resync(&backends.ensure_policy),
        ..BackendSpec::default()
    };
    let pods = backends.pods.as_ref().map(|choice| chosen(reader, owner.namespace(), choice)).unwrap_or_default();
    let (ready, unready): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| targets::is_ready(pod));
    let sure = fixed.into_iter().chain(ready.iter().flat_map(|pod| pod_targets(backends, pod)));
    let most = MAX_BACKENDS / balancers.len().max(1);
    let sure: Arc<BackendSpecs> = Arc::new(sure.take(most).map(|target| (target, spec.clone())).collect());

    let mut groups: BTreeMap<_, _> = balancers.into_iter().map(|name| (name, sure.clone())).collect();
    keep_unready(lbcf, reader, owner, backends, &unready, &spec, &mut groups);
    Some(groups)
}

/// Adds the unready pods that the policy keeps, and notes those that a driver has to judge.
/// A policy can keep an unready pod, and never adds one.
fn keep_unready(
    lbcf: &Lbcf,
    reader: &Reader,
    owner: &ObjectRef,
    backends: &BackendChoice,
    unready: &[&Arc<Object<Pod>>],
    spec: &BackendSpec,
    groups: &mut BTreeMap<Name, Arc<BackendSpecs>>,
) {
    let mut by_owner = lbcf.memory.unready.lock();
    let mut to_judge = by_owner.remove(owner).unwrap_or_default();
    let judged = std::mem::take(&mut to_judge.pods);
    let policy = backends.deregister_policy.as_str();
    if matches!(policy, "" | "IfNotReady") {
        return;
    }
    for (balancer, all) in groups {
        for pod in unready {
            let mut held = pod_targets(backends, pod);
            held.retain(|target| {
                is_held(lbcf, reader, balancer, BackendKey { claim: owner.clone(), target: target.clone() })
            });
            if held.is_empty() {
                continue;
            }
            let stays = if policy == "Webhook" {
                let stays = judged.get(&pod.meta.uid).and_then(|known| known.stays);
                to_judge.pods.insert(pod.meta.uid.clone(), UnreadyPod { pod: pod.meta.object.clone(), stays });
                stays.unwrap_or(true)
            } else {
                pod.get().is_some_and(|pod| pod.is_running)
            };
            if stays {
                held.into_iter().for_each(|target| Arc::make_mut(all).insert(target, spec.clone()));
            }
        }
    }
    if !to_judge.pods.is_empty() {
        by_owner.insert(owner.clone(), to_judge);
    }
}

/// Whether the log has this backend, or is about to adopt it.
fn is_held(lbcf: &Lbcf, reader: &Reader, balancer: &str, key: BackendKey) -> bool {
    match reader.recorded_balancer(balancer).filter(|state| state.handle.is_some()) {
        Some(state) => state.backends(None).is_some_and(|backends| backends.wanted.contains_key(&key)),
        None => {
            let record = reader.part(lbcf.tables()).records.get(&lbcf.record_of(balancer, &key));
            record.is_some_and(|record| !record.meta.terminating)
        }
    }
}

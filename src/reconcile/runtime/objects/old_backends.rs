//! What has become of the backends that a claim has in the log. The balancer decides by this when each
//! of them goes. The claims of every door pass through here.

use std::sync::Arc;

use berth_actors::model::balancer::Listener;
use berth_actors::model::{BackendSpecs, ObjectRef, Target};
use berth_actors::{Desired, DesiredBackends, DesiredClaim};

use super::{Reader, selectorless, targets};
use crate::api::Registry;
use crate::cluster::PODS;

/// `keeps_flows` says whether a pool's driver has a use for terminating backends beside ready ones.
pub(super) fn describe(reader: &Reader, desired: &mut Desired, keeps_flows: impl Fn(&str) -> bool) {
    let Desired::Claim(claim, Some(desired), _) = desired else { return };
    // Groups have policies of their own.
    if desired.groups.is_some() {
        return;
    }
    for DesiredBackends { pool, wanted, .. } in &mut desired.backends {
        sort_out_terminating(wanted, || keeps_flows(pool));
    }
    // A pod's own port has no other pod to wait for.
    if claim.kind() != PODS.id || desired.requests.is_empty() {
        add_old_backends(reader, claim, desired);
    }
}

/// As for kube-proxy, terminating backends get new traffic only while there is no other.
fn sort_out_terminating(wanted: &mut Arc<BackendSpecs>, keeps_flows: impl Fn() -> bool) {
    if !wanted.has_terminating() {
        return;
    }
    if !wanted.has_ready() {
        Arc::make_mut(wanted).revive_terminating();
    } else if !keeps_flows() {
        Arc::make_mut(wanted).remove_terminating();
    }
}

fn add_old_backends(reader: &Reader, claim: &ObjectRef, desired: &mut DesiredClaim) {
    for (balancer, _) in reader.reservations(claim) {
        let Some(pool) = balancer.spec.pool() else { continue };
        let backends = desired.backends_in(pool);
        let mut serving = Vec::new();
        let mut departed = Vec::new();
        for (_, listener) in balancer.listeners_of(claim) {
            match backends.of(&listener.grant.desired) {
                Some(DesiredBackends { wanted, .. }) if listener.awaits_successor(wanted) => {
                    let old = targets(listener).filter(|target| wanted.get(target).is_none_or(|it| it.terminating));
                    serving.extend(old.filter(|target| still_serves(reader, pool, target)));
                }
                Some(_) => {}
                None => {
                    reader.follow_registrations(claim);
                    departed.extend(targets(listener).filter(|target| has_departed(reader, pool, target)));
                }
            }
        }
        if !serving.is_empty() || !departed.is_empty() {
            reader.follow_registrations(claim);
            let old = desired.old_backends.entry(pool.clone()).or_default();
            Arc::make_mut(&mut old.still_serving).extend(serving);
            Arc::make_mut(&mut old.departed).extend(departed);
        }
    }
}

fn targets(listener: &Listener) -> impl Iterator<Item = Arc<Target>> {
    listener.backends.wanted.keys().map(|key| key.target.clone())
}

fn still_serves(reader: &Reader, pool: &str, target: &Target) -> bool {
    match target {
        Target::Pod { pod, .. } => {
            !has_departed(reader, pool, target) && reader.pods().get(pod).is_some_and(|pod| targets::is_serving(pod))
        }
        Target::Node { node, service, node_port, .. } => {
            let Some(found) = reader.services().get(service) else { return false };
            let has_pod = |service| {
                let pods = targets::serving_pods(reader, found.meta.namespace(), service);
                pods.iter().any(|pod| pod.get().is_some_and(|pod| pod.node() == Some(node)))
            };
            reader.nodes().named("", node).is_some_and(|node| targets::takes_traffic(node))
                && found.get().is_some_and(|service| {
                    service.ports.iter().any(|port| port.node_port == Some(*node_port))
                        && (!service.is_local() || has_pod(service))
                })
        }
        Target::Host { ip, .. } => selectorless::is_external_backend(reader, pool, ip),
        Target::Address(_) => false,
    }
}

/// Whether its address is, or may soon be, one that the claim has no right to.
fn has_departed(reader: &Reader, pool: &str, target: &Target) -> bool {
    match target {
        Target::Pod { pod, uid, ip, .. } => reader.pods().get(pod).is_none_or(|found| {
            found.meta.uid != *uid || found.get().is_some_and(|pod| pod.has_ended || pod.ips().all(|own| own != ip))
        }),
        Target::Node { node, .. } => reader.nodes().named("", node).is_none(),
        Target::Host { ip, .. } => {
            // The hosts of a custom registry need no permission.
            let spec = reader.pools().named("", pool).and_then(|pool| Some(&pool.get()?.spec));
            spec.is_some_and(|spec| spec.rules.registry == Registry::Kubernetes)
                && !selectorless::is_external_backend(reader, pool, ip)
        }
        Target::Address(_) => false,
    }
}

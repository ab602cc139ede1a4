//! When a backend leaves its listener. The wishes of every door pass through here.
//!
//! A backend that still serves is not removed while its listener would be left with none. One whose
//! pod is gone, or whose permission was withdrawn, leaves whatever else is wrong.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Listener, Sweep};
use berth_actors::model::terms::{SUCCESSOR, TERMINATING};
use berth_actors::model::{Members, Name, ObjectRef, Target};
use berth_actors::{Backends, Wish};

use super::{Reader, members, selectorless};
use crate::api::Registry;
use crate::cluster::PODS;

/// `keeps_flows` says whether a pool's driver has a use for terminating backends beside ready ones.
pub(super) fn apply(reader: &Reader, wish: &mut Wish, keeps_flows: impl Fn(&str) -> bool) {
    let Wish::Claim(claim, Some(wish), _) = wish else { return };
    // Groups have policies of their own.
    if wish.groups.is_some() {
        return;
    }
    for Backends { pool, members, .. } in &mut wish.backends {
        sort_out_terminating(members, || keeps_flows(pool));
    }
    // A pod's own port has no other pod to wait for.
    if claim.kind() == PODS.id && wish.ask.is_some() {
        return;
    }

    let by_port: BTreeMap<_, _> = (wish.backends.iter().enumerate())
        .map(|(index, backends)| ((backends.pool.clone(), backends.port.wanted.clone()), index))
        .collect();
    for (balancer, _) in reader.seats(claim) {
        let Some(pool) = &balancer.spec.pool else { continue };
        for (_, listener) in balancer.listeners_of(claim) {
            let ask = &listener.grant.ask;
            let namesake = || wish.backends.iter().position(|its| its.pool == *pool && its.port.is_namesake(ask));
            match by_port.get(&(pool.clone(), ask.wanted.clone())).copied().or_else(namesake) {
                Some(index) => keep_until_replaced(reader, claim, pool, listener, &mut wish.backends[index].members),
                None => wish.backends.extend(without_the_departed(reader, claim, pool, listener)),
            }
        }
    }
}

/// As for kube-proxy, terminating backends get new traffic only while there is no other.
fn sort_out_terminating(members: &mut Arc<Members>, keeps_flows: impl Fn() -> bool) {
    let terminating = members.values().filter(|member| member.has(TERMINATING)).count();
    if terminating == 0 {
        return;
    }
    if terminating == members.len() {
        Arc::make_mut(members).values_mut().for_each(|member| member.set(TERMINATING, false));
    } else if !keeps_flows() {
        Arc::make_mut(members).retain(|_, member| !member.has(TERMINATING));
    }
}

/// Until one of the `wanted` is registered, adds to them the listener's backends that still serve.
fn keep_until_replaced(reader: &Reader, claim: &ObjectRef, pool: &str, listener: &Listener, wanted: &mut Arc<Members>) {
    let is_ready = |target: &Arc<Target>| wanted.get(target).is_some_and(|member| !member.has(TERMINATING));
    let Some(successor) = wanted.keys().find(|target| is_ready(target)).cloned() else { return };
    if listener.holders.iter().any(|(key, holder)| holder.registered && is_ready(&key.target)) {
        return;
    }
    // A backend in a third namespace may be going because that namespace has withdrawn its consent.
    let is_near = |namespace| namespace == claim.namespace() || Some(namespace) == namespace_of(&successor);
    let outgoing = listener.holders.iter().filter(|(key, holder)| {
        holder.confirmed != 0
            && !is_ready(&key.target)
            && namespace_of(&key.target).is_none_or(is_near)
            && still_serves(reader, pool, &key.target)
    });
    let outgoing: Vec<_> = outgoing.map(|(key, holder)| (key.target.clone(), holder.member.clone())).collect();
    if outgoing.is_empty() {
        return;
    }
    reader.follow_registrations(claim);
    let wanted = Arc::make_mut(wanted);
    wanted.extend(outgoing);
    wanted.entry(successor).and_modify(|member| member.set(SUCCESSOR, true));
}

fn namespace_of(target: &Target) -> Option<&str> {
    match target {
        Target::Pod { pod: object, .. } | Target::Node { service: object, .. } => Some(object.namespace()),
        Target::Host { .. } | Target::Address(_) => None,
    }
}

fn still_serves(reader: &Reader, pool: &str, target: &Target) -> bool {
    match target {
        Target::Pod { pod, .. } => {
            !has_departed(reader, pool, target) && reader.pods().get(pod).is_some_and(|pod| members::is_serving(pod))
        }
        Target::Node { node, service, node_port, .. } => {
            let Some(found) = reader.services().get(service) else { return false };
            let has_pod = |service| {
                let pods = members::serving_pods(reader, found.meta.namespace(), service);
                pods.iter().any(|pod| pod.get().is_some_and(|pod| pod.node.as_ref() == Some(node)))
            };
            reader.nodes().named("", node).is_some_and(|node| members::takes_traffic(node))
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

/// What is left to a listener whose backends cannot be worked out, if any of them has to go.
fn without_the_departed(reader: &Reader, claim: &ObjectRef, pool: &Name, listener: &Listener) -> Option<Backends> {
    reader.follow_registrations(claim);
    let staying = listener.holders.iter().filter(|(key, _)| !has_departed(reader, pool, &key.target));
    let members: Members = staying.map(|(key, holder)| (key.target.clone(), holder.member.clone())).collect();
    // After a recovery, the log's backends are not all that the listener should have.
    let is_news = members.len() < listener.holders.len() && listener.sweep != Sweep::AwaitingMembers;
    is_news.then(|| Backends { pool: pool.clone(), port: listener.grant.ask.clone(), members: Arc::new(members) })
}

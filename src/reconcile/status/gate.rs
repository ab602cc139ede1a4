//! The readiness gate: a pod turns Ready only when every balancer that wants it has confirmed.

use berth_actors::ClaimWish;
use berth_actors::model::balancer::HolderKey;
use berth_actors::model::{Balancer, ListenerKey, Members, ObjectRef, Target};
use berth_actors::runtime::{View, now};
use serde_json::json;

use super::writer::Writer;
use crate::api::{READINESS_GATE, format_time};
use crate::cluster::{ApiError, Change, Gate, PODS};

pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let (found, claims) = {
        let cache = shared.cache.read();
        let Some(found) = cache.cluster.pods.get(object).cloned() else { return Ok(()) };
        let change = Change {
            object: object.clone(),
            old: None,
            new: Some(found.meta.clone()),
            matters: true,
            is_inferred: false,
        };
        let subjects = cache.dependencies.affected_by(&change);
        let claims = subjects
            .iter()
            .flat_map(|subject| cache.claims.get(subject).into_iter().flatten().map(move |claim| (subject, claim)));
        (found, claims.map(|(subject, claim)| (subject.clone(), claim.clone())).collect::<Vec<_>>())
    };
    let Some(pod) = found.get().filter(|_| !found.meta.terminating) else { return Ok(()) };
    let is_open = match pod.gate {
        Gate::Open if !pod.containers_ready => false,
        Gate::Closed if pod.containers_ready && pod.ip.is_some() => {
            let stands_for_pod = |target: &Target| match target {
                Target::Pod { uid, .. } => *uid == found.meta.uid,
                Target::Node { node, .. } => Some(node) == pod.node.as_ref(),
                _ => false,
            };
            // Before looking, so that a confirmation in between is not missed.
            claims
                .iter()
                .for_each(|(subject, (claim, _))| [subject, claim].into_iter().for_each(|key| writer.follow(key)));
            if !claims.iter().all(|(_, (claim, wish))| is_confirmed(&shared.view, claim, wish, &stands_for_pod)) {
                return Ok(());
            }
            true
        }
        _ => return Ok(()),
    };
    let (status, reason) = if is_open { ("True", "Registered") } else { ("False", "ContainersNotReady") };
    let time = format_time(now() / 1000 * 1000);
    let condition = json!({"type": READINESS_GATE, "status": status, "reason": reason, "lastTransitionTime": time});
    writer.patch_status(&PODS, &found.meta, json!({"conditions": [condition]})).await
}

fn is_confirmed(view: &View, claim: &ObjectRef, wish: &ClaimWish, stands_for_pod: &dyn Fn(&Target) -> bool) -> bool {
    let wants_pod = |members: &Members| members.keys().any(|target| stands_for_pod(target));
    let has_pod = |balancer: &Balancer, listener: &ListenerKey, members: &Members| {
        members.keys().filter(|target| stands_for_pod(target)).all(|target| {
            let key = HolderKey { claim: claim.clone(), target: target.clone() };
            balancer
                .listeners
                .get(listener)
                .and_then(|held| held.holders.get(&key))
                .is_some_and(|holder| holder.registered)
        })
    };
    let in_groups = wish.groups.iter().flatten().filter(|(_, members)| wants_pod(members)).all(|(name, members)| {
        view.balancer(name).is_some_and(|balancer| has_pod(&balancer, &ListenerKey::IMPLICIT, members))
    });
    let in_pools = wish.backends.iter().filter(|backends| wants_pod(&backends.members)).all(|backends| {
        let Some(known) = view.pool(&backends.pool).and_then(|pool| pool.claims.get(claim).cloned()) else {
            return false;
        };
        // A claim that waits for room has no balancer to want the pod, and must not hold up rollouts.
        let Some(seat) = &known.seat else { return known.waiting.is_some() };
        let seats = [seat].into_iter().chain(&known.previous).map(|seat| view.balancer(&seat.balancer));
        // A balancer that is being drained may be dead.
        seats.enumerate().filter(|(index, found)| *index == 0 || found.as_ref().is_some_and(|b| !b.orders.drain)).all(
            |(_, balancer)| {
                let Some(balancer) = balancer.filter(|_| seat.granted) else { return false };
                let mut listeners =
                    balancer.listeners_of(claim).filter(|(_, held)| held.grant.ask.wanted == backends.port.wanted);
                listeners.all(|(key, _)| has_pod(&balancer, key, &backends.members))
            },
        )
    });
    in_groups && in_pools
}

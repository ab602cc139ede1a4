//! The readiness gate: a pod turns Ready only when its own ports serve, and every balancer that wants it has confirmed.

use std::sync::Arc;

use berth_actors::model::{Balancer, ObjectRef};
use berth_actors::runtime::{View, now};
use berth_actors::{DesiredBackends, DesiredClaim};
use serde_json::json;

use super::writer::Writer;
use crate::api::{READINESS_GATE, TargetKind, format_time};
use crate::cluster::{ApiError, Change, Gate, Meta, PODS, Verb};
use crate::reconcile::objects::Cache;
use crate::reconcile::reach::{Behind, Reach};

pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let Some(found) = shared.cache.read().cluster.pods.get(object).cloned() else { return Ok(()) };
    let Some(pod) = found.get() else { return Ok(()) };
    if found.meta.terminating {
        return Ok(());
    }
    // Berth's gate opens last, since the pod is not registered before the others have.
    let is_prepared = pod.containers_ready && pod.are_other_gates_open;
    let is_open = match pod.gate {
        Gate::Open if !is_prepared => false,
        Gate::Closed if is_prepared && pod.ip.is_some() => {
            let claims = claims_near(&shared.cache.read(), &found.meta);
            // Before looking, so that a confirmation in between is not missed.
            for (claim, _) in &claims {
                writer.follow(claim);
                writer.follow(&claim.object());
            }
            let lets_gate_open = |(claim, desired): &(ObjectRef, DesiredClaim)| {
                let behind = Behind { pod: &found, claim, desired };
                if is_for_pod_alone(&shared.cache.read(), claim, object) {
                    behind.own_ports(&shared.view).reach == Reach::Yes
                } else {
                    is_confirmed(&shared.view, &behind)
                }
            };
            if !claims.iter().all(lets_gate_open) {
                return Ok(());
            }
            true
        }
        _ => return Ok(()),
    };
    let status = if is_open { "True" } else { "False" };
    let reason = if is_open {
        "Registered"
    } else if pod.containers_ready {
        "OtherGatesNotReady"
    } else {
        "ContainersNotReady"
    };
    let time = format_time(now() / 1000 * 1000);
    let condition = json!({"type": READINESS_GATE, "status": status, "reason": reason, "lastTransitionTime": time});
    writer.patch_status(Verb::StrategicPatch, &PODS, &found.meta, json!({"conditions": [condition]})).await
}

/// The claims that may want a pod: its own, and those of the subjects that read it.
fn claims_near(cache: &Cache, pod: &Arc<Meta>) -> Vec<(ObjectRef, DesiredClaim)> {
    let ips = cache.cluster.pods.get(&pod.object).map(|pod| pod.owned_ips()).unwrap_or_default();
    let change = Change { new: Some(pod.clone()), ips, ..Change::of(pod.object.clone()) };
    let mut subjects = cache.dependencies.affected_by(&change);
    subjects.insert(pod.object.clone());
    subjects.iter().filter_map(|subject| cache.claims.get(subject)).flatten().cloned().collect()
}

/// Whether the claim is the pod's own, or a `PortClaim` that a user wrote for it.
fn is_for_pod_alone(cache: &Cache, claim: &ObjectRef, pod: &ObjectRef) -> bool {
    let target = cache.cluster.claims.get(claim).and_then(|claim| Some(&claim.get()?.spec.target));
    let names_pod = target.is_some_and(|target| target.kind == TargetKind::Pod && target.name == pod.name());
    claim == pod || names_pod && claim.namespace() == pod.namespace()
}

/// For a claim that the pod shares with others.
fn is_confirmed(view: &View, behind: &Behind) -> bool {
    let desired = behind.desired;
    let mut groups = desired.groups.iter().flatten().filter(|(_, wanted)| behind.is_among(wanted));
    let in_groups = groups.all(|(name, wanted)| {
        let balancer = view.balancer(name);
        let recorded = balancer.as_ref().and_then(|balancer| balancer.backends(None));
        recorded.is_some_and(|recorded| behind.reach_among(recorded, wanted) == Reach::Yes)
    });
    let mut ports = desired.backends.iter().filter(|backends| behind.is_among(&backends.wanted));
    in_groups && ports.all(|backends| is_confirmed_in_pool(view, behind, backends))
}

fn is_confirmed_in_pool(view: &View, behind: &Behind, backends: &DesiredBackends) -> bool {
    let Behind { claim, desired, .. } = *behind;
    // A pool that the claim has left will never confirm anything.
    let is_left = !desired.requests.is_empty() && !desired.asks(&backends.pool);
    let Some(known) = view.pool(&backends.pool).and_then(|pool| pool.claims.get(claim).cloned()) else {
        return is_left;
    };
    // A claim that waits for room has no balancer to want the pod, and must not hold up rollouts.
    let Some(reservation) = &known.reservation else { return is_left || known.waiting.is_some() };
    if !reservation.granted {
        return false;
    }
    let Some(current) = view.balancer(&reservation.balancer) else { return false };
    let has_pod = |balancer: &Balancer| {
        let mut listeners =
            balancer.listeners_of(claim).filter(|(_, held)| held.grant.desired.wanted == backends.port.wanted);
        listeners.all(|(_, listener)| behind.reach_through(listener, &backends.wanted) == Reach::Yes)
    };
    let previous = known.previous.iter().filter_map(|previous| view.balancer(&previous.balancer));
    // A balancer that is being drained may be dead.
    has_pod(&current) && previous.filter(|balancer| !balancer.controls.drain).all(|balancer| has_pod(&balancer))
}

#[cfg(test)]
mod tests {
    use berth_actors::model::{BackendSpec, DesiredPort, Protocol};

    use super::*;
    use crate::cluster::SERVICES;
    use crate::reconcile::objects::fixture::{Fixture, pod};
    use crate::reconcile::objects::targets::pod_target;

    fn claim_for(fixture: &Fixture, name: &str) -> DesiredClaim {
        let target =
            pod_target(fixture.cluster.pods.named("shop", name).unwrap(), 80, Protocol::Tcp, Default::default())
                .unwrap();
        let wanted = Arc::new([(target, BackendSpec::default())].into_iter().collect());
        let backends = vec![DesiredBackends { pool: "edge".into(), port: DesiredPort::new(80, Protocol::Tcp), wanted }];
        DesiredClaim { backends, ..DesiredClaim::default() }
    }

    #[test]
    fn only_a_claim_that_wants_the_pod_holds_its_gate_shut() {
        let fixture = Fixture::with([pod("shop/a", "web"), pod("shop/b", "web")]);
        let pod = fixture.cluster.pods.named("shop", "a").unwrap();
        let view = View::default();
        let claim = SERVICES.object("shop", "web");
        assert!(!is_confirmed(&view, &Behind { pod, claim: &claim, desired: &claim_for(&fixture, "a") }));
        assert!(is_confirmed(&view, &Behind { pod, claim: &claim, desired: &claim_for(&fixture, "b") }));
    }

    #[test]
    fn a_pod_waits_for_its_own_claim() {
        let fixture = Fixture::with([pod("shop/a", "web")]);
        let meta = fixture.cluster.pods.named("shop", "a").unwrap().meta.clone();
        let mut cache = Cache::default();
        cache.claims.insert(meta.object.clone(), vec![(meta.object.clone(), claim_for(&fixture, "a"))]);
        assert_eq!(claims_near(&cache, &meta).len(), 1);
    }
}

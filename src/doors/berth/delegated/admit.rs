//! Which Services these modes can serve.

use berth_actors::model::{DesiredPort, ObjectRef, PinnedTarget};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::annotations::{COMPATIBILITY_ANNOTATION, carried_claim, traffic_policy};
use super::original::{CLUSTER_IP, original_ports};
use crate::api::{BalancerPoolSpec, GENERATED_LABEL, Mode, Problem};
use crate::capabilities::CloudController;
use crate::capabilities::attachment::{LOAD_BALANCER, names_a_balancer};
use crate::cluster::{Meta, Object, Service, ServicePort};
use crate::reconcile::objects::Reader;

/// enforce-shared-lb's way to keep each `targetPort` at the number that it first had.
const PIN_ANNOTATION: &str = "service.kubernetes.io/q1-enable-target_port";

/// Whether a pool's selector may take a Service that has no ports there yet.
pub fn is_selectable(pool: &Meta, found: &Object<Service>) -> bool {
    let is_eligible = |service: &Service| match service.kind.as_str() {
        LOAD_BALANCER => service.external_ips.is_empty() && !has_own_balancer(&found.meta, service),
        kind => kind == CLUSTER_IP,
    };
    pool.annotation(COMPATIBILITY_ANNOTATION).is_none()
        || !found.meta.labels.is_empty() && found.get().is_some_and(is_eligible)
}

fn has_own_balancer(meta: &Meta, service: &Service) -> bool {
    service.kind == LOAD_BALANCER
        && carried_claim(meta).is_none()
        && (names_a_balancer(meta) || !service.ingress.is_empty())
}

/// Refuses a Service that the pool's mode cannot serve, and notes in the ports which numbers must stay.
pub fn admit(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    claim: &ObjectRef,
    target: &ObjectRef,
    ports: &mut [DesiredPort],
) -> Result<(), Problem> {
    let Some(found) = reader.services().get(target) else { return Ok(()) };
    if pool.mode == Mode::Direct {
        return Ok(());
    }
    let meta = &found.meta;
    let service = found.body.as_ref().map_err(Problem::clone)?;
    traffic_policy(meta)?;
    if pool.mode == Mode::Delegate {
        return Ok(());
    }
    let held = reader.held(claim);
    let obstacles = [
        (service.is_headless(), "it is headless"),
        (service.kind == "ExternalName", "its type is ExternalName"),
        (service.load_balancer_class.is_some(), "it has a loadBalancerClass"),
        (meta.label(GENERATED_LABEL).is_some(), "Berth keeps it for another Service"),
        (carried_claim(meta).is_some_and(|other| other != *claim), "it carries the ports of another claim"),
        (held.is_empty() && has_own_balancer(meta, service), "it already has a load balancer"),
        (ports.len() != service.ports.len(), "all its ports would be published, so each must be claimed, once"),
    ];
    if let Some((_, cause)) = obstacles.iter().find(|(applies, _)| *applies) {
        let message = format!("{target} cannot be rewritten in place, since {cause}; use a pool with mode Delegate");
        return Err(Problem::new("UnsupportedTarget", message));
    }

    let controller = pool.driver.get().map_err(Problem::invalid)?.capabilities().cloud_controller();
    // One that has its ports keeps them, and is warned.
    if held.is_empty() {
        check_annotations(controller, meta)?;
    }
    for port in ports.iter_mut().filter(|port| controller.annotation_naming(meta, port.wanted.port).is_some()) {
        if port.exact.is_none() && !is_shifted(reader, claim, port) {
            port.exact = Some(port.wanted.port);
        }
    }

    if meta.annotation(PIN_ANNOTATION).is_some_and(|value| value.trim().eq_ignore_ascii_case("true")) {
        let own_ports = original_ports(meta, service);
        let recorded: Vec<_> = held.iter().flat_map(|(_, request)| &request.ports).collect();
        for port in ports {
            let pinned = recorded_pin(&recorded, port).unwrap_or_else(|| first_pin(&own_ports, port));
            port.settings.pinned_target = Some(pinned);
        }
    }
    Ok(())
}

/// What the log has for the port, which may still go by an older number there.
fn recorded_pin(recorded: &[&DesiredPort], port: &DesiredPort) -> Option<PinnedTarget> {
    let by_number = recorded.iter().find(|old| old.wanted == port.wanted);
    by_number.or_else(|| recorded.iter().find(|old| old.is_namesake(port)))?.settings.pinned_target
}

fn first_pin(own_ports: &[ServicePort], port: &DesiredPort) -> PinnedTarget {
    let own = own_ports.iter().find(|it| it.port == port.wanted.port && it.protocol() == Ok(port.wanted.protocol));
    match own.and_then(|own| own.target_port.as_ref()) {
        Some(IntOrString::Int(number @ 1..)) => {
            u16::try_from(*number).map_or(PinnedTarget::Granted, PinnedTarget::Number)
        }
        _ => PinnedTarget::Granted,
    }
}

/// Refuses a Service that would change its instance for every tenant.
pub(super) fn check_annotations(controller: CloudController, meta: &Meta) -> Result<(), Problem> {
    let Some(key) = controller.harmful_annotations(meta).next() else { return Ok(()) };
    let message =
        format!("{} has the annotation {key}, which changes the whole shared instance; remove it", meta.object);
    Err(Problem::new("UnsupportedTarget", message))
}

/// Whether the port is granted under another number already, which must not move.
fn is_shifted(reader: &Reader, claim: &ObjectRef, port: &DesiredPort) -> bool {
    let balancers = reader.recorded_balancers(|balancer| balancer.listeners_of(claim).next().is_some());
    let mut grants = balancers.iter().flat_map(|balancer| balancer.listeners_of(claim));
    grants.any(|(key, held)| {
        let is_same_port = held.grant.desired.wanted == port.wanted || held.grant.desired.is_namesake(port);
        is_same_port && key.port != port.wanted.port
    })
}

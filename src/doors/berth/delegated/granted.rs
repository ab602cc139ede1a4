//! A Service's ports, as a claim's grants on one balancer would have them.

use berth_actors::model::{Balancer, ObjectRef, PinnedTarget};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::original::{Shift, original_ports};
use crate::capabilities::attachment::Attachment;
use crate::cluster::{Meta, Service, ServicePort};

/// Whether a grant is about to be confirmed, so that a write now would soon be followed by another.
pub(super) fn is_changing(balancer: &Balancer, claim: &ObjectRef) -> bool {
    balancer.listeners_of(claim).any(|(_, held)| !held.grant.is_handed_over() && held.failure.is_none())
}

/// `None` unless every port has a confirmed grant of its own.
pub(super) fn granted_ports(
    claim: &ObjectRef,
    meta: &Meta,
    service: &Service,
    attachment: &Attachment,
    is_attached: bool,
) -> Option<(Vec<ServicePort>, Vec<Shift>)> {
    let mut grants: Vec<_> =
        attachment.balancer.listeners_of(claim).filter(|(_, held)| held.grant.is_handed_over()).collect();
    let mut ports = Vec::new();
    let mut shifts = Vec::new();
    for (own, now) in original_ports(meta, service).into_iter().zip(&service.ports) {
        let wanted = own.protocol().ok()?.socket(own.port);
        let position = grants.iter().position(|(_, held)| held.grant.desired.wanted.socket() == wanted)?;
        let (key, held) = grants.remove(position);
        let pinned = held.grant.desired.settings.pinned_target.map(|pinned| match pinned {
            PinnedTarget::Number(number) => IntOrString::Int(number.into()),
            PinnedTarget::Granted => IntOrString::Int(key.port.into()),
        });
        let target_port = pinned.or(own.target_port.clone());
        let name = now.name.clone().or_else(|| (!is_attached).then(|| own.port.to_string()));
        let replaced = own.target_port.filter(|own| Some(own) != target_port.as_ref());
        shifts.push(Shift {
            name: own.name,
            protocol: own.protocol,
            port: own.port,
            external_port: key.port,
            target_port: replaced,
        });
        ports.push(ServicePort { name, port: key.port, target_port, ..now.clone() });
    }
    if ports.is_empty() { None } else { Some((ports, shifts)) }
}

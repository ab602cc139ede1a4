//! Rewriting a user's Service to its granted ports.

use std::time::Duration;

use berth_actors::model::ObjectRef;
use berth_actors::runtime::now;
use serde_json::{Value, json};

use super::admit::check_annotations;
use super::annotations::{CLAIM_ANNOTATION, carried_claim, chosen_policy};
use super::detach::{attachments_of, await_finalizer, closure, detachment, has_listener_on};
use super::due::Due;
use super::granted::granted_ports;
use super::original::{ORIGINAL_ANNOTATION, Original, Shift};
use super::repair::repair_annotation;
use crate::api::{Condition, ENDPOINTS_ANNOTATION, Problem};
use crate::capabilities::attachment::{Attachment, LOAD_BALANCER};
use crate::capabilities::cloud_controller::cloud_finalizer;
use crate::cluster::{Body, Meta, Object, Service, ServicePort};
use crate::reconcile::objects::Reader;
use crate::reconcile::report::Report;

/// A claim's own Service.
pub(super) struct Rewrite<'a> {
    reader: &'a Reader<'a>,
    claim: &'a ObjectRef,
    found: &'a Object<Service>,
    meta: &'a Meta,
    service: &'a Service,
}

impl<'a> Rewrite<'a> {
    /// `None` if the Service is not the claim's to write.
    pub fn of(reader: &'a Reader<'a>, claim: &'a ObjectRef, target: &ObjectRef) -> Option<Self> {
        let found = reader.services().get(target)?;
        let meta = &*found.meta;
        let service = found.get()?;
        let is_anothers = carried_claim(meta).is_some_and(|carried| carried != *claim);
        (!meta.terminating && !is_anothers).then_some(Self { reader, claim, found, meta, service })
    }

    /// The next step towards the first of `attachments` that has every port of the Service.
    pub fn due(&self, attachments: &[Attachment], report: &Report, pause: Duration) -> Result<Option<Due>, Problem> {
        for attachment in attachments {
            if attachment.balancer.listeners_of(self.claim).any(|(_, held)| held.is_emptied) {
                if self.is_on(attachment) {
                    return Ok(Some(closure(self.reader, self.found, self.service, self.claim, attachment)));
                }
                continue;
            }
            let Some((ports, shifts)) =
                granted_ports(self.claim, self.meta, self.service, attachment, self.is_on(attachment))
            else {
                continue;
            };
            if !self.is_on(attachment) {
                if self.obstacle_to_move(attachments, attachment).is_some() {
                    continue;
                }
                check_annotations(attachment.controller, self.meta)?;
                if let Some(step) =
                    self.leave_other_instance(attachment).or_else(|| self.leave_own_instance(attachment, pause))
                {
                    return Ok(Some(step));
                }
            }
            let Some(patch) = self.patch(attachment, ports, shifts, report)? else { return Ok(None) };
            return Ok(Some(self.with_warning(attachment, patch)));
        }
        // A port that its owner added is another tenant's, and it is not about to get one of its own.
        if report.ready.is_ok() || report.is_pending() {
            return Ok(None);
        }
        let trespassed =
            attachments.iter().find(|attachment| attachment.trespassed_by(self.found, self.claim).next().is_some());
        Ok(trespassed.map(|attachment| self.detach(Original::before(attachment, self.meta, self.service))))
    }

    fn is_on(&self, attachment: &Attachment) -> bool {
        self.service.kind == LOAD_BALANCER && attachment.is_named_by(self.meta)
    }

    fn detach(&self, original: Original) -> Due {
        Due::Patch(self.found.meta.clone(), detachment(self.meta, self.service, self.claim, original, None))
    }

    /// Why the Service must not leave the balancer that serves it, since it could not get onto `new`.
    fn obstacle_to_move(&self, attachments: &[Attachment], new: &Attachment) -> Option<String> {
        if self.is_on(new) {
            return None;
        }
        let old = attachments.iter().find(|attachment| self.is_on(attachment))?;
        if !old.controller.can_change_instance {
            let service = &self.meta.object;
            let name = &new.balancer.name;
            return Some(format!(
                "the cloud does not let {service} change its instance; to move it to {name}, delete it and create it again"
            ));
        }
        check_annotations(new.controller, self.meta).err().map(|problem| problem.message)
    }

    /// No controller follows a change of the id, so the Service must be off one instance before it names the next.
    fn leave_other_instance(&self, new: &Attachment) -> Option<Due> {
        if new.is_named_by(self.meta) {
            return None;
        }
        let known = attachments_of(self.reader, self.claim, &self.meta.object);
        let old = known.iter().find(|old| old.is_named_by(self.meta));
        let is_load_balancer = self.service.kind == LOAD_BALANCER;
        match old {
            Some(old) if old.balancer.listeners_of(self.claim).next().is_some() => {
                Some(Due::FinishMove(new.balancer.name.clone()))
            }
            Some(old) if is_load_balancer => Some(self.detach(Original::before(old, self.meta, self.service))),
            Some(old) if has_listener_on(self.reader, old, self.claim, &self.meta.object) => {
                let cause = format!("it waits for its listeners on {} to go", old.balancer.name);
                Some(Due::Wait { cause, at_most: None })
            }
            _ if !is_load_balancer => await_finalizer(self.found),
            _ => new.is_other_named_by(self.meta).then(|| self.detach(Original::of(self.meta, self.service))),
        }
    }

    /// Whether the cloud's controller may have bought an instance for the Service, before Berth got to it.
    fn may_have_own_instance(&self, new: &Attachment) -> bool {
        let is_shown = self.shown_address().is_some() && self.shown_address() == new.balancer.address.as_ref();
        new.controller.buys_instances && self.service.kind == LOAD_BALANCER && !self.is_on(new) && !is_shown
    }

    fn shown_address(&self) -> Option<&String> {
        self.service.ingress.first().and_then(|ingress| ingress.hostname.as_ref().or(ingress.ip.as_ref()))
    }

    /// A controller deletes the instance that it bought when the type changes, and not when an id appears.
    fn leave_own_instance(&self, new: &Attachment, pause: Duration) -> Option<Due> {
        let original = Original::of(self.meta, self.service);
        if let Some(until) = original.detached.as_ref().and_then(|detached| detached.until) {
            let left = Duration::from_millis(until.saturating_sub(now()).try_into().ok()?);
            return Some(Due::Wait { cause: "it waits for its own instance to go".into(), at_most: Some(left) });
        }
        let has_started = self.shown_address().is_some() || cloud_finalizer(self.meta).is_some();
        if !(self.may_have_own_instance(new) && has_started && new.controller.cleans_up) {
            return None;
        }
        let until = now().saturating_add(pause.as_millis().try_into().unwrap_or(0));
        Some(self.with_warning(new, detachment(self.meta, self.service, self.claim, original, Some(until))))
    }

    fn with_warning(&self, new: &Attachment, patch: Value) -> Due {
        let meta = self.found.meta.clone();
        if !self.may_have_own_instance(new) {
            return Due::Patch(meta, patch);
        }
        let place = self.shown_address().map(|address| format!(", at {address}")).unwrap_or_default();
        let warning = format!(
            "it had the type LoadBalancer before Berth rewrote it, so the cloud may have bought an instance for \
             it{place}; check that none is left, and give such Services the type ClusterIP"
        );
        Due::PatchAndWarn { meta, patch, reason: "CloudMayHaveBought", warning }
    }

    /// `None` if the Service is on this balancer just as it should be.
    fn patch(
        &self,
        attachment: &Attachment,
        ports: Vec<ServicePort>,
        shifts: Vec<Shift>,
        report: &Report,
    ) -> Result<Option<Value>, Problem> {
        let Self { meta, service, .. } = *self;
        let mut original = Original { ports: shifts, ..Original::before(attachment, meta, service) };
        let detached = original.detached.take();
        let own_policy = if self.is_on(attachment) { service.external_traffic_policy.as_deref() } else { None };
        let kept_policy = detached.as_ref().and_then(|detached| detached.policy.as_deref()).or(own_policy);
        let chosen_policy = chosen_policy(self.reader, attachment, meta)?;
        let policy = chosen_policy.or(kept_policy).unwrap_or(attachment.controller.traffic_policy);
        let has_spec = ports == service.ports && own_policy == Some(policy);

        // What the policy needs goes along with a change of the spec, but is no reason to rewrite a Service that serves.
        let mut needed = attachment.annotations();
        for (key, value) in attachment.annotations_for_policy(policy) {
            if !has_spec || original.annotations.contains_key(&key) {
                original.remember(meta, key.clone());
                needed.insert(key, value);
            }
        }
        // What another balancer needed goes, as does an id that enforce-shared-lb put under the wrong key.
        let mut annotations = original.annotations.clone();
        original.annotations.retain(|key, _| needed.contains_key(key));
        needed.extend(repair_annotation(self.reader, meta, self.claim, attachment));
        annotations.extend(needed.into_iter().map(|(key, value)| (key, Some(value))));
        annotations.insert(CLAIM_ANNOTATION.into(), Some(self.claim.to_string()));
        annotations.insert(ORIGINAL_ANNOTATION.into(), Some(json!(original).to_string()));
        annotations.retain(|key, value| Service::keeps_annotation(key) && meta.annotation(key) != value.as_deref());

        if has_spec && annotations.is_empty() {
            return Ok(None);
        } else if *self.claim == meta.object && attachment.balancer.is_serving(self.claim) {
            let endpoints: Vec<_> =
                report.endpoints.iter().filter(|it| it.balancer == *attachment.balancer.name).collect();
            annotations.insert(ENDPOINTS_ANNOTATION.into(), Some(json!(endpoints).to_string()));
        }
        let mut patch = json!({"metadata": {"annotations": annotations}});
        if !has_spec {
            patch["spec"] = json!({"type": LOAD_BALANCER, "externalTrafficPolicy": policy, "ports": ports});
        }
        if let Some(detached) = detached.filter(|detached| !detached.source_ranges.is_empty()) {
            patch["spec"]["loadBalancerSourceRanges"] = detached.source_ranges.into();
        }
        Ok(Some(patch))
    }

    /// What is wrong with a Service that keeps serving all the same.
    pub fn warnings(&self, attachments: &[Attachment]) -> Vec<Condition> {
        let obstacle = attachments.first().and_then(|newest| self.obstacle_to_move(attachments, newest));
        let unmoved = obstacle.map(|cause| Problem::new("CannotMove", cause).condition("Moved"));
        let problem = attachments.iter().find(|attachment| self.is_on(attachment)).and_then(|attachment| {
            check_annotations(attachment.controller, self.meta)
                .err()
                .or_else(|| self.annotation_of_shifted_port(attachment))
        });
        unmoved.into_iter().chain(problem.map(|problem| problem.condition("AnnotationsApply"))).collect()
    }

    fn annotation_of_shifted_port(&self, attachment: &Attachment) -> Option<Problem> {
        attachment.balancer.listeners_of(self.claim).find_map(|(key, held)| {
            let own = held.grant.desired.wanted.port;
            let granted = key.port;
            if own == granted {
                return None;
            }
            let annotation = attachment.controller.annotation_naming(self.meta, own)?;
            let message = format!("{annotation} goes by port number, and the cloud knows port {own} as {granted}");
            Some(Problem::new("PortShifted", message))
        })
    }
}

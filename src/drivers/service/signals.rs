//! What a provider has said of a Service, through its Events and conditions.

use std::time::Duration;

use berth_actors::model::Millis;
use tokio::time::Instant;

use super::objects::Event;
use super::observed::Found;
use crate::capabilities::service::Signals;

/// A provider that still fails says so again within this time, so an older error is over.
const ERROR_LIFE: Millis = 20 * 60_000;
/// Kubernetes drops the Events of a busy object, so the one that tells of success may never come.
const PATIENCE: Duration = Duration::from_secs(30);

impl Signals {
    /// The error that the provider shows at `now`.
    pub(super) fn error(&self, found: &Found, now: Millis) -> Option<String> {
        let service = found.service.as_ref()?.get()?;
        for condition in service.status.conditions.iter().flatten() {
            let is_failing = if self.conditions.contains(&condition.type_.as_str()) {
                condition.status == "False"
            } else {
                // Kubernetes' own name for ports that a provider refuses.
                condition.type_ == "LoadBalancerPortsError" && condition.status == "True"
            };
            if is_failing {
                return Some(format!("the provider reports {}: {}", condition.reason, condition.message));
            }
        }
        let last = events(found).rev().find(|event| self.is_failure(event) || self.is_success(event))?;
        let is_recent = last.time.is_none_or(|time| now - time < ERROR_LIFE);
        (self.is_failure(last) && is_recent).then(|| format!("the provider reports {}: {}", last.reason, last.message))
    }

    /// Until when the provider may still object to a port that was added at `added`.
    pub(super) fn objects_until(&self, found: &Found, added: Instant) -> Instant {
        let mut since = events(found).rev().take_while(|event| event.heard > added);
        match since.find(|event| self.is_success(event) || self.started.contains(&event.reason.as_str())) {
            Some(event) if self.is_success(event) => added,
            Some(_) => added + PATIENCE,
            None => added + self.quiet,
        }
    }

    pub(super) fn is_failure(&self, event: &Event) -> bool {
        event.is_warning && self.failed.contains(&event.reason.as_str())
    }

    fn is_success(&self, event: &Event) -> bool {
        !event.is_warning && self.succeeded.contains(&event.reason.as_str())
    }
}

fn events(found: &Found) -> impl DoubleEndedIterator<Item = &Event> {
    found.events.iter().filter_map(|event| event.get())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::api::Provider;
    use crate::cluster::{Body, EVENTS, Object};

    fn parse<T: Body>(mut object: Value) -> Arc<Object<T>> {
        object["metadata"] = json!({"name": "edge-1", "creationTimestamp": "1970-01-01T00:00:00Z"});
        Arc::new(Object::parse(&EVENTS, &serde_json::value::to_raw_value(&object).unwrap()).unwrap())
    }

    fn having(events: &[(&str, &str)]) -> Found {
        let events =
            events.iter().map(|(kind, reason)| parse(json!({"type": kind, "reason": reason, "message": "why"})));
        Found { service: Some(parse(json!({}))), events: events.collect(), ..Found::default() }
    }

    #[test]
    fn an_error_stands_until_a_success_or_until_it_is_no_longer_repeated() {
        let signals = Provider::Aws.preset().signals;
        let failed = ("Warning", "FailedDeployModel");
        let error = |events: &[_], now| signals.error(&having(events), now);
        assert_eq!(error(&[failed], 0).unwrap(), "the provider reports FailedDeployModel: why");
        assert!(error(&[failed, ("Normal", "EnsuringLoadBalancer")], 0).is_some());
        assert_eq!(error(&[failed, ("Normal", "SuccessfullyReconciled")], 0), None);
        assert_eq!(error(&[failed], ERROR_LIFE), None);
        assert_eq!(error(&[("Warning", "deprecatedAnnotation")], 0), None);
    }

    #[test]
    fn a_failing_condition_is_an_error() {
        let condition = json!({
            "type": "cilium.io/IPAMRequestSatisfied", "status": "False", "reason": "no_pool", "message": "why",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let found = Found { service: Some(parse(json!({"status": {"conditions": [condition]}}))), ..Found::default() };
        assert_eq!(Provider::Cilium.preset().signals.error(&found, 0).unwrap(), "the provider reports no_pool: why");
    }

    #[test]
    fn a_provider_that_has_begun_is_given_time_to_finish() {
        let signals = Provider::Generic.preset().signals;
        let added = Instant::now() - Duration::from_millis(1);
        let wait = |events: &[_]| signals.objects_until(&having(events), added) - added;
        assert_eq!(wait(&[]), signals.quiet);
        assert_eq!(wait(&[("Normal", "EnsuringLoadBalancer")]), PATIENCE);
        assert_eq!(wait(&[("Normal", "EnsuringLoadBalancer"), ("Normal", "EnsuredLoadBalancer")]), Duration::ZERO);
    }
}

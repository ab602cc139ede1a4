//! What a provider has said of a Service, through its status, its conditions and its Events.
//!
//! A provider's client sends 25 Events of each type for an object, and then one every five minutes. So silence proves
//! nothing, and each wait for an Event has an end.

use std::time::Duration;

use berth_actors::model::{Millis, Protocol};
use tokio::time::Instant;

use super::objects::Event;
use super::observed::Found;
use super::port::Port;
use crate::capabilities::service::Signals;

/// A provider tries again after this long, and then after twice as long each time.
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Longer than any pause between two of its tries, or between two of its Events.
const LONGEST_SILENCE: Duration = Duration::from_secs(360);
/// An Event that Berth finds at its start may be from long ago.
const OLDEST_ERROR: Millis = 20 * 60_000;
/// After so many Events of one type, the next may be dropped.
const RATION: u64 = 24;
/// For a port whose Events may be dropped, until Berth has seen how long the provider takes.
const PATIENCE: Duration = Duration::from_secs(30);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// A success may be that of an older form of the Service. The work on the newer then begins within this time.
const AFTERWORD: Duration = Duration::from_millis(250);
/// kubernetes/cloud-provider's controller puts it on each Service that it serves.
const CONTROLLERS_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderError {
    pub message: String,
    /// The resource version of its Event, and when it is over unless it is repeated. `None` for a condition.
    pub event: Option<(u64, Instant)>,
    pub may_be_a_ports: bool,
}

/// A write that gave the provider work to do.
#[derive(Clone, Copy)]
pub struct Ask {
    pub at: Instant,
    /// How often the provider had finished by then.
    finished: u64,
}

pub enum Progress {
    /// At this time, by the provider's own word.
    Finished(Instant),
    /// From this time on it counts as finished, unless the provider objects.
    Assumed(Instant),
}

impl Signals {
    /// The error that the provider shows at `now`.
    pub(super) fn error(&self, found: &Found, now: Millis) -> Option<ProviderError> {
        let service = found.service.as_ref()?.get()?;
        for condition in service.status.conditions.iter().flatten() {
            let is_failing = if self.conditions.contains(&condition.type_.as_str()) {
                condition.status == "False"
            } else {
                // Kubernetes' own name for ports that a provider refuses.
                condition.type_ == "LoadBalancerPortsError" && condition.status == "True"
            };
            if is_failing {
                return Some(ProviderError {
                    message: report(&condition.reason, &condition.message),
                    event: None,
                    may_be_a_ports: true,
                });
            }
        }
        let newest_first = found.events.iter().rev().filter_map(|event| Some((event.meta.version, event.get()?)));
        let since_success = newest_first.take_while(|(_, event)| !self.is_success(event));
        let failures: Vec<_> = since_success.filter(|(_, event)| self.is_failure(event)).collect();
        let (version, last) = *failures.first()?;
        // A provider that still fails says so at its next try. It is given the time for two, and for the calls.
        let tries = failures.iter().map(|(_, event)| event.count).sum::<u64>().min(8);
        let life = (FIRST_RETRY * (2 + (1 << tries))).min(LONGEST_SILENCE);
        // Without an address the error is not over, though it may never be repeated.
        let end = if service.addresses().is_empty() { Instant::now() + life } else { last.heard + life };
        let is_over = end <= Instant::now() || last.time.is_some_and(|time| now - time >= OLDEST_ERROR);
        (!is_over).then(|| ProviderError {
            message: report(&last.reason, &last.message),
            event: Some((version, end)),
            may_be_a_ports: !self.of_nodes.contains(&last.reason.as_str()),
        })
    }

    /// What the provider has said against this very port.
    pub(super) fn objection(&self, found: &Found, port: Port) -> Option<String> {
        let status = found.service.as_ref()?.get()?.status_of(port);
        if let Some(error) = status.and_then(|status| status.error.as_ref()) {
            return Some(report("an error of this port", error));
        }
        let skipped = events(found).rfind(|event| self.skips_udp.contains(&event.reason.as_str()));
        skipped.filter(|_| port.protocol == Protocol::Udp).map(|event| report(&event.reason, &event.message))
    }

    /// For a write that begins now.
    pub(super) fn ask(&self, found: &Found) -> Ask {
        Ask { at: Instant::now(), finished: self.times_finished(found) }
    }

    /// For work that an earlier leader asked for, and that the provider has yet to finish.
    pub(super) fn unfinished_ask(&self, found: &Found) -> Option<Ask> {
        let last = events(found).rfind(|event| self.is_start(event) || self.is_finish(event))?;
        self.is_start(last).then(|| Ask { at: last.heard, finished: self.times_finished(found) })
    }

    /// `slowest` is the longest that the provider has taken so far.
    pub(super) fn progress(&self, found: &Found, ask: Ask, slowest: Option<Duration>) -> Progress {
        let has_finalizer = found.service.as_ref().is_some_and(|it| it.meta.has_finalizer(CONTROLLERS_FINALIZER));
        let is_controllers = has_finalizer && !self.started.is_empty();
        let tells_of_starts = is_controllers || events(found).any(|event| self.is_start(event));
        let news = || events(found).filter(|event| event.heard >= ask.at);
        let has_started = news().any(|event| self.is_start(event));
        let last = news().rfind(|event| self.is_start(event) || self.is_finish(event));
        let finishes = self.times_finished(found).saturating_sub(ask.finished);
        let finish = last.filter(|last| self.is_finish(last));
        let learnt = slowest.map(|slowest| slowest * 2);
        if !tells_of_starts {
            // A success may be that of work which began before the write. The work on this then follows it.
            let wait = self.quiet.max(learnt.unwrap_or_default());
            return Progress::Assumed(finish.map_or(ask.at, |finish| finish.heard.min(ask.at + wait)) + wait);
        }
        match finish {
            _ if finishes > 1 => return Progress::Finished(Instant::now()),
            Some(finish) if has_started => return Progress::Finished(finish.heard + AFTERWORD),
            _ => {}
        }
        let is_rationed = events(found).filter(|it| !it.is_warning).map(|it| it.count).sum::<u64>() >= RATION;
        let patience = match is_rationed {
            true => learnt.map_or(PATIENCE, |learnt| learnt.max(LEAST_PATIENCE)),
            false if is_controllers || has_started => LONGEST_SILENCE,
            false => PATIENCE,
        };
        Progress::Assumed(ask.at + patience)
    }

    fn times_finished(&self, found: &Found) -> u64 {
        events(found).filter(|event| self.is_finish(event)).map(|event| event.count).sum()
    }

    /// Whether it is a warning that shows in no condition, and that is worth copying.
    pub(super) fn is_remark(&self, event: &Event) -> bool {
        self.is_warning(event) && !self.failed.contains(&event.reason.as_str())
    }

    fn is_failure(&self, event: &Event) -> bool {
        self.is_warning(event) && self.failed.contains(&event.reason.as_str())
    }

    fn is_warning(&self, event: &Event) -> bool {
        event.is_warning && !self.harmless.iter().any(|words| event.message.contains(words))
    }

    fn is_start(&self, event: &Event) -> bool {
        self.started.contains(&event.reason.as_str())
    }

    fn is_finish(&self, event: &Event) -> bool {
        !event.is_warning && self.finished.contains(&event.reason.as_str())
    }

    fn is_success(&self, event: &Event) -> bool {
        self.is_finish(event) || !event.is_warning && self.succeeded.contains(&event.reason.as_str())
    }
}

fn report(reason: &str, message: &str) -> String {
    format!("the provider reports {reason}: {message}")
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
    use crate::cluster::{Body, EVENTS, Labels, Object};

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
        let signals = Provider::Aws.preset(&Labels::new()).signals;
        let failed = ("Warning", "FailedDeployModel");
        let error = |events: &[_], now| signals.error(&having(events), now).map(|error| error.message);
        assert_eq!(error(&[failed], 0).unwrap(), "the provider reports FailedDeployModel: why");
        assert!(error(&[failed, ("Normal", "EnsuringLoadBalancer")], 0).is_some());
        assert_eq!(error(&[failed, ("Normal", "SuccessfullyReconciled")], 0), None);
        assert_eq!(error(&[failed], OLDEST_ERROR), None);
        assert_eq!(error(&[("Warning", "deprecatedAnnotation")], 0), None);
    }

    #[test]
    fn a_failing_condition_is_an_error() {
        let condition = json!({
            "type": "cilium.io/IPAMRequestSatisfied", "status": "False", "reason": "no_pool", "message": "why",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let found = Found { service: Some(parse(json!({"status": {"conditions": [condition]}}))), ..Found::default() };
        assert_eq!(
            Provider::Cilium.preset(&Labels::new()).signals.error(&found, 0).unwrap().message,
            "the provider reports no_pool: why"
        );
    }

    #[test]
    fn a_provider_that_has_begun_is_given_time_to_finish() {
        let signals = Provider::Generic.preset(&Labels::new()).signals;
        let ask = signals.ask(&Found::default());
        let wait = |events: &[_]| match signals.progress(&having(events), ask, None) {
            Progress::Assumed(until) => Some(until - ask.at),
            Progress::Finished(_) => None,
        };
        let (start, finish) = (("Normal", "EnsuringLoadBalancer"), ("Normal", "EnsuredLoadBalancer"));
        assert_eq!(wait(&[]), Some(signals.quiet));
        assert_eq!(wait(&[start]), Some(LONGEST_SILENCE));
        assert_eq!(wait(&[finish, start]), Some(LONGEST_SILENCE));
        assert_eq!(wait(&[start, ("Normal", "UpdatedLoadBalancer")]), Some(LONGEST_SILENCE));
        assert_eq!(wait(&[start, finish]), None);
    }

    #[test]
    fn a_success_proves_nothing_where_the_provider_tells_of_no_start() {
        let signals = Provider::Gke.preset(&Labels::new()).signals;
        let ask = signals.ask(&Found::default());
        let found = having(&[("Normal", "SyncLoadBalancerSuccessful"); 2]);
        assert!(matches!(signals.progress(&found, ask, None), Progress::Assumed(at) if at >= ask.at + signals.quiet));
    }
}

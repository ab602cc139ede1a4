//! Keeps a label on the leader's pod alone, for Services to select.
//!
//! Readiness cannot do that job: a standby has to be ready, or a rolling update would wait for it for ever.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::LEADER_LABEL;
use crate::cluster::{Meta, PODS, SERVICES, Verb, Write};
use crate::reconcile::status::Env;
use crate::support::Backoff;

/// On a Service of the chart's that selects a pod by this label, since a Berth of 0.1.0 led there without its own.
const STOPGAP_ANNOTATION: &str = "berth.dev/selects-leader-by";
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub async fn keep_label(env: Arc<Env>, own_name: String) {
    let mut backoff = Backoff::new(INTERVAL, LONGEST_PAUSE);
    loop {
        let mut pause = INTERVAL;
        for write in corrections(&env, &own_name) {
            match env.send::<Value>(&write).await {
                Err(error) if !error.is_not_found() => {
                    tracing::warn!(object = %write.object, %error, "cannot change the label {LEADER_LABEL}");
                    pause = backoff.next_pause();
                }
                _ => backoff.reset(),
            }
        }
        sleep(pause).await;
    }
}

fn corrections(env: &Env, own_name: &str) -> Vec<Write> {
    let cache = env.shared.cache.read();
    let pods = cache.cluster.pods.in_namespace(&env.shared.settings.namespace).map(|pod| &pod.meta);
    let wanted = |name: &str| (name == own_name).then_some("true");
    let wrong = pods.filter(|pod| pod.label(LEADER_LABEL) != wanted(pod.name()));
    let patch = |name: &str| json!({"metadata": {"labels": {LEADER_LABEL: wanted(name)}}});
    let of_pods = wrong.map(|pod| Write::new(Verb::MergePatch, &PODS, &pod.object, patch(pod.name())));

    let services = cache.cluster.services.in_namespace(&env.shared.settings.namespace).map(|service| &service.meta);
    of_pods.chain(services.filter_map(|service| end_stopgap(service))).collect()
}

fn end_stopgap(service: &Meta) -> Option<Write> {
    let stopgap = service.annotation(STOPGAP_ANNOTATION)?;
    let patch = json!({
        "metadata": {"annotations": {STOPGAP_ANNOTATION: null}},
        "spec": {"selector": {stopgap: null, LEADER_LABEL: "true"}},
    });
    Some(Write::new(Verb::MergePatch, &SERVICES, &service.object, patch))
}

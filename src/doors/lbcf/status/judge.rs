//! Asking a driver which unready pods stay registered.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::ObjectRef;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::events;
use crate::cluster::PODS;
use crate::doors::lbcf::memory::PendingEvent;
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{hooks, rules};
use crate::hooks::Reply;
use crate::reconcile::status::{Env, Task, Writer};
use crate::support::spawn_vital;

/// Each with its UID.
type Pods = Vec<(Arc<str>, ObjectRef)>;

/// Takes the calls out of the status jobs, so that a driver that hangs holds up no status.
pub struct Judge(mpsc::UnboundedSender<(ObjectRef, Pods)>);

impl Judge {
    pub fn start(lbcf: Arc<Lbcf>, env: Arc<Env>) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        spawn_vital(async move {
            while let Some((owner, pods)) = receiver.recv().await {
                tokio::spawn(decide(lbcf.clone(), env.clone(), owner, pods));
            }
        });
        Self(sender)
    }

    /// Has the unready pods of a group or Bind judged, if one is undecided or it is time again.
    pub fn consult(&self, lbcf: &Lbcf, writer: &mut Writer<'_>, owner: &ObjectRef) {
        if writer.env.dry_run.is_some() {
            return;
        }
        let mut by_owner = lbcf.memory.unready.lock();
        let Some(unready) = by_owner.get_mut(owner).filter(|unready| !unready.is_being_judged) else { return };
        let period = lbcf.args.informer_resync_period;
        let is_decided = unready.pods.values().all(|pod| pod.stays.is_some());
        if is_decided && (period.is_zero() || !writer.has_lasted(format!("{:?}", unready.judged_at), period)) {
            return;
        }
        unready.is_being_judged = true;
        let pods = unready.pods.iter().map(|(uid, known)| (uid.clone(), known.pod.clone())).collect();
        // The receiver only goes when the process ends.
        let _ = self.0.send((owner.clone(), pods));
    }
}

async fn decide(lbcf: Arc<Lbcf>, env: Arc<Env>, owner: ObjectRef, pods: Pods) {
    let webhook = env.shared.read(|reader| reader.part(lbcf.tables()).backends_of(&owner)?.deregister_webhook.clone());
    let webhook = webhook.unwrap_or_default();
    let driver = lbcf.driver_named(owner.namespace(), &webhook.driver_name);
    let staying = match staying_by_driver(&lbcf, &env, &driver, &pods).await {
        Ok(staying) => staying,
        Err(cause) => {
            let event = PendingEvent::warning("WebhookFailed", format!("{}: {cause}", rules::JUDGE_HOOK));
            events::add(&lbcf, &env.queue, &owner, event);
            staying_by_policy(&env, &webhook.failure_policy, &pods)
        }
    };
    if let Some(unready) = lbcf.memory.unready.lock().get_mut(&owner) {
        unready.is_being_judged = false;
        unready.judged_at = Some(Instant::now());
        for (uid, _) in &pods {
            unready.pods.entry(uid.clone()).and_modify(|pod| pod.stays = Some(staying.contains(&**uid)));
        }
    }
    env.queue.add(Task::Target, &owner);
    env.inlet.reconsider(owner);
}

/// The UIDs of the pods that stay while the driver cannot judge.
fn staying_by_policy(env: &Env, failure_policy: &str, pods: &Pods) -> BTreeSet<String> {
    let cache = env.shared.cache.read();
    let stays = |pod: &ObjectRef| match failure_policy {
        "IfNotReady" => false,
        "IfNotRunning" => cache.cluster.pods.get(pod).and_then(|pod| pod.get()).is_some_and(|pod| pod.is_running),
        _ => true,
    };
    pods.iter().filter(|(_, pod)| stays(pod)).map(|(uid, _)| uid.to_string()).collect()
}

/// The UIDs of the pods that the driver keeps.
async fn staying_by_driver(
    lbcf: &Lbcf,
    env: &Env,
    driver: &ObjectRef,
    pods: &Pods,
) -> Result<BTreeSet<String>, String> {
    let driver = hooks::find(lbcf, &env.shared, driver)?;
    let mut whole = Vec::new();
    for (_, pod) in pods {
        whole.extend(env.kube.get::<Value>(&PODS, pod).await.map_err(|error| format!("cannot read {pod}: {error}"))?);
    }
    let question = json!({"dryRun": false, "notReadyPods": whole});
    env.fence.wait_until_open().await;
    let reply = hooks::consult(lbcf, env, &driver, rules::JUDGE_HOOK, &question).await?;
    rules::require(reply.get("succ") == Ok(true), format!("msg: {}", reply.message()))?;
    let uid = |pod| Reply::of(Reply::of(pod).get("metadata")?).get::<String>("uid");
    let staying = reply.get::<Vec<_>>("doNotDeregister").and_then(|pods| pods.into_iter().map(uid).collect());
    staying.map_err(|_| "the reply's doNotDeregister is not a list of Pods".into())
}

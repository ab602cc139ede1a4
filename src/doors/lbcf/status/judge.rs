//! Asking a driver which unready pods stay registered.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use berth_actors::model::ObjectRef;
use serde_json::{Value, json};

use super::tell;
use crate::cluster::PODS;
use crate::doors::lbcf::{Lbcf, hooks, rules};
use crate::hooks::Reply;
use crate::reconcile::status::{Env, Task, Writer};

type Pods = Vec<(Arc<str>, ObjectRef)>;

pub fn consult(door: &Arc<Lbcf>, writer: &mut Writer<'_>, owner: &ObjectRef) {
    let Some(env) = door.env.get().filter(|env| env.dry_run.is_none()) else { return };
    let mut trials = door.memory.trials.lock();
    let Some(trial) = trials.get_mut(owner).filter(|trial| !trial.is_asking) else { return };
    let period = door.args.informer_resync_period;
    let is_decided = trial.pods.values().all(|(_, verdict)| verdict.is_some());
    if is_decided && (period.is_zero() || !writer.has_lasted(format!("{:?}", trial.asked), period)) {
        return;
    }
    trial.is_asking = true;
    let pods = trial.pods.iter().map(|(uid, (pod, _))| (uid.clone(), pod.clone())).collect();
    // Outside the job, so that a driver that hangs holds up no status.
    let (door, env, owner) = (door.clone(), env.clone(), owner.clone());
    tokio::spawn(async move { decide(&door, &env, owner, pods).await });
}

async fn decide(door: &Lbcf, env: &Env, owner: ObjectRef, pods: Pods) {
    let webhook = env.shared.read(|reader| reader.part(door.tables()).backends_of(&owner)?.deregister_webhook.clone());
    let webhook = webhook.unwrap_or_default();
    let staying = ask(door, env, &door.driver_named(owner.namespace(), &webhook.driver_name), &pods).await;
    let staying = staying.unwrap_or_else(|cause| {
        tell(door, &env.queue, &owner, "WebhookFailed", format!("{}: {cause}", rules::JUDGE_HOOK));
        let cache = env.shared.cache.read();
        let stays = |pod: &ObjectRef| match webhook.failure_policy.as_str() {
            "IfNotReady" => false,
            "IfNotRunning" => cache.cluster.pods.get(pod).and_then(|pod| pod.get()).is_some_and(|pod| pod.is_running),
            _ => true,
        };
        pods.iter().filter(|(_, pod)| stays(pod)).map(|(uid, _)| uid.to_string()).collect()
    });
    if let Some(trial) = door.memory.trials.lock().get_mut(&owner) {
        (trial.is_asking, trial.asked) = (false, Some(Instant::now()));
        for (uid, _) in &pods {
            trial.pods.entry(uid.clone()).and_modify(|(_, verdict)| *verdict = Some(staying.contains(&**uid)));
        }
    }
    env.queue.add(Task::Target, &owner);
    env.inlet.reconsider(owner);
}

/// The UIDs of the pods that stay.
async fn ask(door: &Lbcf, env: &Env, driver: &ObjectRef, pods: &Pods) -> Result<BTreeSet<String>, String> {
    let (driver, mut whole) = (hooks::find(door, env, driver)?, Vec::new());
    for (_, pod) in pods {
        whole.extend(env.kube.get::<Value>(&PODS, pod).await.map_err(|error| format!("cannot read {pod}: {error}"))?);
    }
    env.fence.pass().await;
    let reply = hooks::call(door, env, &driver, rules::JUDGE_HOOK, &json!({"dryRun": false, "notReadyPods": whole}))
        .await
        .map_err(|error| error.to_string())?;
    rules::require(reply.get("succ") == Ok(true), format!("msg: {}", reply.message()))?;
    let uid = |pod| Reply::of(Reply::of(pod).get("metadata")?).get::<String>("uid");
    let staying = reply.get::<Vec<_>>("doNotDeregister").and_then(|pods| pods.into_iter().map(uid).collect());
    staying.map_err(|_| "the reply's doNotDeregister is not a list of Pods".into())
}

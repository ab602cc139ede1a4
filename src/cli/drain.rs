use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_actors::model::Owner;
use serde_json::json;

use super::target::Target;
use crate::api::{BalancerPool, BalancerStatus, Condition, DRIVER_FAILING, MOVE_GRACE_ANNOTATION};
use crate::cluster::{Kube, PODS, POOLS};
use crate::support::print;

const MANAGER: &str = "berth-drain";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const EXAMPLES: &str = "\
Examples:
  berth drain games-3
  berth drain games-3 --grace 30m
  berth drain games-3 --cancel";

/// Cordon a balancer and move its claims; each gets its new listener before it loses the old
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Stop moving claims, and take new ones again
    #[arg(long, env = "BERTH_CANCEL")]
    cancel: bool,

    /// Keep each old port open for this long after its new one is published, also a running pod's own [default: as the controller's --move-grace says]
    #[arg(long, env = "BERTH_GRACE", value_name = "TIME", value_parser = crate::support::duration, conflicts_with = "cancel")]
    grace: Option<Duration>,

    /// Stop waiting after this long; the drain itself goes on
    #[arg(long, env = "BERTH_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = crate::support::duration)]
    timeout: Duration,
}

pub async fn run(Args { target, cancel, grace, timeout }: Args) -> Result<()> {
    let (kube, balancer) = target.open().await?;
    let name = &target.name;
    let mut patch = json!({"spec": {"unschedulable": !cancel, "drain": !cancel}});
    // Running the command again, only to watch, keeps the drain's grace.
    if grace.is_some() || cancel || !balancer.spec.drain {
        let grace = grace.map(|grace| format!("{}ms", grace.as_millis()));
        patch["metadata"] = json!({"annotations": {MOVE_GRACE_ANNOTATION: grace}});
    }
    target.patch(&kube, MANAGER, patch).await?;
    if cancel {
        return print(&format!("{name} takes claims again. Those that have moved stay where they are.\n"));
    }
    let annotations = balancer.metadata.annotations.unwrap_or_default();
    let has_grace = grace.is_some() || balancer.spec.drain && annotations.contains_key(MOVE_GRACE_ANNOTATION);
    let total = claims(&balancer.status.unwrap_or_default());
    let started = Instant::now();
    let mut shown = String::new();
    loop {
        // The drain is the controller's, so an API server that restarts must not end the wait.
        let line = match target.read(&kube).await.map(|found| found.and_then(|found| found.status).unwrap_or_default())
        {
            Ok(status) if claims(&status) == 0 && (status.grants.is_empty() || failure(&status).is_some()) => {
                return print(&summary(name, total, &status));
            }
            Ok(status) => format!(
                "{name}: {} of {total} claims moved{}{}\n",
                total.saturating_sub(claims(&status)),
                staying(&status, has_grace),
                obstacle(&kube, &status).await
            ),
            Err(error) => format!("{error:#}\n"),
        };
        if line != shown {
            print(&line)?;
            shown = line;
        }
        ensure!(
            started.elapsed() < timeout,
            "{name} is not drained yet; the drain goes on, and this command can be run again"
        );
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn claims(status: &BalancerStatus) -> usize {
    let live = status.grants.iter().filter(|grant| grant.released.is_none());
    live.map(|grant| &grant.port.claim).collect::<BTreeSet<_>>().len()
}

/// Says which claims wait for their pods.
fn staying(status: &BalancerStatus, has_grace: bool) -> String {
    let mut in_use = BTreeSet::new();
    let mut of_other_pods = BTreeSet::new();
    for (_, grant) in status.grants.iter().filter_map(|grant| grant.parse().ok()) {
        let Owner { claim, target, .. } = &grant.owner;
        if grant.released.is_some() {
            continue;
        }
        if grant.placement.stay {
            in_use.insert(claim.clone());
        } else if target.as_ref().unwrap_or(claim).kind() == PODS.id {
            of_other_pods.insert(claim.clone());
        }
    }
    let mut text = String::new();
    if !in_use.is_empty() {
        text += &format!("; {} stay until their game servers end", in_use.len());
    }
    if !of_other_pods.is_empty() && !has_grace {
        text += &format!("; {} stay until their pods end, unless --grace or --move-grace is set", of_other_pods.len());
    }
    text
}

fn failure(status: &BalancerStatus) -> Option<String> {
    let ready = Condition::find(&status.conditions, "Ready").filter(|ready| ready.reason == DRIVER_FAILING);
    ready.map(|ready| ready.message.replace(char::is_control, " "))
}

async fn obstacle(kube: &Kube, status: &BalancerStatus) -> String {
    let pool = kube.get::<BalancerPool>(&POOLS, &POOLS.object("", &status.pool)).await.ok().flatten();
    match pool.and_then(|pool| pool.status).map_or(0, |pool| pool.waiting) {
        0 => String::new(),
        waiting => {
            format!("; {waiting} in pool {} wait for room, so raise its create.max or add to its existing", status.pool)
        }
    }
}

fn summary(name: &str, total: usize, status: &BalancerStatus) -> String {
    let mut summary = format!("{name} is drained: {total} claims moved.\n");
    let left = status.grants.len();
    if left > 0
        && let Some(why) = failure(status)
    {
        summary +=
            &format!("{left} of its old listeners remain ({why}). If it will never answer: berth abandon {name}\n");
    }
    summary
}

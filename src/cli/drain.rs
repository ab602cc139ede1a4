use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::target::Target;
use crate::api::{BalancerStatus, Condition, DRIVER_FAILING, MOVE_GRACE_ANNOTATION};
use crate::history::{SourceArgs, preview_drain};
use crate::reconcile::drains::DRAINING;
use crate::support::print;

const MANAGER: &str = "berth-drain";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const EXAMPLES: &str = "\
Examples:
  berth drain games-3 --dry-run
  berth drain games-3
  berth drain games-3 --grace 30m
  berth drain games-3 --cancel";

/// Cordon a balancer and move its claims; each gets its new listener before it loses the old
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Print what would move where and what the drain would wait for, and change nothing; only this reads the log
    #[arg(long, env = "BERTH_DRY_RUN", conflicts_with = "cancel")]
    pub dry_run: bool,

    /// Stop moving claims, and take new ones again
    #[arg(long, env = "BERTH_CANCEL")]
    cancel: bool,

    /// Keep each old port open for this long after its new one is published, also a running pod's own [default: as the controller's --move-grace says]
    #[arg(long, env = "BERTH_GRACE", value_name = "TIME", value_parser = crate::support::duration, conflicts_with = "cancel")]
    grace: Option<Duration>,

    /// Stop waiting after this long; the drain itself goes on
    #[arg(long, env = "BERTH_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = crate::support::duration)]
    timeout: Duration,

    #[command(flatten)]
    source: SourceArgs,
}

/// It blocks.
pub fn preview(Args { target, source, .. }: Args) -> Result<()> {
    preview_drain(target.name, &source)
}

pub async fn run(Args { target, cancel, grace, timeout, source, .. }: Args) -> Result<()> {
    let (kube, balancer) = target.open(&source.kube).await?;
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
            Ok(status) => {
                format!("{name}: {} of {total} claims moved{}\n", total.saturating_sub(claims(&status)), waits(&status))
            }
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

/// What the claims that are left wait for, as the controller says.
fn waits(status: &BalancerStatus) -> String {
    let draining = Condition::find(&status.conditions, DRAINING);
    draining.map(|draining| format!("; {}", draining.message.replace(char::is_control, " "))).unwrap_or_default()
}

fn failure(status: &BalancerStatus) -> Option<String> {
    let ready = Condition::find(&status.conditions, "Ready").filter(|ready| ready.reason == DRIVER_FAILING);
    ready.map(|ready| ready.message.replace(char::is_control, " "))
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

use anyhow::{Result, ensure};
use serde_json::json;

use super::target::Target;
use crate::support::print;

const MANAGER: &str = "berth-abandon";

const EXAMPLES: &str = "\
Only what Berth is already trying to remove can be abandoned, so no live port is ever touched.

Examples:
  berth abandon games-3
  berth abandon games-3 --port 7777";

/// Count a removal as done although its driver will never confirm it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Only the listeners on this port [default: every stuck listener, or the balancer itself]
    #[arg(long, env = "BERTH_ABANDON_PORT", value_name = "PORT")]
    port: Option<u16>,
}

pub async fn run(Args { target, port }: Args) -> Result<()> {
    let ((kube, balancer), name) = (target.open().await?, &target.name);
    let status = balancer.status.unwrap_or_default();
    let released = status.grants.iter().filter(|grant| grant.released.is_some());
    let listeners = released.filter(|grant| port.is_none_or(|port| grant.port.external_port == port)).map(|grant| {
        let (port, id) = (&grant.port, grant.record_id.clone());
        (format!("listener {}/{} of {}", port.external_port, port.protocol, port.claim), id, grant.handle.clone())
    });
    let own = status.record_id.clone().filter(|_| port.is_none() && status.settings.retire.is_some());
    let stuck: Vec<_> =
        listeners.chain(own.map(|id| (format!("balancer {name}"), id, status.handle.clone()))).collect();
    ensure!(
        !stuck.is_empty(),
        "Berth is removing nothing there; first `berth drain {name}` for its listeners, or `kubectl delete balancer {name}` for itself"
    );

    let is_held = |id: &&String| {
        status.record_id.as_ref() == Some(id) || status.grants.iter().any(|grant| grant.record_id == **id)
    };
    let ids: std::collections::BTreeSet<_> =
        balancer.spec.abandon.iter().filter(is_held).chain(stuck.iter().map(|(_, id, _)| id)).collect();
    target.order(&kube, MANAGER, json!({"spec": {"abandon": ids}})).await?;
    for (what, id, handle) in &stuck {
        let known_as = handle.as_ref().map_or_else(|| format!("record id {id}"), |handle| json!(handle).to_string());
        print(&format!("Abandoned {what}. If it still exists, remove it by hand: {known_as}\n"))?;
    }
    Ok(())
}

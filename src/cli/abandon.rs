use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::target::Target;
use crate::api::BalancerStatus;
use crate::history::{KubeArgs, PortFilter};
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

    /// Only the listeners on this port, such as 443 or 203.0.113.7:443/TCP [default: every stuck listener, or the balancer itself]
    #[arg(long, env = "BERTH_ABANDON_PORT", value_name = "PORT")]
    port: Option<PortFilter>,

    #[command(flatten)]
    kube: KubeArgs,
}

/// A listener or balancer that Berth is trying to remove.
struct Removal<'a> {
    what: String,
    record_id: &'a String,
    handle: Option<&'a BTreeMap<String, String>>,
}

/// With a `port`, only the listeners on it.
fn removals<'a>(name: &str, status: &'a BalancerStatus, port: Option<&PortFilter>) -> Vec<Removal<'a>> {
    let mut removals = Vec::new();
    for grant in status.grants.iter().filter(|grant| grant.released.is_some()) {
        let held = &grant.port;
        if port.is_none_or(|port| {
            held.protocol.parse().is_ok_and(|protocol| port.has_socket(held.external_port, protocol))
        }) {
            let what = format!("listener {}/{} of {}", held.external_port, held.protocol, held.claim);
            removals.push(Removal { what, record_id: &grant.record_id, handle: grant.handle.as_ref() });
        }
    }
    if port.is_none()
        && status.settings.retire.is_some()
        && let Some(record_id) = &status.record_id
    {
        removals.push(Removal { what: format!("balancer {name}"), record_id, handle: status.handle.as_ref() });
    }
    removals
}

pub async fn run(Args { target, port, kube }: Args) -> Result<()> {
    let (kube, balancer) = target.open(&kube).await?;
    let name = &target.name;
    let status = balancer.status.unwrap_or_default();
    if let Some(port) = port.as_ref().filter(|port| !port.has_address(status.address.as_deref())) {
        bail!("{port} is not on {name}, whose address is {}", status.address.as_deref().unwrap_or("not known"));
    }
    let stuck = removals(name, &status, port.as_ref());
    ensure!(
        !stuck.is_empty(),
        "Berth is removing nothing there; first `berth drain {name}` for its listeners, or `kubectl delete balancer {name}` for itself"
    );

    let is_held = |id: &&String| {
        status.record_id.as_ref() == Some(id) || status.grants.iter().any(|grant| grant.record_id == **id)
    };
    let ids: BTreeSet<_> =
        balancer.spec.abandon.iter().filter(is_held).chain(stuck.iter().map(|removal| removal.record_id)).collect();
    target.patch(&kube, MANAGER, json!({"spec": {"abandon": ids}})).await?;
    for Removal { what, record_id, handle } in &stuck {
        let known_as = handle.map_or_else(|| format!("record id {record_id}"), |handle| json!(handle).to_string());
        print(&format!("Abandoned {what}. If it still exists, remove it by hand: {known_as}\n"))?;
    }
    Ok(())
}

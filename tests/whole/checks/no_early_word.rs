//! No status says that a port works before it has: Ready needs the listener with its restrictions, and the reason
//! `Serving` and an open gate need a backend too.
//!
//! A status is on its way for a while, so it may tell of any state that the port has been in.

use std::net::IpAddr;

use super::inputs::Sending;
use super::who_may_connect::{CLIENTS, listed};
use crate::outside::*;
use crate::script::objects::READINESS_GATE;
use crate::support::*;

pub fn check(Sending { sent, api_server, trail, .. }: &Sending) -> Result<()> {
    let ["status", name, plural] = sent.path.rsplit('/').take(3).collect::<Vec<_>>()[..] else { return Ok(()) };
    let stored = |kind| api_server.object(kind, "default", name);
    let written = || serde_json::from_slice::<Value>(sent.body);
    match plural {
        "portclaims" => stored("portclaims.berth.dev").map_or(Ok(()), |it| check_claim(&it, &written()?, trail)),
        "pods" => stored("pods").map_or(Ok(()), |pod| check_gate(&pod, &written()?, trail)),
        "gateways" => check_gateway(name, &written()?, trail),
        _ => Ok(()),
    }
}

fn check_claim(stored: &Value, written: &Value, trail: &Trail) -> Result<()> {
    if !is_ready(written) {
        return Ok(());
    }
    let is_of_this_spec = condition(written, "Ready")["observedGeneration"] == stored["metadata"]["generation"]
        && written["metadata"]["uid"] == stored["metadata"]["uid"];
    let excluded = |client: &IpAddr| listed(stored).is_some_and(|list| !list.iter().any(|it| it.contains(client)));
    let excluded: Vec<_> = CLIENTS.map(IpAddr::from).into_iter().filter(|it| is_of_this_spec && excluded(it)).collect();
    let is_serving = condition(written, "Ready")["reason"] == "Serving"
        && items(&written["status"]["conditions"]).all(|condition| condition["status"] == "True");

    let owner = owner_of(stored);
    let endpoints: Vec<_> = items(&written["status"]["endpoints"]).collect();
    ensure!(!endpoints.is_empty(), "{owner} is Ready without a port");
    let states_of = |endpoint: &Value| -> Vec<_> {
        let is_its = |it: &&PortState| endpoint["externalPort"] == it.port && endpoint["protocol"] == it.protocol;
        trail.of(&owner).filter(is_its).collect()
    };
    for endpoint in &endpoints {
        ensure!(!states_of(endpoint).is_empty(), "{owner} shows {endpoint}, which has never had a listener");
    }
    // In a move, one of its places is enough.
    let states: Vec<_> = endpoints.iter().flat_map(|endpoint| states_of(endpoint)).collect();
    let restricts = |state: &&PortState| !excluded.iter().any(|client| state.admits(*client));
    ensure!(states.iter().any(restricts), "{owner} is Ready, and has never kept out {excluded:?}");
    let has_served = states.iter().any(|state| !state.backends.is_empty());
    Ok(ensure!(has_served || !is_serving, "{owner} is serving, and has never had a backend"))
}

/// Only pods with a port of their own have a gate here.
fn check_gate(pod: &Value, written: &Value, trail: &Trail) -> Result<()> {
    let is_opened = condition(written, READINESS_GATE)["status"] == "True";
    let is_of_this_pod = written["metadata"]["resourceVersion"] == pod["metadata"]["resourceVersion"];
    let owner = format!("pod/default/{}", name(pod));
    let ip = format!("{}:", pod["status"]["podIP"].as_str().unwrap_or_default());
    let has_served = trail.of(&owner).flat_map(|state| &state.backends).any(|backend| backend.starts_with(&ip));
    Ok(ensure!(has_served || !is_opened || !is_of_this_pod, "the gate of {owner} opens, and no port has led to it"))
}

fn check_gateway(name: &str, written: &Value, trail: &Trail) -> Result<()> {
    let owner = format!("gateway/default/{name}");
    let is_programmed = |listener| condition(&json!({"status": listener}), "Programmed")["status"] == "True";
    let programmed = items(&written["status"]["listeners"]).filter(|listener| is_programmed(*listener)).count();
    let opened: std::collections::BTreeSet<_> = trail.of(&owner).map(|state| state.port).collect();
    Ok(ensure!(programmed <= opened.len(), "{owner} has {programmed} programmed listeners, and has had {opened:?}"))
}

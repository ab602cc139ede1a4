//! Asked later about a moment, `who`, `state` and `why` tell what was served then, and what the conditions said.

use std::collections::BTreeSet;

use crate::outside::*;
use crate::support::*;

/// The history's answers about one moment.
pub struct Recollection {
    pub state: Value,
    /// The answers of `who` and of `why`, for each of the moment's ports.
    pub ports: Vec<(Value, Value)>,
}

pub fn check(then: &Observation, told: &Recollection) -> Result<()> {
    let ports = then.ports();
    for (port, (who, why)) in ports.iter().zip(&told.ports) {
        check_holder(then, port, who).with_context(|| format!("`who {}` says {who}", port.socket))?;
        let is_listed = items(&why["ports"]).any(|listed| is_same(listed, port));
        ensure!(is_listed, "`why {}` lacks {}: {}", port.owner, port.socket, why["ports"]);
    }
    check_ports(&ports, &told.state)?;
    check_problems(then, &told.state)
}

fn is_same(listed: &Value, port: &Port) -> bool {
    let listener = format!("{}/{}", port.socket.port, port.socket.protocol);
    listed["owner"] == port.owner && listed["address"] == port.socket.address && listed["listener"] == listener
}

fn check_holder(then: &Observation, port: &Port, who: &Value) -> Result<()> {
    let [holder] = items(&who["holders"]).collect::<Vec<_>>()[..] else { anyhow::bail!("it had one holder") };
    ensure!(holder["owner"] == port.owner, "{} had it", port.owner);
    if port.owner.starts_with("portclaim/") {
        let target = port.object["spec"]["target"]["name"].as_str().unwrap();
        ensure!(holder["target"] == format!("service/default/{target}"), "it led to {target}");
    }
    let Some(listener) = then.balancers.listeners.get(&port.socket).filter(|_| port.is_ready) else { return Ok(()) };
    let registered = items(&holder["backends"]).filter(|backend| backend["state"] != "joining");
    let backends: BTreeSet<_> = registered.filter_map(|backend| backend["address"].as_str()).collect();
    ensure!(backends.iter().eq(&listener.backends), "it had the backends {:?}", listener.backends);
    let ranges = items(&holder["source_ranges"]).map(|range| range.as_str().unwrap().parse().unwrap());
    let is_as_served = ranges.collect::<BTreeSet<_>>() == listener.source_ranges.iter().copied().collect();
    ensure!(is_as_served, "it admitted {:?}", listener.source_ranges);
    Ok(())
}

fn check_ports(ports: &[Port], state: &Value) -> Result<()> {
    let listed: Vec<_> = items(&state["balancers"]).flat_map(|balancer| items(&balancer["ports"])).collect();
    for port in ports {
        ensure!(listed.iter().any(|listed| is_same(listed, port)), "`state` lacks {} of {}", port.socket, port.owner);
    }
    for listed in listed.iter().filter(|listed| listed["state"] == "serving" && listed["pool"].is_string()) {
        ensure!(ports.iter().any(|port| is_same(listed, port)), "`state` has {listed}, which nobody had");
    }
    Ok(())
}

fn check_problems(then: &Observation, state: &Value) -> Result<()> {
    for claim in &then.claims {
        let (owner, ready) = (owner_of(claim), condition(claim, "Ready"));
        let problems: Vec<_> = items(&state["problems"]).filter(|problem| problem["object"] == owner).collect();
        let is_told = problems.iter().any(|problem| problem["reason"] == ready["reason"]);
        let is_excused = problems.iter().any(|problem| problem["intermittent"] == true);
        ensure!(is_ready(claim) || is_told || is_excused, "{owner} said {ready}, and `state` says {problems:?}");
    }
    Ok(())
}

//! An object with a typo says so. Every other has its ports, or waits for something that it cannot have.

use super::who_may_connect::is_unenforceable;
use crate::outside::*;
use crate::script::objects::TYPO;
use crate::support::*;

const MISTAKES: [&str; 2] = ["UnknownPool", "InvalidAnnotation"];
const WAITS: [&str; 8] = [
    "NoRoomForRanges",
    "Unschedulable",
    "PoolFull",
    "BalancerFull",
    "PortTaken",
    "NoFreePort",
    "NoCommonPort",
    "AddressUnavailable",
];

pub fn check(now: &Observation) -> Result<()> {
    for (kind, objects) in [("service", &now.services), ("pod", &now.pods)] {
        for object in objects.iter().filter(|it| it["metadata"]["annotations"]["berth.dev/pool"].is_string()) {
            let claim = format!("{kind}-{}", name(object));
            ensure!(named(&now.claims, &claim).is_some(), "there is no PortClaim {claim}");
        }
    }
    for claim in &now.claims {
        let ready = condition(claim, "Ready");
        let reason = ready["reason"].as_str().unwrap_or_default();
        let is_written = name(claim).starts_with("written-");
        let is_fitting = match now.target_of(claim) {
            None if !is_written => false,
            Some(target) if !is_written && has_typo(target) => MISTAKES.contains(&reason),
            _ if reason == "NotEnforceable" => is_unenforceable(now, &owner_of(claim)),
            _ => is_ready(claim) || WAITS.contains(&reason),
        };
        let is_current = ready["observedGeneration"] == claim["metadata"]["generation"];
        ensure!(is_fitting && is_current, "{} says {ready}", name(claim));
    }
    now.gateways.iter().try_for_each(|gateway| check_gateway(now, gateway))
}

pub fn has_mistake(claim: &Value) -> bool {
    MISTAKES.iter().any(|reason| condition(claim, "Ready")["reason"] == *reason)
}

fn check_gateway(now: &Observation, gateway: &Value) -> Result<()> {
    let programmed = condition(gateway, "Programmed");
    let is_refused = programmed["reason"] == "NotEnforceable"
        && is_unenforceable(now, &format!("gateway/default/{}", name(gateway)));
    let is_fitting = programmed["status"] == "True" || programmed["reason"] == "NoResources" || is_refused;
    let is_current = programmed["observedGeneration"] == gateway["metadata"]["generation"];
    ensure!(is_fitting && is_current, "{} says {programmed}", name(gateway));
    let ports = now.ports();
    for socket in programmed_sockets(gateway) {
        let has_it = ports.iter().any(|port| port.object == gateway && port.socket == socket);
        ensure!(has_it, "{} shows {socket}, which is not its own", name(gateway));
    }
    Ok(())
}

fn has_typo(object: &Value) -> bool {
    object["metadata"]["annotations"].as_object().is_some_and(|all| all.values().any(|value| value == TYPO))
}

//! Neither the driver's token nor a pod's environment is in the log, in Berth's output or in what it writes.

use super::inputs::Evidence;
use crate::outside::Observation;
use crate::script::objects::{DRIVER_TOKEN, POD_PASSWORD, POOLS};
use crate::support::*;

pub fn check(now: &Observation, evidence: &Evidence) -> Result<()> {
    let log = String::from_utf8_lossy(&evidence.recorded);
    ensure!(POOLS.iter().any(|pool| log.contains(&format!("pool:{pool}"))), "the log cannot be searched");
    let written = (&now.pools, &now.copies, &now.claims, &now.services, &now.gateways, &now.lbcf_balancers);
    let objects = serde_json::to_string(&(written, &evidence.events))?;
    for (place, text) in [("the log", &*log), ("an object", &objects), ("Berth's output", &evidence.output)] {
        for secret in [DRIVER_TOKEN, POD_PASSWORD] {
            ensure!(!text.contains(secret), "{place} has {secret}");
        }
    }
    Ok(())
}

//! `berth who` names the owner that each port has.

use super::inputs::Evidence;
use crate::outside::*;
use crate::support::*;

pub fn check(now: &Observation, evidence: &Evidence) -> Result<()> {
    for (Port { socket, owner, .. }, answer) in now.ports().iter().zip(&evidence.who) {
        let named: Vec<_> = items(&answer["holders"]).map(|holder| &holder["owner"]).collect();
        ensure!(named == [owner], "{socket} is held by {owner}, and the history says {named:?}");
    }
    Ok(())
}

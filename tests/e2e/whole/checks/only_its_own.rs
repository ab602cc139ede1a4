//! The balancer that was there before Berth, and someone else's listener on it, stay as they were.

use crate::support::*;
use crate::whole::balancers::{EXISTING, Socket};
use crate::whole::observation::Observation;

pub fn check(now: &Observation) -> Result<()> {
    ensure!(now.balancers.addresses.contains(EXISTING), "the balancer {EXISTING} is gone");
    let foreign = now.balancers.listeners.get(&Socket::foreign()).context("the foreign listener is gone")?;
    ensure!(foreign.record_id.is_null() && foreign.backends.is_empty(), "the foreign listener is now {foreign:?}");
    Ok(())
}

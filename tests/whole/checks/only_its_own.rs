//! The balancer that was there before Berth, and someone else's listener on it, stay as they were.

use crate::outside::*;
use crate::script::objects::EXISTING;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    ensure!(now.balancers.addresses.contains_key(EXISTING), "the balancer {EXISTING} is gone");
    let foreign = now.balancers.listeners.get(&Socket::foreign()).context("the foreign listener is gone")?;
    ensure!(foreign.record_id.is_null() && foreign.backends.is_empty(), "the foreign listener is now {foreign:?}");
    Ok(())
}

//! A restart at rest changes nothing at the driver, and writes to no Service or Pod.

use crate::outside::*;
use crate::support::*;

pub fn check(before: &Observation, after: &Observation, calls: &[String]) -> Result<()> {
    ensure!(calls.is_empty(), "a quiet restart made these calls: {calls:?}");
    for (old, new) in before.users_objects().zip(after.users_objects()) {
        ensure!(old == new, "a quiet restart changed {old} to {new}");
    }
    Ok(())
}

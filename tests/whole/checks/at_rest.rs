//! Nothing is left that a timer will change: no move, no cooldown, and no empty balancer that is billed.

use crate::outside::*;
use crate::script::objects::EXISTING;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    for claim in &now.claims {
        ensure!(condition(claim, "Ready")["reason"] != "Moving", "{} is still moving", name(claim));
    }
    for copy in &now.copies {
        let status = &copy["status"];
        ensure!(items(&status["cooling"]).count() == 0, "{} still has a cooling port", name(copy));
        ensure!(status["address"] == EXISTING || items(&status["grants"]).count() > 0, "{} is empty", name(copy));
    }
    Ok(())
}

//! Nothing is left that a timer will change: no move, no cooldown, no retry, and no empty balancer that is billed.

use crate::outside::*;
use crate::script::objects::EXISTING;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    let is_failing = |line: &&str| line.starts_with("berth_pool_operations_failing") && !line.ends_with(" 0");
    if let Some(line) = now.metrics.lines().find(is_failing) {
        anyhow::bail!("a call waits to be tried again: {line}");
    }
    for claim in &now.claims {
        // A pod that terminates keeps its old port to its end.
        let may_stay = now.target_of(claim).is_some_and(is_terminating);
        ensure!(may_stay || condition(claim, "Ready")["reason"] != "Moving", "{} is still moving", name(claim));
    }
    for copy in &now.copies {
        let status = &copy["status"];
        ensure!(items(&status["cooling"]).count() == 0, "{} still has a cooling port", name(copy));
        ensure!(status["address"] == EXISTING || items(&status["grants"]).count() > 0, "{} is empty", name(copy));
    }
    Ok(())
}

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
        check_told(now, claim)?;
    }
    for copy in &now.copies {
        let status = &copy["status"];
        ensure!(items(&status["cooling"]).count() == 0, "{} still has a cooling port", name(copy));
        ensure!(status["address"] == EXISTING || items(&status["grants"]).count() > 0, "{} is empty", name(copy));
    }
    Ok(())
}

/// A write that was refused waits for a timer too.
fn check_told(now: &Observation, claim: &Value) -> Result<()> {
    let is_kept_by_berth = !name(claim).starts_with("written-");
    let target = now.target_of(claim).filter(|it| is_kept_by_berth && is_ready(claim) && !is_terminating(it));
    let Some(target) = target else { return Ok(()) };
    let told = target["metadata"]["annotations"]["berth.dev/endpoints"].as_str().unwrap_or("[]");
    let sockets = |endpoints: &Value| -> Vec<_> {
        items(endpoints).map(|it| Socket::new(&it["address"], &it["externalPort"], &it["protocol"])).collect()
    };
    let is_told = sockets(&serde_json::from_str(told)?) == sockets(&claim["status"]["endpoints"]);
    Ok(ensure!(is_told, "{} is told {told}, unlike its claim", name(target)))
}

//! A pool's driver is asked for a balancer or a listener only once a `Balancer` object has it.

use super::inputs::Sending;
use crate::support::*;

pub fn check(Sending { sent, api_server, .. }: &Sending) -> Result<()> {
    if sent.path != "/createLoadBalancer" {
        return Ok(());
    }
    let request: Value = serde_json::from_slice(sent.body)?;
    // Only a pool's requests have an owner.
    if request["owner"].is_null() {
        return Ok(());
    }
    let id = request["recordID"].as_str().and_then(|id| id.split(['(', ')']).nth(1)).context("it has no id")?;
    let has_it =
        |copy: &Value| items(&copy["status"]["grants"]).chain([&copy["status"]]).any(|it| it["recordID"] == id);
    ensure!(api_server.objects("balancers.berth.dev").iter().any(has_it), "no copy has {id}");
    Ok(())
}

//! A pool's driver is asked for a balancer or a listener only once a `Balancer` object has it.

use super::inputs::Sending;
use crate::support::*;

pub fn check(sending: &Sending) -> Result<()> {
    // Only a pool's requests have an owner.
    let Some((_, id)) = sending.creation().filter(|(request, _)| request["owner"].is_string()) else { return Ok(()) };
    let has_it =
        |copy: &Value| items(&copy["status"]["grants"]).chain([&copy["status"]]).any(|it| it["recordId"] == id);
    ensure!(sending.api_server.objects("balancers.berth.dev").iter().any(has_it), "no copy has {id}");
    Ok(())
}

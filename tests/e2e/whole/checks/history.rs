//! `berth who` names the owner that each port has.

use crate::support::*;
use crate::whole::observation::*;

pub async fn check(now: &Observation, cluster: &Cluster) -> Result<()> {
    for port in now.ports() {
        let owner = match name(port.claim).split_once('-') {
            Some((kind @ ("service" | "pod"), target)) => format!("{kind}/default/{target}"),
            _ => format!("portclaim/default/{}", name(port.claim)),
        };
        let answer: Value =
            serde_json::from_str(&cluster.ask(&["who", &port.socket.to_string(), "-o", "json"]).await?)?;
        let named: Vec<_> = items(&answer["holders"]).map(|holder| &holder["owner"]).collect();
        ensure!(named == [&owner], "{} is held by {owner}, and the history says {named:?}", port.socket);
    }
    Ok(())
}

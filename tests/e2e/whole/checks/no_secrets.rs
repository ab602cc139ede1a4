//! Neither the driver's token nor a pod's environment is in a log, in Berth's output or in what it writes.

use crate::support::pair::Pair;
use crate::support::*;
use crate::whole::moves::{DRIVER_TOKEN, POD_PASSWORD};
use crate::whole::observation::Observation;

pub async fn check(now: &Observation, pair: &Pair) -> Result<()> {
    let cluster = &pair.cluster;
    let backup = cluster.dir.path().join("backup.tar");
    cluster.ask(&["log", "backup", backup.to_str().unwrap()]).await?;
    let log = String::from_utf8_lossy(&std::fs::read(&backup)?).into_owned();
    std::fs::remove_file(backup)?;
    ensure!(log.contains("pool:east"), "the backup cannot be searched");

    let objects = json!([now.pools, now.copies, now.claims, now.services, cluster.list("events").await?]).to_string();
    let output = cluster.berth().process().log() + &pair.standby.process().log();
    for (place, text) in [("the log", log), ("an object", objects), ("Berth's output", output)] {
        for secret in [DRIVER_TOKEN, POD_PASSWORD] {
            ensure!(!text.contains(secret), "{place} has {secret}");
        }
    }
    Ok(())
}

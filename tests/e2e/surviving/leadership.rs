//! The Lease goes to a replica that can write, and that has the newest history.

use std::time::Duration;

use berth_rig::{Faults, HEALTH_PORT, HISTORY_PORT, Machine, Process};
use tokio::time::sleep;

use super::*;
use crate::support::rig::Installation;

struct Replicas {
    objects: Objects,
    driver: TestDriver,
    installation: Installation,
    leader: Process,
    standby: Process,
}

fn spawn(installation: &Installation, machine: &Machine) -> Result<Process> {
    Process::spawn(machine, &[&installation.args[..], &machine.peer_flags()].concat())
}

async fn passes(berth: &Process, path: &str) -> Result<()> {
    wait_for(&format!("{path} on {}", berth.machine.name), async || {
        let (status, why) = berth.machine.get(HEALTH_PORT, path).await?;
        Ok(ensure!(status == 200, "{why}"))
    })
    .await
}

async fn history(berth: &Process) -> Result<String> {
    Ok(berth.machine.get(HISTORY_PORT, "/api/v1/history?last=1000").await?.1)
}

impl Replicas {
    async fn start() -> Result<Self> {
        Self::of(Installation::of(&["pools"])?).await
    }

    async fn of(installation: Installation) -> Result<Self> {
        let leader = spawn(&installation, &installation.machine("a")?)?;
        passes(&leader, "/readyz").await?;
        let standby = spawn(&installation, &installation.machine("b")?)?;
        let (objects, driver) = (Objects::new(installation.api_server.client()), TestDriver::in_memory().await);
        objects.apply([pool("edge", &driver.url, json!({}))]).await?;
        let replicas = Self { objects, driver, installation, leader, standby };
        replicas.join("first").await?;
        passes(&replicas.standby, "/availablez").await?;
        Ok(replicas)
    }

    async fn join(&self, name: &str) -> Result<()> {
        self.objects.apply([service(name, "edge", &["7000"])]).await?;
        self.objects.ready(&format!("service-{name}")).await.map(drop)
    }
}

#[test]
fn a_leader_whose_disk_is_full_or_hangs_makes_way() -> Result<()> {
    simulate(makes_way(|faults| faults.is_disk_full = true))?;
    simulate(makes_way(|faults| faults.is_disk_stuck = true))
}

async fn makes_way(fault: fn(&mut Faults)) -> Result<()> {
    let replicas = Replicas::start().await?;
    replicas.leader.machine.change_faults(fault);
    replicas.join("second").await?;
    passes(&replicas.standby, "/readyz").await?;
    assert!(replicas.driver.listeners().into_keys().eq([7000, 7001]));
    replicas.leader.machine.change_faults(|faults| *faults = Faults::default());
    passes(&replicas.leader, "/availablez").await
}

#[apply(only_on_the_rig)]
async fn a_standby_whose_disk_takes_no_write_keeps_the_lease_from_nobody() -> Result<()> {
    let replicas = Replicas::start().await?;
    let is_settled = async || {
        replicas.objects.check_settled(async || Ok(replicas.leader.machine.get(HEALTH_PORT, "/metrics").await?.1)).await
    };
    wait_for("the leader to settle", is_settled).await?;
    replicas.standby.machine.change_faults(|faults| faults.is_disk_stuck = true);
    replicas.leader.terminate();
    replicas.leader.wait().await.unwrap();
    sleep(Duration::from_secs(5)).await;
    let again = spawn(&replicas.installation, &replicas.leader.machine)?;
    passes(&again, "/readyz").await?;
    replicas.join("second").await
}

#[apply(only_on_the_rig)]
async fn a_standby_that_was_cut_off_leaves_a_planned_restart_to_the_whole_history() -> Result<()> {
    let replicas = Replicas::start().await?;
    replicas.standby.machine.change_faults(|faults| faults.is_cut_from_peers = true);
    replicas.join("second").await?;
    replicas.leader.terminate();
    replicas.leader.wait().await.unwrap();
    sleep(Duration::from_secs(20)).await;
    let again = spawn(&replicas.installation, &replicas.leader.machine)?;
    passes(&again, "/readyz").await?;
    let told = history(&again).await?;
    assert!(told.contains("service/default/second") && !told.contains(r#""recovery""#), "{told}");
    Ok(())
}

#[apply(only_on_the_rig)]
async fn only_a_copy_of_the_log_is_doubted_and_a_takeover_gets_through_throttling() -> Result<()> {
    let replicas = Replicas::start().await?;
    replicas.leader.kill().await;
    let again = spawn(&replicas.installation, &replicas.leader.machine)?;
    passes(&again, "/readyz").await?;
    assert!(!history(&again).await?.contains("backends-doubted"));

    replicas.join("second").await?;
    sleep(Duration::from_secs(2)).await;
    replicas.standby.machine.change_faults(|faults| (faults.throttled_percent, faults.retry_after) = (30, Some(1)));
    again.kill().await;
    replicas.join("third").await?;
    assert!(history(&replicas.standby).await?.contains("backends-doubted"));
    Ok(())
}

#[apply(only_on_the_rig)]
async fn a_standby_whose_disk_is_full_leaves_a_dead_leaders_lease_to_its_restart() -> Result<()> {
    let replicas = Replicas::start().await?;
    replicas.standby.machine.change_faults(|faults| faults.is_disk_full = true);
    replicas.join("second").await?;
    replicas.leader.kill().await;
    // Longer than the Lease.
    sleep(Duration::from_secs(25)).await;
    let again = spawn(&replicas.installation, &replicas.leader.machine)?;
    passes(&again, "/readyz").await?;
    assert!(!history(&again).await?.contains("failover"));
    replicas.standby.machine.change_faults(|faults| *faults = Faults::default());
    passes(&replicas.standby, "/availablez").await
}

#[apply(only_on_the_rig)]
async fn a_tail_is_set_aside_although_the_new_leader_has_pruned_past_it() -> Result<()> {
    let mut installation = Installation::of(&["pools"])?;
    installation.args.retain(|arg| !arg.starts_with("--retain-size"));
    installation.args.push("--retain-size=32KiB".into());
    let replicas = Replicas::of(installation).await?;
    replicas.leader.machine.change_faults(|faults| faults.is_cut_from_peers = true);
    replicas.join("lost").await?;
    replicas.leader.kill().await;
    for index in 0..45 {
        replicas.join(&format!("app{index}")).await?;
        sleep(Duration::from_secs(2)).await;
    }

    replicas.leader.machine.change_faults(|faults| *faults = Faults::default());
    let former = spawn(&replicas.installation, &replicas.leader.machine)?;
    passes(&former, "/availablez").await?;
    assert!(former.machine.log().contains("copying the leader's files"));
    assert!(history(&replicas.standby).await?.contains("set-aside"));
    Ok(())
}

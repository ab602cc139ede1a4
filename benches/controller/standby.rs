//! What a standby costs its leader, and how soon it takes over.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_sandbox::{Controller, Signal, wait_for};

use crate::rig::{Rig, seconds, settled};
use crate::table::{self, Samples};
use crate::{Door, Plan};

const PODS_PER_APP: usize = 10;
/// Blocks with and without a standby take turns, so that a drift of the machine favours neither.
const HAS_STANDBY: [bool; 8] = [false, true, true, false, true, false, false, true];
const PAUSE: Duration = Duration::from_millis(15);

pub async fn run(plan: Plan) -> Result<()> {
    let (mut rounds, mut takeovers) = (Vec::new(), [Samples::default(), Samples::default()]);
    for _ in 0..plan.rounds {
        let rig = Rig::start(false).await?;
        let mut leader = rig.spawn_peer("a")?;
        leader.wait_ready().await?;
        rounds.push(latencies(&rig, &leader, plan.size(100)).await?);
        for ((signal, standby), times) in
            [(Signal::SIGTERM, "b"), (Signal::SIGKILL, "a")].into_iter().zip(&mut takeovers)
        {
            let standby = in_step(&rig, standby).await?;
            times.0.push(take_over(&rig, &leader, signal).await?);
            leader = standby;
        }
    }
    table::percentiles("Pod turns ready, with a standby; against without", &rounds.iter().collect::<Vec<_>>());
    for (signal, times) in ["SIGTERM", "SIGKILL"].into_iter().zip(takeovers) {
        table::alone(&format!("From {signal} until the standby serves a new change"), &times.spread("s"));
    }
    Ok(())
}

async fn in_step(rig: &Rig, name: &str) -> Result<Controller> {
    let (standby, client) = (rig.spawn_peer(name)?, reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?);
    wait_for("the standby to catch up", async || {
        let answer = client.get(format!("{}/availablez", standby.url())).send().await?.text().await?;
        ensure!(answer == "ok", answer);
        Ok(())
    })
    .await?;
    Ok(standby)
}

/// With a standby, and without.
async fn latencies(rig: &Rig, leader: &Controller, per_block: usize) -> Result<[Samples; 2]> {
    let count = per_block * HAS_STANDBY.len();
    rig.apps(Door::Pool, "app", count.div_ceil(PODS_PER_APP)).await?;
    rig.many(count, async |index| rig.pod(&format!("pod-{index}"), &format!("app{}", index / PODS_PER_APP), 0).await)
        .await?;
    let mut times: [Samples; 2] = Default::default();
    for (block, has_standby) in HAS_STANDBY.into_iter().enumerate() {
        let standby = if has_standby { Some(in_step(rig, "b").await?) } else { None };
        settled(leader).await?;
        for index in (block * per_block..).take(per_block) {
            let (name, started) = (format!("pod-{index}"), Instant::now());
            rig.set_ready(&name, index, true).await?;
            let arrived = rig.driver.calls.ensured.of(&name).await?;
            times[usize::from(!has_standby)].0.push(seconds(started, arrived) * 1000.0);
            tokio::time::sleep(PAUSE).await;
        }
        if let Some(standby) = standby {
            standby.process().kill().await?;
        }
    }
    Ok(times)
}

async fn take_over(rig: &Rig, leader: &Controller, signal: Signal) -> Result<f64> {
    let name = signal.as_str().to_lowercase();
    rig.pod(&name, "app0", 0).await?;
    let started = Instant::now();
    leader.process().signal(signal)?;
    leader.process().wait().await;
    rig.set_ready(&name, 5000 + signal as usize, true).await?;
    Ok(seconds(started, rig.driver.calls.ensured.of(&name).await?))
}

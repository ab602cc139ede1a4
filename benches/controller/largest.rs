//! As many pods as Kubernetes' largest clusters have, a tenth of them with a port of their own.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_sandbox::Controller;

use crate::Plan;
use crate::rig::{Rig, seconds, settled};
use crate::scale::{POD_PADDING, peak_megabytes, restarts};
use crate::table::{self, Samples};

/// Each group is one Service's pods, and those beside them that claim for themselves.
const GROUP: usize = 100;
const BEHIND_SERVICE: usize = 90;
const PAUSE: Duration = Duration::from_millis(15);

pub async fn run(plan: Plan) -> Result<()> {
    let (few, many) = (plan.size(1000).div_ceil(GROUP), plan.size(100_000) / GROUP);
    let rig = Rig::start(true).await?;
    rig.pool("edge", "quick", 50).await?;
    let berth = rig.berth("pools").await?;
    grow(&rig, &berth, 0..few).await?;
    let among_few = latencies(&rig, plan).await?;
    let mut groups = few;
    for next in [many / 10, many / 2, many].map(|next| next.max(few)) {
        grow(&rig, &berth, groups..next).await?;
        groups = next;
    }
    let rounds: Vec<_> = latencies(&rig, plan).await?.into_iter().zip(among_few).map(<[Samples; 2]>::from).collect();
    let size = format!("{} pods", many * GROUP);
    let work = format!("One pod's change among {size}; against {}", few * GROUP);
    table::percentiles(&work, &rounds.iter().collect::<Vec<_>>());
    restarts(&rig, berth, plan, &size, many * GROUP).await
}

/// Adds these groups, and gives Berth's peak memory so far.
async fn grow(rig: &Rig, berth: &Controller, groups: Range<usize>) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let (first, count) = (groups.start * GROUP, groups.len() * GROUP);
    rig.driver.calls.ensured.forget();
    rig.many(groups.len(), async |index| rig.service(&format!("s{}", groups.start + index), Some("edge"), 1).await)
        .await?;
    let pod = async |index: usize| {
        let (name, number) = (format!("pod-{}", first + index), first + index);
        match number % GROUP < BEHIND_SERVICE {
            true => rig.pod(&name, &format!("s{}", number / GROUP), POD_PADDING).await?,
            false => rig.claiming_pod(&name, "edge", "7777/UDP", POD_PADDING).await?,
        };
        rig.set_ready(&name, number, true).await
    };
    rig.many(count, pod).await?;
    rig.driver.calls.ensured.of_all(count).await?;
    settled(berth).await?;
    let peak = peak_megabytes(berth.process().pid())?;
    table::alone(&format!("Peak memory while growing to {} pods", first + count), &peak.spread("MB"));
    Ok(())
}

/// For each round, the times until the driver hears of a pod that turns unready, and ready again.
async fn latencies(rig: &Rig, plan: Plan) -> Result<Vec<Samples>> {
    let (mut rounds, calls) = (Vec::new(), &rig.driver.calls);
    for _ in 0..plan.rounds {
        let mut times = Samples::default();
        for (is_ready, arrived) in [(false, &calls.deregistered), (true, &calls.ensured)] {
            arrived.forget();
            for index in 0..plan.size(80) {
                let (name, started) = (format!("pod-{index}"), Instant::now());
                rig.set_ready(&name, index, is_ready).await?;
                times.0.push(seconds(started, arrived.of(&name).await?) * 1000.0);
                tokio::time::sleep(PAUSE).await;
            }
        }
        rounds.push(times);
    }
    Ok(rounds)
}

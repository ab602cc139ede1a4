//! As many pods as Kubernetes' largest clusters have, a tenth of them with a port of their own.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_sandbox::{Controller, Signal};

use crate::Plan;
use crate::questions::ask_history;
use crate::rig::{Rig, seconds, settled};
use crate::scale::{POD_PADDING, restarts};
use crate::table::{self, Samples};
use crate::usage::{cpu_milliseconds, peak_megabytes};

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
    let among_few = changes(&rig, &berth, plan).await?;
    let mut groups = few;
    for next in [many / 10, many / 2, many].map(|next| next.max(few)) {
        grow(&rig, &berth, groups..next).await?;
        groups = next;
    }
    let size = format!("{} pods", many * GROUP);
    changes(&rig, &berth, plan).await?.compare(among_few, &format!("among {size}; against {}", few * GROUP));

    let berth = restarts(&rig, berth, plan, &size, many * GROUP).await?;
    ask_history(&berth, &size).await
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

/// What one pod's change takes, for each round.
#[derive(Default)]
struct Changes {
    latencies: Vec<Samples>,
    /// Until the API server has answered the write, which Berth has no part in.
    writes: Vec<Samples>,
    /// While the EndpointSlice controller is paused, and so leaves Berth the cores.
    undisturbed: Vec<Samples>,
    berth_cpu: Samples,
    manager_cpu: Samples,
}

impl Changes {
    fn compare(self, small: Self, sizes: &str) {
        for (work, large, small) in [
            ("One pod's change", self.latencies, small.latencies),
            ("The API server's answer to it,", self.writes, small.writes),
            ("One pod's change with the EndpointSlice controller paused,", self.undisturbed, small.undisturbed),
        ] {
            let rounds: Vec<_> = large.into_iter().zip(small).map(<[Samples; 2]>::from).collect();
            table::percentiles(&format!("{work} {sizes}"), &rounds.iter().collect::<Vec<_>>());
        }
        table::row("Berth's CPU time for it", &self.berth_cpu, &small.berth_cpu, "ms");
        table::row("The EndpointSlice controller's", &self.manager_cpu, &small.manager_cpu, "ms");
    }
}

async fn changes(rig: &Rig, berth: &Controller, plan: Plan) -> Result<Changes> {
    let (mut changes, manager) = (Changes::default(), rig.plane.controller_manager().context("no controller manager")?);
    let cpu = || anyhow::Ok((cpu_milliseconds(berth.process().pid())?, cpu_milliseconds(manager.pid())?));
    for _ in 0..plan.rounds {
        let (before, [times, writes], after) = (cpu()?, latencies(rig, plan).await?, cpu()?);
        changes.berth_cpu.0.push((after.0 - before.0) / times.0.len() as f64);
        changes.manager_cpu.0.push((after.1 - before.1) / times.0.len() as f64);
        changes.latencies.push(times);
        changes.writes.push(writes);
    }
    manager.signal(Signal::SIGSTOP)?;
    for _ in 0..plan.rounds {
        let [times, _] = latencies(rig, plan).await?;
        changes.undisturbed.push(times);
    }
    manager.signal(Signal::SIGCONT).map(|()| changes)
}

/// The times until the driver hears of a pod that turns unready, and ready again, and until the API server answers.
async fn latencies(rig: &Rig, plan: Plan) -> Result<[Samples; 2]> {
    let (mut times, mut writes, calls) = (Samples::default(), Samples::default(), &rig.driver.calls);
    for (is_ready, arrived) in [(false, &calls.deregistered), (true, &calls.ensured)] {
        arrived.forget();
        for index in 0..plan.size(80) {
            let (name, started) = (format!("pod-{index}"), Instant::now());
            rig.set_ready(&name, index, is_ready).await?;
            writes.0.push(started.elapsed().as_secs_f64() * 1000.0);
            times.0.push(seconds(started, arrived.of(&name).await?) * 1000.0);
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok([times, writes])
}

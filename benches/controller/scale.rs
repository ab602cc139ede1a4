//! A large cluster: the time to restart, peak memory, and the CPU time that a change takes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_sandbox::Controller;
use serde::Deserialize;
use serde_json::Value;

use crate::Plan;
use crate::rig::{Rig, seconds, settled};
use crate::table::{self, Samples};
use crate::usage::{cpu_milliseconds, peak_megabytes};

const PODS_PER_SERVICE: usize = 5;
pub const POD_PADDING: usize = 5200;

/// Reads every page, and returns the bytes.
pub async fn list(rig: &Rig, plural: &str) -> Result<usize> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
    }
    let (mut next, mut bytes) = (String::new(), 0);
    loop {
        let page = rig.send("GET", &format!("/api/v1/{plural}?limit=500&continue={next}"), Value::Null).await?;
        bytes += page.len();
        let Some(token) = serde_json::from_str::<Page>(&page)?.metadata["continue"].as_str().map(str::to_owned) else {
            return Ok(bytes);
        };
        next = token;
    }
}

async fn grow(rig: &Rig, berth: &Controller, from: usize, to: usize) -> Result<()> {
    let pods = async |index: usize| {
        rig.service(&format!("s{}", from + index), Some("edge"), 1).await?;
        for pod in (from + index) * PODS_PER_SERVICE..(from + index + 1) * PODS_PER_SERVICE {
            rig.pod(&format!("pod-{pod}"), &format!("s{}", from + index), POD_PADDING).await?;
            rig.set_ready(&format!("pod-{pod}"), pod, true).await?;
        }
        Ok(String::new())
    };
    rig.driver.calls.ensured.forget();
    rig.many(to - from, pods).await?;
    rig.driver.calls.ensured.of_all((to - from) * PODS_PER_SERVICE).await?;
    settled(berth).await.map(drop)
}

async fn cpu_per_change(rig: &Rig, berth: &Controller, plan: Plan) -> Result<Samples> {
    let (mut samples, calls, pods) = (Samples::default(), &rig.driver.calls, plan.size(100));
    for _ in 0..plan.rounds {
        let before = cpu_milliseconds(berth.process().pid())?;
        for (is_ready, arrived) in [(false, &calls.deregistered), (true, &calls.ensured)] {
            arrived.forget();
            for pod in 0..pods {
                rig.set_ready(&format!("pod-{pod}"), pod, is_ready).await?;
                arrived.of(&format!("pod-{pod}")).await?;
            }
        }
        settled(berth).await?;
        samples.0.push((cpu_milliseconds(berth.process().pid())? - before) / (2 * pods) as f64);
    }
    Ok(samples)
}

pub async fn run(plan: Plan) -> Result<()> {
    let (rig, services) = (Rig::start(true).await?, plan.size(2000));
    let size = format!("{} pods and {services} Services", services * PODS_PER_SERVICE);
    rig.pool("edge", "quick", 50).await?;
    let berth = rig.berth("pools").await?;
    grow(&rig, &berth, 0, services / 10).await?;
    let small = cpu_per_change(&rig, &berth, plan).await?;
    grow(&rig, &berth, services / 10, services).await?;
    table::row(
        &format!("CPU time per change with {size}; against a tenth of them"),
        &cpu_per_change(&rig, &berth, plan).await?,
        &small,
        "ms",
    );

    restarts(&rig, berth, plan, &size, services * PODS_PER_SERVICE).await.map(drop)
}

/// Restarts Berth beside a bare list, and gives its peak memory. The pods are named `pod-N`.
pub async fn restarts(rig: &Rig, mut berth: Controller, plan: Plan, size: &str, pods: usize) -> Result<Controller> {
    let ([mut listed, mut served], mut peak): ([Samples; 2], _) =
        (Default::default(), peak_megabytes(berth.process().pid())?);
    let mut pod_bytes = 0;
    for round in 0..plan.rounds {
        berth.process().kill().await?;
        let started = Instant::now();
        pod_bytes = list(rig, "pods").await? / pods;
        list(rig, "services").await?;
        listed.0.push(started.elapsed().as_secs_f64());

        let (name, calls) = (format!("pod-{round}"), &rig.driver.calls);
        rig.set_ready(&name, round, false).await?;
        calls.deregistered.forget();
        calls.mutations.forget();
        let started = Instant::now();
        berth = rig.spawn_berth("pools")?;
        served.0.push(seconds(started, calls.deregistered.of(&name).await?));
        settled(&berth).await?;
        ensure!(calls.mutations.forget() == 1, "the restart changed more than the one backend");
        peak.0.extend(peak_megabytes(berth.process().pid())?.0);
    }
    table::row(&format!("Restart with {size}, until a change is served; against a paged list"), &served, &listed, "s");
    let manager = peak_megabytes(rig.plane.controller_manager().context("no controller manager")?.pid())?;
    let peak = Samples(vec![peak.quantile(1.0)]);
    table::row(
        &format!("Peak memory with those, a pod being {pod_bytes} bytes; against the EndpointSlice controller"),
        &peak,
        &manager,
        "MB",
    );
    Ok(berth)
}

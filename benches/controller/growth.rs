//! The CPU time of a job, beside that of a job a tenth its size.

use anyhow::Result;
use serde_json::json;

use crate::Plan;
use crate::rig::{Rig, settled};
use crate::table::{self, Samples};
use crate::usage::cpu_milliseconds;

#[derive(Clone, Copy)]
enum Job {
    Run,
    PerPod,
    Waiting,
}

pub async fn run(plan: Plan) -> Result<()> {
    let jobs = [
        (Job::Run, "ports in one pod's run", 1000),
        (Job::PerPod, "pods' own claims, on balancers of 1,000 listeners", 1000),
        (Job::Waiting, "claims that wait in a full pool", 2000),
    ];
    let mut times: [[Samples; 2]; 3] = Default::default();
    for _ in 0..plan.rounds {
        let rig = Rig::start(false).await?;
        let berth = rig.berth("pools").await?;
        for (index, ((job, _, size), times)) in jobs.iter().zip(&mut times).enumerate() {
            for (size, times) in [size / 10, *size].map(|size| plan.size(size)).into_iter().zip(times) {
                let pool = format!("job{index}-{size}");
                let max = if matches!(job, Job::Waiting) { 1 } else { 1000 };
                let driver = json!({"webhook": {"url": format!("{}/quick", rig.driver.url)}});
                rig.pool_with(&pool, json!({"driver": driver, "maxListeners": max, "create": {"max": max}})).await?;
                settled(&berth).await?;
                let before = cpu_milliseconds(berth.process().pid())?;
                perform(&rig, *job, &pool, size).await?;
                settled(&berth).await?;
                times.0.push(cpu_milliseconds(berth.process().pid())? - before);
            }
        }
    }
    for ((_, work, size), [small, large]) in jobs.iter().zip(&times) {
        table::row(&format!("CPU time of {} {work}; against a tenth", plan.size(*size)), large, small, "ms");
    }
    Ok(())
}

async fn perform(rig: &Rig, job: Job, pool: &str, size: usize) -> Result<()> {
    let calls = &rig.driver.calls.mutations;
    let pod = async |index: usize, ports: &str| {
        rig.claiming_pod(&format!("{pool}-{index}"), pool, ports, 0).await?;
        rig.set_ready(&format!("{pool}-{index}"), index, true).await
    };
    calls.forget();
    match job {
        Job::Run => drop(pod(0, &format!("10000-{}/UDP", 10_000 + size - 1)).await?),
        Job::PerPod => rig.many(size, async |index| pod(index, "7777/UDP").await).await?,
        Job::Waiting => {
            return rig.many(size, async |index| rig.service(&format!("{pool}-{index}"), Some(pool), 1).await).await;
        }
    }
    // Each port has a listener and a backend.
    calls.of_all(2 * size).await.map(drop)
}

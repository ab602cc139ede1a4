//! The CPU time for filling one balancer of the `service` driver with backends, beside a tenth as many.

use anyhow::Result;

use crate::rig::{Rig, registered};
use crate::table::{self, Samples};
use crate::usage::cpu_at_rest;
use crate::{Door, Plan};

const PORTS_PER_SERVICE: u16 = 50;

pub async fn run(plan: Plan) -> Result<()> {
    // Each is a number of Services, and of pods behind all of them.
    for (more, shapes) in [("pods", [(1, 100), (1, 1000)]), ("ports", [(2, 50), (20, 50)])] {
        let mut times: [Samples; 2] = Default::default();
        for _ in 0..plan.rounds {
            for ((services, pods), times) in shapes.into_iter().zip(&mut times) {
                times.0.push(fill(services.min(plan.size(services)), plan.size(pods)).await?);
            }
        }
        let work = format!("CPU time for 50,000 backends on one balancer, with ten times the {more}; against 5,000");
        table::row(&work, &times[1], &times[0], "ms");
    }
    Ok(())
}

async fn fill(services: usize, pods: usize) -> Result<f64> {
    let rig = Rig::start(false).await?;
    rig.ready_pods("app", 0..pods).await?;
    rig.large_pool("edge", Door::ServicePool).await?;
    let berth = rig.berth("pools").await?;
    let before = cpu_at_rest(&berth).await?;
    rig.many(services, async |index| {
        rig.service_for(&format!("s{index}"), "app", Some("edge"), PORTS_PER_SERVICE).await
    })
    .await?;
    registered(&berth, services * usize::from(PORTS_PER_SERVICE) * pods).await?;
    Ok(cpu_at_rest(&berth).await? - before)
}

//! Many pods turn ready at once, beside the same status writes with no controller running.

use std::time::Instant;

use anyhow::Result;

use crate::rig::{Rig, seconds, settled};
use crate::table::{self, Samples};
use crate::{Door, Plan};

pub async fn run(plan: Plan) -> Result<()> {
    let (count, balancers) = (plan.size(5000), plan.size(100));
    for door in [Door::Pool, Door::BackendGroup] {
        let [mut baseline, mut registered, mut written]: [Samples; 3] = Default::default();
        for _ in 0..plan.rounds {
            let rig = Rig::start(false).await?;
            let set_all = async |is_ready| {
                rig.many(count, async |index| rig.set_ready(&format!("pod-{index}"), index, is_ready).await).await
            };
            rig.apps(door, "app", balancers).await?;
            rig.many(count, async |index| {
                rig.pod(&format!("pod-{index}"), &format!("app{}", index % balancers), 0).await
            })
            .await?;
            let started = Instant::now();
            set_all(false).await?;
            baseline.0.push(started.elapsed().as_secs_f64());

            let berth = rig.berth("pools,lbcf").await?;
            let started = Instant::now();
            set_all(true).await?;
            registered.0.push(seconds(started, rig.driver.calls.ensured.of_all(count).await?));
            written.0.push(seconds(started, settled(&berth).await?));
        }
        table::row(
            &format!("{count} pods turn ready on {balancers} balancers, by {door:?}"),
            &registered,
            &baseline,
            "s",
        );
        table::row("The same, until every status, record and Event is written", &written, &baseline, "s");
    }
    Ok(())
}

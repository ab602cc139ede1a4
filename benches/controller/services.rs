//! Many Services join a pool at once, beside creating them with no controller running.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::Plan;
use crate::rig::{Rig, SERVICES, seconds, settled};
use crate::table::{self, Samples};

fn if_shown(service: &Value) -> Vec<String> {
    let meta = &service["metadata"];
    meta["annotations"]["berth.dev/endpoints"].is_string().then(|| meta["name"].to_string()).into_iter().collect()
}

pub async fn run(plan: Plan) -> Result<()> {
    join(plan, plan.size(500), &["InPlace"]).await?;
    join(plan, plan.size(2000), &["Direct", "InPlace"]).await
}

async fn join(plan: Plan, count: usize, modes: &[&str]) -> Result<()> {
    let create =
        async |rig: &Rig| rig.many(count, async |index| rig.service(&format!("s{index}"), Some("edge"), 1).await).await;
    let mut baseline = Samples::default();
    for _ in 0..plan.rounds {
        let rig = Rig::start(false).await?;
        let (_watch, started) = (rig.watch(SERVICES, if_shown).await?, Instant::now());
        create(&rig).await?;
        baseline.0.push(started.elapsed().as_secs_f64());
    }
    for &mode in modes {
        let ([mut shown, mut written, mut writes], mut at_rest): ([Samples; 3], _) = (Default::default(), 0.0);
        for round in 0..plan.rounds {
            let rig = Rig::start(false).await?;
            match mode {
                "Direct" => rig.pool("edge", "quick", 50).await?,
                _ => rig.pool_with("edge", json!({"driver": {"fake": {}}, "mode": mode})).await?,
            };
            let (berth, (sightings, _watch)) = (rig.berth("pools").await?, rig.watch(SERVICES, if_shown).await?);
            let (before, started) = (rig.writes().await?, Instant::now());
            create(&rig).await?;
            shown.0.push(seconds(started, sightings.of_all(count).await?));
            written.0.push(seconds(started, settled(&berth).await?));
            let after = rig.writes().await?;
            writes.0.push((after - before) / count as f64 - 1.0);
            if round == 0 {
                tokio::time::sleep(Duration::from_millis(plan.size(10_000) as u64)).await;
                at_rest = rig.writes().await? - after;
            }
        }
        table::row(&format!("{count} Services join a pool, {mode}"), &shown, &baseline, "s");
        table::row("The same, until every PortClaim is written", &written, &baseline, "s");
        table::alone(
            "API writes for that",
            &format!("{}; {at_rest} at rest, the Lease aside", writes.spread("a Service")),
        );
    }
    Ok(())
}

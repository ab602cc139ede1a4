//! A claim on four pools that have no number in common, beside a claim on one of them.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Plan;
use crate::rig::{Rig, SERVICES, settled};
use crate::table::{self, Samples};
use crate::usage::cpu_at_rest;

const POOLS: [&str; 4] = ["a", "b", "c", "d"];
const FIRST: usize = 10_000;
/// Each balancer has one half of the numbers free. In the last pool that is the other half.
const HALF: usize = 20;

pub async fn run(plan: Plan) -> Result<()> {
    let (rig, balancers) = (Rig::start(false).await?, plan.size(25));
    let berth = rig.berth("pools").await?;
    for pool in POOLS {
        let driver = json!({"webhook": {"url": format!("{}/quick", rig.driver.url)}});
        let ports = json!({"from": FIRST, "to": FIRST + 2 * HALF - 1});
        rig.pool_with(pool, json!({"driver": driver, "ports": ports, "create": {"max": balancers}})).await?;
        let first = if pool == POOLS[3] { FIRST + HALF } else { FIRST };
        rig.many(balancers, async |index| create(&rig, &format!("{pool}{index}"), pool, first..first + HALF).await)
            .await?;
    }
    settled(&berth).await?;

    let (reasons, _watch) = rig.watch("/apis/berth.dev/v1alpha1/namespaces/default/portclaims", reason).await?;
    let [mut joint, mut single]: [Samples; 2] = Default::default();
    for round in 0..plan.rounds {
        for (pools, reason, times) in [("a", "Serving", &mut single), ("a,b,c,d", "NoCommonPort", &mut joint)] {
            let (name, before) = (format!("{}{round}", reason.to_lowercase()), cpu_at_rest(&berth).await?);
            create(&rig, &name, pools, 80..81).await?;
            reasons.of(&format!("{name} {reason}")).await?;
            times.0.push(cpu_at_rest(&berth).await? - before);
            rig.send("DELETE", &format!("{SERVICES}/{name}"), Value::Null).await?;
        }
    }
    let work =
        format!("CPU time of a claim on four pools of {balancers} balancers with no common number; against one pool");
    table::row(&work, &joint, &single, "ms");
    Ok(())
}

/// A Service with several ports asks for their very numbers, so that each takes a balancer of its own.
async fn create(rig: &Rig, name: &str, pools: &str, ports: std::ops::Range<usize>) -> Result<String> {
    let annotations = json!({"berth.dev/pool": pools, "berth.dev/exact-ports": (ports.len() > 1).to_string()});
    let ports: Vec<_> = ports.map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let spec = json!({"selector": {"app": name}, "ports": ports});
    rig.send("POST", SERVICES, json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})).await
}

fn reason(claim: &Value) -> Vec<String> {
    let text = |pointer| claim.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    vec![format!("{} {}", text("/spec/target/name"), text("/status/conditions/0/reason"))]
}

//! `berth plan` on many Services, beside listing them.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Plan;
use crate::rig::{BERTH, Rig, SERVICES};
use crate::scale::list;
use crate::table::{self, Samples};

const TRIALS: usize = 5;

/// A third each: web servers, databases, and servers on numbers of their own. One in fifty has source ranges.
fn service(index: usize) -> Value {
    let numbers = [vec![80, 443], vec![5432], vec![10_000 + index]];
    let ports = numbers[index % 3].iter().map(|port| json!({"name": format!("p{port}"), "port": port}));
    let ranges = index.is_multiple_of(50).then_some(["198.51.100.0/24"]);
    let spec = json!({
        "type": "LoadBalancer", "selector": {"app": format!("s{index}")}, "ports": ports.collect::<Value>(),
        "loadBalancerSourceRanges": ranges,
    });
    json!({"metadata": {"name": format!("s{index}")}, "spec": spec})
}

pub async fn run(plan: Plan) -> Result<()> {
    let (count, rig) = (plan.size(5000), Rig::start(false).await?);
    rig.many(count, async |index| rig.send("POST", SERVICES, service(index)).await).await?;
    rig.pod("speaker", "metallb", 0).await?;
    let mut command = tokio::process::Command::new(BERTH);
    command.args(["plan", "--kubeconfig"]).arg(rig.plane.kubeconfig());

    let [mut planned, mut by_kubectl, mut bare]: [Samples; 3] = Default::default();
    for _ in 0..plan.rounds * TRIALS {
        let started = Instant::now();
        let output = command.output().await?;
        planned.0.push(started.elapsed().as_secs_f64());
        ensure!(String::from_utf8(output.stdout)?.contains(&format!("{count} load balancers")), "the plan failed");
        let started = Instant::now();
        rig.plane.kubectl(&["get", "services", "--all-namespaces"], "").await?;
        by_kubectl.0.push(started.elapsed().as_secs_f64());
        let started = Instant::now();
        list(&rig, "services").await?;
        bare.0.push(started.elapsed().as_secs_f64());
    }
    table::row(&format!("berth plan of {count} Services; against kubectl get"), &planned, &by_kubectl, "s");
    table::row("The same, against a bare paged list", &planned, &bare, "s");
    Ok(())
}

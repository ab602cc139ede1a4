//! What one route's change costs among many routes, beside the same among a tenth as many.

use anyhow::Result;
use berth_sandbox::Controller;
use serde_json::{Value, json};

use crate::Plan;
use crate::gateway::{class, gateway, listener, route, usual_crds};
use crate::manifests::With;
use crate::rig::{Rig, settled};
use crate::table::{self, Samples};
use crate::usage::cpu_milliseconds;

pub const API: &str = "/apis/gateway.networking.k8s.io/v1";
/// Each has a route of its own.
const LISTENERS_PER_GATEWAY: usize = 10;
const SERVICES: [&str; 2] = ["blue", "green"];

pub async fn run(plan: Plan) -> Result<()> {
    let rig = Rig::start(false).await?;
    rig.plane.apply_crds(&usual_crds()?).await?;
    let berth = rig.berth("pools,gateway").await?;
    rig.pool("edge", "quick", 50).await?;
    rig.send("POST", &format!("{API}/gatewayclasses"), class("berth", "edge")).await?;
    for (index, name) in SERVICES.into_iter().enumerate() {
        rig.service(name, None, 1).await?;
        rig.pod(name, name, 0).await?;
        rig.set_ready(name, index, true).await?;
    }
    let (few, many) = (plan.size(100) / 10, plan.size(1000) / 10);
    let (few, many) = (few.max(1), many.max(2));
    add_gateways(&rig, 0..few).await?;
    let among_few = cpu_per_change(&rig, &berth, plan).await?;
    add_gateways(&rig, few..many).await?;
    let among_many = cpu_per_change(&rig, &berth, plan).await?;
    let work = format!("CPU time of one route's change among {}; against a tenth", many * LISTENERS_PER_GATEWAY);
    table::row(&work, &among_many, &among_few, "ms");
    Ok(())
}

async fn add_gateways(rig: &Rig, numbers: std::ops::Range<usize>) -> Result<()> {
    let create = async |plural: &str, object: Value| {
        rig.send("POST", &format!("{API}/namespaces/default/{plural}"), object).await
    };
    rig.many(numbers.len(), async |index| {
        let number = numbers.start + index;
        let (name, ports) =
            (format!("g{number}"), (10_000 + number * LISTENERS_PER_GATEWAY..).take(LISTENERS_PER_GATEWAY));
        for port in ports.clone() {
            let parents = json!([{"name": name, "port": port}]);
            create("tcproutes", route("TCPRoute", &format!("r{port}"), parents, json!([])).with(rules(SERVICES[0])))
                .await?;
        }
        create("gateways", gateway(&name, ports.map(|port| listener(&port.to_string())))).await
    })
    .await
}

fn rules(service: &str) -> Value {
    json!({"spec": {"rules": [{"backendRefs": [{"name": service, "port": 8000}]}]}})
}

/// A change points a route at the other Service, and lasts until the driver has heard of both pods.
async fn cpu_per_change(rig: &Rig, berth: &Controller, plan: Plan) -> Result<Samples> {
    let (mut samples, changes, left) = (Samples::default(), plan.size(100), &rig.driver.calls.deregistered);
    for _ in 0..plan.rounds {
        settled(berth).await?;
        let before = cpu_milliseconds(berth.process().pid())?;
        for change in 0..changes {
            let (port, to) = (10_000 + change / 2 % LISTENERS_PER_GATEWAY, (change + 1) % 2);
            left.forget();
            rig.send("PATCH", &format!("{API}/namespaces/default/tcproutes/r{port}"), rules(SERVICES[to])).await?;
            left.of(SERVICES[1 - to]).await?;
        }
        settled(berth).await?;
        samples.0.push((cpu_milliseconds(berth.process().pid())? - before) / changes as f64);
    }
    Ok(samples)
}

//! What one pod's change costs, beside the same with a tenth as much around it.

use std::ops::Range;

use anyhow::Result;
use berth_sandbox::{Controller, NAMESPACE};
use serde_json::Value;

use crate::gateway::{class, gateway, listener, tcp_route, usual_crds};
use crate::rig::{Rig, Sightings, settled};
use crate::routes::API;
use crate::table::{self, Samples};
use crate::usage::{cpu_at_rest, log_bytes};
use crate::{Door, Plan};

/// The pod that changes is the first of this app.
const APP: &str = "app";
const FEWEST_PODS: usize = 3;
const WIDE: u16 = 50;

/// What there is ten times as much of.
#[derive(Clone, Copy, PartialEq)]
enum Surroundings {
    Ports,
    Pods,
    Gateways,
}

pub async fn run(plan: Plan) -> Result<()> {
    for door in [Door::Pool, Door::ServicePool] {
        for (surroundings, words, size) in [
            (Surroundings::Ports, "ports on its balancer", 990),
            (Surroundings::Pods, "pods behind its Service", 2000),
            (Surroundings::Gateways, "Gateways", 500),
        ] {
            let sizes = [size / 10, size].map(|size| plan.size(size).max(FEWEST_PODS));
            let [small, large] = cpu_times(plan, door, surroundings, sizes).await?;
            let work = format!("CPU time of one pod's change among {} {words}, by {door:?}; against a tenth", sizes[1]);
            table::row(&work, &large, &small, "ms");
        }
        let [narrow, wide] = [log_growth(plan, door, 1).await?, log_growth(plan, door, WIDE).await?];
        table::row(
            &format!("Log bytes of one pod's change behind {WIDE} ports, by {door:?}; against one"),
            &wide,
            &narrow,
            "B",
        );
    }
    Ok(())
}

async fn cpu_times(
    plan: Plan,
    door: Door,
    surroundings: Surroundings,
    [few, many]: [usize; 2],
) -> Result<[Samples; 2]> {
    let rig = Rig::start(false).await?;
    let has_gateways = surroundings == Surroundings::Gateways;
    if has_gateways {
        rig.plane.apply_crds(&usual_crds()?).await?;
        rig.send("POST", &format!("{API}/gatewayclasses"), class("berth", "edge")).await?;
    }
    let berth = rig.berth(if has_gateways { "pools,gateway" } else { "pools" }).await?;
    rig.large_pool("edge", door).await?;
    rig.ready_pods(APP, 0..FEWEST_PODS).await?;
    publish(&rig, surroundings, APP, 0).await?;

    let mut times: [Samples; 2] = Default::default();
    for (numbers, times) in [FEWEST_PODS..few, few..many].into_iter().zip(&mut times) {
        surround(&rig, surroundings, numbers).await?;
        settled(&berth).await?;
        for _ in 0..plan.rounds {
            let before = cpu_at_rest(&berth).await?;
            let changes = flap(&rig, door, plan.size(60), 1).await?;
            times.0.push((cpu_at_rest(&berth).await? - before) / changes);
        }
    }
    Ok(times)
}

async fn surround(rig: &Rig, surroundings: Surroundings, numbers: Range<usize>) -> Result<()> {
    if surroundings == Surroundings::Pods {
        return rig.ready_pods(APP, numbers).await;
    }
    rig.many(numbers.len(), async |index| {
        let (name, number) = (format!("other{}", numbers.start + index), numbers.start + index);
        rig.ready_pods(&name, number..number + 1).await?;
        publish(rig, surroundings, &name, number).await
    })
    .await
}

/// Gives an app a Service with one public port.
async fn publish(rig: &Rig, surroundings: Surroundings, app: &str, number: usize) -> Result<String> {
    if surroundings != Surroundings::Gateways {
        return rig.service(app, Some("edge"), 1).await;
    }
    rig.service(app, None, 1).await?;
    rig.send("POST", &format!("{API}/namespaces/default/tcproutes"), tcp_route(app, app, app)).await?;
    let listeners = [listener(&(10_000 + number).to_string())];
    rig.send("POST", &format!("{API}/namespaces/default/gateways"), gateway(app, listeners)).await
}

async fn log_growth(plan: Plan, door: Door, ports: u16) -> Result<Samples> {
    let rig = Rig::start(false).await?;
    let berth = rig.berth("pools").await?;
    rig.large_pool("edge", door).await?;
    rig.ready_pods(APP, 0..FEWEST_PODS).await?;
    rig.service(APP, Some("edge"), ports).await?;
    let mut bytes = Samples::default();
    for _ in 0..plan.rounds {
        let before = bytes_at_rest(&berth).await?;
        let changes = flap(&rig, door, plan.size(10), ports.into()).await?;
        bytes.0.push((bytes_at_rest(&berth).await? - before) / changes);
    }
    Ok(bytes)
}

async fn bytes_at_rest(berth: &Controller) -> Result<f64> {
    settled(berth).await?;
    log_bytes(berth).await
}

/// Turns the first pod unready and ready again, and waits each time until all its `ports` have followed. Returns how
/// many changes that made.
async fn flap(rig: &Rig, door: Door, times: usize, ports: usize) -> Result<f64> {
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices");
    let (slices, _watch) = rig.watch_changes(&path, version).await?;
    for is_ready in [false, true].repeat(times) {
        let followed: &Sightings = match (door, is_ready) {
            (Door::ServicePool, _) => &slices,
            (_, true) => &rig.driver.calls.registrations,
            (_, false) => &rig.driver.calls.removals,
        };
        followed.forget();
        rig.set_ready(&format!("{APP}-0"), 0, is_ready).await?;
        followed.of_all(ports).await?;
    }
    Ok(2.0 * times as f64)
}

fn version(object: &Value) -> Vec<String> {
    vec![object["metadata"]["resourceVersion"].to_string()]
}

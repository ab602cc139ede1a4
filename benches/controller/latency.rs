//! From one pod's change to the driver, beside the EndpointSlice controller on the same change.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::rig::{PODS, Rig, Sightings, pod_ip, seconds, settled};
use crate::table::{self, Samples};
use crate::{Door, Plan};

const PODS_PER_APP: usize = 10;
/// Changes come one at a time, so that each is timed on a control plane at rest.
const PAUSE: Duration = Duration::from_millis(15);

fn state(name: &Value, is_terminating: bool, is_ready: bool) -> Option<String> {
    let state = if is_terminating { "terminating" } else { is_ready.then_some("ready")? };
    Some(format!("{} {state}", name.as_str()?))
}

fn of_pod(pod: &Value) -> Vec<String> {
    let (meta, is_ready) = (&pod["metadata"], pod["status"]["conditions"][0]["status"] == "True");
    state(&meta["name"], meta["deletionTimestamp"].is_string(), is_ready).into_iter().collect()
}

fn of_slice(slice: &Value) -> Vec<String> {
    let endpoint = |found: &Value| {
        state(
            &found["targetRef"]["name"],
            found["conditions"]["terminating"] == true,
            found["conditions"]["ready"] == true,
        )
    };
    slice["endpoints"].as_array().into_iter().flatten().filter_map(endpoint).collect()
}

fn of_own_slice(slice: &Value) -> Vec<String> {
    let endpoints = slice["endpoints"].as_array().into_iter().flatten();
    let state = |found: &Value| {
        state(&found["addresses"][0], found["conditions"]["terminating"] == true, found["conditions"]["ready"] == true)
    };
    endpoints.filter_map(state).collect()
}

/// What the benchmark's watches have seen.
struct Watched<'a> {
    slices: &'a Sightings,
    pods: &'a Sightings,
    /// The `service` driver's.
    own_slices: &'a Sightings,
}

/// The driver's, the EndpointSlice's and the bare watcher's times, for turning ready and for terminating.
async fn measure(
    rig: &Rig,
    door: Door,
    prefix: &str,
    count: usize,
    watched: &Watched<'_>,
) -> Result<[[Samples; 3]; 2]> {
    let mut times: [[Samples; 3]; 2] = Default::default();
    let calls = &rig.driver.calls;
    for (times, (change, called)) in
        times.iter_mut().zip([("ready", &calls.ensured), ("terminating", &calls.deregistered)])
    {
        for index in 0..count {
            let (name, started) = (format!("{prefix}-{index}"), Instant::now());
            match change {
                "ready" => rig.set_ready(&name, index, true).await?,
                _ => rig.send("DELETE", &format!("{PODS}/{name}"), Value::Null).await?,
            };
            let arrived = match door {
                Door::Pool | Door::BackendGroup => called.of(&name).await?,
                Door::PlainPool => called.of(&format!("{}:8000", pod_ip(index))).await?,
                Door::ServicePool => watched.own_slices.of(&format!("{} {change}", pod_ip(index))).await?,
            };
            let key = format!("{name} {change}");
            let moments = [arrived, watched.slices.of(&key).await?, watched.pods.of(&key).await?];
            times.iter_mut().zip(moments).for_each(|(samples, at)| samples.0.push(seconds(started, at) * 1000.0));
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(times)
}

pub async fn run(plan: Plan) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..plan.rounds {
        rounds.push(round(plan).await?);
    }
    for (row, (work, _)) in rounds.iter().take(1).flatten().enumerate() {
        table::percentiles(work, &rounds.iter().map(|rows| &rows[row].1).collect::<Vec<_>>());
    }
    Ok(())
}

/// Each row's name, with its times and its baseline's.
async fn round(plan: Plan) -> Result<Vec<(String, [Samples; 2])>> {
    let (rig, count) = (Rig::start(true).await?, plan.size(300));
    let slices_in = |namespace| format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
    let (slices, _slices) = rig.watch(&slices_in("default"), of_slice).await?;
    let (own_slices, _own_slices) = rig.watch(&slices_in(berth_sandbox::NAMESPACE), of_own_slice).await?;
    let (pods, _pods) = rig.watch(PODS, of_pod).await?;
    let berth = rig.berth("pools,lbcf").await?;
    let (mut rows, mut idle) = (Vec::new(), Samples::default());
    let watched = Watched { slices: &slices, pods: &pods, own_slices: &own_slices };
    for (prefix, door) in [
        ("group", Door::BackendGroup),
        ("plain", Door::PlainPool),
        ("own", Door::ServicePool),
        ("pool", Door::Pool),
        ("beside", Door::Pool),
    ] {
        rig.apps(door, prefix, count.div_ceil(PODS_PER_APP)).await?;
        if door == Door::PlainPool {
            rig.driver.calls.described.of("plain").await?;
        }
        rig.many(count, async |index| {
            rig.pod(&format!("{prefix}-{index}"), &format!("{prefix}{}", index / PODS_PER_APP), 0).await
        })
        .await?;
        // A Service's last pod would stay registered while it terminates.
        rig.many(count.div_ceil(PODS_PER_APP), async |app| {
            let name = format!("{prefix}-stays-{app}");
            rig.pod(&name, &format!("{prefix}{app}"), 0).await?;
            rig.set_ready(&name, count + app, true).await
        })
        .await?;
        if prefix == "beside" {
            rig.pool("hung", "hung", 50).await?;
            rig.service("hung", Some("hung"), 50).await?;
            rig.many(plan.size(100), async |index| rig.pod(&format!("hung-{index}"), "hung", 0).await).await?;
            rig.many(plan.size(100), async |index| rig.set_ready(&format!("hung-{index}"), index, true).await).await?;
        }
        settled(&berth).await?;
        let times = measure(&rig, door, prefix, count, &watched).await?;
        let ready = times[0][0].clone();
        if prefix == "beside" {
            let waiting = plan.size(100) * 50;
            let work = format!("Pod turns ready, beside a hung driver with {waiting} waiting; against idle");
            rows.push((work, [ready, idle]));
            break;
        }
        for (change, [driver, slice, watcher]) in ["turns ready", "terminates"].into_iter().zip(times) {
            rows.push((format!("Pod {change}, by {door:?}; against the EndpointSlice"), [driver, slice.clone()]));
            rows.extend((door == Door::Pool).then(|| ("The same change at a bare watcher".into(), [watcher, slice])));
        }
        idle = ready;
    }
    Ok(rows)
}

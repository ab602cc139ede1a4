//! Registering and removing targets, up to 500 in one write.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::batch::{Batched, Failures, Item, values};
use super::job::{Applied, Job};
use super::listing::{Listener, Slot, Target};
use super::{Backend, Clb, Lookup};
use crate::drivers::cloud_common::Result;

const MAX_TARGETS: usize = 500;
const MAX_WEIGHT_CHANGES: usize = 100;

pub struct NewTarget {
    pub backend: Backend,
    pub weight: u8,
    pub lookup: Lookup,
}

pub(super) struct OldTarget(pub Backend);

fn registered<'a>(slot: Slot<'a>, backend: &Backend) -> Option<&'a Target> {
    slot.targets().iter().find(|target| target.is(backend))
}

fn target(backend: &Backend) -> Value {
    match backend {
        Backend::Ip(socket) => json!({"EniIp": socket.ip(), "Port": socket.port()}),
        Backend::Machine(id, port) => json!({"InstanceId": id, "Port": port}),
    }
}

fn item(job: usize, slot: Slot, mut value: Value) -> Item {
    value["ListenerId"] = slot.listener.listener_id.as_str().into();
    if let Some(rule) = slot.rule {
        value["LocationId"] = rule.location_id.as_str().into();
    }
    Item { job, value }
}

impl NewTarget {
    fn machine_ip(&self) -> Option<IpAddr> {
        let Backend::Ip(socket) = self.backend else { return None };
        self.lookup.applies_to(socket).then(|| socket.ip())
    }
}

impl Batched for NewTarget {
    const NEEDS_TARGETS: bool = true;

    fn verdict(Job { place, change, .. }: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        let present = registered(place.require(listeners)?, &change.backend);
        let is_done = present.is_some_and(|present| present.weight == change.weight);
        Ok(is_done.then(Applied::default))
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures {
        let machines = clb.machines(instance, jobs.iter().filter_map(|job| job.change.machine_ip()).collect()).await;
        let mut absent = Vec::new();
        let mut reweighted = Vec::new();
        let mut failures = Failures::new();
        for (job, Job { place, change, .. }) in jobs.iter().enumerate() {
            let Some(slot) = place.find(listeners) else { continue };
            if let Some(present) = registered(slot, &change.backend).and_then(Target::backend) {
                reweighted.push(item(job, slot, json!({"Targets": [target(&present)], "Weight": change.weight})));
                continue;
            }
            let backend = match &change.backend {
                Backend::Ip(socket) => change.lookup.backend(&machines, *socket),
                backend => Ok(backend.clone()),
            };
            match backend.as_ref().map(target) {
                Ok(mut value) => {
                    value["Weight"] = change.weight.into();
                    absent.push(item(job, slot, value));
                }
                Err(error) => {
                    failures.insert(job, error.clone());
                }
            }
        }
        let body = |list: &'static str| move |items: &[Item]| json!({"LoadBalancerId": instance, list: values(items)});
        failures.extend(clb.write_batches("BatchRegisterTargets", MAX_TARGETS, absent, body("Targets")).await);
        let reweight = clb.write_batches("BatchModifyTargetWeight", MAX_WEIGHT_CHANGES, reweighted, body("ModifyList"));
        failures.extend(reweight.await);
        failures
    }
}

impl Batched for OldTarget {
    const NEEDS_TARGETS: bool = true;

    fn verdict(Job { place, change, .. }: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        Ok(place.find(listeners).and_then(|slot| registered(slot, &change.0)).is_none().then(Applied::default))
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures {
        let items = jobs.iter().enumerate().filter_map(|(job, Job { place, change, .. })| {
            let slot = place.find(listeners)?;
            Some(item(job, slot, target(&registered(slot, &change.0)?.backend()?)))
        });
        let body = |items: &[Item]| json!({"LoadBalancerId": instance, "Targets": values(items)});
        clb.write_batches("BatchDeregisterTargets", MAX_TARGETS, items.collect(), body).await
    }
}

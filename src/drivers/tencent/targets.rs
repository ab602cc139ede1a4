//! Registering and removing targets, up to 500 in one write.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::batch::{Batched, Failures, Item, values};
use super::listing::{Listener, Slot, Target};
use super::queue::{Applied, Job};
use super::{Backend, Clb};
use crate::api::BackendMode;
use crate::drivers::cloud_common::{Cloud, Result};

const MAX_TARGETS: usize = 500;
const MAX_WEIGHT_CHANGES: usize = 100;
const MAX_IPS_PER_LOOKUP: usize = 5;
/// A private IP passes to another machine, so what is known of it must not last.
const MACHINE_MEMORY: Duration = Duration::from_secs(60);

pub struct NewTarget {
    pub backend: Backend,
    pub weight: u8,
    pub lookup: Lookup,
}

/// Whether an IP is registered as the CVM that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Never,
    /// Not every node is a CVM.
    IfThereIsOne,
    Always,
}

impl Lookup {
    pub fn of(mode: Option<BackendMode>, is_node: bool) -> Self {
        match mode {
            Some(BackendMode::Cvm) => Self::Always,
            None if is_node => Self::IfThereIsOne,
            Some(BackendMode::Eni) | None => Self::Never,
        }
    }

    /// A CVM's id stands for its primary IPv4 address only.
    fn applies_to(self, socket: SocketAddr) -> bool {
        self != Self::Never && socket.is_ipv4()
    }

    fn backend(self, machines: &Result<HashMap<IpAddr, String>>, socket: SocketAddr) -> Result<Backend> {
        if !self.applies_to(socket) {
            return Ok(Backend::Ip(socket));
        }
        match machines.as_ref().map_err(Clone::clone)?.get(&socket.ip()) {
            Some(id) => Ok(Backend::Machine(id.clone(), socket.port())),
            None if self == Self::IfThereIsOne => Ok(Backend::Ip(socket)),
            None => Err(format!("no CVM in the balancer's VPC has the primary IP {}", socket.ip()).into()),
        }
    }
}

pub(super) struct OldTarget(pub Backend);

/// CVM ids by VPC and IP. The lock is held during a look-up, so that others can use its result.
#[derive(Default)]
pub(super) struct Machines(Mutex<HashMap<(String, IpAddr), (String, Instant)>>);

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

    fn verdict(Job { place, wish, .. }: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        let present = registered(place.require(listeners)?, &wish.backend);
        Ok(present.filter(|present| present.weight == wish.weight).map(|_| Applied::default()))
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures {
        let machines = clb.machines(instance, jobs.iter().filter_map(|job| job.wish.machine_ip()).collect()).await;
        let (mut absent, mut reweighted, mut failures) = (Vec::new(), Vec::new(), Failures::new());
        for (job, Job { place, wish, .. }) in jobs.iter().enumerate() {
            let Some(slot) = place.find(listeners) else { continue };
            if let Some(present) = registered(slot, &wish.backend).and_then(Target::backend) {
                reweighted.push(item(job, slot, json!({"Targets": [target(&present)], "Weight": wish.weight})));
                continue;
            }
            let backend = match &wish.backend {
                Backend::Ip(socket) => wish.lookup.backend(&machines, *socket),
                backend => Ok(backend.clone()),
            };
            match backend.as_ref().map(target) {
                Ok(mut value) => {
                    value["Weight"] = wish.weight.into();
                    absent.push(item(job, slot, value));
                }
                Err(error) => drop(failures.insert(job, error.clone())),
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

    fn verdict(Job { place, wish, .. }: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>> {
        Ok(place.find(listeners).and_then(|slot| registered(slot, &wish.0)).is_none().then(Applied::default))
    }

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures {
        let items = jobs.iter().enumerate().filter_map(|(job, Job { place, wish, .. })| {
            let slot = place.find(listeners)?;
            Some(item(job, slot, target(&registered(slot, &wish.0)?.backend()?)))
        });
        let body = |items: &[Item]| json!({"LoadBalancerId": instance, "Targets": values(items)});
        clb.write_batches("BatchDeregisterTargets", MAX_TARGETS, items.collect(), body).await
    }
}

impl Clb {
    /// What is reached at `socket` in the instance's VPC.
    pub async fn backend_at(&self, instance: &str, socket: SocketAddr, lookup: Lookup) -> Result<Backend> {
        let ips = lookup.applies_to(socket).then(|| socket.ip());
        lookup.backend(&self.machines(instance, ips.into_iter().collect()).await, socket)
    }

    async fn machines(&self, instance: &str, ips: BTreeSet<IpAddr>) -> Result<HashMap<IpAddr, String>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Found {
            instance_set: Vec<Machine>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Machine {
            instance_id: String,
            private_ip_addresses: Vec<IpAddr>,
        }
        if ips.is_empty() {
            return Ok(HashMap::new());
        }
        let vpc = self.require(instance).await?.vpc_id;
        let mut known = self.machines.0.lock().await;
        known.retain(|_, (_, seen)| seen.elapsed() < MACHINE_MEMORY);
        let unknown: Vec<_> = ips.iter().filter(|ip| !known.contains_key(&(vpc.clone(), **ip))).collect();
        for ips in unknown.chunks(MAX_IPS_PER_LOOKUP) {
            let filters = json!([{"Name": "private-ip-address", "Values": ips}, {"Name": "vpc-id", "Values": [vpc]}]);
            let found: Found = self.call_cvm("DescribeInstances", &json!({"Filters": filters})).await?;
            known.extend(found.instance_set.into_iter().filter_map(|machine| {
                Some(((vpc.clone(), *machine.private_ip_addresses.first()?), (machine.instance_id, Instant::now())))
            }));
        }
        Ok(ips.into_iter().filter_map(|ip| Some((ip, known.get(&(vpc.clone(), ip))?.0.clone()))).collect())
    }
}

//! Finding the CVM that has an IP.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::api::KnownMachine;
use super::{Backend, Clb};
use crate::api::BackendMode;
use crate::drivers::cloud_common::{Result, cloud};

const MAX_IPS_PER_LOOKUP: usize = 5;
/// A private IP passes to another machine, so what is known of it must not last.
const MACHINE_MEMORY: Duration = Duration::from_secs(60);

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
    pub(super) fn applies_to(self, socket: SocketAddr) -> bool {
        self != Self::Never && socket.is_ipv4()
    }

    pub(super) fn backend(self, machines: &Result<HashMap<IpAddr, String>>, socket: SocketAddr) -> Result<Backend> {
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

impl Clb {
    /// What is reached at `socket` in the instance's VPC.
    pub async fn backend_at(&self, instance: &str, socket: SocketAddr, lookup: Lookup) -> Result<Backend> {
        let ips = lookup.applies_to(socket).then(|| socket.ip());
        lookup.backend(&self.machines(instance, ips.into_iter().collect()).await, socket)
    }

    pub(super) async fn machines(&self, instance: &str, ips: BTreeSet<IpAddr>) -> Result<HashMap<IpAddr, String>> {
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
        let vpc = cloud::require(self, instance).await?.details.vpc_id;
        let mut known = self.machines.lock().await;
        known.retain(|_, machine| machine.seen.elapsed() < MACHINE_MEMORY);
        let unknown: Vec<_> = ips.iter().filter(|ip| !known.contains_key(&(vpc.clone(), **ip))).collect();
        for ips in unknown.chunks(MAX_IPS_PER_LOOKUP) {
            let filters = json!([{"Name": "private-ip-address", "Values": ips}, {"Name": "vpc-id", "Values": [vpc]}]);
            let found: Found = self.call_cvm("DescribeInstances", &json!({"Filters": filters})).await?;
            for machine in found.instance_set {
                let Some(&primary) = machine.private_ip_addresses.first() else { continue };
                known.insert((vpc.clone(), primary), KnownMachine { id: machine.instance_id, seen: Instant::now() });
            }
        }
        Ok(ips.into_iter().filter_map(|ip| Some((ip, known.get(&(vpc.clone(), ip))?.id.clone()))).collect())
    }
}

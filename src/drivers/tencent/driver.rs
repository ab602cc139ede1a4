//! The controller's driver: turns each operation into a change, and a listing into an inventory.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use berth_actors::model::balancer::{Answer, Grant, Inventory, Listed, Op};
use berth_actors::model::{Balancer, ListenerKey, Target};
use berth_actors::{Call, Pacing};
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::listing::{Listener, Slot};
use super::{Change, Clb, Handle, Lookup, NewTarget, Owner, Place, RecordId, Settings, weight};
use crate::api::{BackendMode, IpFamily, TencentSpec};
use crate::capabilities::instance::id_of;
use crate::cluster::{FamilyChoice, SecretData};
use crate::drivers::DriverContext;
use crate::drivers::cloud_common::instance::{Instance, PACING};
use crate::drivers::cloud_common::{Account, Cloud, Credentials, Instances, Result};

#[derive(Clone)]
pub struct Tencent {
    clb: Arc<Clb>,
    backend_mode: Option<BackendMode>,
    account: Account,
    owner: Owner,
    /// The ids of existing instances that a pool lists by name.
    ids: Arc<Mutex<HashMap<String, String>>>,
    /// Whether each instance takes IPv6 targets, which never changes.
    has_ipv6_targets: Arc<Mutex<HashMap<String, bool>>>,
}

impl Instances for Tencent {
    fn pacing(&self) -> Pacing {
        // Enough to fill several of the largest batches.
        Pacing { concurrency: 2048, ..PACING }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Result<Answer>> {
        let driver = self.clone();
        Box::pin(async move { driver.run(&call).await })
    }
}

impl Tencent {
    pub fn new(spec: TencentSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let account = Account::new(context, spec.secret_name);
        let keys = account.keys.clone();
        let clb = Arc::new(Clb::new(&spec.region, spec.endpoint.as_deref(), spec.cvm_endpoint.as_deref(), keys)?);
        let owner = Owner::new(account.context.cluster_id());
        let (ids, has_ipv6_targets) = Default::default();
        Ok(Self { clb, backend_mode: spec.backend_mode, account, owner, ids, has_ipv6_targets })
    }

    /// The IP of the other family, of a pod or node that has one of each.
    fn other_ip(&self, target: &Target) -> Option<IpAddr> {
        let (Target::Pod { ip, .. } | Target::Node { ip, .. }) = target else { return None };
        let family = if ip.parse::<IpAddr>().ok()?.is_ipv4() { IpFamily::IPv6 } else { IpFamily::IPv4 };
        let cluster = self.account.context.objects();
        let choice = FamilyChoice::Prefer(family);
        let found = match target {
            Target::Pod { pod, uid, .. } => {
                &**choice.pick(cluster.pods.get(pod).filter(|pod| pod.meta.uid == *uid)?.get()?.ips())?
            }
            Target::Node { node, .. } => cluster.nodes.named("", node)?.get()?.ip_by(choice)?,
            _ => return None,
        };
        found.parse().ok().filter(|found| IpFamily::of(*found) == family)
    }

    async fn run(&self, call: &Call) -> Result<Answer> {
        let (balancer, marks) = (&call.balancer, || self.account.marks(&call.balancer));
        let grant = || call.grant().ok_or("the listener is no longer known");
        let holder = || call.backend().ok_or("the backend is no longer known");
        let backend = || holder()?.address.as_deref().unwrap_or_default().parse();
        let settings = |key| Settings::parse(key, &self.account.context.listener_settings(grant()?)?);
        let (key, change) = match &call.op {
            Op::CreateBalancer => {
                let handle = self.clb.provide(&balancer.spec.parameters, &marks()).await?;
                return self.account.created(handle);
            }
            // An instance has no attributes.
            Op::UpdateBalancer => return Ok(Answer::default()),
            Op::DeleteBalancer => {
                let fate = self.clb.remove(id_of(balancer), &marks()).await?;
                return self.account.deleted(balancer, fate).await;
            }
            Op::TakeInventory => return self.survey(balancer).await,
            Op::Resolve(_, holder) => {
                return Ok(Answer {
                    address: Some(self.resolve(balancer, &holder.target).await?),
                    ..Answer::default()
                });
            }
            Op::CreateListener(key) => (key, Change::AddListener(settings(key)?)),
            Op::UpdateListener(key) => (key, Change::Configure(settings(key)?)),
            Op::DeleteListener(key) => (key, Change::RemoveListener),
            Op::Register(Some(key), held) => {
                let lookup = Lookup::of(self.backend_mode, matches!(*held.target, Target::Node { .. }));
                let weight = weight(&holder()?.spec.parameters)?;
                (key, Change::AddTarget(NewTarget { backend: backend()?, weight, lookup }))
            }
            Op::Register(None, _) | Op::Deregister(None, _) => return Err("the backend has no listener".into()),
            Op::Deregister(Some(key), _) => match backend() {
                Ok(backend) => (key, Change::RemoveTarget(backend)),
                // What could never be registered is absent.
                Err(_) => return Ok(Answer::default()),
            },
        };
        let place = self.place(balancer, key, grant()?);
        let applied = self.clb.submit(&self.instance(balancer, false).await?, place, change).await?;
        let handle = applied.handle.into_iter().flat_map(|Handle { listener, location }| {
            location.map(|id| ("locationId".into(), id)).into_iter().chain([("listenerId".into(), listener)])
        });
        Ok(Answer { handle: handle.collect(), unenforced: applied.unenforced, ..Answer::default() })
    }

    async fn instance(&self, balancer: &Balancer, afresh: bool) -> Result<String> {
        if let Some(id) = id_of(balancer) {
            return Ok(id.into());
        }
        let name = balancer.handle.as_ref().and_then(|handle| handle.get("name")).filter(|name| !name.is_empty());
        let name = name.ok_or("an existing balancer needs an id or a name")?;
        let mut ids = self.ids.lock().await;
        if let Some(id) = ids.get(name).filter(|_| !afresh) {
            return Ok(id.clone());
        }
        let found = self.clb.named(name).await?.ok_or_else(|| format!("no instance in this region is named {name}"))?;
        ids.insert(name.clone(), found.id().into());
        Ok(found.id().into())
    }

    /// Always `IP:PORT`, since CLB lists a machine with its IP too. Of two IPs, it is the one that the instance can reach.
    async fn resolve(&self, balancer: &Balancer, target: &Target) -> Result<String> {
        let (ip, port) = match target {
            Target::Address(address) => return Ok(address.to_string()),
            Target::Pod { ip, port, .. } | Target::Host { ip, port, .. } | Target::Node { ip, node_port: port, .. } => {
                (ip, *port)
            }
        };
        let ip = match self.other_ip(target) {
            Some(other) if other.is_ipv6() == self.has_ipv6_targets(balancer).await? => other,
            _ => ip.parse().map_err(|_| format!("{target} has no usable IP"))?,
        };
        Ok(SocketAddr::new(ip, port).to_string())
    }

    async fn has_ipv6_targets(&self, balancer: &Balancer) -> Result<bool> {
        let instance = self.instance(balancer, false).await?;
        let mut known = self.has_ipv6_targets.lock().await;
        if let Some(answer) = known.get(&instance) {
            return Ok(*answer);
        }
        let answer = self.clb.require(&instance).await?.has_ipv6_targets();
        known.insert(instance, answer);
        Ok(answer)
    }

    fn place(&self, balancer: &Balancer, key: &ListenerKey, grant: &Grant) -> Place {
        let handle = handle_of(grant);
        // A new rule joins the listener that the other rules of its port are on.
        let of_sibling = || {
            let siblings = balancer.listeners.iter().filter(|(other, _)| other.socket() == key.socket());
            siblings.filter_map(|(_, sibling)| handle_of(&sibling.grant)).next()
        };
        let adopted = handle.clone().or_else(of_sibling).map(|handle| handle.listener);
        Place { key: key.clone(), owner: self.owner.clone(), record: Some(RecordId::new(&grant.id)), handle, adopted }
    }

    async fn survey(&self, balancer: &Balancer) -> Result<Answer> {
        let instance = self.clb.require(&self.instance(balancer, true).await?).await?;
        let mut inventory = Inventory { address: self.clb.address_of(&instance).await?, ..Inventory::default() };
        for listener in &self.clb.listeners_with_targets(instance.id()).await? {
            let whole = listener.keys().map(|key| (key, listener.whole()));
            let whole = whole.filter(|_| !self.only_holds_rules(balancer, listener));
            for (key, slot) in whole.chain(listener.routes()) {
                inventory.listeners.extend(self.listed(balancer, &key, slot).map(|listed| (key, listed)));
            }
        }
        instance.surveyed(inventory)
    }

    /// Any other listener takes its whole port, whatever rules it has.
    fn only_holds_rules(&self, balancer: &Balancer, listener: &Listener) -> bool {
        let is_marked = self.owner.record_of(listener).is_some();
        let mut rules = balancer.listeners.iter().filter(|(key, _)| key.route.is_some());
        rules.any(|(key, held)| {
            let is_known = handle_of(&held.grant).is_some_and(|handle| handle.listener == listener.listener_id);
            listener.is(key.protocol, key.port) && (is_marked || is_known)
        })
    }

    fn listed(&self, balancer: &Balancer, key: &ListenerKey, slot: Slot) -> Option<Listed> {
        let (record, found) = (self.owner.record_of(slot.listener), slot.handle());
        let grant = balancer.listeners.get(key).map(|held| &held.grant);
        let is_found = |known: &Handle| {
            known.listener == found.listener && (known.location.is_none() || known.location == found.location)
        };
        let id = match grant.and_then(|grant| Some((grant, handle_of(grant)?))) {
            Some((grant, known)) if is_found(&known) => Some(grant.id.clone()),
            // Whatever is listed in an adopted listener's place would be taken for it.
            Some((grant, _)) if grant.adopted => return None,
            None if record.is_some() => record.as_ref().filter(|_| slot.rule.is_none()).and_then(RecordId::original),
            _ => Some(found.location.unwrap_or(found.listener)),
        };
        let backends = slot.targets().iter().filter_map(|target| Some(target.socket()?.to_string())).collect();
        Some(Listed { id, marked: record.is_some(), backends: Some(backends) })
    }
}

fn handle_of(grant: &Grant) -> Option<Handle> {
    let get = |key: &str| grant.handle.as_ref()?.get(key).filter(|id| !id.is_empty()).cloned();
    Some(Handle { listener: get("listenerId")?, location: get("locationId") })
}

/// The id of the instance with this name, which must be of this network type.
pub(crate) fn find_by_name(
    spec: TencentSpec,
    credentials: SecretData,
    name: String,
    network: &'static str,
) -> BoxFuture<'static, anyhow::Result<Option<String>>> {
    Box::pin(async move {
        let keys = Arc::new(move || Credentials::parse(&credentials));
        let clb = Clb::new(&spec.region, spec.endpoint.as_deref(), None, keys).map_err(anyhow::Error::msg)?;
        clb.id_by_name(&name, network).await.with_context(|| format!("cannot use the CLB {name}"))
    })
}

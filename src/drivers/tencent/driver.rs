//! The controller's driver: turns each operation into a change, and a listing into an inventory.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use berth_actors::model::balancer::{Answer, Grant, Inventory, Listed, Op};
use berth_actors::model::{self, Attributes, Balancer, ListenerKey, Target};
use berth_actors::{Call, Pacing};
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::listing::{Listener, Slot};
use super::{Backend, Change, Clb, Handle, Lookup, NewTarget, Owner, Place, Queues, RecordId, Settings, weight};
use crate::api::{BackendMode, IpFamily, TencentSpec};
use crate::capabilities::instance::id_of;
use crate::cluster::{FamilyChoice, SecretData};
use crate::drivers::DriverContext;
use crate::drivers::cloud_common::instance::PACING;
use crate::drivers::cloud_common::{Account, Credentials, Instances, Keys, Result, cloud};

const UNKNOWN_LISTENER: &str = "the listener is no longer known";
const UNKNOWN_BACKEND: &str = "the backend is no longer known";

/// How an instance that a pool lists by name is found.
#[derive(PartialEq)]
enum Names {
    Remembered,
    LookedUpAgain,
}

#[derive(Clone)]
pub struct Tencent {
    clb: Arc<Clb>,
    queues: Arc<Queues>,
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
        Box::pin(async move { driver.perform(&call).await })
    }
}

impl Tencent {
    pub fn new(spec: TencentSpec, context: Arc<dyn DriverContext>) -> Result<Self, String> {
        let account = Account::new(context, spec.secret_name);
        let keys = account.keys.clone();
        let clb = Arc::new(Clb::new(&spec.region, spec.endpoint.as_deref(), spec.cvm_endpoint.as_deref(), keys)?);
        let owner = Owner::new(account.context.cluster_id());
        Ok(Self {
            queues: Arc::new(Queues::new(clb.clone())),
            clb,
            backend_mode: spec.backend_mode,
            account,
            owner,
            ids: Arc::default(),
            has_ipv6_targets: Arc::default(),
        })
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

    async fn perform(&self, call: &Call) -> Result<Answer> {
        let balancer = &call.balancer;
        match &call.op {
            Op::CreateBalancer => {
                cloud::check_retained(&*self.clb, &self.account, balancer).await?;
                let instance = self.clb.provide(&balancer.spec.parameters, &self.account.marks(balancer)).await?;
                self.account.created(instance.handle())
            }
            // An instance has no attributes.
            Op::UpdateBalancer => Ok(Answer::default()),
            Op::DeleteBalancer => {
                let deletion = self.clb.remove(id_of(balancer), &self.account.marks(balancer)).await?;
                self.account.deleted(balancer, deletion).await
            }
            Op::TakeInventory => self.take_inventory(balancer).await,
            Op::Resolve(_, backend) => {
                let address = self.resolve(balancer, &backend.target).await?;
                Ok(Answer { address: Some(address), ..Answer::default() })
            }
            Op::CreateListener(key) => self.submit(call, key, Change::AddListener(self.settings(call, key)?)).await,
            Op::UpdateListener(key) => self.submit(call, key, Change::Configure(self.settings(call, key)?)).await,
            Op::DeleteListener(key) => self.submit(call, key, Change::RemoveListener).await,
            Op::Register(Some(key), backend) => {
                let lookup = Lookup::of(self.backend_mode, matches!(*backend.target, Target::Node { .. }));
                let weight = weight(&call.backend().ok_or(UNKNOWN_BACKEND)?.spec.parameters)?;
                let target = NewTarget { backend: backend_of(call)?, weight, lookup };
                self.submit(call, key, Change::AddTarget(target)).await
            }
            Op::Deregister(Some(key), _) => match backend_of(call) {
                Ok(backend) => self.submit(call, key, Change::RemoveTarget(backend)).await,
                // What could never be registered is absent.
                Err(_) => Ok(Answer::default()),
            },
            Op::Register(None, _) | Op::Deregister(None, _) => Err("the backend has no listener".into()),
        }
    }

    fn settings(&self, call: &Call, key: &ListenerKey) -> Result<Settings> {
        let grant = call.grant().ok_or(UNKNOWN_LISTENER)?;
        let mut attributes = self.account.context.listener_settings(grant)?;
        // A listener that a lost log may have made is not vetted, since it has to be found before it can be emptied.
        let is_only_sought = call.safeguards().is_empty() && !grant.desired.settings.source_ranges.admit_everyone();
        let left_out = attributes.extract_if(.., |name, _| is_only_sought && name == model::Settings::SOURCE_RANGES);
        let left_out: Vec<_> = left_out.map(|(name, _)| name).collect();
        let mut settings = Settings::parse(key, &attributes)?;
        settings.unenforced.extend(left_out);
        Ok(settings)
    }

    /// Queues a change to the call's listener, and waits until it is made.
    async fn submit(&self, call: &Call, key: &ListenerKey, change: Change) -> Result<Answer> {
        let place = self.place(&call.balancer, key, call.grant().ok_or(UNKNOWN_LISTENER)?);
        let instance = self.instance(&call.balancer, Names::Remembered).await?;
        let applied = self.queues.submit(&instance, place, change).await?;
        let handle = applied.handle.map(attributes_of).unwrap_or_default();
        Ok(Answer { handle, unenforced: applied.unenforced, ..Answer::default() })
    }

    /// The id of a balancer's instance.
    async fn instance(&self, balancer: &Balancer, names: Names) -> Result<String> {
        if let Some(id) = id_of(balancer) {
            return Ok(id.into());
        }
        let name = balancer.handle.as_ref().and_then(|handle| handle.get("name")).filter(|name| !name.is_empty());
        let name = name.ok_or("an existing balancer needs an id or a name")?;
        let mut ids = self.ids.lock().await;
        if names == Names::Remembered
            && let Some(id) = ids.get(name)
        {
            return Ok(id.clone());
        }
        let found = self.clb.named(name).await?.ok_or_else(|| format!("no instance in this region is named {name}"))?;
        ids.insert(name.clone(), found.id.clone());
        Ok(found.id)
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
        let instance = self.instance(balancer, Names::Remembered).await?;
        let mut known = self.has_ipv6_targets.lock().await;
        if let Some(answer) = known.get(&instance) {
            return Ok(*answer);
        }
        let answer = cloud::require(&*self.clb, &instance).await?.details.has_ipv6_targets();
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

    async fn take_inventory(&self, balancer: &Balancer) -> Result<Answer> {
        let id = self.instance(balancer, Names::LookedUpAgain).await?;
        let instance = cloud::require(&*self.clb, &id).await?;
        let address = self.clb.address_of(&instance, balancer.address.as_deref()).await?;
        let mut inventory = Inventory { address, ..Inventory::default() };
        for listener in &self.clb.listeners_with_targets(&instance.id).await? {
            let takes_whole_ports = !self.only_holds_rules(balancer, listener);
            for (key, slot) in listener.slots(takes_whole_ports) {
                inventory.listeners.extend(self.listed(balancer, &key, slot).map(|listed| (key, listed)));
            }
        }
        instance.answer_with(inventory)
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
        let record = self.owner.record_of(slot.listener);
        let found = slot.handle();
        let grant = balancer.listeners.get(key).map(|held| &held.grant);
        let is_found = |known: &Handle| {
            known.listener == found.listener && (known.location.is_none() || known.location == found.location)
        };
        let id = match grant.and_then(|grant| Some((grant, handle_of(grant)?))) {
            Some((grant, known)) if is_found(&known) => Some(grant.id.clone()),
            // Whatever is listed in an adopted listener's place would be taken for it.
            Some((grant, _)) if grant.adopted => return None,
            // A listener's name does not tell which creation made one of its rules.
            None if record.is_some() && slot.rule.is_some() => None,
            None if record.is_some() => record.as_ref().and_then(RecordId::original),
            _ => Some(found.location.unwrap_or(found.listener)),
        };
        let backends = slot.targets().iter().filter_map(|target| Some(target.socket()?.to_string())).collect();
        Some(Listed { id, marked: record.is_some(), backends: Some(backends) })
    }
}

fn backend_of(call: &Call) -> Result<Backend, &'static str> {
    let recorded = call.backend().ok_or(UNKNOWN_BACKEND)?;
    recorded.address.as_deref().unwrap_or_default().parse()
}

fn attributes_of(handle: Handle) -> Attributes {
    let mut attributes = Attributes::from([("listenerId".to_owned(), handle.listener)]);
    attributes.extend(handle.location.map(|id| ("locationId".to_owned(), id)));
    attributes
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
        let keys = Keys::Standalone(Arc::new(move || Credentials::parse(&credentials)));
        let clb = Clb::new(&spec.region, spec.endpoint.as_deref(), None, keys).map_err(anyhow::Error::msg)?;
        clb.id_by_name(&name, network).await.with_context(|| format!("cannot use the CLB {name}"))
    })
}

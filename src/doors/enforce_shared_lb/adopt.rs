//! Rebuilding enforce-shared-lb's balancers from the Services that it placed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_actors::model::balancer::{BalancerCopy, Grant, Kind, Origin, Spec};
use berth_actors::model::{
    Attributes, DesiredPort, ListenerKey, Name, ObjectRef, Owner, Pool, PortRules, Stamp, World,
};
use berth_actors::runtime::now;

use super::config::{Config, NAME};
use crate::api::{Mode, POOL_ANNOTATION};
use crate::capabilities::Reference;
use crate::capabilities::attachment::LOAD_BALANCER;
use crate::cluster::watch::Watch;
use crate::cluster::{Kube, Meta, Object, SERVICES, Service};
use crate::doors::berth::delegated::CLAIM_ANNOTATION;
use crate::reconcile::restores::Copies;

pub struct Adoption {
    /// With their ids at the cloud.
    pub balancers: Vec<(Name, String)>,
}

type Grants = BTreeMap<ListenerKey, Arc<Grant>>;

pub fn handle(id: &str) -> Attributes {
    [("id".to_owned(), id.to_owned())].into()
}

fn has_id(found: Option<&Arc<Attributes>>, id: &str) -> bool {
    found.and_then(|found| found.get("id")).is_some_and(|found| found == id)
}

/// Also returns the balancers that the log lacks. A start that is cut short repeats this, and finds none of those.
pub async fn adopt(config: &Config, kube: &Kube, world: &World) -> Result<(Adoption, Copies)> {
    let (mut services, _) = Watch::new(kube, &SERVICES).list::<Service>().await.context("cannot list the Services")?;
    // Of two that claim one port or balancer, the older is right.
    services.sort_by_key(|service| service.meta.created);
    let pooled = world.balancers.iter().filter(|(_, balancer)| balancer.spec.is_pooled());
    let known: Copies = pooled.map(|(name, balancer)| (name.clone(), balancer.copy())).collect();
    let stamp = Stamp { epoch: world.epoch, seq: world.seq };
    let found = grants_by_id(config, &services, &known, stamp);

    let mut balancers = adopted_earlier(&known);
    let mut new = Copies::new();
    for ((id, grants), number) in found.into_iter().zip(last_number(world) + 1..) {
        let name = Name::from(format!("{NAME}-{number}"));
        new.insert(name.clone(), copy_of(config, id, grants, stamp));
        balancers.push((name, id.to_owned()));
    }
    Ok((Adoption { balancers }, new))
}

/// The ports of the Services that the old tool placed, by the id of their balancer.
fn grants_by_id<'a>(
    config: &Config,
    services: &'a [Object<Service>],
    copies: &Copies,
    stamp: Stamp,
) -> BTreeMap<&'a str, Grants> {
    let known_claims: BTreeSet<&ObjectRef> =
        copies.values().flat_map(|copy| copy.grants.values()).map(|grant| &grant.owner.claim).collect();
    let mut found = BTreeMap::<&str, Grants>::new();
    for (meta, service) in services.iter().filter_map(|service| Some((&service.meta, service.get()?))) {
        let is_berths = known_claims.contains(&meta.object) || meta.annotation(CLAIM_ANNOTATION).is_some();
        if service.kind != LOAD_BALANCER || is_berths || meta.terminating {
            continue;
        }
        let Some(id) = balancer_id(config, meta) else { continue };
        let grants = match copies.iter().find(|(_, copy)| has_id(copy.handle.as_ref(), id)) {
            Some((name, _)) => Err(format!("Berth already manages its balancer, as {name}")),
            None => grants_of(config, meta, service, found.get(id).unwrap_or(&Grants::new()), stamp),
        };
        match grants {
            Ok(grants) => found.entry(id).or_default().extend(grants),
            Err(cause) => tracing::warn!("{} is left as it is, on {id}, since {cause}", meta.object),
        }
    }
    found
}

/// The balancer that a Service's annotations attach it to.
fn balancer_id<'a>(config: &Config, service: &'a Meta) -> Option<&'a str> {
    let id = config.driver.capabilities().id_annotations().iter().find_map(|key| service.annotation(key));
    id.filter(|id| !id.is_empty())
}

/// The balancers that a start which was cut short has adopted, with their ids.
fn adopted_earlier(copies: &Copies) -> Vec<(Name, String)> {
    let is_adopted = |spec: &Spec| spec.is_in(NAME) && matches!(spec.origin, Origin::Existing { .. });
    let adopted = copies.iter().filter(|(_, copy)| is_adopted(&copy.spec));
    adopted.filter_map(|(name, copy)| Some((name.clone(), copy.handle.as_ref()?.get("id")?.clone()))).collect()
}

/// The highest number that a balancer of the pool has had in its name.
fn last_number(world: &World) -> u32 {
    let recorded = world.pools.get(NAME).map_or(0, |pool| pool.last_number);
    let names = world.balancers.keys().filter(|name| name.starts_with(NAME));
    names.map(|name| Pool::number_of(name)).fold(recorded, u32::max)
}

fn copy_of(config: &Config, id: &str, grants: Grants, stamp: Stamp) -> BalancerCopy {
    let spec = Spec {
        kind: Kind::Pooled(NAME.into()),
        driver: Reference::Pool { driver: Box::new(config.driver.clone()), mode: Mode::InPlace }.to_string(),
        origin: Origin::Existing { handle: handle(id) },
        rules: PortRules { max_listeners: config.max_listeners, ..PortRules::default() },
        ..Spec::default()
    };
    BalancerCopy { stamp, spec: Arc::new(spec), handle: Some(Arc::new(handle(id))), grants, ..BalancerCopy::default() }
}

/// The grants of one Service, beside those that its balancer has.
fn grants_of(config: &Config, meta: &Meta, service: &Service, others: &Grants, stamp: Stamp) -> Result<Grants, String> {
    if meta.labels.is_empty() || !meta.has_labels(&config.labels) {
        return Err("it does not have all of the file's labels".into());
    } else if let Some(pool) = meta.annotation(POOL_ANNOTATION).filter(|pool| pool.trim() != NAME) {
        return Err(format!("it asks for the pool {pool}"));
    } else if let Some(other) = others.values().find(|other| other.owner.claim.namespace() != meta.namespace()) {
        return Err(format!("that balancer belongs to the namespace {}", other.owner.claim.namespace()));
    }
    let grants = service.ports.iter().map(|port| {
        let protocol = port.protocol().map_err(|protocol| format!("port {} is {protocol}", port.port))?;
        let desired = DesiredPort::new(port.port, protocol);
        if let Some(other) = others.get(&desired.wanted) {
            return Err(format!("{} has port {} there too", other.owner.claim, desired.wanted));
        }
        let grant = Grant {
            owner: Owner { claim: meta.object.clone(), uid: meta.uid.to_string(), target: None },
            desired: DesiredPort { name: port.name.clone().unwrap_or(desired.name), ..desired },
            placement: Default::default(),
            chosen: None,
            id: uuid::Uuid::new_v4().to_string(),
            stamp,
            handle: Some(Arc::default()),
            outdated: false,
            unenforced: Vec::new(),
            // Its listener is the cloud controller's, like every other in this mode.
            adopted: false,
            awaited: false,
            widens_from: None,
            granted: now(),
            serving: Some(now()),
            released: None,
        };
        Ok((grant.desired.wanted.clone(), Arc::new(grant)))
    });
    grants.collect()
}

//! The listeners that clb-controller recorded in `CloudListener` objects, which rules take over.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_actors::DesiredBackends;
use berth_actors::model::balancer::{AdoptedBackend, AdoptedListener, AdoptedListeners, BackendKey};
use berth_actors::model::{Attributes, BackendSpec, BackendSpecs, ListenerKey, Name, ObjectRef, Route, Target};

use super::api::{CloudListener, TargetGroup, labelled_pool};
use super::tables::TABLES;
use crate::api::{BalancerPoolSpec, DriverSpec};
use crate::reconcile::objects::Reader;

/// On a pool: `"true"` lets rules adopt. It is the operator's word that `CloudListener`s are true.
pub const ANNOTATION: &str = "berth.dev/adopt-listeners";

/// What `claim` may take over of its desired listeners.
pub fn adoptable(reader: &Reader, claim: &ObjectRef, pool: &Name, desired: &[DesiredBackends]) -> AdoptedListeners {
    let Some(spec) = adopting_pool(reader, pool) else { return AdoptedListeners::new() };
    let instance = spec.existing.first().and_then(|handle| handle.get("id"));
    let is_here = |record: &&CloudListener| {
        !record.listener_id.is_empty()
            && instance.is_none_or(|id| record.loadbalance_id.is_empty() || *id == record.loadbalance_id)
    };
    let on_pool = desired.iter().filter(|backends| backends.pool == *pool);
    let desired: BTreeMap<_, _> = on_pool.map(|backends| (&backends.port.wanted, &backends.wanted)).collect();
    let records = reader
        .noting(&reader.part(&TABLES).listeners)
        .all()
        .filter(|record| labelled_pool(&record.meta).as_deref() == Some(pool));
    let mut adoptable = AdoptedListeners::new();
    for (key, handle, group) in records.filter_map(|record| record.get()).filter(is_here).flat_map(listeners) {
        let Some(backends) = desired.get(&key) else { continue };
        let backends = adopted_backends(claim, group, backends);
        adoptable.insert(key, Arc::new(AdoptedListener { handle, backends }));
    }
    adoptable
}

/// The pool, if it is for Tencent and lets rules adopt.
fn adopting_pool<'a>(reader: &Reader<'a>, name: &str) -> Option<&'a BalancerPoolSpec> {
    let pool = reader.pools().named("", name)?;
    let spec = &pool.get()?.spec;
    let is_tencent = matches!(spec.driver.get(), Ok(DriverSpec::Tencent(_)));
    (is_tencent && pool.meta.annotation(ANNOTATION) == Some("true")).then_some(spec)
}

/// A record holds one listener in Berth's sense, or one for each HTTP rule.
fn listeners(record: &CloudListener) -> Vec<(ListenerKey, Attributes, &TargetGroup)> {
    let Ok(protocol) = record.protocol.parse() else { return Vec::new() };
    let whole = ListenerKey::new(record.listen_port, protocol);
    let id = ("listenerId".to_owned(), record.listener_id.clone());
    let rules = record.rules.iter().map(|rule| {
        let route = Some(Arc::new(Route { host: rule.domain.clone(), path: rule.url.clone() }));
        let location = (!rule.id.is_empty()).then(|| ("locationId".to_owned(), rule.id.clone()));
        (ListenerKey { route, ..whole.clone() }, location.into_iter().chain([id.clone()]).collect(), &rule.target_group)
    });
    rules.chain([(whole.clone(), [id.clone()].into(), &record.target_group)]).collect()
}

/// A recorded backend that is still desired goes to its pod or node at once, or it would be removed
/// before it was registered again.
fn adopted_backends(claim: &ObjectRef, group: &TargetGroup, desired: &BackendSpecs) -> Vec<AdoptedBackend> {
    let socket = |ip: &str, port| Some(SocketAddr::new(ip.parse().ok()?, port));
    let socket_of = |target: &Target| match target {
        Target::Pod { ip, port, .. } | Target::Host { ip, port, .. } | Target::Node { ip, node_port: port, .. } => {
            socket(ip, *port)
        }
        Target::Address(address) => address.parse().ok(),
    };
    let targets: BTreeMap<_, _> = desired.targets().filter_map(|target| Some((socket_of(target)?, target))).collect();
    let adopt = |socket: SocketAddr| {
        let address: Arc<str> = socket.to_string().into();
        let target =
            targets.get(&socket).map_or_else(|| Arc::new(Target::Address(address.clone())), |found| Arc::clone(found));
        AdoptedBackend {
            key: BackendKey { claim: claim.clone(), target },
            spec: BackendSpec::default(),
            id: format!("adopted-{address}"),
            address,
            injected: Attributes::new(),
            registered: true,
        }
    };
    group.backends.iter().filter_map(|backend| socket(&backend.ip, backend.port)).map(adopt).collect()
}

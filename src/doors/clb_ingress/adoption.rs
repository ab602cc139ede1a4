//! The listeners that clb-controller recorded in `CloudListener` objects, which rules take over.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use berth_actors::DesiredBackends;
use berth_actors::model::balancer::{AdoptedBackend, AdoptedListener, AdoptedListeners, BackendKey};
use berth_actors::model::{Attributes, BackendSpec, BackendSpecs, ListenerKey, Name, ObjectRef, Route, Target};

use super::TABLES;
use super::api::{CloudListener, TargetGroup, labelled_pool};
use crate::api::DriverSpec;
use crate::reconcile::sources::Reader;

/// On a pool: `"true"` lets rules adopt. It is the operator's word that `CloudListener`s are true.
pub const ANNOTATION: &str = "berth.dev/adopt-listeners";

/// What `claim` may take over of the listeners that it asks for.
pub fn legacies(reader: &Reader, claim: &ObjectRef, pool: &Name, wanted: &[DesiredBackends]) -> AdoptedListeners {
    let found = reader.pools().named("", pool).filter(|pool| pool.meta.annotation(ANNOTATION) == Some("true"));
    let Some(spec) = found
        .and_then(|pool| pool.get())
        .map(|pool| &pool.spec)
        .filter(|spec| matches!(spec.driver.get(), Ok(DriverSpec::Tencent(_))))
    else {
        return AdoptedListeners::new();
    };
    let instance = spec.existing.first().and_then(|handle| handle.get("id"));
    let is_here = |record: &&CloudListener| {
        !record.listener_id.is_empty()
            && instance.is_none_or(|id| record.loadbalance_id.is_empty() || *id == record.loadbalance_id)
    };
    let wanted: BTreeMap<_, _> =
        wanted.iter().filter(|found| found.pool == *pool).map(|found| (&found.port.wanted, &found.wanted)).collect();
    let records = reader
        .noting(&reader.part(&TABLES).listeners)
        .all()
        .filter(|record| labelled_pool(&record.meta).as_deref() == Some(pool));
    let listeners = records.filter_map(|record| record.get()).filter(is_here).flat_map(listeners);
    let legacy = |(key, handle, group): (ListenerKey, Attributes, _)| {
        let backends = adoptees(claim, group, wanted.get(&key)?);
        Some((key, Arc::new(AdoptedListener { handle, backends })))
    };
    listeners.filter_map(legacy).collect()
}

/// A record holds one listener in Berth's sense, or one for each HTTP rule.
fn listeners(record: &CloudListener) -> Vec<(ListenerKey, Attributes, &TargetGroup)> {
    let Ok(protocol) = record.protocol.parse() else { return Vec::new() };
    let (whole, id) =
        (ListenerKey::new(record.listen_port, protocol), ("listenerId".to_owned(), record.listener_id.clone()));
    let rules = record.rules.iter().map(|rule| {
        let route = Some(Arc::new(Route { host: rule.domain.clone(), path: rule.url.clone() }));
        let location = (!rule.id.is_empty()).then(|| ("locationId".to_owned(), rule.id.clone()));
        (ListenerKey { route, ..whole.clone() }, location.into_iter().chain([id.clone()]).collect(), &rule.target_group)
    });
    rules.chain([(whole.clone(), [id.clone()].into(), &record.target_group)]).collect()
}

/// A recorded backend that is still wanted goes to its holder at once, or it would be removed
/// before it was registered again.
fn adoptees(claim: &ObjectRef, group: &TargetGroup, wanted: &BackendSpecs) -> Vec<AdoptedBackend> {
    let socket = |ip: &str, port| Some(SocketAddr::new(ip.parse().ok()?, port));
    let socket_of = |target: &Target| match target {
        Target::Pod { ip, port, .. } | Target::Host { ip, port, .. } | Target::Node { ip, node_port: port, .. } => {
            socket(ip, *port)
        }
        Target::Address(address) => address.parse().ok(),
    };
    let holders: BTreeMap<_, _> = wanted.keys().filter_map(|target| Some((socket_of(target)?, target))).collect();
    let adoptee = |socket: SocketAddr| {
        let address: Arc<str> = socket.to_string().into();
        let target =
            holders.get(&socket).map_or_else(|| Arc::new(Target::Address(address.clone())), |found| Arc::clone(found));
        let (holder, id) = (BackendKey { claim: claim.clone(), target }, format!("adopted-{address}"));
        AdoptedBackend {
            key: holder,
            spec: BackendSpec::default(),
            id,
            address,
            injected: Attributes::new(),
            registered: true,
        }
    };
    group.backends.iter().filter_map(|backend| socket(&backend.ip, backend.port)).map(adoptee).collect()
}

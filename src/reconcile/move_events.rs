//! The Event that tells an owner its old and its new endpoints, once for each move.

use std::collections::{BTreeSet, HashMap};

use berth_actors::model::{Balancer, Millis, Name, ObjectRef, Owner};
use berth_actors::runtime::now;
use parking_lot::Mutex;
use serde_json::json;

use super::moves::{old_places, successors};
use super::report::Report;
use super::status::Writer;
use crate::cluster::{Meta, PODS, Resource};
use crate::history::PortFilter;

const REASON: &str = "EndpointsMoving";
const PORTS_NAMED: usize = 8;

/// The moves that this Berth has told of.
pub struct ToldMoves {
    /// Ports that opened earlier were its predecessor's to tell of, and a restart is to be silent.
    since: Millis,
    destinations: Mutex<HashMap<ObjectRef, BTreeSet<Name>>>,
}

impl Default for ToldMoves {
    fn default() -> Self {
        Self { since: now(), destinations: Mutex::default() }
    }
}

/// Has the job write the Event, if the claim's new ports have all opened and nobody has been told.
pub fn tell_owner(writer: &mut Writer<'_>, report: &Report) {
    let told = &writer.env.memory.moves;
    let claim = &report.claim;
    let moves: Vec<_> =
        old_places(report).flat_map(|old| successors(report, old).into_iter().map(move |new| (old, new))).collect();
    if moves.is_empty() {
        told.destinations.lock().remove(claim);
        return;
    }
    let grants = || moves.iter().flat_map(|(_, new)| new.listeners_of(claim)).map(|(_, listener)| &listener.grant);
    let is_open = moves.iter().all(|(_, new)| new.is_serving(claim));
    let Some(opened_here) = grants().find(|grant| is_open && grant.serving >= Some(told.since)) else { return };
    let destinations: BTreeSet<_> = moves.iter().map(|(_, new)| new.name.clone()).collect();
    if told.destinations.lock().insert(claim.clone(), destinations.clone()) == Some(destinations) {
        return;
    }

    let mut changes: Vec<_> = moves.iter().flat_map(|(old, new)| changes(claim, old, new)).collect();
    changes.dedup();
    if changes.len() > PORTS_NAMED {
        let more = format!("and {} more", changes.len() - PORTS_NAMED);
        changes.splice(PORTS_NAMED.., [more]);
    }
    let message = format!(
        "it is moving to another balancer, and its old endpoints will close, so clients must change: {}",
        changes.join(", ")
    );
    for (resource, meta) in readers(writer, &opened_here.owner) {
        writer.warn_afterwards(resource, meta, REASON, message.clone());
    }
}

fn changes(claim: &ObjectRef, old: &Balancer, new: &Balancer) -> Vec<String> {
    let mut changes = Vec::new();
    for (key, listener) in old.listeners_of(claim) {
        let was = &listener.grant.desired;
        let by_number = new.listeners_of(claim).find(|(_, it)| it.grant.desired.wanted == was.wanted);
        let next = by_number.or_else(|| new.listeners_of(claim).find(|(_, it)| it.grant.desired.name == was.name));
        let to = next.map_or("no port".into(), |(key, _)| PortFilter::of(new, key).to_string());
        changes.push(format!("from {} to {to}", PortFilter::of(old, key)));
    }
    changes
}

/// The object that asks, and the Service or pod that a hand-written claim points at.
fn readers(writer: &Writer<'_>, owner: &Owner) -> Vec<(&'static Resource, Meta)> {
    let cache = writer.env.shared.cache.read();
    let resource = |object: &ObjectRef| Some(cache.watched.get(object.kind())?.resource);
    let in_cache = |object: &ObjectRef| {
        let pod = cache.cluster.pods.get(object).filter(|_| object.kind() == PODS.id).map(|pod| &pod.meta);
        pod.or_else(|| Some(&cache.cluster.services.get(object)?.meta)).map(|meta| Meta::clone(meta))
    };
    let asker = owner.claim.object();
    let by_grant = || Meta::of_reply(&asker, &json!({"metadata": {"uid": owner.uid}}));
    let of_asker = resource(&asker).map(|resource| (resource, in_cache(&asker).unwrap_or_else(by_grant)));
    let target = owner.target.as_ref().filter(|target| **target != asker);
    let of_target = target.and_then(|target| resource(target).zip(in_cache(target)));
    of_asker.into_iter().chain(of_target).collect()
}

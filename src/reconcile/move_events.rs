//! The Event that tells an owner its old and its new endpoints, once for each move.

use berth_actors::model::{Balancer, ObjectRef, Owner};
use serde_json::json;

use super::status::Writer;
use crate::cluster::{Meta, Resource};
use crate::history::PortFilter;

const REASON: &str = "EndpointsMoving";
const PORTS_NAMED: usize = 8;

/// Has the job write the Event, if the claim's new ports have all opened and nobody has been told. `moves` has each
/// balancer that it leaves, with the one that takes its place.
pub fn tell(writer: &mut Writer<'_>, claim: &ObjectRef, moves: &[(&Balancer, &Balancer)]) {
    let told = &writer.env.memory.moves;
    if moves.is_empty() {
        return told.forget(claim);
    }
    let grants = moves.iter().flat_map(|(_, new)| new.listeners_of(claim)).map(|(_, listener)| &listener.grant);
    let Some(last_opened) = grants.max_by_key(|grant| grant.serving) else { return };
    let are_open = moves.iter().all(|(_, new)| new.is_serving(claim));
    let destinations = moves.iter().map(|(_, new)| new.name.clone()).collect();
    if !are_open || !told.is_news(claim, destinations, last_opened.serving.unwrap_or_default()) {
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
    for (resource, meta) in readers(writer, &last_opened.owner) {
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
        let pod = cache.cluster.pods.get(object).map(|pod| &pod.meta);
        pod.or_else(|| Some(&cache.cluster.services.get(object)?.meta)).map(|meta| Meta::clone(meta))
    };
    let asker = owner.claim.object();
    let by_grant = || Meta::of_reply(&asker, &json!({"metadata": {"uid": owner.uid}}));
    let of_asker = resource(&asker).map(|resource| (resource, in_cache(&asker).unwrap_or_else(by_grant)));
    let target = owner.target.as_ref().filter(|target| **target != asker);
    let of_target = target.and_then(|target| resource(target).zip(in_cache(target)));
    of_asker.into_iter().chain(of_target).collect()
}

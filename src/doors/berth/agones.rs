//! Agones' GameServers. Each has one pod of its own name, and that pod is what claims ports.

use std::sync::Arc;

use berth_actors::model::ObjectRef;

use crate::api::{ENDPOINTS_ANNOTATION, Endpoint, READY_LABEL};
use crate::cluster::{Change, GAME_SERVERS, GameServer, Meta, Object, PODS};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::{Queue, Task};

pub(super) fn is_owned_by_game_server(pod: &Meta) -> bool {
    pod.owner.as_ref().is_some_and(|owner| owner.kind == GAME_SERVERS.kind && owner.name == pod.name())
}

pub(super) fn game_server_of<'a>(reader: &Reader<'a>, pod: &ObjectRef) -> Option<&'a Arc<Object<GameServer>>> {
    if pod.kind() != PODS.id {
        return None;
    }
    reader.game_servers().named(pod.namespace(), pod.name())
}

pub(super) fn is_idle(server: &Object<GameServer>) -> bool {
    server.get().is_some_and(|server| !server.is_in_use())
}

/// Whether a match may be running through this balancer, or a matchmaker may yet send one there.
///
/// Both facts are read from one version of the object, so no allocation can slip in between them.
pub(super) fn may_use(server: &Object<GameServer>, balancer: &str) -> bool {
    let offered = server.meta.annotation(ENDPOINTS_ANNOTATION).unwrap_or_default();
    let offered: Vec<Endpoint> = serde_json::from_str(offered).unwrap_or_default();
    let is_offered = server.meta.label(READY_LABEL).is_some() && offered.iter().any(|at| at.balancer == balancer);
    is_offered || !is_idle(server)
}

pub(super) fn on_change(queue: &Queue, change: &Change) {
    if change.object.kind() != GAME_SERVERS.id {
        return;
    }
    // A move may be waiting for it.
    queue.wake(&change.object);
    if change.new.is_some() {
        queue.add(Task::Target, &PODS.object(change.object.namespace(), change.object.name()));
    }
}

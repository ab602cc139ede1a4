//! Events on LBCF's objects. A job of their own writes them, behind everything else.

use berth_actors::model::ObjectRef;

use crate::api::Problem;
use crate::cluster::{Meta, Resource};
use crate::doors::lbcf::memory::PendingEvent;
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::status::{ClusterEvent, Queue, Task, Writer};

pub fn add(lbcf: &Lbcf, queue: &Queue, object: &ObjectRef, event: PendingEvent) {
    lbcf.memory.add_event(object, event);
    queue.add(Task::Record, object);
}

/// Adds it unless this job's last one said the same.
pub fn add_once(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef, event: PendingEvent) {
    if writer.is_first(event.message.clone()) {
        add(lbcf, &writer.env.queue, object, event);
    }
}

/// Makes a warning of a problem, once.
pub fn report(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef, problem: Option<&Problem>) {
    if let Some(problem) = problem {
        add_once(lbcf, writer, object, PendingEvent::warning(problem.reason, problem.message.clone()));
    }
}

/// Writes the Events that wait for an object, or drops them if it is gone.
pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, resource: &Resource, object: &ObjectRef, meta: Option<&Meta>) {
    let events = lbcf.memory.take_events(object);
    let Some(meta) = meta else { return };
    for PendingEvent { is_warning, reason, message } in events {
        let event = ClusterEvent { is_warning, reason: &reason, message: &message, source: "lbcf-controller" };
        writer.event(resource, meta, event).await;
    }
}

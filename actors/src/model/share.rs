//! Whose share of the log's size a record takes, and how soon it can be spared.

use berth_store::{Record, Share, Worth};

use super::{BalancerEvent, Entry, Event, ObjectRef, SystemEvent};

/// It goes by the event, since a tenant could choose some tags of format 1.
pub(crate) fn share_of(record: &Record) -> Share {
    let Ok((_, event)) = Entry::decode(record) else { return Share { worth: Worth::Usual, tenant: String::new() } };
    let worth = match &event {
        Event::Balancer(_, BalancerEvent::TenureEnded { .. } | BalancerEvent::TenureLost { .. }) => Worth::Lasting,
        _ if event.is_about_backends() => Worth::Passing,
        Event::System(SystemEvent::RecordMarked { .. }) => Worth::Passing,
        _ => Worth::Usual,
    };
    Share { worth, tenant: owner_of(&event).map(|owner| owner.namespace().to_owned()).unwrap_or_default() }
}

fn owner_of(event: &Event) -> Option<ObjectRef> {
    match event {
        Event::Pool(_, event) => event.claim().cloned(),
        // One that stands alone is named after its object.
        Event::Balancer(name, event) => event.claim().cloned().or_else(|| ObjectRef::parse(name)),
        Event::Alike(_, alike) => alike.first().claim().cloned(),
        Event::System(
            SystemEvent::ProblemBegan { problem, .. }
            | SystemEvent::ProblemChanged { problem, .. }
            | SystemEvent::ProblemEnded { problem, .. },
        ) => problem.object.clone(),
        Event::System(
            SystemEvent::ServiceRewritten { claim: owner, .. } | SystemEvent::RecordMarked { record: owner, .. },
        ) => Some(owner.clone()),
        Event::System(_) => None,
    }
}

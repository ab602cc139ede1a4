//! One plain sentence for each record. It says who acted, and never guesses.

mod amendment;
mod balancer;
mod pool;
mod system;
mod words;

use berth_actors::model::{Entry, Event};
pub(super) use pool::pool_spec;
pub(crate) use system::system_sentence;
pub(super) use words::port_list;

use super::text::plain;

/// What the entry says, on one line and without control characters.
pub fn sentence(entry: &Entry) -> String {
    plain(&match &entry.event {
        Event::System(event) => system_sentence(event, entry.meta.epoch),
        Event::Pool(name, event) => pool::of_pool(name, event),
        Event::Balancer(name, event) => balancer::of_balancer(name, event, entry.meta.time),
        Event::Alike(name, alike) => balancer::of_alike(name, alike, entry.meta.time),
    })
}

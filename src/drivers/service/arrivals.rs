//! New backends, at a provider that takes time to send them traffic and does not say when it does.

use std::collections::BTreeMap;

use berth_actors::model::balancer::BackendKey;
use tokio::time::Instant;

use super::port::Port;
use super::view::BalancerView;

/// When each was first in its slice.
#[derive(Default)]
pub struct Arrivals(BTreeMap<(Port, BackendKey), Instant>);

impl Arrivals {
    /// Forgets those that wait no longer.
    pub fn follow(&mut self, view: &BalancerView) {
        self.0.retain(|(port, key), _| {
            let listener = view.balancer.listeners.get(&port.key());
            listener.and_then(|it| it.backends.wanted.get(key)).is_some_and(|backend| !backend.registered)
        });
    }

    /// `None` once the backend counts as registered.
    pub fn end_of_wait(&mut self, view: &BalancerView, port: Port, key: &BackendKey) -> Option<Instant> {
        let delay = view.spec.registration().ok().filter(|delay| !delay.is_zero())?;
        let arrived = *self.0.entry((port, key.clone())).or_insert_with(Instant::now);
        arrived.checked_add(delay).filter(|end| *end > Instant::now())
    }
}

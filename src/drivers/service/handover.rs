//! Passes a balancer's ports between kube-proxy and the node agents, and opens no restricted port on the way.
//!
//! kube-proxy enforces the Service's one list of ranges, and watches the Service apart from its slices. So the list
//! widens only some time after the slices are hidden from it, and they are shown only some time after it has narrowed.

use std::time::Duration;

use tokio::time::Instant;

use super::port::Port;
use super::view::BalancerView;

/// kube-proxy applies changes about once a second, and every node's must have seen the first step.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Handover {
    /// Until when the second step has to wait.
    waits_until: Option<Instant>,
    /// Until then, an earlier leader may have only just taken the first step.
    has_looked: bool,
}

impl Handover {
    /// Call this before each round of writes.
    pub fn follow(&mut self, view: &BalancerView) {
        let slices = || view.found.slices.keys().flat_map(|port| view.slices_of(*port));
        let is_first_step_due = if view.spec.agent {
            slices().any(|slice| slice.terms.is_none() && !slice.endpoints.is_empty())
        } else {
            let may_be_open = !self.has_looked || view.admits_too_many() || view.provider_error.is_some();
            may_be_open && slices().any(|slice| slice.terms.is_some())
        };
        self.has_looked = true;
        if is_first_step_due {
            // A cloud's firewall has to follow the list too.
            self.waits_until = Some(Instant::now() + PAUSE + view.spec.preset().signals.quiet);
        }
        self.waits_until.take_if(|end| *end <= Instant::now());
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.waits_until
    }

    /// Whether the Service has to keep its narrower list.
    pub fn holds_list(&self, view: &BalancerView) -> bool {
        view.spec.agent && self.waits_until.is_some()
    }

    pub fn is_for_agents(&self, view: &BalancerView, port: Port) -> bool {
        view.spec.agent || self.waits_until.is_some() && view.slices_of(port).any(|slice| slice.terms.is_some())
    }
}

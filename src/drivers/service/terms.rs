//! A slice whose port the node agents carry.
//!
//! It lists each endpoint as serving and not ready. kube-proxy then refuses new flows and leaves the open ones alone,
//! and MetalLB goes on announcing the address. The endpoints' real states are in an annotation, with the port's ranges.

use berth_actors::model::SourceRanges;
use berth_actors::model::balancer::Listener;

use super::objects::{Conditions, Endpoint, Slice};
use super::port::Port;
use super::view::BalancerView;
use crate::edge::agent::contract::Terms;

const HIDDEN: Conditions = Conditions { ready: Some(false), serving: Some(true), terminating: Some(false) };

/// Those that all slices of the port have in common.
pub fn of_port(view: &BalancerView, port: Port, listener: &Listener) -> Terms {
    let settings = &listener.grant.desired.settings;
    let mut source_ranges = settings.source_ranges.clone();
    if listener.would_expose_old_backends() {
        source_ranges = listed_ranges(view, port).fold(source_ranges, |ranges, listed| ranges.within(listed));
    }
    let sticky = settings.is_sticky();
    Terms { claim: listener.grant.owner.claim.to_string(), source_ranges, sticky, ..Terms::default() }
}

fn listed_ranges(view: &BalancerView, port: Port) -> impl Iterator<Item = &SourceRanges> {
    view.slices_of(port).filter_map(|slice| Some(&slice.terms.as_ref()?.source_ranges))
}

impl Slice {
    /// The slice as it is stored, with its annotation.
    pub(super) fn hidden(mut self) -> (Self, Option<Terms>) {
        let Some(mut terms) = self.terms.take() else { return (self, None) };
        for endpoint in &mut self.endpoints {
            let ip = endpoint.ip();
            terms.weights.extend(ip.zip(endpoint.weight));
            terms.terminating.extend(ip.filter(|_| endpoint.conditions.terminating == Some(true)));
            *endpoint = Endpoint { conditions: HIDDEN, ..Endpoint::clone(endpoint) }.into();
        }
        (self, Some(terms))
    }

    /// Undoes [`Self::hidden`]. An endpoint that someone has shown to kube-proxy equals no desired one.
    pub(super) fn revealed(mut self, terms: Terms) -> Self {
        for endpoint in &mut self.endpoints {
            let Some(ip) = endpoint.ip() else { continue };
            let is_hidden = endpoint.conditions == HIDDEN;
            let conditions =
                if is_hidden { Conditions::of(terms.terminating.contains(&ip)) } else { Conditions::default() };
            *endpoint =
                Endpoint { conditions, weight: terms.weights.get(&ip).copied(), ..Endpoint::clone(endpoint) }.into();
        }
        let Terms { claim, source_ranges, sticky, .. } = terms;
        Self { terms: Some(Terms { claim, source_ranges, sticky, ..Terms::default() }), ..self }
    }
}

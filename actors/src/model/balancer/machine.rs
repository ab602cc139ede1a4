use super::{Balancer, BalancerEvent, decide};
use crate::model::{Machine, Meta, Name, ObjectRef, Step, tag};

impl Machine for Balancer {
    type Event = BalancerEvent;

    fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    fn name(&self) -> &Name {
        &self.name
    }

    fn exists(&self) -> bool {
        self.seq != 0
    }

    fn apply(&mut self, event: &BalancerEvent, meta: Meta) {
        self.apply_event(event, meta);
    }

    fn decide(step: &mut Step<Self>, input: &BalancerEvent) {
        decide::decide(step, input);
    }

    fn tags(&self, event: &BalancerEvent) -> Vec<String> {
        let mut tags = vec![tag::balancer(&self.name)];
        // One that stands alone is also found by its object.
        tags.extend(ObjectRef::parse(&self.name).map(|name| name.object().to_string()));
        tags.extend(event.spec().unwrap_or(&self.spec).pool().map(|pool| tag::pool(pool)));
        tags.extend(event.listener().map(|key| tag::port(key.port)));
        if let Some(claim) = event.claim() {
            tags.push(claim.to_string());
            tags.extend(self.target_of(claim, event).map(ObjectRef::to_string));
        } else if let BalancerEvent::TakenOver { copy } = event {
            tags.extend(copy.grants.values().map(|grant| grant.owner.claim.to_string()));
        }
        tags.extend(event.pods().map(ObjectRef::to_string));
        if let BalancerEvent::BackendsChanged { joined, .. } = event {
            tags.extend(joined.iter().find_map(|(_, spec)| spec.route.as_ref()).map(ObjectRef::to_string));
        }
        if let BalancerEvent::TenureEnded { tenure, .. } | BalancerEvent::TenureLost { tenure } = event {
            tags.push(tag::TENURE.into());
            tags.extend(tenure.address.iter().map(|address| tag::endpoint(address, tenure.listener.port)));
        }
        tags
    }
}

impl Balancer {
    /// The Service or Pod that the event's claim points at.
    fn target_of<'a>(&'a self, claim: &ObjectRef, event: &'a BalancerEvent) -> Option<&'a ObjectRef> {
        let of_listener = || Some(&self.listeners.get(event.listener()?)?.grant.owner);
        match event.owner().or_else(of_listener) {
            Some(owner) => owner.target.as_ref(),
            None => self.reservations.get(claim)?.target(),
        }
    }
}

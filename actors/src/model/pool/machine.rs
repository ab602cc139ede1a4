use super::{Pool, PoolEvent, decide};
use crate::model::{Machine, Meta, Name, ObjectRef, Step, tag};

impl Machine for Pool {
    type Event = PoolEvent;

    fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    fn name(&self) -> &Name {
        &self.name
    }

    fn exists(&self) -> bool {
        self.seq != 0
    }

    fn apply(&mut self, event: &PoolEvent, meta: Meta) {
        self.apply_event(event, meta);
    }

    fn decide(step: &mut Step<Self>, input: &PoolEvent) {
        decide::decide(step, input);
    }

    fn tags(&self, event: &PoolEvent) -> Vec<String> {
        let mut tags = vec![tag::pool(&self.name)];
        tags.extend(event.balancer().map(|name| tag::balancer(name)));
        if let Some(claim) = event.claim() {
            let request = match event {
                PoolEvent::Asked { request, .. } => Some(request),
                _ => self.claims.get(claim).map(|known| &known.request),
            };
            tags.push(claim.to_string());
            tags.extend(request.and_then(|request| request.owner.target.as_ref()).map(ObjectRef::to_string));
        }
        tags
    }
}

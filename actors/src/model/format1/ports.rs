//! Requests and grants.

use std::sync::Arc;

use serde::Deserialize;

use super::facts::{LiftedPort, lift_port};
use crate::model::{
    self, Attributes, DesiredPort, ListenerKey, Millis, Name, Numbers, NumbersByPort, ObjectRef, Owner,
};
use crate::model::{Placement, Seq, Stamp, balancer, pool};

#[derive(Deserialize)]
pub(super) struct PortAsk {
    name: String,
    wanted: ListenerKey,
    exact: Option<u16>,
    run: Option<u16>,
    settings: Attributes,
}

#[derive(Deserialize)]
pub(super) struct Request {
    owner: Owner,
    created: Millis,
    ports: Vec<PortAsk>,
}

#[derive(Deserialize)]
pub(super) struct Seat {
    balancer: Name,
    ticket: Seq,
    request: Request,
    granted: bool,
}

#[derive(Deserialize)]
pub(super) struct Grant {
    owner: Owner,
    ask: PortAsk,
    id: String,
    pub stamp: Stamp,
    handle: Option<Arc<Attributes>>,
    outdated: bool,
    unenforced: Vec<String>,
    adopted: bool,
    pub granted: Millis,
    serving: Option<Millis>,
    pub released: Option<Millis>,
}

#[derive(Deserialize)]
pub(super) struct Cooling {
    claim: ObjectRef,
    ask: PortAsk,
    until: Millis,
}

impl PortAsk {
    pub(super) fn convert(self, claim: &ObjectRef) -> LiftedPort {
        let Self { name, wanted, exact, run, settings } = self;
        let port = DesiredPort { name, wanted, exact, run, settings: Default::default(), destination: None };
        lift_port(claim, port, settings)
    }
}

impl Request {
    /// The claim's placement was on each of its ports, beside the number that its pool had chosen.
    pub(super) fn convert(self) -> (Arc<model::Request>, Numbers) {
        let mut placement = None;
        let mut chosen = NumbersByPort::new();
        let mut ports = Vec::with_capacity(self.ports.len());
        for port in self.ports {
            let lifted = port.convert(&self.owner.claim);
            placement.get_or_insert(lifted.placement);
            chosen.extend(lifted.chosen.map(|number| (lifted.desired.wanted.clone(), number)));
            ports.push(lifted.desired);
        }
        let placement: Placement = placement.unwrap_or_default();
        let numbers = Numbers::new(&placement, chosen);
        (Arc::new(model::Request { placement, ..model::Request::new(self.owner, self.created, ports) }), numbers)
    }
}

impl Seat {
    pub(super) fn convert(self) -> pool::Reservation {
        let (request, numbers) = self.request.convert();
        pool::Reservation { balancer: self.balancer, id: self.ticket, request, numbers, granted: self.granted }
    }
}

impl Grant {
    pub(super) fn convert(self) -> Arc<balancer::Grant> {
        let Self { owner, ask, id, stamp, handle, outdated, unenforced, adopted, granted, serving, released } = self;
        let LiftedPort { desired, placement, chosen } = ask.convert(&owner.claim);
        Arc::new(balancer::Grant {
            owner,
            desired,
            placement,
            chosen,
            id,
            stamp,
            handle,
            outdated,
            unenforced,
            adopted,
            awaited: false,
            widens_from: None,
            granted,
            serving,
            released,
        })
    }
}

impl Cooling {
    pub(super) fn convert(self) -> Arc<balancer::Cooling> {
        let desired = self.ask.convert(&self.claim).desired;
        Arc::new(balancer::Cooling { claim: self.claim, desired, until: self.until, inherited_length: None })
    }
}

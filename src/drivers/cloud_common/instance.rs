//! A paid instance, in the terms that all clouds share.

use std::sync::Arc;

use berth_actors::Pacing;
use berth_actors::model::balancer::{Answer, Inventory};
use berth_actors::model::{Attributes, Protocol};

use super::error::{Error, Result};
use super::marks::Marking;

/// Far beyond any quota. It only ends a listing that would go on for ever.
pub const MAX_PAGES: usize = 100;
pub const PACING: Pacing =
    Pacing { concurrency: 4, first_delay: 500, max_delay: 60_000, inventory_every: Some(600_000) };

pub struct Instance<D> {
    pub id: String,
    pub address: Option<String>,
    pub is_ready: bool,
    /// The state in which the cloud has stopped it, such as `locked`.
    pub stoppage: Option<String>,
    pub marking: Marking,
    /// What only its own cloud's driver reads.
    pub details: D,
}

impl<D> Instance<D> {
    pub fn handle(&self) -> Attributes {
        let mut handle = Attributes::from([("id".to_owned(), self.id.clone())]);
        if let Some(address) = &self.address {
            handle.insert("address".into(), address.clone());
        }
        handle
    }

    /// The answer to a call for its inventory, which fails while the cloud has stopped it.
    pub fn answer_with(self, inventory: Inventory) -> Result<Answer> {
        match self.stoppage {
            Some(state) => Err(Error::OutOfService { id: self.id, state, inventory: Arc::new(inventory) }),
            None => Ok(Answer { inventory: Some(inventory), ..Answer::default() }),
        }
    }
}

/// Deleting an instance would take its listeners along.
pub fn check_vacant(id: &str, mut foreign_ports: impl Iterator<Item = u16>) -> Result<()> {
    let Some(port) = foreign_ports.next() else { return Ok(()) };
    Err(format!("{id} is kept while it has a listener that Berth did not make, on port {port}").into())
}

/// Counts a protocol that Berth does not offer as the one that it runs on.
pub fn protocol(name: &str) -> Protocol {
    name.parse().unwrap_or(if name.eq_ignore_ascii_case("QUIC") { Protocol::Udp } else { Protocol::Tcp })
}

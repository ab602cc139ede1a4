//! What a pool is told, and how that becomes an input worth recording.

use std::sync::Arc;

use super::{Pool, PoolEvent as E, PoolSpec};
use crate::model::{Machine, Numbers, ObjectRef, Request, Seen, Seq};

/// Every command says how things should be, so a repeat changes nothing.
#[derive(Clone, Debug)]
pub enum Command {
    Configure(Arc<PoolSpec>, Seen),
    Ask(Arc<Request>, Seen),
    Withdraw(ObjectRef, Seen),
    /// The claim serves from the reservation with this id, and its owner has been told.
    FinishMove(ObjectRef, Seq),
}

impl Pool {
    /// The inputs that `command` amounts to. There are none if it changes nothing.
    pub fn observe(&self, command: Command) -> Vec<E> {
        match command {
            Command::Configure(spec, seen) => self.observe_spec(spec, seen),
            command => Vec::from_iter(self.observe_claim(command)),
        }
    }

    /// The driver's reserved ports come with the spec, and are no edit of the pool.
    fn observe_spec(&self, spec: Arc<PoolSpec>, seen: Seen) -> Vec<E> {
        let is_news = if self.exists() { self.spec != spec } else { !spec.deleting };
        if !is_news {
            return Vec::new();
        }
        let (old, new) = (&self.spec.rules.reserved, &spec.rules.reserved);
        // A pool that is being deleted may close at its first input.
        if old.iter().flatten().eq(new.iter().flatten()) || spec.deleting {
            return vec![E::Configured { spec, seen }];
        }
        let mut own = PoolSpec::clone(&spec);
        let ports = std::mem::replace(&mut own.rules.reserved, old.clone());
        let edit = (!self.exists() || *self.spec != own).then(|| E::Configured { spec: Arc::new(own), seen });
        edit.into_iter().chain([E::PortsReserved { ports }]).collect()
    }

    fn observe_claim(&self, command: Command) -> Option<E> {
        match command {
            Command::Configure(..) => None,
            _ if !self.exists() => None,
            Command::Ask(request, seen) => {
                let numbers = match self.claims.get(&request.owner.claim) {
                    Some(known) if known.request.asks_the_same(&request) => return None,
                    Some(known) => known.numbers.after_edit(&known.request, &request),
                    None => Numbers::Any,
                };
                Some(E::Asked { request, numbers, seen })
            }
            Command::Withdraw(claim, seen) => self.claims.contains_key(&claim).then_some(E::Withdrawn { claim, seen }),
            Command::FinishMove(claim, reservation) => {
                let known = self.claims.get(&claim)?;
                let from = known.previous.as_ref()?.balancer.clone();
                (known.reservation.as_ref()?.id == reservation).then_some(E::MoveFinished { claim, from })
            }
        }
    }
}

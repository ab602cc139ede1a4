//! One pool: it only chooses. A claim gets a reservation on a balancer, which ends with that
//! balancer's recorded grant or refusal, so a crash in between leaves one grant.

mod accord;
mod apply;
mod decide;
mod events;
mod forecast;
mod placing;
mod recall;
mod review;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use accord::held_back;
pub use events::{Offer, PoolEvent};
use imbl::{OrdMap, OrdSet};
pub(crate) use recall::Recall;
pub(crate) use review::Outlook;
use serde::{Deserialize, Serialize};

use super::balancer::{self, Origin, Retire};
use super::{
    Attributes, Event, Machine, Meta, Millis, Name, ObjectRef, PortRules, Reason, Request, Seen, Seq, Step, tag,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub name: Name,
    /// The last record applied; 0 if it does not exist.
    pub seq: Seq,
    pub spec: Arc<PoolSpec>,
    pub members: BTreeMap<Name, Arc<PoolMember>>,
    /// The highest number that a balancer's name has had.
    pub last_number: u32,
    pub claims: OrdMap<ObjectRef, Arc<PoolClaim>>,
    /// The claims that are not granted as they were asked, oldest first.
    unsettled: OrdSet<(Millis, Seq, ObjectRef)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolSpec {
    /// Says which driver to call. It holds no secret.
    pub driver: String,
    /// How many balancers it may create; `None` for never.
    pub create_max: Option<u32>,
    /// The driver's request to create one, as text.
    pub parameters: String,
    pub existing: Vec<Attributes>,
    pub rules: PortRules,
    /// Namespaces never share a balancer.
    pub per_namespace: bool,
    /// Choose the emptiest balancer rather than the fullest.
    pub spread: bool,
    /// What becomes of an empty balancer that Berth created; `None` keeps it in the pool.
    pub reclaim: Option<Retire>,
    pub max_ports_per_namespace: Option<u32>,
    pub batch_window: Millis,
    pub deleting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolMember {
    pub origin: Origin,
    pub retire: Option<Retire>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolClaim {
    pub asked: Arc<Request>,
    /// The record of its first asking, which breaks ties in age.
    pub arrived: Seq,
    /// The last record about it.
    pub revised: Seq,
    pub seat: Option<Seat>,
    /// During a move, the seat that it keeps until the new one serves.
    pub previous: Option<Seat>,
    pub waiting: Option<Reason>,
}

/// A claim's place on a balancer: a reservation until it is granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub balancer: Name,
    pub ticket: Seq,
    /// The last request that passed the pool's limits.
    pub request: Arc<Request>,
    pub granted: bool,
}

/// Every command says how things should be, so a repeat changes nothing.
#[derive(Clone, Debug)]
pub enum Command {
    Configure(Arc<PoolSpec>, Seen),
    Ask(Arc<Request>, Seen),
    Withdraw(ObjectRef, Seen),
    /// The claim serves from the seat with this ticket, and its owner has been told.
    FinishMove(ObjectRef, Seq),
}

impl PoolClaim {
    pub fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.seat.iter().chain(&self.previous)
    }

    fn is_settled(&self) -> bool {
        self.waiting.is_none() && self.seat.as_ref().is_some_and(|seat| seat.granted && seat.request == self.asked)
    }

    fn queue_key(&self) -> (Millis, Seq, ObjectRef) {
        (self.asked.created, self.arrived, self.asked.owner.claim.clone())
    }
}

impl Pool {
    /// The input that `command` amounts to, or `None` if it changes nothing.
    pub fn observe(&self, command: Command) -> Option<PoolEvent> {
        match command {
            Command::Configure(spec, seen) => {
                let is_news = if self.exists() { self.spec != spec } else { !spec.deleting };
                is_news.then_some(PoolEvent::Configured { spec, seen })
            }
            _ if !self.exists() => None,
            Command::Ask(request, seen) => {
                let request = match self.claims.get(&request.owner.claim) {
                    Some(known) if known.asked.asks_the_same(&request) => return None,
                    Some(known) => request.keeping_numbers_of(&known.asked),
                    None => request,
                };
                Some(PoolEvent::Asked { request, seen })
            }
            Command::Withdraw(claim, seen) => {
                self.claims.contains_key(&claim).then_some(PoolEvent::Withdrawn { claim, seen })
            }
            Command::FinishMove(claim, ticket) => {
                let known = self.claims.get(&claim)?;
                let from = known.previous.as_ref()?.balancer.clone();
                (known.seat.as_ref()?.ticket == ticket).then_some(PoolEvent::MoveFinished { claim, from })
            }
        }
    }

    /// How one of its balancers should be configured.
    pub fn balancer_spec(&self, member: &PoolMember) -> balancer::Spec {
        balancer::Spec {
            pool: Some(self.name.clone()),
            driver: self.spec.driver.clone(),
            origin: member.origin.clone(),
            parameters: self.spec.parameters.clone(),
            batch_window: self.spec.batch_window,
            rules: self.spec.rules.clone(),
            delisted: matches!(&member.origin, Origin::Existing { handle } if !self.spec.existing.contains(handle)),
            retire: member.retire,
            ..balancer::Spec::default()
        }
    }

    /// The number at the end of a balancer's name.
    pub fn number_of(balancer: &str) -> u32 {
        balancer.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
    }
}

impl Machine for Pool {
    type Event = PoolEvent;

    fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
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
                _ => self.claims.get(claim).map(|known| &known.asked),
            };
            let target = request.and_then(|request| request.owner.target.as_ref());
            tags.extend([Some(claim), target].into_iter().flatten().map(ObjectRef::to_string));
        }
        tags
    }

    fn wrap(&self, event: PoolEvent) -> Event {
        Event::Pool(self.name.clone(), event)
    }
}

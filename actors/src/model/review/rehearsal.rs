//! Where a new pool would put claims that arrive one after another. Nothing is recorded, and no driver is asked.

use std::sync::Arc;

use super::context::Balancers;
use super::forecast::Forecast;
use super::lists::Lists;
use crate::model::pool::{Choice, Command, Offer, PoolClaim, PoolSpec};
use crate::model::{Balancer, Batch, Meta, Name, Numbers, Pool, Reason, Request, Seen, Socket, budget};

pub struct Rehearsal {
    pool: Pool,
    forecast: Forecast,
    /// The balancers that have a free slot, in the order in which the pool prefers them.
    candidates: Vec<Candidate>,
    meta: Meta,
}

/// Where a claim would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub balancer: Name,
    /// The public number of each of its ports.
    pub numbers: Vec<u16>,
}

/// With what rules a balancer out at a glance, since thousands may be in the way of each claim.
struct Candidate {
    offer: Offer,
    taken: Vec<Socket>,
    /// Whether its claims have a list that binds the whole balancer. `None` if any claim may join.
    has_list: Option<bool>,
}

impl Rehearsal {
    /// The pool's `existing` balancers count as empty.
    pub fn new(name: Name, spec: Arc<PoolSpec>) -> Self {
        let mut pool = Pool { name, ..Pool::default() };
        let mut batch = Batch::new(Meta { seq: 1, ..Meta::default() });
        tell(&mut pool, &mut batch, Command::Configure(spec, Seen::default()));
        let forecast = Forecast::new(&pool, &Balancers::new(), batch.meta);
        let mut rehearsal = Self { pool, forecast, candidates: Vec::new(), meta: batch.meta };
        for name in rehearsal.pool.balancers.keys().cloned().collect::<Vec<_>>() {
            rehearsal.rank(&name, None);
        }
        rehearsal
    }

    /// The error is why the claim would wait. Where a review names a port that is taken, this says that the pool is full.
    pub fn place(&mut self, request: Arc<Request>) -> Result<Place, Reason> {
        let claim = request.owner.claim.clone();
        let mut batch = Batch::new(self.meta);
        tell(&mut self.pool, &mut batch, Command::Ask(request.clone(), Seen::default()));
        let known = self.pool.claims.get(&claim).cloned().ok_or(Reason::PoolDeleting)?;
        let (offers, obstacle) = self.best_offers(&known);
        let choice = self.pool.choose(&known, &offers, obstacle.as_ref(), false);
        if let Choice::Wait(reason) = choice {
            self.meta = batch.meta;
            return Err(reason);
        }
        if let Choice::Reserve(name) = &choice {
            self.candidates.retain(|candidate| candidate.offer.balancer != *name);
        }
        self.pool.carry_out(&mut batch, claim.clone(), choice, known.revised);
        self.meta = batch.meta;

        let reservation = self.pool.claims.get(&claim).and_then(|known| known.reservation.clone());
        let reservation = reservation.ok_or(Reason::Unschedulable)?;
        self.forecast.assume(&self.pool, &reservation);
        self.rank(&reservation.balancer, Some(&request));
        let balancer = self.forecast.balancer(&reservation.balancer).ok_or(Reason::Unschedulable)?;
        let granted = balancer.plan(&request, &Numbers::Any).outcome?;
        Ok(Place { balancer: reservation.balancer, numbers: granted.iter().map(|key| key.port).collect() })
    }

    /// A review asks every balancer. This stops at the first that would do, unless lists narrow the choice.
    fn best_offers(&self, known: &PoolClaim) -> (Vec<Offer>, Option<Reason>) {
        let request = &known.request;
        let lists = Lists::around(known, &self.pool, &self.forecast);
        let exact: Vec<_> = request.ports.iter().filter_map(|port| Some(port.at(port.exact?).socket())).collect();
        let is_hopeless = |candidate: &Candidate| {
            (candidate.offer.free as usize) < request.ports.len()
                || candidate.has_list.is_some_and(|has_list| has_list != lists.is_some())
                || exact.iter().any(|socket| candidate.taken.contains(socket))
        };
        let hopeful = self.candidates.iter().filter(|candidate| !is_hopeless(candidate));
        let mut offers = hopeful.map(|candidate| &candidate.offer).filter(|offer| self.would_take(offer, known));
        let Some(lists) = &lists else { return (offers.next().into_iter().cloned().collect(), None) };
        let mut offers = offers.cloned().collect();
        lists.narrow(&mut offers);
        let limit = if offers.is_empty() { lists.bar(None) } else { None };
        (offers, limit)
    }

    fn would_take(&self, offer: &Offer, PoolClaim { request, numbers, .. }: &PoolClaim) -> bool {
        let Some(balancer) = self.forecast.balancer(&offer.balancer) else { return false };
        let namespace = request.owner.claim.namespace();
        let may_share = !self.pool.spec.per_namespace || balancer.claims().all(|other| other.namespace() == namespace);
        may_share && balancer.fits(request, numbers).is_ok() && budget::has_room(balancer, request)
    }

    /// Adds a balancer to the candidates. `last` is the request that it has just granted.
    fn rank(&mut self, name: &Name, last: Option<&Request>) {
        let Some(balancer) = self.forecast.balancer(name).filter(|balancer| balancer.free_slots() > 0) else { return };
        let offer = Offer { balancer: name.clone(), free: balancer.free_slots(), returning: false, failing: false };
        let has_list = last.filter(|_| self.pool.spec.every_port.has_one_list).map(|it| it.placement.list().is_some());
        let preference = self.pool.preference(&offer);
        let place = self.candidates.partition_point(|other| self.pool.preference(&other.offer) < preference);
        self.candidates.insert(place, Candidate { offer, taken: sockets_of(balancer), has_list });
    }
}

fn sockets_of(balancer: &Balancer) -> Vec<Socket> {
    balancer.listeners.keys().map(|key| key.socket()).collect()
}

fn tell(pool: &mut Pool, batch: &mut Batch, command: Command) {
    for input in pool.observe(command) {
        batch.run(pool, input, None);
    }
}

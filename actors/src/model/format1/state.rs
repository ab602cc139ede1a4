//! A snapshot of version 1.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::Deserialize;

use super::backends::{Legacies, Member, convert_legacies};
use super::facts;
use super::ports::{Cooling, Grant, Request, Seat};
use super::specs::{PoolSpec, Spec};
use crate::model::balancer::{self, BackendKey, Backends, Controls, Decision, Failure, Standalone, StrayCheck};
use crate::model::codec::decode_state;
use crate::model::pool::{self, PoolBalancer};
use crate::model::{self, Attributes, DecodeError, ListenerKey, Millis, Name, ObjectRef, Reason, Seq, Stamp};

#[derive(Deserialize)]
struct World {
    seq: Seq,
    epoch: u64,
    time: Millis,
    cluster: String,
    rules: u32,
    pools: BTreeMap<Name, Pool>,
    balancers: BTreeMap<Name, Balancer>,
}

#[derive(Deserialize)]
struct Pool {
    name: Name,
    seq: Seq,
    spec: PoolSpec,
    members: BTreeMap<Name, Arc<PoolBalancer>>,
    last_number: u32,
    claims: BTreeMap<ObjectRef, PoolClaim>,
    _unsettled: Vec<(Millis, Seq, ObjectRef)>,
}

#[derive(Deserialize)]
struct PoolClaim {
    asked: Request,
    arrived: Seq,
    revised: Seq,
    seat: Option<Seat>,
    previous: Option<Seat>,
    waiting: Option<Reason>,
}

#[derive(Deserialize)]
struct Balancer {
    name: Name,
    seq: Seq,
    spec: Spec,
    orders: Controls,
    handle: Option<Arc<Attributes>>,
    address: Option<String>,
    surveyed: bool,
    gone: bool,
    outdated: Option<Seq>,
    trouble: Option<Trouble>,
    tenancies: BTreeMap<ObjectRef, Tenancy>,
    listeners: BTreeMap<ListenerKey, Listener>,
    cooling: BTreeMap<ListenerKey, Cooling>,
    foreign: BTreeMap<ListenerKey, bool>,
    legacies: BTreeMap<ObjectRef, Legacies>,
    stamp: Stamp,
    revised: Stamp,
}

#[derive(Deserialize)]
struct Tenancy {
    request: Request,
    ticket: Seq,
    standing: Decision,
    decided: Seq,
}

#[derive(Deserialize)]
struct Listener {
    grant: Grant,
    revised: Stamp,
    trouble: Option<Trouble>,
    sweep: StrayCheck,
    holders: Holders,
    leaving: Holders,
}

type Holders = BTreeMap<BackendKey, Holder>;

#[derive(Deserialize)]
struct Holder {
    member: Member,
    id: String,
    address: Option<Arc<str>>,
    injected: Attributes,
    registered: bool,
    revised: Seq,
    confirmed: Seq,
    trouble: Option<Trouble>,
}

#[derive(Deserialize)]
struct Trouble {
    running: bool,
    message: String,
    attempts: u32,
    since: Millis,
}

/// Its indexes are yet to be built.
pub(in crate::model) fn world(bytes: &[u8]) -> Result<model::World, DecodeError> {
    let World { seq, epoch, time, cluster, rules, pools, balancers } = decode_state(bytes)?;
    let pools = pools.into_iter().map(|(name, pool)| (name, pool.convert())).collect();
    let balancers = balancers.into_iter().map(|(name, balancer)| (name, balancer.convert())).collect();
    Ok(model::World { seq, epoch, time, cluster, rules, pools, balancers, ..Default::default() })
}

impl Pool {
    fn convert(self) -> Arc<model::Pool> {
        Arc::new(model::Pool {
            name: self.name,
            seq: self.seq,
            spec: self.spec.convert(),
            balancers: self.members,
            last_number: self.last_number,
            claims: self.claims.into_iter().map(|(claim, known)| (claim, known.convert())).collect(),
            retained: Vec::new(),
            index: Default::default(),
        })
    }
}

impl PoolClaim {
    fn convert(self) -> Arc<pool::PoolClaim> {
        let (request, numbers) = self.asked.convert();
        Arc::new(pool::PoolClaim {
            request,
            numbers,
            agreement: None,
            arrived: self.arrived,
            revised: self.revised,
            reservation: self.seat.map(Seat::convert),
            previous: self.previous.map(Seat::convert),
            waiting: self.waiting.map(facts::reason),
            must_move_since: None,
            put_off: None,
        })
    }
}

impl Balancer {
    fn convert(self) -> Arc<model::Balancer> {
        let mut listeners = OrdMap::new();
        let mut standalone = None;
        for (key, listener) in self.listeners {
            if let Some(key) = facts::listener(key) {
                listeners.insert(key, listener.convert());
            } else {
                standalone = Some(listener.into_standalone());
            }
        }
        Arc::new(model::Balancer {
            name: self.name,
            seq: self.seq,
            spec: self.spec.convert(),
            controls: self.orders,
            drain_order: None,
            is_out_of_service: false,
            handle: self.handle,
            address: self.address,
            list: Default::default(),
            has_inventory: self.surveyed,
            gone: self.gone,
            outdated: self.outdated,
            failure: self.trouble.map(Trouble::convert),
            reservations: self.tenancies.into_iter().map(|(claim, tenancy)| (claim, tenancy.convert())).collect(),
            listeners,
            standalone,
            cooling: self.cooling.into_iter().map(|(key, cooling)| (key, cooling.convert())).collect(),
            released: Default::default(),
            foreign: self.foreign,
            offers: self.legacies.into_iter().map(|(claim, legacies)| (claim, convert_legacies(legacies))).collect(),
            stamp: self.stamp,
            revised: self.revised,
            index: Default::default(),
        })
    }
}

impl Tenancy {
    fn convert(self) -> Arc<balancer::Reservation> {
        let (request, numbers) = self.request.convert();
        let decision = match self.standing {
            Decision::Waiting { reason, movable } => Decision::Waiting { reason: facts::reason(reason), movable },
            Decision::Refused(reason) => Decision::Refused(facts::reason(reason)),
            decision => decision,
        };
        Arc::new(balancer::Reservation {
            id: self.ticket,
            request,
            numbers,
            ranges: None,
            target: None,
            decision,
            decided: self.decided,
        })
    }
}

impl Listener {
    fn convert(self) -> Arc<balancer::Listener> {
        Arc::new(balancer::Listener {
            failure: self.trouble.map(Trouble::convert),
            stray_check: self.sweep,
            backends: backends(self.holders, self.leaving, true),
            ..balancer::Listener::new(self.grant.convert(), self.revised)
        })
    }

    fn into_standalone(self) -> Standalone {
        Standalone {
            backends: backends(self.holders, self.leaving, false),
            first_record: self.grant.stamp.seq,
            since: self.grant.granted,
            released: self.grant.released,
        }
    }
}

fn backends(wanted: Holders, leaving: Holders, is_pooled: bool) -> Backends {
    let convert =
        |holders: Holders| holders.into_iter().map(|(key, holder)| (key, holder.convert(is_pooled))).collect();
    Backends::new(convert(wanted), convert(leaving))
}

impl Holder {
    fn convert(self, is_pooled: bool) -> Arc<balancer::Backend> {
        Arc::new(balancer::Backend {
            spec: Arc::new(self.member.convert(is_pooled)),
            id: self.id.into(),
            address: self.address,
            injected: self.injected,
            registered: self.registered,
            revised: self.revised,
            confirmed: (self.confirmed != 0).then_some(self.confirmed),
            failure: self.trouble.map(|trouble| Box::new(trouble.convert())),
        })
    }
}

impl Trouble {
    fn convert(self) -> Failure {
        let kind = facts::failure_kind(self.running, &self.message);
        Failure { kind, message: self.message, attempts: self.attempts, since: self.since }
    }
}

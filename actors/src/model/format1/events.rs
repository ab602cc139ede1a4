//! Version 1 of each event. One that is not named here still has that version.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_store::Record;
use serde::Deserialize;

use super::backends::{Adoptee, Legacies, Legacy, Member, convert_legacies};
use super::facts::{self, LiftedPort};
use super::ports::{PortAsk, Request, Seat};
use super::specs::{Outline, PoolSpec, Spec};
use crate::model::balancer::{self, BackendKey, Grounds, TenureEnd};
use crate::model::codec::decode;
use crate::model::{
    BalancerEvent, DecodeError, Entry, Event, ListenerKey, ObjectRef, Owner, PoolEvent, Reason, SystemEvent, Target,
};

#[derive(Deserialize)]
enum Op {
    CreateBalancer,
    UpdateBalancer,
    DeleteBalancer,
    Survey,
    CreateListener(ListenerKey),
    UpdateListener(ListenerKey),
    DeleteListener(ListenerKey),
    Resolve(ListenerKey, BackendKey),
    Register(ListenerKey, BackendKey),
    Deregister(ListenerKey, BackendKey),
}

impl Op {
    fn convert(self) -> balancer::Op {
        match self {
            Self::CreateBalancer => balancer::Op::CreateBalancer,
            Self::UpdateBalancer => balancer::Op::UpdateBalancer,
            Self::DeleteBalancer => balancer::Op::DeleteBalancer,
            Self::Survey => balancer::Op::TakeInventory,
            Self::CreateListener(key) => balancer::Op::CreateListener(key),
            Self::UpdateListener(key) => balancer::Op::UpdateListener(key),
            Self::DeleteListener(key) => balancer::Op::DeleteListener(key),
            Self::Resolve(key, backend) => balancer::Op::Resolve(facts::listener(key), backend),
            Self::Register(key, backend) => balancer::Op::Register(facts::listener(key), backend),
            Self::Deregister(key, backend) => balancer::Op::Deregister(facts::listener(key), backend),
        }
    }
}

pub(in crate::model) fn system_event(kind: &str, bytes: &mut &[u8]) -> Result<SystemEvent, DecodeError> {
    Ok(match kind {
        "started" => {
            let (version, rules, cluster) = decode(bytes)?;
            SystemEvent::Started { version, rules, cluster, leader: None, build: None }
        }
        "history-damaged" => {
            let problem: String = decode(bytes)?;
            facts::records_set_aside(&problem).unwrap_or(SystemEvent::HistoryDamaged { problem })
        }
        _ => SystemEvent::decode(kind, 1, bytes)?,
    })
}

/// What a review found was an input, since nothing could work it out again.
pub(in crate::model) fn was_input(record: &Record) -> bool {
    let kinds = ["capacity-seen", "reservation-ended", "balancer-emptied", "balancer-removed"];
    record.version == 1 && kinds.contains(&record.kind.as_str())
}

/// A backend's route became its record's last tag, also on a balancer whose tenant typed the parameters.
pub(in crate::model) fn is_tenants_tag(record: &Record, tag: &str) -> bool {
    if record.version != 1 || record.kind != "members-changed" {
        return false;
    }
    let Ok((_, Event::Balancer(_, BalancerEvent::BackendsChanged { listener: None, joined, .. }))) =
        Entry::decode(record)
    else {
        return false;
    };
    joined.iter().find_map(|(_, spec)| spec.parameters.get("berth.dev/route")).is_some_and(|route| route == tag)
}

/// Fields are read in the order in which they stand here.
pub(in crate::model) fn pool_event(kind: &str, bytes: &mut &[u8]) -> Result<PoolEvent, DecodeError> {
    use PoolEvent as E;
    Ok(match kind {
        "pool-configured" => E::Configured { spec: decode::<PoolSpec>(bytes)?.convert(), seen: decode(bytes)? },
        "pool-recovered" => {
            let (spec, balancers, seats): (PoolSpec, _, BTreeMap<ObjectRef, Vec<Seat>>) = decode(bytes)?;
            let convert = |(claim, seats): (_, Vec<_>)| (claim, seats.into_iter().map(Seat::convert).collect());
            E::Recovered { spec: spec.convert(), balancers, reservations: seats.into_iter().map(convert).collect() }
        }
        // It also recorded a pool's own choice of numbers. That stays an input, as a tenant's edit is.
        "claim-asked" => {
            let (request, numbers) = decode::<Request>(bytes)?.convert();
            E::Asked { request, numbers, seen: decode(bytes)? }
        }
        "capacity-seen" => E::CapacitySeen {
            claim: decode(bytes)?,
            offers: decode(bytes)?,
            obstacle: optional_reason(bytes)?,
            moving: decode(bytes)?,
            address: None,
        },
        "balancer-emptied" => E::Emptied { balancer: decode(bytes)?, unwanted: decode(bytes)? },
        "balancer-removed" => E::Removed { balancer: decode(bytes)? },
        "reservation-ended" => {
            E::Answered { claim: decode(bytes)?, balancer: decode(bytes)?, refusal: optional_reason(bytes)? }
        }
        "claim-waiting" => E::Waiting { claim: decode(bytes)?, reason: reason(bytes)? },
        _ => E::decode(kind, 1, bytes)?,
    })
}

/// Fields are read in the order in which they stand here.
pub(in crate::model) fn balancer_event(kind: &str, bytes: &mut &[u8]) -> Result<BalancerEvent, DecodeError> {
    use BalancerEvent as E;
    Ok(match kind {
        "balancer-configured" => E::Configured { spec: decode::<Spec>(bytes)?.convert() },
        "balancer-recovered" => E::Recovered { copy: decode::<Option<Outline>>(bytes)?.map(Outline::convert) },
        "listeners-offered" => {
            E::ListenersOffered { claim: decode(bytes)?, listeners: convert_legacies(decode::<Legacies>(bytes)?) }
        }
        "listener-adopted" => E::ListenerAdopted {
            claim: decode(bytes)?,
            listener: decode(bytes)?,
            adopted: decode::<Legacy>(bytes)?.convert(),
        },
        "claim-assigned" => {
            let (request, numbers) = decode::<Request>(bytes)?.convert();
            E::Assigned { request, numbers, reservation: decode(bytes)? }
        }
        "members-changed" => {
            let claim = decode(bytes)?;
            let listener = listener(bytes)?;
            let joined: Vec<(Arc<Target>, Member)> = decode(bytes)?;
            let joined =
                joined.into_iter().map(|(target, member)| (target, member.convert(listener.is_some()))).collect();
            E::BackendsChanged { claim, listener, joined, left: decode(bytes)?, seen: decode(bytes)? }
        }
        "backends-adopted" => {
            let listener = listener(bytes)?;
            let adoptees: Vec<Adoptee> = decode(bytes)?;
            let backends = adoptees.into_iter().map(|adoptee| adoptee.convert(listener.is_some())).collect();
            E::BackendsAdopted { listener, backends }
        }
        "backend-abandoned" => {
            E::BackendAbandoned { listener: listener(bytes)?, backend: decode(bytes)?, seen: decode(bytes)? }
        }
        "backend-resolved" => {
            E::BackendResolved { listener: listener(bytes)?, backend: decode(bytes)?, address: decode(bytes)? }
        }
        "backend-registered" => E::BackendRegistered {
            listener: listener(bytes)?,
            backend: decode(bytes)?,
            address: decode(bytes)?,
            injected: decode(bytes)?,
            as_of: decode(bytes)?,
        },
        "backend-deregistered" => {
            E::BackendDeregistered { listener: listener(bytes)?, backend: decode(bytes)?, address: decode(bytes)? }
        }
        "holder-dropped" => E::BackendDropped { listener: listener(bytes)?, backend: decode(bytes)? },
        "driver-setback" => {
            let (op, claim, is_running, message, attempts): (Op, _, bool, String, _) = decode(bytes)?;
            let kind = facts::failure_kind(is_running, &message);
            E::DriverFailed { op: op.convert(), claim, kind, message, attempts }
        }
        "port-granted" => {
            let (owner, listener, ask): (Owner, _, PortAsk) = decode(bytes)?;
            let LiftedPort { desired, placement, chosen } = ask.convert(&owner.claim);
            let grounds = optional_reason(bytes)?.map_or(Grounds::Asked, Grounds::Displaced);
            E::PortGranted { owner, listener, desired, placement: placement.into(), chosen, grounds }
        }
        "port-amended" => {
            let (owner, listener, ask): (Owner, _, PortAsk) = decode(bytes)?;
            let LiftedPort { desired, placement, chosen } = ask.convert(&owner.claim);
            E::PortAmended { owner, listener, desired, placement: placement.into(), chosen, before: None }
        }
        "port-freed" => E::PortFreed {
            claim: decode(bytes)?,
            listener: decode(bytes)?,
            cooling_until: decode(bytes)?,
            abandoned: decode(bytes)?,
            is_remembered: false,
        },
        "tenure-ended" => E::TenureEnded { tenure: decode(bytes)?, because: TenureEnd::Closed },
        "claim-delayed" => E::ClaimDelayed { claim: decode(bytes)?, reason: reason(bytes)?, movable: decode(bytes)? },
        "claim-refused" => E::ClaimRefused { claim: decode(bytes)?, reason: reason(bytes)? },
        _ => E::decode(kind, 1, bytes)?,
    })
}

fn listener(bytes: &mut &[u8]) -> Result<Option<ListenerKey>, DecodeError> {
    decode(bytes).map(facts::listener)
}

fn reason(bytes: &mut &[u8]) -> Result<Reason, DecodeError> {
    decode(bytes).map(facts::reason)
}

fn optional_reason(bytes: &mut &[u8]) -> Result<Option<Reason>, DecodeError> {
    Ok(decode::<Option<Reason>>(bytes)?.map(facts::reason))
}

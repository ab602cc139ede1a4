//! Places all that could move in twice: on the numbers that it has, and with numbers that may shift.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::{ObjectRef, Place, Rehearsal, Request};
use serde::Serialize;
use serde_json::Value;

use super::pool::AssumedPool;
use super::streams::Entry;
use crate::api::{Problem, Provider};
use crate::cluster::PORT_CLAIMS;
use crate::doors::berth::{Preview, preview};
use crate::reconcile::objects::Reader;

/// A `LoadBalancer` Service, or an entry of ingress-nginx.
pub(super) struct Mover {
    origin: Origin,
    preview: Preview,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Origin {
    Service {
        namespace: String,
        name: String,
        addresses_now: Vec<String>,
    },
    Entry {
        config_map: String,
        key: String,
        value: String,
        /// `None` unless it would do what the entry does.
        claim: Option<Value>,
    },
}

#[derive(Serialize)]
pub(super) struct Plan {
    pub balancers_now: usize,
    pub balancers_same_ports: usize,
    pub balancers_shifted_ports: usize,
    /// How many of each figure are the pool's. The rest stay with Services that cannot move.
    pub shared_same_ports: usize,
    pub shared_shifted_ports: usize,
    pub pool: String,
    pub provider: Option<Provider>,
    pub notes: Vec<String>,
    pub services: Vec<Row>,
    pub entries: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Row {
    #[serde(flatten)]
    pub origin: Origin,
    pub same_ports: Option<Grant>,
    pub shifted_ports: Option<Grant>,
    pub hindrances: Vec<Hindrance>,
}

#[derive(Serialize)]
pub(super) struct Grant {
    pub balancer: String,
    pub ports: Vec<GrantedPort>,
}

#[derive(Serialize)]
pub(super) struct GrantedPort {
    name: String,
    pub protocol: String,
    pub port: u16,
    pub external_port: u16,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Hindrance {
    reason: &'static str,
    pub message: String,
    /// Whether it keeps its Service or entry out, at least on its own numbers.
    pub blocks: bool,
}

impl Mover {
    /// The entries come first, so that they have an empty balancer to share.
    pub fn all<'a>(
        reader: impl Fn() -> Reader<'a>,
        pool: &AssumedPool,
        services: &[ObjectRef],
        entries: Vec<Entry>,
    ) -> Vec<Self> {
        let mut movers = Vec::new();
        let mut converted = BTreeSet::new();
        for entry in entries {
            let (front, protocol) = (entry.front.clone(), entry.protocol);
            let mover = Self::of_entry(&reader(), pool, entry);
            if let (Some((service, port)), Ok(_)) = (front, &mover.preview.request) {
                converted.insert((service, protocol.socket(port)));
            }
            movers.push(mover);
        }
        for name in services {
            let Some(mut mover) = Self::of_service(&reader(), pool, name) else { continue };
            if let Ok(request) = &mut mover.preview.request
                && !converted.is_empty()
            {
                Arc::make_mut(request).ports.retain(|port| !converted.contains(&(name.clone(), port.wanted.socket())));
            }
            movers.push(mover);
        }
        movers
    }

    fn of_service(reader: &Reader, pool: &AssumedPool, name: &ObjectRef) -> Option<Self> {
        let addresses_now = reader.unnoted().services.get(name)?.get()?.addresses().cloned().collect();
        let origin = Origin::Service { namespace: name.namespace().into(), name: name.name().into(), addresses_now };
        Some(Self { origin, preview: preview(reader, name, &pool.written)? })
    }

    fn of_entry(
        reader: &Reader,
        pool: &AssumedPool,
        Entry { config_map, key, value, claim, front, .. }: Entry,
    ) -> Self {
        let mut previewed = claim.as_ref().map_err(Problem::clone).and_then(|claim| {
            let [namespace, name] = ["namespace", "name"].map(|it| claim["metadata"][it].as_str().unwrap_or_default());
            let previewed = preview(reader, &PORT_CLAIMS.object(namespace, name), &pool.written);
            previewed.ok_or_else(|| Problem::invalid("its PortClaim cannot be read"))
        });
        if let (Ok(preview), None) = (&mut previewed, front) {
            let message = "no Service of ingress-nginx was found, so its claim admits all whom the pool admits";
            preview.remarks.push(Problem::new("NoFront", message));
        }
        let config_map = format!("{}/{}", config_map.namespace(), config_map.name());
        Self {
            origin: Origin::Entry { config_map, key, value, claim: claim.ok() },
            preview: previewed.unwrap_or_else(|problem| Preview { request: Err(problem), remarks: Vec::new() }),
        }
    }
}

/// `None` for a Service that has no port left, since the entries take them all.
type Outcome = Result<Option<Grant>, Problem>;

fn rehearse(movers: &[Mover], pool: &AssumedPool, keeps_numbers: bool) -> Vec<Outcome> {
    let mut rehearsal = Rehearsal::new(pool.name.as_str().into(), pool.spec.clone());
    let mut place = |request: &Arc<Request>| {
        let mut request = Request::clone(request);
        // No balancer has an address yet.
        request.placement.address = None;
        if keeps_numbers {
            for port in &mut request.ports {
                port.exact.get_or_insert(port.wanted.port);
            }
        }
        if request.ports.is_empty() {
            return Ok(None);
        }
        let request = Arc::new(request);
        let place = rehearsal.place(request.clone()).map_err(|reason| Problem::from(&reason))?;
        Ok(Some(Grant::of(&request, place)))
    };
    let outcomes = movers.iter().map(|mover| place(mover.preview.request.as_ref().map_err(Problem::clone)?)).collect();
    // The program is about to end, and freeing thousands of balancers takes as long as making them.
    std::mem::forget(rehearsal);
    outcomes
}

impl Grant {
    fn of(request: &Request, place: Place) -> Self {
        let ports = request.ports.iter().zip(place.numbers).map(|(port, external_port)| GrantedPort {
            name: port.name.clone(),
            protocol: port.wanted.protocol.to_string(),
            port: port.wanted.port,
            external_port,
        });
        Self { balancer: place.balancer.to_string(), ports: ports.collect() }
    }
}

impl Plan {
    pub fn of(movers: Vec<Mover>, pool: &AssumedPool, mut notes: Vec<String>) -> Self {
        let (same, shifted) = std::thread::scope(|threads| {
            let same = threads.spawn(|| rehearse(&movers, pool, true));
            let shifted = rehearse(&movers, pool, false);
            (same.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), shifted)
        });
        let [(shared_same_ports, kept_same), (shared_shifted_ports, kept_shifted)] =
            [&same, &shifted].map(|outcomes| count(&movers, outcomes));
        let balancers_now = own_balancers(movers.iter());

        let rows =
            movers.into_iter().zip(same).zip(shifted).map(|((mover, same), shifted)| Row::of(mover, same, shifted));
        let (services, entries): (Vec<_>, Vec<_>) = rows.partition(|row| matches!(row.origin, Origin::Service { .. }));
        let homes: BTreeSet<_> = entries.iter().filter_map(|row| Some(&row.same_ports.as_ref()?.balancer)).collect();
        if homes.len() > 1 {
            notes.push(format!("The ports of ingress-nginx share one address today, and would have {}.", homes.len()));
        }
        Self {
            balancers_now,
            balancers_same_ports: shared_same_ports + kept_same,
            balancers_shifted_ports: shared_shifted_ports + kept_shifted,
            shared_same_ports,
            shared_shifted_ports,
            pool: pool.name.clone(),
            provider: pool.provider(),
            notes,
            services,
            entries,
        }
    }
}

/// The pool's balancers, and those that Services would keep.
fn count(movers: &[Mover], outcomes: &[Outcome]) -> (usize, usize) {
    let shared: BTreeSet<_> = outcomes.iter().flatten().flatten().map(|grant| &grant.balancer).collect();
    let staying = movers.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_err()).map(|(mover, _)| mover);
    (shared.len(), own_balancers(staying))
}

/// Services that show the same addresses share one already. One without an address is about to get its own.
fn own_balancers<'a>(movers: impl Iterator<Item = &'a Mover>) -> usize {
    let mut addresses = BTreeSet::new();
    let mut awaited = 0;
    for mover in movers {
        match &mover.origin {
            Origin::Service { addresses_now, .. } if addresses_now.is_empty() => awaited += 1,
            Origin::Service { addresses_now, .. } => {
                addresses.insert(addresses_now);
            }
            Origin::Entry { .. } => {}
        }
    }
    addresses.len() + awaited
}

impl Row {
    fn of(Mover { mut origin, preview }: Mover, same: Outcome, shifted: Outcome) -> Self {
        let hindrance =
            |problem: &Problem, blocks| Hindrance { reason: problem.reason, message: problem.message.clone(), blocks };
        let obstacles = [&same, &shifted].into_iter().filter_map(|outcome| outcome.as_ref().err());
        let mut hindrances: Vec<_> = obstacles.map(|problem| hindrance(problem, true)).collect();
        hindrances.dedup();
        hindrances.extend(preview.remarks.iter().map(|problem| hindrance(problem, false)));
        if let (Origin::Entry { claim, .. }, Err(_)) = (&mut origin, &same) {
            *claim = None;
        }
        Self { origin, same_ports: same.ok().flatten(), shifted_ports: shifted.ok().flatten(), hindrances }
    }
}

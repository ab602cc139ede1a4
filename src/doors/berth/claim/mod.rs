//! Claims for a Service or a Pod: written by a user, or implied by an annotation or a selector.

mod affinity;
mod backends;
mod choose;
pub(super) mod old_provider;
mod picks;
mod placement;
mod ports;
mod ranges;
mod way;

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::{DesiredPort, Name, ObjectRef, OwnRanges, Owner, Request, Settings, SourceRanges};
pub(super) use choose::{has_class, is_claiming, stateful_set_of};

use self::choose::Choice;
use self::placement::Placements;
use self::ports::missing;
pub use self::ranges::Admitted;
use super::delegated;
use super::desired::{DesiredPortClaim, ImpliedFields, Requests};
use super::generated::{MAX_NAME_BYTES, target_of};
pub(super) use super::generated::{generated_claim, generated_for, generated_for_name};
use crate::api::{self, BalancerPoolSpec, ClaimPort, ListenerSettings, OwnPort, PortClaimSpec, Problem, RangeList};
use crate::cluster::{Labels, Meta, Object, PODS, PORT_CLAIMS, PortClaim, SERVICES};
use crate::doors::pool;
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;
use crate::support::as_meant;

/// The claim of a Service, Pod or `PortClaim`. What its status needs besides is kept in the cache.
pub(super) fn desired(reader: &Reader, subject: &ObjectRef) -> Option<DesiredClaim> {
    let held = reader.held(subject);
    let claim = work_out(reader, subject, &held)?;
    let requests = claim.requests();
    let way_in = |pool: &Name| {
        if requests.iter().any(|(asked, _)| asked == pool) {
            way::present(reader, pool)
        } else {
            way::recorded(reader, subject, pool, &held)
        }
    };
    let mut backends = backends::of(reader, &claim.target, &[&requests[..], &held[..]].concat(), way_in);
    // A StatefulSet's next pod keeps the numbers of its last one, and some of those may be a sidecar's.
    if claim.target.kind() == PODS.id && claim.request.as_ref().is_err_and(ports::are_unknown) {
        backends.iter_mut().for_each(|backends| backends.wanted = Arc::default());
    }
    let ranges = claim.ranges.clone();
    let target = (claim.target != *subject).then(|| claim.target.clone());
    reader.keep(claim);
    Some(DesiredClaim { requests, ranges, target, backends, ..DesiredClaim::default() })
}

/// `None` if the subject asks for nothing. `held` has its recorded requests.
pub(super) fn work_out(reader: &Reader, subject: &ObjectRef, held: &Requests) -> Option<DesiredPortClaim> {
    let mut claim = if subject.kind() == PORT_CLAIMS.id {
        written(reader, reader.claims().get(subject).filter(|claim| generated_for(claim).is_none())?, held)
    } else {
        implied(reader, subject, held)?
    };
    // One copy serves both the log and the door.
    if let Ok(request) = &mut claim.request
        && let Some((_, recorded)) = held.iter().find(|(_, recorded)| recorded == request)
    {
        *request = recorded.clone();
    }
    claim.warnings.extend(backends::refused_endpoints(reader, &claim.target, &claim.requests()));
    Some(claim)
}

fn new_claim(target: ObjectRef, pool: Name, requests: Result<Requests, Problem>) -> DesiredPortClaim {
    let further = requests.iter().flatten().skip(1).cloned().collect();
    let request = requests.and_then(|all| Ok(all.into_iter().next().ok_or_else(|| missing(&target))?.1));
    DesiredPortClaim {
        target,
        pool,
        request,
        further,
        ranges: None,
        warnings: Vec::new(),
        implied: ImpliedFields::default(),
    }
}

/// What a Service or Pod asks for by its annotations, its class or its labels.
fn implied(reader: &Reader, subject: &ObjectRef, held: &Requests) -> Option<DesiredPortClaim> {
    let Choice { meta, annotations, pools } = choose::pools(reader, subject, held)?;
    let pools = pools.map(|text| placement::pool_names(&text));
    let first_pool = shown_pool(pools.as_deref().unwrap_or_default(), held);
    let address = match annotations.get(api::ADDRESS_ANNOTATION).filter(|address| !address.trim().is_empty()) {
        Some(address) => Ok(Some(address.clone())),
        None => placement::providers_address(reader, subject),
    };

    // A claim with a problem shows the fields that were read before it.
    let admitted = Admitted::by(reader, RangeList::default(), subject);
    let mut fields = ImpliedFields::default();
    let requests = pools.and_then(|pools| {
        let followed = address.as_ref().ok().and_then(Option::as_deref);
        let placements = Placements::new(reader, subject, subject, pools, followed)
            .map_err(|message| Problem::new("InvalidAnnotation", message))?;
        let pools = usable(reader, &placements, subject.namespace())?;
        fields.address = placements.address_field();
        fields.also_pools = placements.pools[1..].to_vec();
        let Some(meta) = meta else {
            // A StatefulSet's pod between two lives.
            let last = || reader.last_asked(subject).iter().chain(held);
            let kept = |name: &String| {
                let (pool, request) = last().find(|(pool, _)| **pool == **name)?;
                Some((pool.clone(), placements.repeated(request)))
            };
            return placements.pools.iter().map(kept).collect::<Option<_>>().ok_or_else(|| missing(subject));
        };
        let (ports, is_narrowed) = annotated_ports(reader, meta, annotations)?;
        if !annotations.contains_key(api::POOL_ANNOTATION) {
            old_provider::check_pools_are_meant(reader, meta, &pools, &ports)?;
        }
        if is_narrowed {
            fields.ports = ports.iter().map(claim_port).collect();
        }
        let ranges = admitted.checked()?;
        fields.source_ranges = ranges.to_strings();
        requests(reader, (meta, None), &placements, &pools, &ports, (&ListenerSettings::default(), &ranges))
    });
    // It may have the ports of an earlier Service of its name.
    let is_held_back = requests.as_ref().is_err_and(|problem| problem.reason == old_provider::POOL_NOT_NAMED)
        && meta.is_some_and(|meta| ports::granted_to(reader, meta).is_empty());
    let ranges = if is_held_back { OwnRanges::AtMost(SourceRanges::nobody()) } else { admitted.into_own() };
    Some(DesiredPortClaim {
        // A StatefulSet's pod keeps its ranges between two lives.
        ranges: meta.is_some().then_some(ranges),
        warnings: address.err().iter().map(|problem| problem.condition("AddressHonoured")).collect(),
        implied: fields,
        ..new_claim(subject.clone(), first_pool, requests)
    })
}

/// The pool that a generated `PortClaim` names. Its schema must accept that, whatever was typed.
fn shown_pool(named: &[String], held: &Requests) -> Name {
    let first = named.first().map(String::as_str).or(held.first().map(|(name, _)| &**name)).unwrap_or_default();
    Name::from(if first.is_empty() { "-" } else { &first[..first.floor_char_boundary(MAX_NAME_BYTES)] })
}

/// The ports of an annotated target, and whether they are other than all its ports, free to shift.
fn annotated_ports(reader: &Reader, meta: &Meta, annotations: &Labels) -> Result<(Vec<DesiredPort>, bool), Problem> {
    let target = &meta.object;
    let offered = ports::offered(reader, target)?.ok_or_else(|| missing(target))?;
    let picks = annotations.get(api::PORTS_ANNOTATION);
    let mut ports = match picks {
        Some(picks) => picks::pick(picks, &offered)?,
        None => offered.by_default(reader, meta)?,
    };
    let asked = asks_for_exact_ports(annotations)?;
    let is_exact = asked.unwrap_or_else(|| choose::has_class(reader, target));
    if is_exact {
        // A class that comes later, as from a chart's upgrade, must not move a port.
        let spared = if asked.is_none() { ports::shifted(reader, target) } else { BTreeSet::new() };
        for port in ports.iter_mut().filter(|port| !spared.contains(&port.wanted)) {
            port.exact.get_or_insert(port.wanted.port);
        }
    }
    picks::check_exact_numbers(&ports)?;
    Ok((ports, is_exact || picks.is_some()))
}

fn asks_for_exact_ports(annotations: &Labels) -> Result<Option<bool>, Problem> {
    let Some(typed) = annotations.get(api::EXACT_PORTS_ANNOTATION) else { return Ok(None) };
    let message = || format!("{} is {typed:?}, but must be \"true\" or \"false\"", api::EXACT_PORTS_ANNOTATION);
    as_meant(typed).to_ascii_lowercase().parse().map(Some).map_err(|_| Problem::new("InvalidAnnotation", message()))
}

fn written(reader: &Reader, claim: &Object<PortClaim>, held: &Requests) -> DesiredPortClaim {
    let meta = &claim.meta;
    let spec = match &claim.body {
        Ok(claim) => &claim.spec,
        Err(problem) => return unreadable(meta, held, problem),
    };
    let target = target_of(meta.namespace(), &spec.target);
    let admitted = Admitted::by(reader, spec.listener.ranges(), &target);
    let requests = Placements::of_claim(reader, &meta.object, &target, spec).and_then(|placements| {
        let pools = usable(reader, &placements, meta.namespace())?;
        let last = reader.last_asked(&meta.object).first().or(held.first());
        let ports = written_ports(reader, meta, spec, &target, last.map_or(&[], |(_, request)| &request.ports))?;
        requests(reader, (meta, Some(&target)), &placements, &pools, &ports, (&spec.listener, &admitted.checked()?))
    });
    DesiredPortClaim {
        ranges: Some(admitted.into_own()),
        ..new_claim(target, Name::from(spec.pool.as_str()), requests)
    }
}

/// A `PortClaim` that cannot be read goes by the pool and the target that the log has for it.
fn unreadable(meta: &Meta, held: &Requests, problem: &Problem) -> DesiredPortClaim {
    let pool = held.first().map(|(pool, _)| pool.clone()).unwrap_or_default();
    let target = held.first().and_then(|(_, request)| request.owner.target.clone());
    let target = target.unwrap_or_else(|| SERVICES.object(meta.namespace(), meta.name()));
    new_claim(target, pool, Err(problem.clone()))
}

/// Those that it lists, or else its target's own. While that is missing, they are the `last` ones.
fn written_ports(
    reader: &Reader,
    meta: &Meta,
    spec: &PortClaimSpec,
    target: &ObjectRef,
    last: &[DesiredPort],
) -> Result<Vec<DesiredPort>, Problem> {
    let offered = ports::offered(reader, target)?;
    if !spec.ports.is_empty() {
        return ports::listed(&spec.ports, target, offered.as_ref(), last);
    }
    match offered {
        Some(offered) => offered.by_default(reader, meta),
        None if last.is_empty() => Err(missing(target)),
        None => Ok(last.iter().map(|port| DesiredPort { exact: None, ..port.clone() }).collect()),
    }
}

fn usable<'a>(
    reader: &Reader<'a>,
    placements: &Placements,
    namespace: &str,
) -> Result<Vec<&'a BalancerPoolSpec>, Problem> {
    placements.pools.iter().map(|name| pool::usable(reader, name, namespace)).collect()
}

/// The request to each of a claim's pools. `target` is given only for a `PortClaim`.
fn requests(
    reader: &Reader,
    (meta, target): (&Meta, Option<&ObjectRef>),
    placements: &Placements,
    pools: &[&BalancerPoolSpec],
    ports: &[DesiredPort],
    (listener, own_ranges): (&ListenerSettings, &SourceRanges),
) -> Result<Requests, Problem> {
    let served = target.unwrap_or(&meta.object);
    let mut requests = Vec::new();
    for (index, (name, pool)) in placements.pools.iter().zip(pools).enumerate() {
        let mut ports = ports.to_vec();
        complete(reader, pool, served, &pool.listener.overridden_by(listener, own_ranges)?, &mut ports)?;
        delegated::admit(reader, pool, &meta.object, served, &mut ports)?;
        let owner = Owner { claim: meta.object.clone(), uid: meta.uid.to_string(), target: target.cloned() };
        let request = Request {
            placement: placements.placement_in(reader, index, pool, own_ranges)?,
            target_type: way::target_type(pool),
            ..Request::new(owner, meta.created, ports)
        };
        limits::check_request(&request)?;
        requests.push((Name::from(name.as_str()), Arc::new(request)));
    }
    Ok(requests)
}

/// Checks that the pool can serve the target, and gives each port its settings.
fn complete(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    target: &ObjectRef,
    settings: &Settings,
    ports: &mut [DesiredPort],
) -> Result<(), Problem> {
    pool::check_protocols(pool, ports)?;
    backends::check(reader, pool, target, ports)?;
    ports.iter_mut().for_each(|port| port.settings = settings.clone());
    affinity::apply(reader, pool, target, ports);
    Ok(())
}

fn claim_port(port: &DesiredPort) -> ClaimPort {
    ClaimPort {
        port: OwnPort::Number(port.wanted.port),
        protocol: port.wanted.protocol.into(),
        external_port: port.exact,
    }
}

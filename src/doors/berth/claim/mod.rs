//! Claims for a Service or a Pod: written by a user, or implied by an annotation or a selector.

mod backends;
mod choose;
mod last_good;
mod ports;

use std::sync::Arc;

use berth_actors::ClaimWish;
use berth_actors::model::{Name, ObjectRef, Owner, PortAsk, Request};

use super::delegated;
use crate::api::{self, ClaimPort, ClaimTarget, FullPoolSpec, ListenerSettings, PortClaimSpec, Problem, TargetKind};
use crate::cluster::{Labels, Meta, Object, PODS, PORT_CLAIMS, PortClaim, SERVICES, shortened};
use crate::doors::pool;
use crate::reconcile::limits;
use crate::reconcile::sources::Reader;

const MAX_NAME_BYTES: usize = 253;

/// What an object asks for.
#[derive(Clone, Debug)]
pub struct Intent {
    /// The Service or Pod.
    pub target: ObjectRef,
    /// What its `PortClaim` says.
    pub spec: PortClaimSpec,
    /// With a problem, the claim keeps the ports that it has.
    pub request: Result<Arc<Request>, Problem>,
}

pub(super) fn wish(reader: &Reader, subject: &ObjectRef, last_good: &LastGood) -> Option<ClaimWish> {
    let Some(intent) = intent(reader, subject) else {
        last_good.forget(subject);
        return None;
    };
    let ask = intent.request.clone().ok().map(|request| (Name::from(intent.spec.pool.as_str()), request));
    let asks = ask.iter().cloned().chain(reader.held(subject));
    let good_pool = ask.as_ref().map(|(pool, _)| pool);
    let backends = backends::of(reader, &intent.target, asks, |pool| {
        last_good.way(reader, subject, pool, good_pool == Some(pool))
    });
    Some(ClaimWish { backends, ask, groups: None })
}

/// `None` if the Service, Pod or `PortClaim` asks for nothing.
pub fn intent(reader: &Reader, subject: &ObjectRef) -> Option<Intent> {
    let held = reader.held(subject);
    if subject.kind() == PORT_CLAIMS.id {
        let claim = reader.claims().get(subject)?;
        return generated_for(claim).is_none().then(|| written(reader, claim, &held))?;
    }
    let (kind, (meta, annotations, pool)) = match subject.kind() == PODS.id {
        true => (TargetKind::Pod, choose::for_pod(reader, subject, &held)?),
        false => (TargetKind::Service, choose::for_service(reader, subject, &held)?),
    };
    let target = ClaimTarget { kind, name: subject.name().to_owned() };
    let pool_name = pool.as_ref().map_or_else(|_| held.first().map_or("", |(name, _)| name), String::as_str);
    let pool_name = Some(&pool_name[..pool_name.floor_char_boundary(MAX_NAME_BYTES)]).filter(|name| !name.is_empty());
    let (ports, listener) = Default::default();
    let mut spec = PortClaimSpec { pool: pool_name.unwrap_or("-").to_owned(), target, ports, listener };

    let request = pool.and_then(|name| {
        let pool = pool::usable(reader, &name, subject.namespace())?;
        let Some(meta) = meta else {
            // A StatefulSet's pod between two lives.
            return held.first().map(|(_, request)| request.clone()).ok_or_else(|| missing(subject));
        };
        let (mut asks, is_narrowed) = annotated_ports(reader, subject, annotations)?;
        if is_narrowed {
            spec.ports = asks.iter().map(claim_port).collect();
        }
        spec.listener = source_ranges_of(reader, subject)?;
        complete(reader, pool, subject, &pool.listener.overridden_by(&spec.listener)?, &mut asks)?;
        delegated::admit(reader, pool, subject, subject, &mut asks)?;
        request(meta, None, asks)
    });
    Some(Intent { target: subject.clone(), spec, request })
}

/// The asks of an annotated target, and whether they are other than all its ports, free to shift.
fn annotated_ports(reader: &Reader, target: &ObjectRef, annotations: &Labels) -> Result<(Vec<PortAsk>, bool), Problem> {
    let offered = ports::offered(reader, target)?.ok_or_else(|| missing(target))?;
    let picks = annotations.get(api::PORTS_ANNOTATION);
    let mut asks = match picks {
        Some(picks) => ports::pick(picks, &offered)?,
        None => offered.all()?,
    };
    let is_exact =
        match annotations.get(api::EXACT_PORTS_ANNOTATION).map(|value| value.trim().to_ascii_lowercase()).as_deref() {
            Some("true") => true,
            Some("false") | None => choose::has_class(reader, target),
            Some(other) => {
                let message =
                    format!("{} is {other:?}, but must be \"true\" or \"false\"", api::EXACT_PORTS_ANNOTATION);
                return Err(Problem::new("InvalidAnnotation", message));
            }
        };
    asks.iter_mut().for_each(|ask| ask.exact = is_exact.then_some(ask.wanted.port));
    Ok((asks, is_exact || picks.is_some()))
}

fn written(reader: &Reader, claim: &Object<PortClaim>, held: &[(Name, Arc<Request>)]) -> Option<Intent> {
    let (meta, namespace) = (&claim.meta, claim.meta.namespace());
    let spec = match &claim.body {
        Ok(claim) => claim.spec.clone(),
        Err(problem) => {
            let (pool, target) =
                held.first().map(|(pool, request)| (pool.to_string(), request.owner.target.clone())).unzip();
            let target = target.flatten().unwrap_or_else(|| SERVICES.object(namespace, meta.name()));
            let named = ClaimTarget { kind: TargetKind::Service, name: target.name().to_owned() };
            let (ports, listener) = Default::default();
            let spec = PortClaimSpec { pool: pool.unwrap_or_default(), target: named, ports, listener };
            return Some(Intent { target, spec, request: Err(problem.clone()) });
        }
    };
    let target = target_of(namespace, &spec.target);
    let request = pool::usable(reader, &spec.pool, namespace).and_then(|pool| {
        let last = held.first().map(|(_, request)| &request.ports[..]).unwrap_or_default();
        let mut asks = match ports::offered(reader, &target)? {
            Some(offered) if spec.ports.is_empty() => offered.all()?,
            None if spec.ports.is_empty() && last.is_empty() => return Err(missing(&target)),
            None if spec.ports.is_empty() => last.iter().map(|ask| PortAsk { exact: None, ..ask.clone() }).collect(),
            offered => ports::listed(&spec.ports, offered.as_ref(), last)?,
        };
        let settings =
            pool.listener.overridden_by(&spec.listener)?.restricted_to(&source_ranges_of(reader, &target)?)?;
        complete(reader, pool, &target, &settings, &mut asks)?;
        delegated::admit(reader, pool, &meta.object, &target, &mut asks)?;
        request(meta, Some(target.clone()), asks)
    });
    Some(Intent { target, spec, request })
}

/// The clients that a Service admits. As in Kubernetes, its field wins over its annotation.
fn source_ranges_of(reader: &Reader, target: &ObjectRef) -> Result<ListenerSettings, Problem> {
    let Some(found) = reader.services().get(target) else { return Ok(ListenerSettings::default()) };
    let listed = &found.body.as_ref().map_err(Problem::clone)?.load_balancer_source_ranges;
    let mut ranges: Vec<_> = listed.iter().map(|range| range.trim()).collect();
    if ranges.is_empty() {
        let annotated = found.meta.annotation(api::SOURCE_RANGES_ANNOTATION).unwrap_or_default();
        ranges.extend(annotated.split(',').map(str::trim).filter(|range| !range.is_empty()));
    }
    limits::check_source_ranges(ranges.len())?;
    let source_ranges = ranges.into_iter().map(str::to_owned).collect();
    let settings = ListenerSettings { source_ranges, ..ListenerSettings::default() };
    // Checked here, since a generated claim with a bad range could not be written to say so.
    settings.attributes()?;
    Ok(settings)
}

/// Checks that the pool can serve the target, and gives each ask its settings.
fn complete(
    reader: &Reader,
    pool: &FullPoolSpec,
    target: &ObjectRef,
    settings: &ListenerSettings,
    asks: &mut [PortAsk],
) -> Result<(), Problem> {
    pool::check_protocols(pool, asks)?;
    backends::check(reader, pool, target, asks)?;
    let settings = settings.attributes()?;
    asks.iter_mut().for_each(|ask| ask.settings = settings.clone());
    super::affinity::apply(reader, pool, target, asks);
    Ok(())
}

fn request(meta: &Meta, target: Option<ObjectRef>, ports: Vec<PortAsk>) -> Result<Arc<Request>, Problem> {
    let owner = Owner { claim: meta.object.clone(), uid: meta.uid.to_string(), target };
    let request = Request { owner, created: meta.created, ports };
    limits::check_request(&request)?;
    Ok(Arc::new(request))
}

fn claim_port(ask: &PortAsk) -> ClaimPort {
    ClaimPort { port: ask.wanted.port, protocol: ask.wanted.protocol.into(), external_port: ask.exact }
}

fn missing(target: &ObjectRef) -> Problem {
    Problem::new("TargetNotFound", format!("{target} does not exist, so its ports are unknown"))
}

fn target_of(namespace: &str, target: &ClaimTarget) -> ObjectRef {
    if target.kind == TargetKind::Pod { &PODS } else { &SERVICES }.object(namespace, &target.name)
}

/// The `PortClaim` that Berth keeps for a Service or Pod.
pub fn generated_claim(target: &ObjectRef) -> ObjectRef {
    PORT_CLAIMS.object(target.namespace(), &shortened(format!("{}-{}", target.kind(), target.name()), MAX_NAME_BYTES))
}

/// The target that Berth keeps this `PortClaim` for; `None` if a user wrote it.
pub fn generated_for(claim: &Object<PortClaim>) -> Option<ObjectRef> {
    claim.meta.label(api::GENERATED_LABEL)?;
    let by_spec = claim.get().map(|found| target_of(claim.meta.namespace(), &found.spec.target));
    let mut targets = by_spec.into_iter().chain(generated_for_name(&claim.meta.object));
    targets.find(|target| generated_claim(target) == claim.meta.object)
}

/// The target whose `PortClaim` would have this name, unless the name was shortened.
pub fn generated_for_name(claim: &ObjectRef) -> Option<ObjectRef> {
    let (kind, name) = claim.name().split_once('-')?;
    [PODS.id, SERVICES.id].contains(&kind).then(|| ObjectRef::new(kind, claim.namespace(), name))
}

pub use choose::{has_class, stateful_set_of};
pub(super) use last_good::LastGood;

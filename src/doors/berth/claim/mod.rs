//! Claims for a Service or a Pod: written by a user, or implied by an annotation or a selector.

mod backends;
mod choose;
mod last_good;
mod ports;
mod terms;

use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::{DesiredPort, Name, ObjectRef, Owner, Request};

use self::terms::Terms;
use super::delegated;
use crate::api::{
    self, BalancerPoolSpec, ClaimPort, ClaimTarget, Condition, ListenerSettings, PortClaimSpec, Problem, TargetKind,
};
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
    /// What it asks of its first pool. With a problem, the claim keeps the ports that it has.
    pub request: Result<Arc<Request>, Problem>,
    /// What it asks of its other pools.
    pub further: Requests,
    /// Wishes that cannot be met, but that close no port.
    pub warnings: Vec<Condition>,
}

type Requests = Vec<(Name, Arc<Request>)>;

impl Intent {
    fn new(target: ObjectRef, spec: PortClaimSpec, requests: Result<Requests, Problem>) -> Self {
        let further = requests.iter().flatten().skip(1).cloned().collect();
        let request = requests.and_then(|all| Ok(all.into_iter().next().ok_or_else(|| missing(&target))?.1));
        Self { target, spec, request, further, warnings: Vec::new() }
    }

    /// Each of its pools, with what it asks there. None if it has a problem.
    pub fn requests(&self) -> Requests {
        let first = self.request.iter().map(|request| (Name::from(self.spec.pool.as_str()), request.clone()));
        first.chain(self.further.iter().cloned()).collect()
    }
}

pub(super) fn wish(reader: &Reader, subject: &ObjectRef) -> Option<DesiredClaim> {
    let intent = intent(reader, subject)?;
    let requests = intent.requests();
    let held = reader.held(subject);
    let way_in = |pool: &Name| match requests.iter().find(|(asked, _)| asked == pool) {
        Some(_) => last_good::present(reader, pool),
        None => last_good::recorded(reader, subject, pool, &held),
    };
    let backends = backends::of(reader, &intent.target, &[&requests[..], &held[..]].concat(), way_in);
    Some(DesiredClaim { requests, backends, ..DesiredClaim::default() })
}

/// `None` if the Service, Pod or `PortClaim` asks for nothing.
pub fn intent(reader: &Reader, subject: &ObjectRef) -> Option<Intent> {
    let held = reader.held(subject);
    let mut intent = match subject.kind() == PORT_CLAIMS.id {
        true => written(reader, reader.claims().get(subject).filter(|claim| generated_for(claim).is_none())?, &held),
        false => implied(reader, subject, &held)?,
    };
    intent.warnings.extend(backends::refused_endpoints(reader, &intent.target, &intent.requests()));
    Some(intent)
}

/// What a Service or Pod asks for by its annotations, its class or its labels.
fn implied(reader: &Reader, subject: &ObjectRef, held: &Requests) -> Option<Intent> {
    let (kind, (meta, annotations, pools)) = match subject.kind() == PODS.id {
        true => (TargetKind::Pod, choose::for_pod(reader, subject, held)?),
        false => (TargetKind::Service, choose::for_service(reader, subject, held)?),
    };
    let pools = pools.map(|text| terms::pool_names(&text));
    let target = ClaimTarget { kind, name: subject.name().to_owned() };
    let pool_name = pools.iter().flatten().map(String::as_str).next().or(held.first().map(|(name, _)| &**name));
    let pool_name =
        pool_name.map(|name| &name[..name.floor_char_boundary(MAX_NAME_BYTES)]).filter(|name| !name.is_empty());
    let mut spec = PortClaimSpec::new(pool_name.unwrap_or("-").to_owned(), target);

    let address = match annotations.get(api::ADDRESS_ANNOTATION).filter(|address| !address.trim().is_empty()) {
        Some(address) => Ok(Some(address.as_str())),
        None => terms::load_balancer_ip(reader, subject),
    };
    let requests = pools.and_then(|pools| {
        let terms = Terms::new(reader, subject, subject, pools, address.clone().unwrap_or_default())
            .map_err(|message| Problem::new("InvalidAnnotation", message))?;
        let pools = usable(reader, &terms, subject.namespace())?;
        (spec.address, spec.also_pools) = (terms.address_field(), terms.pools[1..].to_vec());
        let Some(meta) = meta else {
            // A StatefulSet's pod between two lives.
            let kept = |name: &String| held.iter().find(|(pool, _)| **pool == **name).cloned();
            return terms.pools.iter().map(kept).collect::<Option<_>>().ok_or_else(|| missing(subject));
        };
        let (asks, is_narrowed) = annotated_ports(reader, subject, annotations)?;
        if is_narrowed {
            spec.ports = asks.iter().map(claim_port).collect();
        }
        spec.listener = source_ranges_of(reader, subject)?;
        let settings_in = |pool: &BalancerPoolSpec| pool.listener.overridden_by(&spec.listener);
        requests(reader, (meta, None), &terms, &pools, &asks, settings_in)
    });
    let mut intent = Intent::new(subject.clone(), spec, requests);
    intent.warnings.extend(address.err().map(|problem| problem.condition("AddressHonoured")));
    Some(intent)
}

/// The asks of an annotated target, and whether they are other than all its ports, free to shift.
fn annotated_ports(
    reader: &Reader,
    target: &ObjectRef,
    annotations: &Labels,
) -> Result<(Vec<DesiredPort>, bool), Problem> {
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

fn written(reader: &Reader, claim: &Object<PortClaim>, held: &Requests) -> Intent {
    let (meta, namespace) = (&claim.meta, claim.meta.namespace());
    let spec = match &claim.body {
        Ok(claim) => claim.spec.clone(),
        Err(problem) => {
            let (pool, target) =
                held.first().map(|(pool, request)| (pool.to_string(), request.owner.target.clone())).unzip();
            let target = target.flatten().unwrap_or_else(|| SERVICES.object(namespace, meta.name()));
            let named = ClaimTarget { kind: TargetKind::Service, name: target.name().to_owned() };
            let spec = PortClaimSpec::new(pool.unwrap_or_default(), named);
            return Intent::new(target, spec, Err(problem.clone()));
        }
    };
    let target = target_of(namespace, &spec.target);
    let requests = Terms::of_claim(reader, &meta.object, &target, &spec).and_then(|terms| {
        let pools = usable(reader, &terms, namespace)?;
        let last = held.first().map(|(_, request)| &request.ports[..]).unwrap_or_default();
        let asks = match ports::offered(reader, &target)? {
            Some(offered) if spec.ports.is_empty() => offered.all()?,
            None if spec.ports.is_empty() && last.is_empty() => return Err(missing(&target)),
            None if spec.ports.is_empty() => {
                last.iter().map(|ask| DesiredPort { exact: None, ..ask.clone() }).collect()
            }
            offered => ports::listed(&spec.ports, offered.as_ref(), last)?,
        };
        let settings_in = |pool: &BalancerPoolSpec| {
            pool.listener.overridden_by(&spec.listener)?.restricted_to(&source_ranges_of(reader, &target)?)
        };
        requests(reader, (meta, Some(&target)), &terms, &pools, &asks, settings_in)
    });
    Intent::new(target, spec, requests)
}

fn usable<'a>(reader: &Reader<'a>, terms: &Terms, namespace: &str) -> Result<Vec<&'a BalancerPoolSpec>, Problem> {
    terms.pools.iter().map(|name| pool::usable(reader, name, namespace)).collect()
}

/// The request to each of a claim's pools. `target` is given only for a `PortClaim`.
fn requests(
    reader: &Reader,
    (meta, target): (&Meta, Option<&ObjectRef>),
    terms: &Terms,
    pools: &[&BalancerPoolSpec],
    asks: &[DesiredPort],
    settings_in: impl Fn(&BalancerPoolSpec) -> Result<ListenerSettings, Problem>,
) -> Result<Requests, Problem> {
    let mut requests = Vec::new();
    for (index, (name, pool)) in terms.pools.iter().zip(pools).enumerate() {
        let (mut asks, served) = (asks.to_vec(), target.unwrap_or(&meta.object));
        complete(reader, pool, served, &settings_in(pool)?, &mut asks)?;
        delegated::admit(reader, pool, &meta.object, served, &mut asks)?;
        let owner = Owner { claim: meta.object.clone(), uid: meta.uid.to_string(), target: target.cloned() };
        let request = Request {
            placement: terms.placement_in(index, pool)?,
            target_type: last_good::target_type(pool),
            ..Request::new(owner, meta.created, asks)
        };
        limits::check_request(&request)?;
        requests.push((Name::from(name.as_str()), Arc::new(request)));
    }
    Ok(requests)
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
    settings.checked()?;
    Ok(settings)
}

/// Checks that the pool can serve the target, and gives each ask its settings.
fn complete(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    target: &ObjectRef,
    settings: &ListenerSettings,
    asks: &mut [DesiredPort],
) -> Result<(), Problem> {
    pool::check_protocols(pool, asks)?;
    backends::check(reader, pool, target, asks)?;
    let settings = settings.checked()?;
    asks.iter_mut().for_each(|ask| ask.settings = settings.clone());
    super::affinity::apply(reader, pool, target, asks);
    Ok(())
}

fn claim_port(ask: &DesiredPort) -> ClaimPort {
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

//! Which pools an object claims from, and its request to each.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::{BackendSpecs, DesiredPort, Name, ObjectRef, OwnRanges, Owner, Request, Seen};
use berth_actors::{Desired, DesiredClaim};

use super::api::{ALL, Ingress, NAME_LABEL, Placed, labelled_pool, spec_of};
use super::backends::{Finder, WEIGHT_PARAMETER};
use super::flags::Args;
use super::tables::TABLES;
use super::{adoption, rules};
use crate::api::{BalancerPoolSpec, Mode, Problem};
use crate::cluster::{Meta, Object};
use crate::doors::pool::{admits, backends_of_ports, check_protocols, has_weights, ports_of, usable};
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;

/// One of an object's claims.
pub struct IngressClaim {
    pub claim: ObjectRef,
    pub pool: Name,
    /// With a problem, the claim keeps the ports that it has.
    pub request: Result<Arc<Request>, Problem>,
}

pub fn desired(args: &Args, reader: &Reader, subject: &ObjectRef, seen: &Seen) -> Vec<Desired> {
    let Some(ingress) = reader.part(&TABLES).ingresses.get(subject) else { return Vec::new() };
    let ruled_ports = spec_of(ingress).and_then(rules::ports).unwrap_or_default();
    let policies: BTreeMap<_, _> =
        ruled_ports.iter().filter_map(|(port, placed)| Some((&port.wanted, placed.rule.lb_policy.as_ref()?))).collect();
    let mut finder = Finder::new(reader);
    let mut desired = Vec::new();
    for IngressClaim { claim, pool, request } in claims_of(args, reader, ingress).unwrap_or_default() {
        let requests = Vec::from_iter(request.ok().map(|request| (pool.clone(), request)));
        let held = reader.held(&claim);
        let mut ports: Vec<_> = ports_of(requests.iter().chain(&held)).collect();
        // The sort is stable, so a desired port stays ahead of the same one as it is held.
        ports.sort_by_key(|&(pool, port)| (pool, &port.wanted));
        let backends = backends_of_ports(ports, |pool, port, _| {
            let spec = &reader.pools().named("", pool)?.get()?.spec;
            let mut backends =
                finder.behind(spec, port, policies.get(&port.wanted).map_or(&[], |policy| &policy.backend_weights))?;
            if ruled_ports.is_empty() {
                if !has_weights(spec) && may_have_left_out_pods(reader, &claim, port) {
                    return None;
                }
                keep_weights(reader, &claim, port, &mut backends);
            }
            Some(backends)
        });
        if !requests.is_empty() {
            let listeners = adoption::adoptable(reader, &claim, &pool, &backends);
            desired.push(Desired::Adoption(claim.clone(), pool, listeners));
        }
        let desired_claim =
            DesiredClaim { requests, ranges: Some(OwnRanges::EVERYONE), backends, ..DesiredClaim::default() };
        desired.push(Desired::Claim(claim, Some(desired_claim), seen.clone()));
    }
    desired
}

/// While the rules are invalid, a backend that was drained to weight 0 must not get traffic again.
fn keep_weights(reader: &Reader, claim: &ObjectRef, port: &DesiredPort, backends: &mut BackendSpecs) {
    for balancer in reader.recorded_balancers(|balancer| balancer.reservations.contains_key(claim)) {
        for (key, recorded) in balancer.listeners.get(&port.wanted).into_iter().flat_map(|held| held.backends.of(claim))
        {
            backends.change(&key.target, |backend| backend.parameters = recorded.spec.parameters.clone());
        }
    }
}

/// Whether the last valid rule may have kept light pods from a driver that has no weights.
fn may_have_left_out_pods(reader: &Reader, claim: &ObjectRef, port: &DesiredPort) -> bool {
    let balancers = reader.recorded_balancers(|balancer| balancer.reservations.contains_key(claim));
    let listeners = balancers.iter().filter_map(|balancer| balancer.listeners.get(&port.wanted));
    let mut backends = listeners.flat_map(|listener| listener.backends.of(claim));
    backends.all(|(_, backend)| backend.spec.parameters.contains_key(WEIGHT_PARAMETER))
}

/// `None` if the object is another controller's. A pool that holds a claim keeps that very claim
/// when the label changes to or from `all`, so that its ports stay.
pub fn claims_of(args: &Args, reader: &Reader, ingress: &Object<Ingress>) -> Option<Vec<IngressClaim>> {
    let meta = &ingress.meta;
    let recorded = reader.recorded_claims(&meta.object);
    // Beside clb-controller's flags, other clb-controllers may still serve their own CLBs.
    let shares_cluster = args.pool_name().is_some();
    let by_pool = match labelled_pool(meta).as_deref() {
        None if shares_cluster || !recorded.is_empty() => return None,
        None => {
            let problem = Problem::new("UnknownPool", format!("name a pool in the label {NAME_LABEL}"));
            return Some(vec![IngressClaim {
                claim: meta.object.clone(),
                pool: Name::default(),
                request: Err(problem),
            }]);
        }
        Some(ALL) => on_every_pool(reader, meta, &recorded),
        Some(name) => match reader.pools().named("", name) {
            None if shares_cluster && recorded.is_empty() => return None,
            _ => [(Name::from(name), recorded.get(name).unwrap_or(&meta.object).clone())].into(),
        },
    };
    let ruled_ports = spec_of(ingress).and_then(rules::ports);
    if ruled_ports.as_ref().is_ok_and(Vec::is_empty) {
        return Some(Vec::new());
    }
    let mut claims = Vec::new();
    for (pool, claim) in by_pool {
        let request = ruled_ports.as_ref().map_err(Problem::clone).and_then(|ruled_ports| {
            let ports = ports_on(reader, &pool, meta.namespace(), ruled_ports)?;
            request_for(meta, &claim, ports)
        });
        claims.push(IngressClaim { claim, pool, request });
    }
    // A bad edit changes nothing, even one that also narrows `all` to one pool.
    if let [IngressClaim { request: Err(problem), claim: kept, .. }] = &claims[..] {
        let others = recorded.into_iter().filter(|(_, claim)| claim != kept);
        let others: Vec<_> =
            others.map(|(pool, claim)| IngressClaim { claim, pool, request: Err(problem.clone()) }).collect();
        claims.extend(others);
    }
    Some(claims)
}

/// A claim on each pool that can serve the object, or that holds a claim of it already.
fn on_every_pool(reader: &Reader, ingress: &Meta, recorded: &BTreeMap<Name, ObjectRef>) -> BTreeMap<Name, ObjectRef> {
    let is_fit = |spec: &BalancerPoolSpec| has_one_balancer(spec) && admits(reader, spec, ingress.namespace());
    let mut claims = BTreeMap::new();
    for pool in reader.pools().all() {
        let is_open = !pool.meta.terminating && pool.get().is_some_and(|pool| is_fit(&pool.spec));
        let name = Name::from(pool.meta.name());
        if let Some(claim) = recorded.get(&name) {
            claims.insert(name, claim.clone());
        } else if is_open {
            let claim = ingress.object.on_pool(&name);
            claims.insert(name, claim);
        }
    }
    claims
}

fn request_for(ingress: &Meta, claim: &ObjectRef, ports: Vec<DesiredPort>) -> Result<Arc<Request>, Problem> {
    let target = (*claim != ingress.object).then(|| ingress.object.clone());
    let owner = Owner { claim: claim.clone(), uid: ingress.uid.to_string(), target };
    let request = Request::new(owner, ingress.created, ports);
    limits::check_request(&request)?;
    Ok(Arc::new(request))
}

/// Rules name ports and not addresses, so they mean something only where there is one address.
fn has_one_balancer(pool: &BalancerPoolSpec) -> bool {
    let created = pool.create.as_ref().map_or(0, |create| u64::from(create.max));
    pool.mode == Mode::Direct && pool.existing.len() as u64 + created == 1
}

fn ports_on(
    reader: &Reader,
    name: &str,
    namespace: &str,
    ruled_ports: &[(DesiredPort, Placed)],
) -> Result<Vec<DesiredPort>, Problem> {
    let pool = usable(reader, name, namespace)?;
    if !has_one_balancer(pool) {
        let message = format!("pool {name} must have mode Direct and one balancer: one in existing, or create.max 1");
        return Err(Problem::new("UnsupportedPool", message));
    }
    if !pool.rules.cross_namespace
        && let Some((_, placed)) = ruled_ports.iter().find(|(_, placed)| placed.rule.namespace != namespace)
    {
        let other = &placed.rule.namespace;
        let message = format!("{placed} points into namespace {other}, and pool {name} lacks rules.crossNamespace");
        return Err(Problem::new("NamespaceNotAllowed", message));
    }
    let defaults = pool.listener.checked()?;
    let complete = |(port, _): &(DesiredPort, _)| {
        let mut settings = defaults.clone();
        settings.scheduler = port.settings.scheduler.or(settings.scheduler);
        settings.other.extend(port.settings.other.clone());
        DesiredPort { settings, ..port.clone() }
    };
    let ports: Vec<_> = ruled_ports.iter().map(complete).collect();
    check_protocols(pool, &ports)?;
    Ok(ports)
}

//! Which pools an object claims from, and what it asks of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::{BackendSpecs, DesiredPort, Name, ObjectRef, Owner, Request, Seen};
use berth_actors::{Desired, DesiredBackends, DesiredClaim};

use super::api::{ALL, Ingress, NAME_LABEL, Placed, labelled_pool, spec_of};
use super::backends::Finder;
use super::{Args, TABLES, adoption, rules};
use crate::api::{BalancerPoolSpec, Mode, Problem};
use crate::cluster::Object;
use crate::doors::pool::{admits, check_protocols, usable};
use crate::reconcile::limits::{self, Allowance};
use crate::reconcile::sources::Reader;

/// One of an object's claims.
pub struct Intent {
    pub claim: ObjectRef,
    pub pool: Name,
    /// With a problem, the claim keeps the ports that it has.
    pub request: Result<Arc<Request>, Problem>,
}

pub fn desired(args: &Args, reader: &Reader, subject: &ObjectRef, seen: &Seen) -> Vec<Desired> {
    let Some(ingress) = reader.part(&TABLES).ingresses.get(subject) else { return Vec::new() };
    let (mut finder, mut wishes) = (Finder::new(reader), Vec::new());
    let asks = spec_of(ingress).and_then(rules::asks).unwrap_or_default();
    let policies: BTreeMap<_, _> =
        asks.iter().filter_map(|(ask, placed)| Some((&ask.wanted, placed.rule.lb_policy.as_ref()?))).collect();
    for Intent { claim, pool, request } in intents(args, reader, ingress).unwrap_or_default() {
        let (ask, mut ports) = (request.ok().map(|request| (pool.clone(), request)), BTreeMap::new());
        let requests: Vec<_> = ask.iter().cloned().chain(reader.held(&claim)).collect();
        for (pool, request) in &requests {
            for port in &request.ports {
                ports.entry((pool, &port.wanted)).or_insert(port);
            }
        }
        let mut allowance = Allowance::default();
        let backends = ports.into_iter().filter_map(|((pool, key), port)| {
            let spec = &reader.pools().named("", pool)?.get()?.spec;
            let mut members =
                finder.members(spec, port, policies.get(key).map_or(&[], |found| &found.backend_weights))?;
            if asks.is_empty() {
                keep_weights(reader, &claim, port, &mut members);
            }
            let mut members = Arc::new(members);
            allowance.spend(&mut members);
            Some(DesiredBackends { pool: pool.clone(), port: port.clone(), wanted: members })
        });
        let backends: Vec<_> = backends.collect();
        if ask.is_some() {
            let legacies = adoption::legacies(reader, &claim, &pool, &backends);
            wishes.push(Desired::Adoption(claim.clone(), pool, legacies));
        }
        wishes.push(Desired::Claim(
            claim,
            Some(DesiredClaim { requests: Vec::from_iter(ask), backends, ..DesiredClaim::default() }),
            seen.clone(),
        ));
    }
    wishes
}

/// While the rules are invalid, a backend that was drained to weight 0 must not get traffic again.
fn keep_weights(reader: &Reader, claim: &ObjectRef, port: &DesiredPort, members: &mut BackendSpecs) {
    for balancer in reader.recorded_balancers(|balancer| balancer.reservations.contains_key(claim)) {
        for (key, holder) in balancer.listeners.get(&port.wanted).into_iter().flat_map(|held| held.backends.of(claim)) {
            members.entry(key.target.clone()).and_modify(|member| member.parameters = holder.spec.parameters.clone());
        }
    }
}

/// `None` if the object is another controller's. A pool that holds a claim keeps that very claim
/// when the label changes to or from `all`, so that its ports stay.
pub fn intents(args: &Args, reader: &Reader, ingress: &Object<Ingress>) -> Option<Vec<Intent>> {
    let (object, namespace) = (&ingress.meta.object, ingress.meta.namespace());
    let (label, recorded) = (labelled_pool(&ingress.meta), reader.recorded_claims(object));
    // Beside clb-controller's flags, other clb-controllers may still serve their own CLBs.
    let shares_cluster = args.pool_name().is_some();
    let claims: BTreeMap<Name, ObjectRef> = match label.as_deref() {
        None if shares_cluster || !recorded.is_empty() => return None,
        None => {
            let problem = Problem::new("UnknownPool", format!("name a pool in the label {NAME_LABEL}"));
            return Some(vec![Intent { claim: object.clone(), pool: Name::default(), request: Err(problem) }]);
        }
        Some(ALL) => {
            let is_fit = |spec: &BalancerPoolSpec| has_one_balancer(spec) && admits(reader, spec, namespace);
            let pools = reader.pools().all().filter(|pool| {
                let is_open = !pool.meta.terminating && pool.get().is_some_and(|pool| is_fit(&pool.spec));
                is_open || recorded.contains_key(pool.meta.name())
            });
            let names = pools.map(|pool| Name::from(pool.meta.name()));
            names
                .map(|pool| (pool.clone(), recorded.get(&pool).cloned().unwrap_or_else(|| object.on_pool(&pool))))
                .collect()
        }
        Some(name) => match reader.pools().named("", name) {
            None if shares_cluster && recorded.is_empty() => return None,
            _ => [(Name::from(name), recorded.get(name).unwrap_or(object).clone())].into(),
        },
    };
    let asks = spec_of(ingress).and_then(rules::asks);
    if asks.as_ref().is_ok_and(Vec::is_empty) {
        return Some(Vec::new());
    }
    let intent = |(pool, claim): (Name, ObjectRef)| {
        let ports = asks.as_ref().map_err(Problem::clone).and_then(|asks| ports_on(reader, &pool, namespace, asks));
        let target = (claim != *object).then(|| object.clone());
        let owner = Owner { claim: claim.clone(), uid: ingress.meta.uid.to_string(), target };
        let request = ports.map(|ports| Arc::new(Request::new(owner, ingress.meta.created, ports)));
        let request = request.and_then(|request| limits::check_request(&request).map(|()| request));
        Intent { claim, pool, request }
    };
    let mut intents: Vec<_> = claims.into_iter().map(intent).collect();
    // A bad edit changes nothing, even one that also narrows `all` to one pool.
    if let [Intent { request: Err(problem), claim: kept, .. }] = &intents[..] {
        let (problem, kept) = (problem.clone(), kept.clone());
        let others = recorded.into_iter().filter(|(_, claim)| *claim != kept);
        intents.extend(others.map(|(pool, claim)| Intent { claim, pool, request: Err(problem.clone()) }));
    }
    Some(intents)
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
    asks: &[(DesiredPort, Placed)],
) -> Result<Vec<DesiredPort>, Problem> {
    let pool = usable(reader, name, namespace)?;
    if !has_one_balancer(pool) {
        let message = format!("pool {name} must have mode Direct and one balancer: one in existing, or create.max 1");
        return Err(Problem::new("UnsupportedPool", message));
    }
    let crossing = asks.iter().find(|(_, placed)| placed.rule.namespace != namespace);
    if let Some((_, placed)) = crossing.filter(|_| !pool.rules.cross_namespace) {
        let other = &placed.rule.namespace;
        let message = format!("{placed} points into namespace {other}, and pool {name} lacks rules.crossNamespace");
        return Err(Problem::new("NamespaceNotAllowed", message));
    }
    let defaults = pool.listener.checked()?;
    let complete = |(ask, _): &(DesiredPort, _)| {
        let mut settings = defaults.clone();
        settings.scheduler = ask.settings.scheduler.or(settings.scheduler);
        settings.other.extend(ask.settings.other.clone());
        DesiredPort { settings, ..ask.clone() }
    };
    let ports: Vec<_> = asks.iter().map(complete).collect();
    check_protocols(pool, &ports)?;
    Ok(ports)
}

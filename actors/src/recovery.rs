//! The start of an epoch: the log is compared with its backup in the cluster, and the newer wins.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::State;
use crate::model::balancer::{Origin, Outline, Tenure};
use crate::model::pool::{PoolMember, PoolSpec, Seat};
use crate::model::{Balancer, BalancerEvent, Batch, Machine, Name, ObjectRef, Pool, PoolEvent, RULES_VERSION, Seq};
use crate::model::{SystemEvent, World};

/// What is known at a start, besides the log.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub version: String,
    pub cluster: String,
    /// The `Balancer` objects; `None` if their CRD is missing, which is not the same as none.
    pub copies: Option<BTreeMap<Name, Outline>>,
    /// Why the log is known to be behind, if it is.
    pub doubt: Option<String>,
}

/// Records the start, and a recovery if one is needed. Returns the reason for that.
///
/// All of it must go to the log in one append, so that a crash cannot leave half a recovery.
pub fn begin(world: &mut World, batch: &mut Batch, start: Start) -> Option<String> {
    let Start { version, cluster, copies, doubt } = start;
    batch.note(SystemEvent::Started { version, rules: RULES_VERSION, cluster: cluster.clone() });
    (world.rules, world.cluster) = (RULES_VERSION, cluster);

    let is_newer = |name: &Name, copy: &Outline| world.balancers.get(name).is_none_or(|known| copy.stamp > known.stamp);
    let newer: BTreeMap<_, _> = copies.iter().flatten().filter(|(name, copy)| is_newer(name, copy)).collect();
    let why = doubt.or(newer.keys().next().map(|name| format!("the cluster knows more of {name} than the log")))?;
    let cause = Some(batch.note(SystemEvent::Recovery { why: why.clone() }));

    let names: BTreeSet<_> = world.balancers.keys().chain(newer.keys().copied()).cloned().collect();
    for name in names {
        let mut balancer = world.balancers.get(&name).map_or_else(|| Balancer::new(name.clone()), |b| (**b).clone());
        // The object is made before the driver is called and removed after, so without it there is
        // nothing at the driver.
        let is_gone = balancer.spec.pool.is_some() && copies.as_ref().is_some_and(|copies| !copies.contains_key(&name));
        let outline = newer.get(&name).map(|copy| Arc::new((*copy).clone()));
        if is_gone || outline.is_some() {
            close_lost_tenures(&mut balancer, batch, outline.as_deref(), cause);
        }
        let input = if is_gone { BalancerEvent::Closed {} } else { BalancerEvent::Recovered { outline } };
        batch.run(&mut balancer, input, cause);
        State::Balancer(Arc::new(balancer)).store_in(world);
    }

    let owners = world.balancers.values().filter_map(|balancer| balancer.spec.pool.as_ref());
    for name in world.pools.keys().chain(owners).cloned().collect::<BTreeSet<_>>() {
        let mut pool = world.pools.get(&name).map_or_else(|| Pool::new(name.clone()), |pool| (**pool).clone());
        let members = world.balancers.values().filter(|balancer| balancer.spec.pool.as_ref() == Some(&name));
        batch.run(&mut pool, pool_from(&members.collect::<Vec<_>>()), cause);
        State::Pool(Arc::new(pool)).store_in(world);
    }
    Some(why)
}

fn close_lost_tenures(balancer: &mut Balancer, batch: &mut Batch, copy: Option<&Outline>, cause: Option<Seq>) {
    let ended = Some(batch.meta.time);
    let lost = balancer.listeners.iter().filter(|(key, held)| {
        copy.and_then(|copy| copy.grants.get(key)).is_none_or(|grant| grant.granted != held.grant.granted)
    });
    for tenure in lost.map(|(key, held)| Tenure { ended, ..balancer.tenure(key, &held.grant) }).collect::<Vec<_>>() {
        batch.run(balancer, BalancerEvent::TenureLost { tenure: Arc::new(tenure) }, cause);
    }
}

/// A pool that holds what its balancers hold. Until its object is read, it creates and reclaims nothing.
fn pool_from(balancers: &[&Arc<Balancer>]) -> PoolEvent {
    let newest = balancers.iter().max_by_key(|balancer| balancer.stamp).map(|balancer| balancer.spec.clone());
    let newest = Arc::unwrap_or_clone(newest.unwrap_or_default());
    let mut spec = PoolSpec {
        driver: newest.driver,
        parameters: newest.parameters,
        rules: newest.rules,
        batch_window: newest.batch_window,
        ..PoolSpec::default()
    };
    let (mut members, mut seats) = (BTreeMap::new(), BTreeMap::<ObjectRef, Vec<_>>::new());
    for balancer in balancers {
        let member = PoolMember { origin: balancer.spec.origin.clone(), retire: balancer.spec.retire };
        if let (Origin::Existing { handle }, false) = (&member.origin, balancer.spec.delisted) {
            spec.existing.push(handle.clone());
        }
        members.insert(balancer.name.clone(), Arc::new(member));
        for (claim, tenancy) in &balancer.tenancies {
            let Some(since) = balancer.listeners_of(claim).map(|(_, held)| held.grant.stamp).min() else { continue };
            let (ticket, request) = (tenancy.ticket, tenancy.request.clone());
            let seat = Seat { balancer: balancer.name.clone(), ticket, request, granted: true };
            seats.entry(claim.clone()).or_default().push((Reverse(since), seat));
        }
    }
    let newest_first = |(claim, mut seats): (_, Vec<(Reverse<_>, Seat)>)| {
        seats.sort_by_key(|(since, _)| *since);
        (claim, seats.into_iter().map(|(_, seat)| seat).collect())
    };
    PoolEvent::Recovered { spec: Arc::new(spec), members, seats: seats.into_iter().map(newest_first).collect() }
}

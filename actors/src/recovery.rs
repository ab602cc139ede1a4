//! The start of an epoch: the log is compared with its backup in the cluster, and the newer wins.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::State;
use crate::commit::get_or_new;
use crate::model::balancer::{BalancerCopy, Origin, Tenure};
use crate::model::pool::{PoolBalancer, PoolSpec, Reservation};
use crate::model::{Balancer, BalancerEvent, Batch, Name, ObjectRef, PoolEvent, RULES_VERSION, Seq};
use crate::model::{Millis, Predecessor, SystemEvent, World};

/// What is known at a start, besides the log.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub version: String,
    /// The commit of its source, if that is known.
    pub build: Option<String>,
    /// This Berth's pod or machine.
    pub leader: String,
    /// `None` if nobody has had the Lease.
    pub predecessor: Option<Predecessor>,
    pub cluster: String,
    /// The `Balancer` objects; `None` if their CRD is missing, which is not the same as none.
    pub copies: Option<BTreeMap<Name, BalancerCopy>>,
    /// Why the log is known to be behind, if it is.
    pub doubt: Option<String>,
    /// Whether the log is the copy of one whose leader ended without warning.
    pub may_lack_last_records: bool,
    /// Why the cluster is known to be behind, if it is.
    pub rollback: Option<String>,
    /// Whether the cluster's objects have newly come from a backup.
    pub is_rebuilt: bool,
}

/// How long a restore may take to bring back every object.
const RESTORE_MILLIS: Millis = 600_000;

/// Records the start, and a recovery if one is needed. Returns the reason for that.
///
/// All of it must go to the log in one append, so that a crash cannot leave half a recovery.
pub fn begin(world: &mut World, batch: &mut Batch, start: Start) -> Option<String> {
    let Start {
        version,
        build,
        leader,
        predecessor,
        cluster,
        copies,
        doubt,
        may_lack_last_records,
        rollback,
        is_rebuilt,
    } = start;
    let started = SystemEvent::Started { version, rules: RULES_VERSION, cluster, leader: Some(leader.clone()), build };
    let rebuilt = is_rebuilt.then_some(SystemEvent::ClusterRebuilt { awaits_until: batch.meta.time + RESTORE_MILLIS });
    let went_back = rollback.map(|why| SystemEvent::ClusterWentBack { why });
    for event in [Some(started), rebuilt, went_back].into_iter().flatten() {
        world.apply_system(&event);
        batch.note(event);
    }
    let mut change_of_leader = None;
    if let Some(predecessor) = predecessor {
        change_of_leader = Some(batch.note(if predecessor.name.as_ref() == Some(&leader) {
            SystemEvent::Restart { leader, ending: predecessor.ending }
        } else {
            SystemEvent::Failover { leader, predecessor }
        }));
    }

    let is_newer = |name: &Name, copy: &BalancerCopy| world.balancers.get(name).is_none_or(|it| copy.stamp > it.stamp);
    let newer: BTreeMap<_, _> = copies.iter().flatten().filter(|(name, copy)| is_newer(name, copy)).collect();
    let why = doubt.or(newer.keys().next().map(|name| format!("the cluster knows more of {name} than the log")));
    if why.is_none() && may_lack_last_records {
        doubt_backends(world, batch, change_of_leader);
    }
    let why = why?;
    let has_all_copies = world.awaits_objects_until <= batch.meta.time;
    let cause = Some(batch.note(SystemEvent::Recovery { why: why.clone() }));

    let names: BTreeSet<_> = world.balancers.keys().chain(newer.keys().copied()).cloned().collect();
    for name in names {
        let mut state = get_or_new(&world.balancers, &name);
        let balancer = Arc::make_mut(&mut state);
        // The object is made before the driver is called and removed after, so without it there is
        // nothing at the driver.
        let lacks_copy = has_all_copies && copies.as_ref().is_some_and(|copies| !copies.contains_key(&name));
        let is_gone = balancer.spec.is_pooled() && lacks_copy;
        let copy = newer.get(&name).map(|copy| Arc::new(BalancerCopy::clone(copy)));
        if is_gone || copy.is_some() {
            close_lost_tenures(balancer, batch, copy.as_deref(), cause);
        }
        let input = if is_gone { BalancerEvent::Closed {} } else { BalancerEvent::Recovered { copy } };
        batch.run(balancer, input, cause);
        State::Balancer(state).store_in(world);
    }

    let owners = world.balancers.values().filter_map(|balancer| balancer.spec.pool());
    for name in world.pools.keys().chain(owners).cloned().collect::<BTreeSet<_>>() {
        let FoundPool { spec, balancers, reservations } = FoundPool::of(&name, world);
        record_in_pool(world, batch, &name, PoolEvent::Recovered { spec, balancers, reservations }, cause);
    }
    Some(why)
}

/// The Lease notes the log's head only now and then, and backends have no copy.
fn doubt_backends(world: &mut World, batch: &mut Batch, cause: Option<Seq>) {
    let may_have_backends = |balancer: &&Arc<Balancer>| {
        !balancer.listeners.is_empty() || balancer.backends(None).is_some_and(|own| !own.wanted.is_empty())
    };
    for mut balancer in world.balancers.values().filter(may_have_backends).cloned().collect::<Vec<_>>() {
        batch.run(Arc::make_mut(&mut balancer), BalancerEvent::BackendsDoubted {}, cause);
        State::Balancer(balancer).store_in(world);
    }
}

/// Records that Berth takes over another tool's balancers, which the log does not know. No other pool is touched.
pub fn take_over(world: &mut World, batch: &mut Batch, tool: &str, copies: BTreeMap<Name, BalancerCopy>) {
    if copies.is_empty() {
        return;
    }
    let cause = Some(batch.note(SystemEvent::Takeover { tool: tool.to_owned() }));
    let pools: BTreeSet<_> = copies.values().filter_map(|copy| copy.spec.pool().cloned()).collect();
    for (name, copy) in copies {
        let mut balancer = get_or_new(&world.balancers, &name);
        batch.run(Arc::make_mut(&mut balancer), BalancerEvent::TakenOver { copy: Arc::new(copy) }, cause);
        State::Balancer(balancer).store_in(world);
    }
    for name in pools {
        let FoundPool { spec, balancers, reservations } = FoundPool::of(&name, world);
        record_in_pool(world, batch, &name, PoolEvent::TakenOver { spec, balancers, reservations }, cause);
    }
}

fn record_in_pool(world: &mut World, batch: &mut Batch, name: &Name, input: PoolEvent, cause: Option<Seq>) {
    let mut pool = world.pool_or_new(name);
    batch.run(Arc::make_mut(&mut pool), input, cause);
    State::Pool(pool).store_in(world);
}

fn close_lost_tenures(balancer: &mut Balancer, batch: &mut Batch, copy: Option<&BalancerCopy>, cause: Option<Seq>) {
    let mut lost = Vec::new();
    for (key, listener) in &balancer.listeners {
        let in_copy = copy.and_then(|copy| copy.grants.get(key));
        if in_copy.is_none_or(|grant| grant.granted != listener.grant.granted) {
            // It was over by the time that the next one began.
            let next = in_copy.map(|grant| grant.granted).filter(|next| *next > listener.grant.granted);
            lost.push(Tenure { ended: Some(next.unwrap_or(batch.meta.time)), ..balancer.tenure(key, &listener.grant) });
        }
    }
    for tenure in lost {
        batch.run(balancer, BalancerEvent::TenureLost { tenure: Arc::new(tenure) }, cause);
    }
}

/// A pool that holds what its balancers hold. Until its object is read, it creates and reclaims nothing.
struct FoundPool {
    spec: Arc<PoolSpec>,
    balancers: BTreeMap<Name, Arc<PoolBalancer>>,
    reservations: BTreeMap<ObjectRef, Vec<Reservation>>,
}

impl FoundPool {
    fn of(name: &str, world: &World) -> Self {
        let recovered: Vec<_> = world.balancers.values().filter(|balancer| balancer.spec.is_in(name)).collect();
        let newest = recovered.iter().max_by_key(|balancer| balancer.stamp).map(|balancer| balancer.spec.clone());
        let newest = Arc::unwrap_or_clone(newest.unwrap_or_default());
        let mut spec = PoolSpec {
            driver: newest.driver,
            parameters: newest.parameters,
            rules: newest.rules,
            every_port: newest.every_port,
            batch_window: newest.batch_window,
            ..PoolSpec::default()
        };
        let mut balancers = BTreeMap::new();
        for balancer in &recovered {
            let origin = balancer.spec.origin.clone();
            if let Origin::Existing { handle } = &origin
                && !balancer.spec.delisted
            {
                spec.existing.push(handle.clone());
            }
            balancers.insert(balancer.name.clone(), Arc::new(PoolBalancer { origin, retire: balancer.spec.retire }));
        }
        Self { spec: Arc::new(spec), balancers, reservations: reservations_on(&recovered) }
    }
}

/// For each claim that holds ports, its reservations, the newest first.
fn reservations_on(balancers: &[&Arc<Balancer>]) -> BTreeMap<ObjectRef, Vec<Reservation>> {
    let mut found = Vec::new();
    for balancer in balancers {
        for (claim, held) in &balancer.reservations {
            let Some(since) = balancer.listeners_of(claim).map(|(_, it)| it.grant.stamp).min() else { continue };
            let reservation = Reservation {
                balancer: balancer.name.clone(),
                id: held.id,
                request: held.request.clone(),
                numbers: held.numbers.clone(),
                granted: true,
            };
            found.push((since, claim, reservation));
        }
    }
    found.sort_by_key(|(since, ..)| Reverse(*since));
    let mut by_claim = BTreeMap::<_, Vec<_>>::new();
    for (_, claim, reservation) in found {
        by_claim.entry(claim.clone()).or_default().push(reservation);
    }
    by_claim
}

//! When a claim that moves may give up its old ports. The claims of every door pass through here.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::Desired;
use berth_actors::model::{Balancer, ObjectRef};

use super::move_events;
use super::report::Report;
use super::status::{Queue, Writer};
use crate::api::MOVE_GRACE_ANNOTATION;
use crate::cluster::{BALANCERS, Change, Cluster, Meta};
use crate::support;

/// Time enough for DNS caches to expire, and for most connections to end by themselves.
const DEFAULT_GRACE: Duration = Duration::from_mins(10);

/// For a new record to reach all of its zone's servers.
const PUBLISHING: Duration = Duration::from_mins(2);

/// Lets the moves of one object's claims finish, once clients have had time to turn to the new endpoints.
pub fn announce(writer: &mut Writer<'_>, reports: &[Report]) {
    let is_over = is_grace_over(writer, reports);
    for report in reports {
        tell_owner(writer, report);
        if is_over || old_places(report).next().is_none() {
            announce_now(writer, report);
        }
    }
}

/// Gives the owner an Event with its old and its new endpoints, once for each move.
pub fn tell_owner(writer: &mut Writer<'_>, report: &Report) {
    let mut moves = Vec::new();
    for old in old_places(report) {
        moves.extend(successors(report, old).into_iter().map(|new| (&**old, &**new)));
    }
    move_events::tell(writer, &report.claim, &moves);
}

/// The grace runs while the new ports work. A job can time only one thing, so its claims share one.
pub fn is_grace_over(writer: &mut Writer<'_>, reports: &[Report]) -> bool {
    let waiting: Vec<_> = reports.iter().filter(|report| old_places(report).next().is_some()).collect();
    let graces =
        waiting.iter().map(|report| given_grace(writer, report).unwrap_or_else(|| default_grace(writer, report)));
    let Some(grace) = graces.max() else { return true };
    let places: Vec<_> = waiting.iter().map(|report| report.serving_balancers()).collect();
    waiting.into_iter().all(has_working_place) && writer.has_lasted(format!("{places:?}"), grace)
}

/// It outlasts what resolvers remember of the claim's name.
fn default_grace(writer: &Writer<'_>, report: &Report) -> Duration {
    let cache = writer.env.shared.cache.read();
    let ttl = old_places(report).filter_map(|old| ttl_on(&cache.cluster, old)).max().unwrap_or(0);
    DEFAULT_GRACE.max(Duration::from_secs(ttl.into()) + PUBLISHING)
}

/// In seconds, if the balancer's pool gives names.
pub fn ttl_on(cluster: &Cluster, balancer: &Balancer) -> Option<u32> {
    cluster.pools.named("", balancer.spec.pool_name())?.get()?.spec.dns.as_ref()?.ttl_seconds().ok()
}

fn has_working_place(report: &Report) -> bool {
    let mut places = old_places(report).flat_map(|old| successors(report, old));
    places.all(|new| new.works_for(&report.claim))
}

/// The move then finishes as soon as the new ports are open and have their backends.
pub fn announce_now(writer: &Writer<'_>, report: &Report) {
    writer.env.engine.set_desired(vec![Desired::Announced(report.claim.clone(), report.serving_balancers())]);
}

/// The balancers that the claim is leaving, and where clients may know it.
pub fn old_places(report: &Report) -> impl Iterator<Item = &Arc<Balancer>> {
    let has_served = |balancer: &&Arc<Balancer>| {
        balancer.listeners_of(&report.claim).any(|(_, listener)| listener.grant.serving.is_some())
    };
    report.leaving.iter().filter(has_served)
}

/// The balancers that take the place of `old`: the one in its pool, or all if the claim is leaving that pool.
pub fn successors<'a>(report: &'a Report, old: &Balancer) -> Vec<&'a Arc<Balancer>> {
    let staying = report.balancers.iter().filter(|it| report.leaving.iter().all(|leaving| leaving.name != it.name));
    let in_same_pool: Vec<_> = staying.clone().filter(|new| new.spec.pool() == old.spec.pool()).collect();
    if in_same_pool.is_empty() { staying.collect() } else { in_same_pool }
}

/// The grace that an operator has asked for: with a drain, or else with `--move-grace`. The job runs again when a
/// drain's changes.
pub fn given_grace(writer: &Writer<'_>, report: &Report) -> Option<Duration> {
    let objects: Vec<ObjectRef> = report.balancers.iter().map(|it| BALANCERS.object("", &it.name)).collect();
    for object in &objects {
        writer.follow(object);
    }
    let cache = writer.env.shared.cache.read();
    let found = objects.iter().filter_map(|object| cache.cluster.balancers.get(object));
    let drained = found.filter(|balancer| balancer.get().is_some_and(|balancer| balancer.spec.drain));
    drained.filter_map(|balancer| grace_on(&balancer.meta)).max().or(writer.env.move_grace)
}

pub(super) fn grace_on(balancer: &Meta) -> Option<Duration> {
    support::duration(balancer.annotation(MOVE_GRACE_ANNOTATION)?).ok()
}

/// Wakes the jobs that wait out a grace, when an operator has changed it or the drain.
pub fn on_balancer_change(queue: &Queue, change: &Change) {
    let orders = |meta: &Option<Arc<Meta>>| meta.as_ref().map(|meta| (meta.generation, grace_on(meta)));
    if orders(&change.old) != orders(&change.new) {
        queue.wake(&change.object);
    }
}

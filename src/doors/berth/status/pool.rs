//! A pool's status and finalizer.

use std::sync::Arc;

use berth_actors::model::{Balancer, ObjectRef, Pool};
use serde_json::json;

use crate::api::{self, BalancerPoolSpec, BalancerPoolStatus, Condition, Problem};
use crate::cluster::{self, ApiError, Meta, Object, POOLS};
use crate::doors::berth::existing::refuse_taken;
use crate::doors::berth::names;
use crate::doors::pool::{PORTS_UNKNOWN, check, check_restored_balancers, provider_of, with_judged_ranges};
use crate::doors::reserved_ports;
use crate::reconcile::objects::Reader;
use crate::reconcile::restores::Origin;
use crate::reconcile::status::{PENDING, Writer};
use crate::reconcile::{report, usage};

const CLAIMS_NAMED: usize = 10;

pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let read = |reader: &Reader| {
        let found = reader.pools().get(object)?;
        let problem = match check_restored_balancers(reader, &found.meta).and(check(reader, found)) {
            Ok(spec) => refuse_taken(reader, &found.meta, &mut spec.clone()).or_else(|| unanswered(reader, found)),
            Err(problem) => Some(problem),
        };
        // Until its balancers are back, a restored pool would look new.
        let is_restoring = problem.as_ref().is_some_and(|problem| problem.reason == PORTS_UNKNOWN);
        let spec = found.get().map(|found| &found.spec);
        let provider = spec.filter(|_| !is_restoring).and_then(|spec| provider_of(reader, object.name(), spec));
        let warnings = spec.map(|spec| [undecided_ranges(reader, spec), names::pool_condition(reader, spec)]);
        Some((found.clone(), problem, provider, warnings.into_iter().flatten().flatten()))
    };
    let Some((found, invalid, provider, warnings)) = shared.read(read) else { return Ok(()) };
    let recorded = shared.view.pool(object.name());
    let is_done = found.meta.terminating && recorded.is_none();
    let Some(meta) = writer.set_finalizer(&POOLS, &found.meta, api::FINALIZER, !is_done).await? else { return Ok(()) };
    if is_done {
        return Ok(());
    }

    let has_services = found.get().is_some_and(|pool| pool.spec.driver.service().is_some());
    if has_services && invalid.as_ref().is_some_and(|problem| problem.reason == PORTS_UNKNOWN) {
        super::stale_slices::remove(writer).await?;
    }

    let pool = recorded.unwrap_or_default();
    let Some(meta) = note_origin(writer, meta, &pool, invalid.is_none()).await? else { return Ok(()) };
    let balancers: Vec<_> = pool.balancers.keys().filter_map(|name| shared.view.balancer(name)).collect();
    let refusal = || pool.balancers.keys().find_map(|name| shared.refusals.of_balancer(name));
    let problem =
        invalid.or_else(|| failure(&balancers)).or_else(refusal).or_else(|| meta.terminating.then(|| deleting(&pool)));
    let ready =
        problem.map_or_else(|| Condition::new("Ready", true, "Serving", ""), |problem| problem.condition("Ready"));
    let old = found.get().and_then(|found| found.status.clone()).unwrap_or_default();
    let ignored = super::ignored::of_pool(&shared.cache.read().cluster, &meta);
    let conditions = [ready].into_iter().chain(warnings).chain(ignored).collect();
    let status = BalancerPoolStatus {
        provider: provider.or(old.provider),
        conditions: Condition::follow(conditions, &old.conditions, meta.generation),
        ..usage(&pool, &balancers)
    };
    if status != old && writer.put_status(&POOLS, &meta, &status).await?.is_some() {
        writer.warn_of(&POOLS, &meta, &status.conditions, &old.conditions).await;
    }
    Ok(())
}

/// Names the pool's balancers on its object, so that a restore cannot pass for a new pool. Returns the object then.
async fn note_origin(
    writer: &mut Writer<'_>,
    meta: Meta,
    pool: &Pool,
    is_valid: bool,
) -> Result<Option<Meta>, ApiError> {
    let env = writer.env;
    let balancers = pool.balancers.iter().filter(|(_, it)| it.retire.is_none()).map(|(name, _)| name.clone()).collect();
    let origin = Origin { balancers, ..Origin::new(env.shared.settings.provenance(), &meta.uid) };
    let known = Origin::of(&meta);
    let is_news = known.as_ref().map_or(!origin.balancers.is_empty(), |known| *known != origin);
    let may_wait_for_restore = !is_valid && Origin::of_restored(&meta).is_some();
    if !is_news || may_wait_for_restore || env.dry_run.is_some() {
        return Ok(Some(meta));
    }
    let patch = json!({"metadata": {"annotations": {api::ORIGIN_ANNOTATION: origin.to_annotation()}}});
    Ok(writer.patch(&POOLS, &meta, patch).await?.map(|version| Meta { version, ..meta }))
}

/// Asks the operator to say whether the pool's source ranges hold, where Berth cannot know.
fn undecided_ranges(reader: &Reader, spec: &BalancerPoolSpec) -> Option<Condition> {
    let service = spec.driver.service().filter(|_| !spec.listener.ranges().readable.admit_everyone())?;
    let service = Some(with_judged_ranges(reader, service)).filter(|service| service.are_ranges_undecided())?;
    let message = format!("{}. Until then, open ports stay open and no new one opens", service.doubt_of_ranges()?);
    Some(Condition::new("SourceRangesTrusted", false, "Undecided", message))
}

fn unanswered(reader: &Reader, pool: &Object<cluster::Pool>) -> Option<Problem> {
    reserved_ports::check_answered(reader, pool).err().filter(|problem| problem.reason != PENDING)
}

/// A failing removal shows here, since the claim that it was for may be gone with its namespace.
fn failure(balancers: &[Arc<Balancer>]) -> Option<Problem> {
    balancers.iter().find_map(|balancer| {
        let own = report::balancer_problem(balancer).filter(|problem| problem.reason != PENDING);
        own.or_else(|| report::listener_problem(balancer))
    })
}

fn deleting(pool: &Pool) -> Problem {
    let placed: Vec<_> =
        pool.claims.iter().filter(|(_, claim)| claim.reservation.is_some()).map(|(claim, _)| claim.as_str()).collect();
    if placed.is_empty() {
        return Problem::new(PENDING, "it is being deleted, and waits for its balancers to empty");
    }
    let (named, more) = placed.split_at(placed.len().min(CLAIMS_NAMED));
    let named = named.join(", ");
    match more.len() {
        0 => Problem::new("InUse", format!("it is being deleted, and waits for {named}")),
        more => Problem::new("InUse", format!("it is being deleted, and waits for {named} and {more} more")),
    }
}

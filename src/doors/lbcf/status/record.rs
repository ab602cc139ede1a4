//! A `BackendRecord` for each backend, written behind the log: when one is made, and when it goes.

use std::time::Duration;

use berth_actors::Mail;
use berth_actors::model::balancer::{BackendKey, Command};
use berth_actors::model::{Name, ObjectRef, Seen};

use super::events;
use super::record_copy::{self, Held};
use crate::cluster::{ApiError, Meta, Object};
use crate::doors::lbcf::api_group::BINDS;
use crate::doors::lbcf::memory::PendingEvent;
use crate::doors::lbcf::metrics::Metrics;
use crate::doors::lbcf::objects::Record;
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{names, restored, rules};
use crate::reconcile::status::{Env, Writer};

const RESTORE_RECHECK: Duration = Duration::from_secs(30);
const UNCLAIMED: &str = "its balancer is gone or cannot be read, so its backend cannot be removed; \
    see to that by hand, then remove its finalizer";

/// Has the log give up a backend whose record was forced, without a call to its driver.
pub fn abandon(env: &Env, balancer: &Name, backend: &BackendKey) {
    let seen = Seen::new("its record's finalizer was removed");
    let command = Command::AbandonBackend(backend.clone(), seen);
    env.engine.tell(balancer.clone(), Mail::Balancer(command, None));
}

/// The backends that a record stands for, the desired one first, or `None` while one is being adopted.
fn backends_of(lbcf: &Lbcf, env: &Env, record: &ObjectRef) -> Option<Vec<Held>> {
    // Locked throughout: a commit notes its backends only after the view has them.
    let mut all = lbcf.memory.backends.lock();
    let mut found = Vec::new();
    let Some(noted) = all.get_mut(record) else { return Some(found) };
    noted.retain(|noted| {
        let held = held(env, &noted.balancer, &noted.key);
        let stays = held.is_some() || noted.is_awaited;
        found.extend(held);
        stays
    });
    if noted.iter().any(|noted| noted.is_awaited) {
        return None;
    }
    if noted.is_empty() {
        all.remove(record);
    }
    found.sort_by_key(|held| !held.is_desired);
    Some(found)
}

fn held(env: &Env, balancer: &str, key: &BackendKey) -> Option<Held> {
    let balancer = env.shared.view.balancer(balancer)?;
    let backends = balancer.backends(None)?;
    let backend = backends.get(key)?.clone();
    let is_desired = backends.wanted.contains_key(key);
    Some(Held { key: key.clone(), backend, is_desired, balancer })
}

pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let Some(all) = backends_of(lbcf, env, object) else { return Ok(()) };
    let found = env.shared.cache.read().cluster.part(lbcf.tables()).records.get(object).cloned();
    let meta = match (all.first(), &found) {
        (Some(held), _) if held.is_desired => keep(lbcf, writer, object, held, found.as_deref()).await?,
        (Some(_), _) => start_removal(lbcf, writer, object, &all, found.as_deref()).await?,
        (None, Some(found)) if awaits_restore(lbcf, env, found) => {
            writer.run_again_after(RESTORE_RECHECK);
            return Ok(());
        }
        (None, Some(found)) if is_unclaimed(lbcf, env, found) => {
            if writer.is_first(UNCLAIMED.into()) {
                lbcf.memory.add_event(object, PendingEvent::warning("FailedDeregister", UNCLAIMED.into()));
            }
            Some(Meta::clone(&found.meta))
        }
        (None, _) => {
            lbcf.memory.success_messages.lock().remove(object);
            remove(lbcf, writer, object, found.as_ref().map(|found| &*found.meta)).await?;
            None
        }
    };
    events::write(lbcf, writer, lbcf.records, object, meta.as_ref()).await;
    Ok(())
}

/// For a backend that is desired. Returns the record's metadata, if it exists.
async fn keep(
    lbcf: &Lbcf,
    writer: &mut Writer<'_>,
    object: &ObjectRef,
    held: &Held,
    found: Option<&Object<Record>>,
) -> Result<Option<Meta>, ApiError> {
    let env = writer.env;
    let claim = &held.key.claim;
    let owner = match record_copy::owner(lbcf, env, claim) {
        Some(owner) if held.balancer.handle.is_some() => owner,
        _ => return Ok(found.map(|found| Meta::clone(&found.meta))),
    };
    let was_deleted = match found {
        Some(found) => found.meta.terminating,
        None => lbcf.memory.written.contains(object),
    };
    if was_deleted {
        // The garbage collector may be at work, with the watch on the owner behind.
        let read = env.kube.get(owner.resource, claim).await?.map(|read| Meta::of_reply(claim, &read));
        if read.is_none_or(|read| read.terminating) {
            return Ok(None);
        }
    }
    if let Some(found) = found.filter(|found| found.meta.terminating) {
        remove(lbcf, writer, object, Some(&found.meta)).await?;
        return Ok(None);
    }
    record_copy::write(lbcf, writer, object, held, &owner, found).await
}

/// For backends that are no longer desired, but still in the log. Returns the record's metadata, if it exists.
async fn start_removal(
    lbcf: &Lbcf,
    writer: &mut Writer<'_>,
    object: &ObjectRef,
    leaving: &[Held],
    found: Option<&Object<Record>>,
) -> Result<Option<Meta>, ApiError> {
    let env = writer.env;
    let mut meta = found.map(|found| Meta::clone(&found.meta));
    if meta.is_none() && lbcf.memory.written.contains(object) {
        meta = env.kube.get(lbcf.records, object).await?.map(|read| Meta::of_reply(object, &read));
    }
    if lbcf.is_forced(object, meta.as_ref()) {
        for held in leaving {
            abandon(env, &held.balancer.name, &held.key);
        }
    } else if let Some(meta) = meta.as_ref().filter(|meta| !meta.terminating) {
        lbcf.memory.written.insert(object);
        Metrics::of(env).time(lbcf.records.kind, "Delete", writer.delete(lbcf.records, meta)).await?;
    }
    Ok(meta)
}

/// Whether its LoadBalancer or Bind waits for a status. Its own may be still to come too.
fn awaits_restore(lbcf: &Lbcf, env: &Env, found: &Object<Record>) -> bool {
    let is_restored = !found.meta.terminating && !lbcf.memory.written.knows(&found.meta.object);
    let Some(record) = found.get().filter(|_| is_restored).and_then(Record::read) else { return false };
    let balancers = balancers_of(lbcf, &found.meta, &record.spec.lb_name);
    let mut objects = balancers.iter().filter_map(|name| lbcf.object_of(name));
    env.shared.read(|reader| objects.any(|object| restored::problem_of(lbcf, reader, &object).is_some()))
}

/// Whether it tells of a backend that Berth could not take over.
fn is_unclaimed(lbcf: &Lbcf, env: &Env, found: &Object<Record>) -> bool {
    let meta = &found.meta;
    if lbcf.memory.written.knows(&meta.object) || !meta.has_finalizer(&lbcf.record_finalizer()) {
        return false;
    }
    let Some(record) = found.get().and_then(Record::read) else { return true };
    let is_unknown = |name: &String| env.shared.view.balancer(name).is_none();
    !record.status.backend_addr.is_empty() && balancers_of(lbcf, meta, &record.spec.lb_name).iter().all(is_unknown)
}

/// The names that the balancer of a record can have.
fn balancers_of(lbcf: &Lbcf, record: &Meta, lb_name: &str) -> [String; 2] {
    let namespace = record.namespace();
    match lbcf.owner_of(record).filter(|owner| owner.kind() == BINDS.id) {
        Some(bind) => [(); 2].map(|()| names::bound(&bind, lb_name).to_string()),
        None => {
            [namespace, rules::home(namespace, lb_name)].map(|home| lbcf.balancers.object(home, lb_name).to_string())
        }
    }
}

/// Whether Berth has yet to let go of a record of this LoadBalancer or Bind.
pub(super) fn is_any_left(lbcf: &Lbcf, env: &Env, object: &ObjectRef) -> bool {
    let finalizer = lbcf.record_finalizer();
    let is_its = |found: &Object<Record>| {
        let names_it = || {
            let record = found.get().and_then(Record::read);
            record.is_some_and(|it| balancers_of(lbcf, &found.meta, &it.spec.lb_name).contains(&object.to_string()))
        };
        lbcf.owner_of(&found.meta).as_ref() == Some(object) || names_it()
    };
    let cache = env.shared.cache.read();
    let mut held = cache.cluster.part(lbcf.tables()).records.iter().filter(|it| it.meta.has_finalizer(&finalizer));
    held.any(|found| lbcf.memory.written.knows(&found.meta.object) && is_its(found))
}

async fn remove(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef, meta: Option<&Meta>) -> Result<(), ApiError> {
    let metrics = &Metrics::of(writer.env);
    if let Some(meta) = meta.filter(|meta| !meta.terminating) {
        // The finalizer goes on the next run. A live record without one would look forced.
        return metrics.time(lbcf.records.kind, "Delete", writer.delete(lbcf.records, meta)).await;
    }
    if let Some(meta) = meta {
        lbcf.memory.written.release(object).await.map_err(ApiError::other)?;
        writer.set_finalizer(lbcf.records, meta, &lbcf.record_finalizer(), false).await?;
    }
    lbcf.memory.written.remove(object);
    Ok(())
}

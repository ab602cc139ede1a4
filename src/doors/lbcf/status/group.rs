//! A group's labels and counts.

use berth_actors::model::ObjectRef;
use serde_json::{Map, Value, json};

use super::balancer::{put, report};
use super::tell;
use crate::api::Condition;
use crate::cluster::{ApiError, Meta};
use crate::doors::lbcf::Lbcf;
use crate::doors::lbcf::objects::{GroupStatus, holds};
use crate::doors::lbcf::source::plan;
use crate::reconcile::status::Writer;

pub async fn write(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let (env, shared) = (writer.env, &writer.env.shared);
    let found = shared.cache.read().cluster.part(door.tables()).groups.get(object).cloned();
    let Some(found) = found.filter(|found| !found.meta.terminating) else { return Ok(()) };
    let problem = shared
        .read(|reader| plan(door, reader, object)?.map_or_else(Some, |plan| plan.remark(reader, object.namespace())));
    report(door, writer, object, problem.as_ref());
    let Some(body) = found.get() else { return Ok(()) };

    let (mut meta, old) = (Meta::clone(&found.meta), &body.status);
    let labels = door.group_labels(&meta.labels, &body.spec);
    if labels != *meta.labels {
        let keys = meta.labels.keys().chain(labels.keys());
        let patch: Map<String, Value> = keys.map(|key| (key.clone(), json!(labels.get(key)))).collect();
        let Some(version) = writer.patch(door.groups, &meta, json!({"metadata": {"labels": patch}})).await? else {
            return Ok(());
        };
        meta.version = version;
    }

    let Some((backends, registered)) = count(door, writer, object) else { return Ok(()) };
    let conditions = problem.iter().map(|problem| problem.condition("Ready")).collect();
    let conditions = Condition::follow(conditions, &old.conditions, None);
    let status = GroupStatus { backends: Some(backends), registered_backends: Some(registered), conditions };
    put(writer, door.groups, &meta, &status, old).await?;
    if status != *old && backends == registered && problem.is_none() {
        tell(door, &env.queue, object, "SuccSyncedBackendGroup", format!("{registered} backends are registered"));
    }
    Ok(())
}

/// The wanted and the registered backends, or `None` while a balancer is yet to be adopted.
fn count(door: &Lbcf, writer: &Writer<'_>, group: &ObjectRef) -> Option<(usize, usize)> {
    let (cache, view) = (writer.env.shared.cache.read(), &writer.env.shared.view);
    let wished = cache.claims.get(group).into_iter().flatten().find_map(|(_, wish)| wish.groups.as_ref());
    let balancers = match wished {
        Some(groups) => groups.iter().map(|(name, members)| (name.clone(), Some(members.len()))).collect::<Vec<_>>(),
        None => view.balancers().iter().map(|balancer| (balancer.name.clone(), None)).collect(),
    };
    let (mut backends, mut registered) = (0, 0);
    for (name, wanted) in balancers {
        let Some(state) = view.balancer(&name).filter(|state| state.handle.is_some()) else {
            let found =
                ObjectRef::parse(&name).and_then(|object| cache.cluster.part(door.tables()).balancers.get(&object));
            if found.and_then(|found| found.get()).is_some_and(|body| holds(&body.status.conditions, "Created")) {
                return None;
            }
            continue;
        };
        let Some(held) = state.standalone.as_ref().filter(|held| held.released.is_none()) else { continue };
        backends += wanted.unwrap_or_else(|| held.backends.of(group).count());
        registered += held.backends.of(group).filter(|(_, holder)| holder.registered).count();
    }
    Some((backends, registered))
}

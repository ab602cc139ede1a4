//! A group's labels and counts.

use berth_actors::model::ObjectRef;
use serde_json::{Map, Value, json};

use super::conditions::put;
use super::events::{self, report};
use crate::api::Condition;
use crate::cluster::{ApiError, Meta};
use crate::doors::lbcf::desired::plan;
use crate::doors::lbcf::memory::PendingEvent;
use crate::doors::lbcf::objects::{GroupStatus, holds};
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::status::Writer;

pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let shared = &env.shared;
    let found = shared.cache.read().cluster.part(lbcf.tables()).groups.get(object).cloned();
    let Some(found) = found.filter(|found| !found.meta.terminating) else { return Ok(()) };
    let problem = shared.read(|reader| {
        plan(lbcf, reader, object)?.map_or_else(Some, |plan| plan.into_problem(reader, object.namespace()))
    });
    report(lbcf, writer, object, problem.as_ref());
    let Some(body) = found.get() else { return Ok(()) };

    let mut meta = Meta::clone(&found.meta);
    let old = &body.status;
    let labels = lbcf.group_labels(&meta.labels, &body.spec);
    if labels != *meta.labels {
        let keys = meta.labels.keys().chain(labels.keys());
        let patch: Map<String, Value> = keys.map(|key| (key.clone(), json!(labels.get(key)))).collect();
        let Some(version) = writer.patch(lbcf.groups, &meta, json!({"metadata": {"labels": patch}})).await? else {
            return Ok(());
        };
        meta.version = version;
    }

    let Some((backends, registered)) = count(lbcf, writer, object) else { return Ok(()) };
    let conditions = problem.iter().map(|problem| problem.condition("Ready")).collect();
    let conditions = Condition::follow(conditions, &old.conditions, None);
    let status = GroupStatus { backends: Some(backends), registered_backends: Some(registered), conditions };
    put(writer, lbcf.groups, &meta, &status, old).await?;
    if status != *old && backends == registered && problem.is_none() {
        let event = PendingEvent::normal("SuccSyncedBackendGroup", format!("{registered} backends are registered"));
        events::add(lbcf, &env.queue, object, event);
    }
    Ok(())
}

/// The desired and the registered backends, or `None` while a balancer is yet to be adopted.
fn count(lbcf: &Lbcf, writer: &Writer<'_>, group: &ObjectRef) -> Option<(usize, usize)> {
    let cache = writer.env.shared.cache.read();
    let view = &writer.env.shared.view;
    let desired = cache.claims.get(group).into_iter().flatten().find_map(|(_, claim)| claim.groups.as_ref());
    let balancers = match desired {
        Some(groups) => groups.iter().map(|(name, backends)| (name.clone(), Some(backends.len()))).collect::<Vec<_>>(),
        None => view.balancers().iter().map(|balancer| (balancer.name.clone(), None)).collect(),
    };
    let mut backends = 0;
    let mut registered = 0;
    for (name, desired_count) in balancers {
        let Some(state) = view.balancer(&name).filter(|state| state.handle.is_some()) else {
            let found =
                ObjectRef::parse(&name).and_then(|object| cache.cluster.part(lbcf.tables()).balancers.get(&object));
            if found.and_then(|found| found.get()).is_some_and(|body| holds(&body.status.conditions, "Created")) {
                return None;
            }
            continue;
        };
        let Some(standalone) = state.standalone.as_ref().filter(|standalone| standalone.released.is_none()) else {
            continue;
        };
        backends += desired_count.unwrap_or_else(|| standalone.backends.of(group).count());
        registered += standalone.backends.of(group).filter(|(_, backend)| backend.registered).count();
    }
    Some((backends, registered))
}

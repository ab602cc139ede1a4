//! Which job writes which object.

use berth_actors::model::ObjectRef;
use tokio::time::Instant;

use super::judge::Judge;
use super::{balancer, bind, driver, events, group, record};
use crate::cluster::ApiError;
use crate::doors::lbcf::api_group::BINDS;
use crate::doors::lbcf::metrics::Metrics;
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::metrics::labels;
use crate::reconcile::status::{Queue, Task, Writer};

pub fn add(lbcf: &Lbcf, queue: &Queue, object: &ObjectRef) {
    match lbcf.resource_of(object) {
        Some(resource) if resource == lbcf.records => queue.add(Task::Record, object),
        // The driver waits for its finalizer.
        Some(resource) if resource == lbcf.balancers => queue.add(Task::Balancer, object),
        Some(_) => queue.add(Task::Claim, object),
        None => {}
    }
}

pub async fn write(
    lbcf: &Lbcf,
    judge: &Judge,
    writer: &mut Writer<'_>,
    task: Task,
    object: &ObjectRef,
) -> Result<(), ApiError> {
    let env = writer.env;
    let started = Instant::now();
    let Some(resource) = lbcf.resource_of(object) else { return Ok(()) };
    let metrics = Metrics::of(env);
    let working = metrics.working.get_or_create(&labels([("key_kind", resource.kind)])).clone();
    working.inc();
    let outcome = match task {
        Task::Record if resource == lbcf.records => record::write(lbcf, writer, object).await,
        Task::Record => {
            let meta = {
                let cache = env.shared.cache.read();
                let tables = cache.cluster.part(lbcf.tables());
                let balancer = || Some(&tables.balancers.get(object)?.meta);
                tables.owner(object).or_else(balancer).or_else(|| Some(&tables.drivers.get(object)?.meta)).cloned()
            };
            events::write(lbcf, writer, resource, object, meta.as_deref()).await;
            Ok(())
        }
        Task::Target => {
            judge.consult(lbcf, writer, object);
            Ok(())
        }
        Task::Balancer => balancer::write(lbcf, writer, object).await,
        _ if resource == lbcf.groups => group::write(lbcf, writer, object).await,
        _ if resource == lbcf.drivers => driver::write(lbcf, writer, object).await,
        _ if *resource == BINDS => bind::write(lbcf, writer, object).await,
        _ => Ok(()),
    };
    working.dec();
    metrics.processing.get_or_create(&labels([("crd", resource.kind)])).observe(started.elapsed().as_secs_f64());
    outcome
}

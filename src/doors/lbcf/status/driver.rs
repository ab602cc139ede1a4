//! The status of a LoadBalancerDriver.

use berth_actors::model::ObjectRef;

use super::conditions::{put, success};
use crate::api::{Condition, Problem};
use crate::cluster::ApiError;
use crate::doors::lbcf::objects::Status;
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{hooks, rules};
use crate::reconcile::status::Writer;

pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let Ok(found) = hooks::find(lbcf, &writer.env.shared, object) else {
        lbcf.clients.forget(object);
        return Ok(());
    };
    let args = &lbcf.args;
    let body = found.body.as_ref().map_err(Problem::clone);
    let verdict = body.and_then(|body| rules::driver(&found.meta, &body.spec, args).map_err(Problem::invalid));
    if found.get().is_none() && !writer.is_first(format!("{:?} {verdict:?}", found.meta.generation)) {
        return Ok(());
    }
    let old = found.get().map(|body| body.status.clone()).unwrap_or_default();
    let accepted = verdict.map_or_else(|problem| problem.condition("Accepted"), |()| success("Accepted", &None, &[]));
    let conditions = Condition::follow(vec![accepted], &old.conditions, None);
    put(writer, lbcf.drivers, &found.meta, &Status { conditions, ..Status::default() }, &old).await
}

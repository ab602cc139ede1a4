//! Picks the status to write by the object's kind.

use berth_actors::model::ObjectRef;

use super::{class, gateway, route};
use crate::cluster::ApiError;
use crate::doors::gateway::api::{CLASSES, GATEWAYS};
use crate::reconcile::status::Writer;

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    match object.kind() {
        kind if kind == CLASSES.id => class::write(writer, object).await,
        kind if kind == GATEWAYS.id => gateway::write(writer, object).await,
        _ => route::write(writer, object).await,
    }
}

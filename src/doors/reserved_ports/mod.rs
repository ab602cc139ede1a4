//! The ports that a pool's driver cannot serve, such as a node's own. They are never granted.

mod node;
mod webhook;

use std::sync::Arc;

use berth_actors::DesiredPool;
use berth_actors::model::pool::PoolSpec;

pub use self::webhook::{check_answered, follow};
use crate::api::DriverSpec;
use crate::cluster::{Object, Pool};
use crate::reconcile::objects::Reader;

/// The desired state of a pool whose own settings amount to `spec`.
pub fn desired(reader: &Reader, pool: &Object<Pool>, mut spec: PoolSpec) -> DesiredPool {
    match pool.get().map(|pool| pool.spec.driver.get()) {
        Some(Ok(DriverSpec::Webhook(driver))) => return webhook::desired(reader, &pool.meta, driver, spec),
        Some(Ok(DriverSpec::Service(driver))) => {
            let mut reserved = node::taken_from_service_driver(reader, pool.meta.name(), driver);
            reserved.retain(|port| (spec.rules.from..=spec.rules.to).contains(port));
            spec.rules.reserved = (!reserved.is_empty()).then_some(reserved);
        }
        _ => {}
    }
    DesiredPool::Spec(Arc::new(spec))
}

//! Berth puts no finalizer on a Service or Pod, and owns no field of its spec.

use crate::outside::*;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    for object in now.users_objects() {
        let metadata = &object["metadata"];
        ensure!(metadata["finalizers"].is_null(), "{} has the finalizers {}", name(object), metadata["finalizers"]);
        for entry in items(&metadata["managedFields"]).filter(|entry| entry["manager"] != "test") {
            ensure!(entry["fieldsV1"]["f:spec"].is_null(), "the spec of {} was changed: {entry}", name(object));
        }
    }
    Ok(())
}

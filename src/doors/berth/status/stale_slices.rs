//! A restore brings back the `service` driver's EndpointSlices with the old cluster's pod IPs, which strangers now have.

use std::time::Duration;

use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, ENDPOINT_SLICES, EndpointSlice, SERVICE_NAME_LABEL};
use crate::reconcile::status::Writer;

/// More may be on their way.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// Deletes those of balancers that the log does not know. The driver makes them again if a balancer comes back.
pub(super) async fn remove(writer: &mut Writer<'_>) -> Result<(), ApiError> {
    let env = writer.env;
    writer.run_again_after(LOOK_AGAIN);
    let own = Watch {
        namespace: env.shared.settings.namespace.clone(),
        label_selector: "endpointslice.kubernetes.io/managed-by=berth.dev",
        ..Watch::new(&env.kube, &ENDPOINT_SLICES)
    };
    let (slices, _) = own.list::<EndpointSlice>().await?;
    let balancers = env.shared.view.balancers();
    for slice in slices {
        let service = slice.meta.label(SERVICE_NAME_LABEL).unwrap_or_default();
        let is_known = balancers.iter().any(|it| {
            *it.name == *service
                || it.handle.as_ref().is_some_and(|handle| handle.get("id").is_some_and(|id| id == service))
        });
        if !is_known {
            writer.delete(&ENDPOINT_SLICES, &slice.meta).await?;
        }
    }
    Ok(())
}

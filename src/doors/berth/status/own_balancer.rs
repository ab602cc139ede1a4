//! A Service that has ports of Berth's, and still has a load balancer of its own.

use crate::api::{self, Condition, Mode, Problem};
use crate::cluster::{Cluster, Meta, Service};
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::report::Report;

const OWN_BALANCER_RELEASED: &str = "OwnBalancerReleased";

pub(super) fn condition(cluster: &Cluster, desired: &DesiredPortClaim, report: &Report) -> Option<Condition> {
    let found = cluster.services.get(&desired.target)?;
    let service = found.get().filter(|service| service.has_own_balancer())?;
    let pool = &cluster.pools.named("", &desired.pool)?.get()?.spec;
    if pool.mode == Mode::InPlace || report.endpoints.is_empty() {
        return None;
    }
    let place = service.addresses().next().map(|address| format!(" at {address}")).unwrap_or_default();
    let mut message = format!(
        "{} is of type LoadBalancer, so it still has a balancer of its own{place}, which may be billed; once its \
         clients use the new endpoints, give it the type ClusterIP",
        desired.target
    );
    message.extend(advice_on_ranges(&found.meta, service).map(|advice| format!("; {advice}")));
    Some(Problem::new("StillLoadBalancer", message).condition(OWN_BALANCER_RELEASED))
}

/// Kubernetes allows its own two forms only on a `LoadBalancer` Service.
pub fn advice_on_ranges(meta: &Meta, service: &Service) -> Option<String> {
    let has_ranges =
        !service.load_balancer_source_ranges.is_empty() || meta.annotation(api::KUBERNETES_RANGES_ANNOTATION).is_some();
    let key = api::SOURCE_RANGES_ANNOTATION;
    (has_ranges && meta.annotation(key).is_none())
        .then(|| format!("copy its source ranges to the annotation {key} first, since they go with the type"))
}

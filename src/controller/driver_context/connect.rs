//! Makes the drivers, with their contexts.

use std::sync::Arc;

use berth_actors::model::World;

use super::context::Context;
use super::lbcf::GroupContext;
use super::requests::{self, Requests};
use crate::cluster::{Fence, Kube, POOLS};
use crate::controller::doors::DriverLookups;
use crate::doors::lbcf::Lookups;
use crate::drivers::{Catalogue, KubeAccess, LbcfGroup};
use crate::reconcile::Metrics;
use crate::reconcile::objects::Shared;

/// The drivers' requests wait until [`Requests::serve`], and are dropped if nobody keeps them.
pub fn connect_drivers(
    cluster_id: String,
    at_start: &World,
    kube: &Kube,
    shared: &Arc<Shared>,
    DriverLookups { lbcf, clb_keys }: DriverLookups,
    fence: &Fence,
    metrics: Arc<Metrics>,
) -> (Arc<Catalogue>, Requests) {
    let (requester, requests) = requests::channel();
    let lbcf_group = |lookups: Lookups| LbcfGroup {
        driver_kind: lookups.driver_kind(),
        retry_delays: lookups.retry_delays(),
        clients: lookups.clients(),
        context: Arc::new(GroupContext {
            lookups,
            kube: kube.clone(),
            shared: shared.clone(),
            metrics: metrics.clone(),
            requester: requester.clone(),
        }),
    };
    let lbcf = lbcf.into_iter().map(lbcf_group).collect();
    let uncreated = at_start.balancers.values().filter(|balancer| balancer.handle.is_none());
    let unfinished_creations = uncreated.filter_map(|balancer| balancer.record_id()).map(str::to_owned).collect();
    let context = Context {
        cluster_id,
        kube: kube.clone(),
        shared: shared.clone(),
        clb_keys,
        fence: fence.clone(),
        requester,
        unfinished_creations,
        has_cluster_gone_back: at_start.rollbacks > 0,
    };
    let settings = &shared.settings;
    let access = KubeAccess {
        kube: kube.clone(),
        fence: fence.clone(),
        namespace: settings.namespace.clone(),
        agent_namespace: settings.agent_namespace.clone(),
        may_write: !settings.is_dry_run(),
        count_write: Box::new(move |resource, has_succeeded| metrics.api_write(resource, has_succeeded)),
    };
    let serves_pools = settings.serves(POOLS.id);
    let listener_grace = serves_pools.then_some(settings.listener_grace);
    (Arc::new(Catalogue::new(Arc::new(context), access, listener_grace, lbcf)), requests)
}

//! Whether a pool may turn the node agent on or off.

use std::sync::Arc;

use berth_actors::model::Balancer;

use super::provider::{recorded_settings, with_judged_ranges};
use crate::api::{BalancerPoolSpec, ServiceSpec};
use crate::capabilities::service::INSTEAD_OF_AGENT_ON_CILIUM;
use crate::reconcile::objects::Reader;

pub(super) fn check_switch(reader: &Reader, name: &str, pool: &BalancerPoolSpec) -> Result<(), String> {
    let Some(service) = pool.driver.service() else { return Ok(()) };
    let had_agent = recorded_settings(reader, name).is_some_and(|recorded| recorded.agent);
    match (had_agent, service.agent) {
        (false, true) if has_cilium_for_kube_proxy(reader) => {
            Err(format!("the agent cannot work in this cluster: {INSTEAD_OF_AGENT_ON_CILIUM}"))
        }
        (true, false) => {
            let service = with_judged_ranges(reader, service);
            let balancers = reader.recorded_balancers(|balancer| balancer.spec.is_in(name));
            balancers.iter().try_for_each(|balancer| check_lists(balancer, &service))
        }
        _ => Ok(()),
    }
}

fn has_cilium_for_kube_proxy(reader: &Reader) -> bool {
    let runs = |label: &str, program: &str| {
        let selector = Arc::new([(label.to_owned(), program.to_owned())].into());
        !reader.pods().select("kube-system", &selector).is_empty()
    };
    runs("k8s-app", "cilium") && !runs("k8s-app", "kube-proxy") && !runs("component", "kube-proxy")
}

/// Without the agent, the balancer's Service has to hold all its ports' ranges in one list.
fn check_lists(balancer: &Balancer, service: &ServiceSpec) -> Result<(), String> {
    let live = balancer.listeners.values().filter(|listener| listener.is_live());
    let mut lists = live.map(|listener| &listener.grant.desired.settings.source_ranges);
    let Some(first) = lists.next() else { return Ok(()) };
    let is_the_pools = first.admit_the_same(&balancer.spec.every_port.source_ranges);
    let why = if lists.any(|other| !other.admit_the_same(first)) {
        "its ports have different source ranges; make them equal, or move the claims to another pool".to_owned()
    } else if let Some(doubt) = service.doubt_of_ranges().filter(|_| !first.admit_everyone()) {
        doubt
    } else if !is_the_pools && !balancer.is_all_berths() {
        "its claims' source ranges would also bind what Berth did not make".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("agent cannot be turned off, because of {}: {why}", balancer.name))
}

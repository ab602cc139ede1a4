//! Whether a pool may turn the node agent on or off.

use std::sync::Arc;

use berth_actors::model::Balancer;

use super::provider::{recorded_settings, with_judged_ranges};
use crate::api::{BalancerPoolSpec, Provider, ServiceSpec};
use crate::capabilities::service::{INSTEAD_OF_AGENT_ON_CILIUM, recognise};
use crate::cluster::agents;
use crate::reconcile::objects::Reader;

/// By the log, which lacks an edit that was refused.
pub fn has_agent(reader: &Reader, pool: &str) -> bool {
    recorded_settings(reader, pool).is_some_and(|recorded| recorded.agent)
}

pub(super) fn check_switch(reader: &Reader, name: &str, pool: &BalancerPoolSpec) -> Result<(), String> {
    let Some(service) = pool.driver.service() else { return Ok(()) };
    if has_agent(reader, name) == service.agent {
        return Ok(());
    }
    let in_use = reader.recorded_balancers(|balancer| balancer.spec.is_in(name) && !balancer.listeners.is_empty());
    if service.agent { check_turning_on(reader, service, &in_use) } else { check_turning_off(reader, service, &in_use) }
}

fn check_turning_on(reader: &Reader, service: &ServiceSpec, in_use: &[Arc<Balancer>]) -> Result<(), String> {
    let is_generic = service.provider() == Provider::Generic && service.class().is_none();
    let of_cloud = || is_generic.then(|| recognise(reader.unnoted()))?.preset(&service.annotations).refuses_agent;
    if let Some(why) = has_cilium_for_kube_proxy(reader).then_some(INSTEAD_OF_AGENT_ON_CILIUM).or_else(of_cloud) {
        return Err(format!("the agent cannot work in this cluster: {why}"));
    }
    // An orphan stays with kube-proxy, and so needs its Service's list.
    if let Some(balancer) = in_use.iter().find(|balancer| balancer.foreign.values().any(|is_orphan| *is_orphan)) {
        return Err(format!("agent cannot be turned on while {} has an orphan; remove that port", balancer.name));
    }
    if !in_use.is_empty()
        && let Some(nodes) = reader.agents().lacking()
    {
        return Err(format!(
            "agent cannot be turned on yet, since it would close the pool's ports on {nodes}, where no agent is ready"
        ));
    }
    Ok(())
}

fn check_turning_off(reader: &Reader, service: &ServiceSpec, in_use: &[Arc<Balancer>]) -> Result<(), String> {
    let service = with_judged_ranges(reader, service);
    in_use.iter().try_for_each(|balancer| check_lists(balancer, &service))?;
    // Where there are no agents at all, their operator has removed them.
    let has_agents = !reader.pods().select(&reader.settings.agent_namespace, &agents::SELECTOR).is_empty();
    if has_agents
        && !in_use.is_empty()
        && let Some(nodes) = reader.agents().lacking()
    {
        return Err(format!(
            "agent cannot be turned off yet, since its rules would stay on {nodes}, where no agent is ready"
        ));
    }
    Ok(())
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

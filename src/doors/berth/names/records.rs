//! What a claim's names point at.

use std::collections::BTreeMap;
use std::net::IpAddr;

use berth_actors::model::{Balancer, ObjectRef};

use super::object::{Record, Spec};
use crate::api::{Dns, Endpoint};
use crate::cluster::Cluster;
use crate::reconcile::moves;
use crate::reconcile::report::Report;

pub(super) fn of(cluster: &Cluster, report: &Report) -> Spec {
    let mut by_name = BTreeMap::new();
    for balancer in &report.balancers {
        let Some(endpoint) = named_endpoint(report, balancer) else { continue };
        if !is_target(report, balancer, &endpoint.host) {
            continue;
        }
        let record_type = match endpoint.address.parse() {
            Ok(IpAddr::V4(_)) => "A",
            Ok(IpAddr::V6(_)) => "AAAA",
            Err(_) => "CNAME",
        };
        let record = by_name.entry((&endpoint.host, record_type)).or_insert_with(|| Record {
            dns_name: endpoint.host.clone(),
            record_type: record_type.to_owned(),
            targets: Vec::new(),
            record_ttl: moves::ttl_on(cluster, balancer).unwrap_or(Dns::DEFAULT_TTL_SECONDS),
        });
        if !record.targets.contains(&endpoint.address) {
            record.targets.push(endpoint.address.clone());
        }
    }
    Spec { endpoints: with_lone_aliases(by_name.into_values().collect()) }
}

/// A name that is an alias can have no other record, and only one target.
fn with_lone_aliases(mut records: Vec<Record>) -> Vec<Record> {
    // Addresses sort before an alias of the same name.
    records.dedup_by(|later, earlier| later.record_type == "CNAME" && later.dns_name == earlier.dns_name);
    for record in records.iter_mut().filter(|record| record.record_type == "CNAME") {
        record.targets.truncate(1);
    }
    records
}

pub(super) fn named_endpoint<'a>(report: &'a Report, balancer: &Balancer) -> Option<&'a Endpoint> {
    let own = report.endpoints.iter().find(|endpoint| endpoint.balancer == *balancer.name);
    own.filter(|endpoint| !endpoint.host.is_empty() && !endpoint.address.is_empty())
}

/// In a move, a name stays on its old balancer until the new one leads to the pods.
fn is_target(report: &Report, balancer: &Balancer, host: &str) -> bool {
    let has_name = |other: &Balancer| named_endpoint(report, other).is_some_and(|endpoint| endpoint.host == host);
    for old in moves::old_places(report).filter(|old| has_name(old)) {
        let mut new = moves::successors(report, old);
        new.retain(|new| has_name(new));
        let has_arrived = !new.is_empty() && new.iter().all(|new| leads_to_pods(new, &report.claim));
        if old.name == balancer.name {
            return !has_arrived;
        } else if !has_arrived && new.iter().any(|new| new.name == balancer.name) {
            return false;
        }
    }
    true
}

fn leads_to_pods(balancer: &Balancer, claim: &ObjectRef) -> bool {
    let mut all = balancer.listeners_of(claim).map(|(_, listener)| &listener.backends);
    balancer.works_for(claim) && all.all(|it| it.wanted.is_empty() || it.unfinished().count() < it.wanted.len())
}

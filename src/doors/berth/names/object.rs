//! external-dns's `DNSEndpoint`, of which Berth keeps one for each claim, in its own namespace.

use berth_actors::model::ObjectRef;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::api::{BalancerPoolSpec, Condition, GENERATED_LABEL};
use crate::cluster::permissions::{Permission, allow_locally};
use crate::cluster::watch::{Unavailable, Watch};
use crate::cluster::{Change, Cluster, Custom, Meta, POOLS, Part, Resource, Table};
use crate::reconcile::objects::{Reactor, Reader};
use crate::reconcile::status::{Queue, Task};

pub(super) const DNS_ENDPOINTS: Resource =
    Resource::new("dnsendpoint", "externaldns.k8s.io", "v1alpha1", "DNSEndpoint", "dnsendpoints");
/// The Service, Pod or `PortClaim` that it is kept for.
pub(super) const CLAIM_ANNOTATION: &str = "berth.dev/name-of";

pub const PERMISSION: Permission =
    Permission { is_optional: true, ..allow_locally(&DNS_ENDPOINTS, &["list", "watch", "create", "patch", "delete"]) };

pub(super) static TABLE: Part<Table<DnsEndpoint>> = Part::new(&DNS_ENDPOINTS, || Table::new(&DNS_ENDPOINTS));

pub(super) type DnsEndpoint = Custom<Spec, Status>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    pub endpoints: Vec<Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    pub dns_name: String,
    pub record_type: String,
    pub targets: Vec<String>,
    #[serde(rename = "recordTTL")]
    pub record_ttl: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    /// external-dns has read this one, and publishes it in the same round.
    pub observed_generation: Option<i64>,
}

pub fn start_watch(reactor: &mut Reactor, template: &Watch) -> BoxFuture<'static, ()> {
    let watch = Watch {
        namespace: reactor.own_namespace().to_owned(),
        label_selector: GENERATED_LABEL,
        optional_for: Some("give claims DNS names"),
        ..template.of(&DNS_ENDPOINTS)
    };
    reactor.watch(watch, |cluster| cluster.part_mut(&TABLE))
}

pub(super) fn unavailable(reader: &Reader) -> Option<Unavailable> {
    reader.noting(reader.part(&TABLE)).unavailable()
}

/// Says what a pool with `dns` lacks.
pub fn pool_condition(reader: &Reader, pool: &BalancerPoolSpec) -> Option<Condition> {
    pool.dns.as_ref()?;
    let kind = DNS_ENDPOINTS.qualified();
    let (reason, lack) = match unavailable(reader)? {
        Unavailable::NotInstalled => {
            ("CrdMissing", format!("the cluster has no CRD {kind}; install external-dns, with --source=crd"))
        }
        Unavailable::NotPermitted => (
            "NotPermitted",
            format!("Berth may not list and watch {kind}; grant it the rules that `berth roles` prints"),
        ),
    };
    Some(Condition::new("NamesPublished", false, reason, format!("its claims get no names, since {lack}")))
}

pub(super) fn claim_of(meta: &Meta) -> Option<ObjectRef> {
    ObjectRef::parse(meta.annotation(CLAIM_ANNOTATION)?)
}

pub fn on_change(queue: &Queue, cluster: &Cluster, change: &Change) {
    let kind = change.object.kind();
    if kind == POOLS.id && change.matters {
        // Its TTL is in no claim's request.
        for claim in cluster.part(&TABLE).iter().filter_map(|found| claim_of(&found.meta)) {
            queue.add_at_leisure(Task::Target, &claim);
        }
    } else if kind == DNS_ENDPOINTS.id && change.object.name().is_empty() {
        cluster.pools.iter().for_each(|pool| queue.add(Task::Pool, &pool.meta.object));
    } else if kind == DNS_ENDPOINTS.id {
        queue.wake(&change.object);
        for claim in change.old.iter().chain(&change.new).filter_map(|meta| claim_of(meta)) {
            queue.add(Task::Target, &claim);
            queue.add(Task::Claim, &claim);
        }
    }
}

//! What a user wrote that has no effect: a key that Berth does not know, or a field that it cannot honour.

use std::net::IpAddr;

use berth_actors::model::{ObjectRef, Settings};

use crate::api::{self, BalancerPoolSpec, Condition, Mode, ProviderSetting, ServiceSpec, TargetType, is_for_berth};
use crate::cluster::{ApiError, Change, Cluster, Meta, PODS, POOLS, SERVICES, Service};
use crate::doors::berth::claim::{self, old_provider};
use crate::doors::berth::delegated::{CLAIM_ANNOTATION, COMPATIBILITY_ANNOTATION, POLICY_ANNOTATION};
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::{self, Report};
use crate::reconcile::status::{ClusterEvent, Writer};

/// On a Service or Pod. They say how to claim, and so need a pool.
const OPTIONS: [&str; 3] = [api::PORTS_ANNOTATION, api::EXACT_PORTS_ANNOTATION, api::ADDRESS_ANNOTATION];
const WRITTEN_BY_BERTH: [&str; 5] =
    [api::ORIGIN_ANNOTATION, CLAIM_ANNOTATION, "berth.dev/original", "berth.dev/balancer", "berth.dev/repair"];
const POOL_ANNOTATIONS: [&str; 4] =
    ["berth.dev/adopt-listeners", COMPATIBILITY_ANNOTATION, "berth.dev/adopted", POLICY_ANNOTATION];
const LABELS: [&str; 4] = [api::GENERATED_LABEL, api::READY_LABEL, api::LEADER_LABEL, "berth.dev/default-class"];
/// On the Services that the `service` driver makes, whose keys are all Berth's own.
const DRIVERS_MARK: &str = "berth.dev/record-id";
/// The API server fills this in.
const DEFAULT_AFFINITY_SECONDS: i32 = 10800;

/// Says in a claim's `SettingsEnforced` what Berth ignores of it.
pub(super) fn add_to(report: &mut Report, reader: &Reader, subject: &ObjectRef, desired: &DesiredPortClaim) {
    let cluster = reader.unnoted();
    let mut messages = match cluster.claims.get(subject) {
        Some(written) => unknown_keys(cluster, &written.meta),
        None => of_target(cluster, subject),
    };
    let pool = cluster.pools.named("", &desired.pool).and_then(|pool| pool.get());
    if let Some((service, pool)) = cluster.services.get(&desired.target).zip(pool)
        && let Some(body) = service.get()
    {
        messages.extend(of_service(&service.meta, body, &pool.spec));
        messages.extend(of_outcome(body, &pool.spec, desired, report));
    }
    messages.extend(of_namespace(reader, subject.namespace()));
    report.note_ignored(&messages);
}

/// A namespace has no status, so its claims say it.
fn of_namespace(reader: &Reader, name: &str) -> Vec<String> {
    let keys = reader.namespaces().named("", name).into_iter().flat_map(|found| found.meta.annotations.keys());
    let others = keys.filter(|key| *key != api::POOL_ANNOTATION);
    others.map(|key| format!("the annotation {key} has no effect on a namespace")).collect()
}

pub(super) fn of_pool(cluster: &Cluster, pool: &Meta) -> Option<Condition> {
    report::ignored(&unknown_keys(cluster, pool))
}

/// For a Service or Pod that claims nothing, and so has no `PortClaim` to say it in.
pub(super) fn of_bystander(cluster: &Cluster, reader: &Reader, meta: &Meta) -> Option<Condition> {
    let mut messages = of_target(cluster, &meta.object);
    let options = OPTIONS.iter().filter(|key| meta.annotation(key).is_some());
    messages.extend(options.map(|key| format!("{key} has no effect without the annotation {}", api::POOL_ANNOTATION)));
    let ignored = report::ignored(&messages)?;
    // Not from what the cache keeps, since `berth doctor` and a standby ask this too, and run no door.
    let has_claim = meta.annotation(api::POOL_ANNOTATION).is_some()
        || cluster.claims.get(&claim::generated_claim(&meta.object)).is_some()
        || claim::is_claiming(reader, &meta.object);
    if has_claim { None } else { Some(ignored) }
}

/// Makes one Event of what [`of_bystander`] finds.
pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let found = writer.env.shared.read_cache(|cache, reader| {
        let (resource, meta) = super::target::meta_of(reader, object)?;
        Some((resource, of_bystander(&cache.cluster, reader, &meta)?, meta))
    });
    match found {
        Some((resource, ignored, meta)) if writer.is_first(format!("{} {}", meta.uid, ignored.message)) => {
            writer.event(resource, &meta, ClusterEvent::warning(&ignored.reason, &ignored.message)).await;
        }
        Some(_) => {}
        None => writer.forget_told(),
    }
    Ok(())
}

/// A quick look, made at every change of any Service or Pod. A mistake that has gone counts too, since it may return.
pub(super) fn may_concern(cluster: &Cluster, change: &Change) -> bool {
    cluster.services.is_stray(&change.object)
        || cluster.pods.is_stray(&change.object)
        || change.old.as_ref().is_some_and(|old| old.has_stray_keys())
}

fn of_target(cluster: &Cluster, target: &ObjectRef) -> Vec<String> {
    let service = cluster.services.get(target).map(|service| &service.meta);
    let meta = service.or_else(|| cluster.pods.get(target).map(|pod| &pod.meta));
    let is_berths = |meta: &Meta| meta.annotation(DRIVERS_MARK).is_some() || meta.label(api::GENERATED_LABEL).is_some();
    let Some(meta) = meta.filter(|meta| !is_berths(meta)) else { return Vec::new() };
    unknown_keys(cluster, meta).into_iter().chain(unknown_name(cluster, target)).collect()
}

fn unknown_keys(cluster: &Cluster, meta: &Meta) -> Vec<String> {
    let claiming = || [api::POOL_ANNOTATION, api::SOURCE_RANGES_ANNOTATION].into_iter().chain(OPTIONS);
    let known: Vec<_> = match meta.object.kind() {
        kind if kind == SERVICES.id => claiming().chain([POLICY_ANNOTATION]).collect(),
        kind if kind == PODS.id => claiming().collect(),
        kind if kind == POOLS.id => POOL_ANNOTATIONS.into(),
        _ => Vec::new(),
    };
    let is_berths = |key: &&str| WRITTEN_BY_BERTH.contains(key) || api::shows_endpoints(key);
    let mut messages = Vec::new();
    let annotations = meta.annotations.keys().map(String::as_str).filter(|key| is_for_berth(key));
    for key in annotations.filter(|key| !known.contains(key) && !is_berths(key)) {
        messages.push(format!("Berth does not know the annotation {key} on a {}", meta.object.kind()));
    }
    if !messages.is_empty() && !known.is_empty() {
        messages.push(format!("it knows {}", known.join(", ")));
    }
    let labels = meta.labels.keys().map(String::as_str).filter(|key| is_for_berth(key));
    for key in labels.filter(|key| !LABELS.contains(key) && !is_selected_by(cluster, key)) {
        messages.push(if known.contains(&key) {
            format!("{key} is a label, and must be an annotation")
        } else {
            format!("Berth does not know the label {key}")
        });
    }
    messages
}

/// A pool's `serviceSelector` gives a meaning to any label that it names.
fn is_selected_by(cluster: &Cluster, label: &str) -> bool {
    let mut selectors = cluster.pools.iter().filter_map(|pool| pool.get()?.spec.service_selector.as_ref());
    selectors.any(|selector| {
        selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(label))
            || selector.match_expressions.iter().flatten().any(|expression| expression.key == label)
    })
}

/// A class or a readiness gate in Berth's name.
fn unknown_name(cluster: &Cluster, target: &ObjectRef) -> Option<String> {
    if target.kind() == PODS.id {
        let gate = cluster.pods.get(target)?.get()?.unknown_gate.as_ref()?;
        return Some(format!("the readiness gate {gate} will never open; Berth's is {}", api::READINESS_GATE));
    }
    let class = cluster.services.get(target)?.get()?.unknown_class()?;
    Some(format!("Berth does not serve the loadBalancerClass {class}; its own is {}", api::LOAD_BALANCER_CLASS))
}

/// What a Service would ask of this pool in vain. In `InPlace` the cloud's own controller reads all of it.
pub fn of_service(meta: &Meta, service: &Service, pool: &BalancerPoolSpec) -> Vec<String> {
    if pool.mode == Mode::InPlace {
        return Vec::new();
    }
    let is_direct = pool.mode == Mode::Direct;
    let keeps_clients = pool.driver.service().is_some_and(ServiceSpec::keeps_client_addresses);
    let seconds = service.session_affinity_config.as_ref().and_then(|it| it.client_ip.as_ref()?.timeout_seconds);
    let of_fields = that_apply([
        (
            seconds.is_some_and(|seconds| seconds != DEFAULT_AFFINITY_SECONDS),
            "sessionAffinityConfig has no effect on the balancer",
        ),
        (
            service.kind != "LoadBalancer" && service.load_balancer_ip.as_ref().is_some_and(|ip| !ip.is_empty()),
            "loadBalancerIP has no effect without Berth's loadBalancerClass; use the annotation berth.dev/address",
        ),
        (
            is_direct && pool.target_type == TargetType::Pod && service.is_local() && !keeps_clients,
            "externalTrafficPolicy: Local has no effect, since the pool sends traffic straight to pods, which may \
             not see the client's address",
        ),
        (
            is_direct && meta.annotation(POLICY_ANNOTATION).is_some(),
            "berth.dev/external-traffic-policy has an effect only in the modes Delegate and InPlace",
        ),
    ]);
    of_providers_annotations(meta, service, pool).into_iter().chain(of_fields).collect()
}

/// Safeguards come first, since a long message is cut.
fn of_providers_annotations(meta: &Meta, service: &Service, pool: &BalancerPoolSpec) -> Vec<String> {
    let mut not_followed = old_provider::not_followed(meta, pool);
    let follows_address = service.has_berths_class() && meta.annotation(api::ADDRESS_ANNOTATION).is_none();
    if follows_address && let Some((_, address)) = old_provider::asked_address(meta, service) {
        not_followed.retain(|asked| !old_provider::names_only(asked, &address));
    }
    let mut messages = old_provider::lacking_safeguards(meta, service, pool);
    let keys_of = |setting| not_followed.iter().filter(move |asked| asked.setting == setting).map(|asked| asked.key);
    for key in keys_of(ProviderSetting::Address) {
        messages.push(if follows_address {
            format!("{key} lists more addresses than the one that a claim has in a pool")
        } else {
            format!("{key} does not choose the address of Berth's ports; {} does", api::ADDRESS_ANNOTATION)
        });
    }
    let others: Vec<_> = keys_of(ProviderSetting::Other).collect();
    if !others.is_empty() {
        messages.push(format!("the pool's balancers do not follow {}", others.join(", ")));
    }
    messages
}

/// What shows only in the ports that it has got.
fn of_outcome(service: &Service, pool: &BalancerPoolSpec, desired: &DesiredPortClaim, report: &Report) -> Vec<String> {
    let needs_two_families = service.ip_family_policy.as_deref() == Some("RequireDualStack");
    that_apply([
        (
            pool.mode == Mode::Direct && service.is_sticky() && is_affinity_lost(desired, report),
            "sessionAffinity: ClientIP has no effect, since it needs the scheduler ip_hash",
        ),
        (
            service.has_berths_class() && needs_two_families && has_one_family(report),
            "ipFamilyPolicy: RequireDualStack is not met, since its ports have addresses of one family",
        ),
    ])
}

fn that_apply<const N: usize>(messages: [(bool, &str); N]) -> Vec<String> {
    messages.into_iter().filter(|(applies, _)| *applies).map(|(_, message)| message.to_owned()).collect()
}

/// Whether another scheduler than `ip_hash` was chosen, or the driver lacks that one.
fn is_affinity_lost(desired: &DesiredPortClaim, report: &Report) -> bool {
    let Ok(request) = &desired.request else { return false };
    let is_overruled = request.ports.iter().any(|port| !port.settings.is_sticky());
    let mut listeners = report.balancers.iter().flat_map(|balancer| balancer.listeners_of(&request.owner.claim));
    is_overruled || listeners.any(|(_, held)| held.grant.unenforced.iter().any(|name| name == Settings::SCHEDULER))
}

fn has_one_family(report: &Report) -> bool {
    let addresses: Vec<IpAddr> = report.endpoints.iter().filter_map(|endpoint| endpoint.address.parse().ok()).collect();
    addresses.iter().any(IpAddr::is_ipv4) != addresses.iter().any(IpAddr::is_ipv6)
}

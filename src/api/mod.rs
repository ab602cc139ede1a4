//! Berth's own API, `berth.dev/v1alpha1`. The CRDs are generated from these types.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

mod balancer;
mod claim;
mod cloud;
mod condition;
mod dns;
mod driver;
mod duration;
mod family;
mod json;
mod listener;
mod pool;
mod provider_settings;
mod service;
mod strangers;

pub use balancer::{Balancer, BalancerSettings, BalancerSpec, BalancerStatus};
pub use claim::{
    ClaimPort, ClaimTarget, Endpoint, OwnPort, PortClaim, PortClaimSpec, PortClaimStatus, TargetKind, Transport,
};
pub use cloud::{AlibabaSpec, BackendMode, HuaweiController, HuaweiSpec, TencentSpec};
pub use condition::{Condition, DRIVER_FAILING, Problem};
pub use dns::{Dns, Ttl};
pub use driver::{DriverChoice, DriverSpec, FakeSpec, WebhookSpec};
pub use duration::{Duration, format_time, parse_time};
pub use family::IpFamily;
pub(crate) use json::{drop_nulls, lenient};
pub use listener::{HealthCheck, ListenerSettings, Scheduler};
pub(crate) use listener::{RANGES_NOT_ALLOWED, RangeList};
pub use pool::{
    BalancerPool, BalancerPoolSpec, BalancerPoolStatus, Create, Mode, Placement, PortRange, ReclaimPolicy, Registry,
    Rules, ServiceType, Sharing, TargetType,
};
pub(crate) use provider_settings::{ProviderSetting, implied_privacy, is_for_provider};
pub use service::{Provider, ServiceSpec};
pub use strangers::without_strangers;

/// On a Service or Pod: the pool to claim ports from, or several with commas between. On a Namespace: that for its
/// Services of Berth's class.
pub const POOL_ANNOTATION: &str = "berth.dev/pool";
/// On a Service or Pod: which of its ports to claim.
pub const PORTS_ANNOTATION: &str = "berth.dev/ports";
/// On a pool or a `Balancer`: the cluster, the log and the object that Berth wrote it for.
pub const ORIGIN_ANNOTATION: &str = "berth.dev/origin";
/// On a `Balancer`: its status, for a restore that drops statuses.
pub const BACKUP_ANNOTATION: &str = "berth.dev/backup";
/// On a Service or Pod: `"true"` forbids shifting a port.
pub const EXACT_PORTS_ANNOTATION: &str = "berth.dev/exact-ports";
/// On a Service or Pod: the address that its balancer must have.
pub(crate) const ADDRESS_ANNOTATION: &str = "berth.dev/address";
/// On a Balancer that is being drained: it overrides `--move-grace`.
pub(crate) const MOVE_GRACE_ANNOTATION: &str = "berth.dev/move-grace";
/// Written by Berth on an Agones GameServer whose endpoints a matchmaker may hand out.
pub(crate) const READY_LABEL: &str = "berth.dev/ready";
/// Written by Berth on its own pod, while that holds the Lease and has peers.
pub(crate) const LEADER_LABEL: &str = "berth.dev/leader";
/// On a Service or Pod: the client networks that may connect, with commas between.
pub(crate) const SOURCE_RANGES_ANNOTATION: &str = "berth.dev/source-ranges";
/// On a Service: Kubernetes' older spelling of `loadBalancerSourceRanges`, with commas between.
pub(crate) const KUBERNETES_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// Written by Berth: the target's endpoints, as JSON.
pub const ENDPOINTS_ANNOTATION: &str = "berth.dev/endpoints";
/// Written by Berth on a Pod: its public address.
pub(crate) const PUBLIC_ADDRESS_ANNOTATION: &str = "berth.dev/public-address";
/// Written by Berth on a Pod, with a port's name after it: that port's public number.
pub(crate) const PUBLIC_PORT_PREFIX: &str = "berth.dev/public-port.";
/// On an object that Berth keeps for another: that one's kind.
pub const GENERATED_LABEL: &str = "berth.dev/generated-for";
pub const LOAD_BALANCER_CLASS: &str = "berth.dev/berth";
pub const READINESS_GATE: &str = "berth.dev/registered";
/// On pools and balancers, until they are empty.
pub const FINALIZER: &str = "berth.dev/in-use";

/// Whether an annotation, a label or a class is meant for Berth. Annotations may have capitals.
pub(crate) fn is_for_berth(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.eq_ignore_ascii_case("berth.dev"))
}

/// Whether it is one of the annotations in which Berth shows a Service or Pod its public ports.
pub(crate) fn shows_endpoints(key: &str) -> bool {
    [ENDPOINTS_ANNOTATION, PUBLIC_ADDRESS_ANNOTATION].contains(&key) || key.starts_with(PUBLIC_PORT_PREFIX)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

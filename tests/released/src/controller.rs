//! Every public item of `berth` 0.1.0.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use berth::api::{
    Balancer, BalancerPool, BalancerPoolSpec, BalancerPoolStatus, BalancerSettings, BalancerSpec, BalancerStatus,
    ClaimPort, ClaimTarget, Condition, CoolingStatus, Create, DriverSpec, Duration, ENDPOINTS_ANNOTATION,
    EXACT_PORTS_ANNOTATION, Endpoint, FINALIZER, FakeSpec, GENERATED_LABEL, GrantStatus, HealthCheck,
    LOAD_BALANCER_CLASS, ListenerSettings, Mode, POOL_ANNOTATION, PORTS_ANNOTATION, Placement, PortClaim,
    PortClaimSpec, PortClaimStatus, PortRange, PortStatus, Problem, READINESS_GATE, ReclaimPolicy, Rules, Scheduler,
    Sharing, TargetKind, TargetType, Transport, WebhookSpec,
};
use berth::cli::Cli;
use berth::drivers::cloud::{
    Alibaba, AlibabaSpec, BackendMode, Huawei, HuaweiController, HuaweiSpec, Tencent, TencentSpec,
};
use berth::drivers::webhook::{Allowed, Client, Credentials, HookError, PoolDriver, Reach, Reply, UNKNOWN_STATUS};
use berth::drivers::{Context, DriverRef, SecretData, Surroundings};
use berth::history::Command;
use berth::serve::{
    Answer as _, Driver, ListedListener, Listing, Map, Outcome, Ownership, PodBackend, Request, ServiceBackend, Tenant,
    Unfinished,
};
use berth_actors::model::balancer::Outline;
use berth_actors::model::{Attributes, Entry, Millis, ObjectRef, Stamp};
use berth_actors::runtime::View;
use berth_store::Log;

use crate::any;

closed_struct!(Condition {
    kind: String, status: String, reason: String, message: String, last_transition_time: Option<String>,
    observed_generation: Option<i64>,
});
callable!(fn Condition::new, (kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Condition);
callable!(fn Condition::holds, (this: &Condition) -> bool);
callable!(fn Condition::find, (conditions: &[Condition], kind: &str) -> Option<&Condition>);
callable!(fn Condition::follow, (new: Vec<Condition>, old: &[Condition], generation: Option<i64>) -> Vec<Condition>);
callable!(fn Condition::is_news, (this: &Condition, old: &[Condition]) -> bool);

closed_struct!(Problem { reason: &'static str, message: String });
callable!(fn Problem::new, (reason: &'static str, message: impl Into<String>) -> Problem);
callable!(fn Problem::invalid, (message: impl Into<String>) -> Problem);
callable!(fn Problem::condition, (this: &Problem, kind: &str) -> Condition);

const _: fn(String) -> Duration = Duration;
callable!(fn Duration::millis, (this: &Duration) -> Result<Millis, String>);
callable!(fn berth::api::format_time, (time: Millis) -> String);
callable!(fn berth::api::parse_time, (text: &str) -> Result<Millis, String>);
const _: &str = POOL_ANNOTATION;
const _: &str = PORTS_ANNOTATION;
const _: &str = EXACT_PORTS_ANNOTATION;
const _: &str = ENDPOINTS_ANNOTATION;
const _: &str = GENERATED_LABEL;
const _: &str = LOAD_BALANCER_CLASS;
const _: &str = READINESS_GATE;
const _: &str = FINALIZER;

closed_struct!(BalancerSpec { unschedulable: bool, drain: bool, abandon: Vec<String> });

closed_struct!(Balancer { metadata: _, spec: BalancerSpec, status: Option<BalancerStatus> });
callable!(fn Balancer::new, (name: &str, spec: BalancerSpec) -> Balancer);

closed_struct!(BalancerStatus {
    pool: String, address: Option<String>, handle: Option<BTreeMap<String, String>>, record_id: Option<String>,
    used: u32, grants: Vec<GrantStatus>, cooling: Vec<CoolingStatus>, foreign: Vec<String>, conditions: Vec<Condition>,
    settings: BalancerSettings, epoch: u64, sequence: u64,
});
callable!(fn BalancerStatus::new, (outline: &Outline) -> BalancerStatus);
callable!(fn BalancerStatus::stamp, (this: &BalancerStatus) -> Stamp);
callable!(fn BalancerStatus::outline, (this: &BalancerStatus) -> Result<Outline, String>);

closed_struct!(BalancerSettings {
    driver: String, parameters: String, max_listeners: u32, ports: PortRange, cooldown_millis: i64,
    batch_window_millis: i64, delisted: bool, retire: Option<ReclaimPolicy>,
});

closed_struct!(PortStatus {
    claim: String, name: String, protocol: String, port: u16, external_port: u16, exact: Option<u16>, run: Option<u16>,
    host: Option<String>, path: Option<String>, settings: BTreeMap<String, String>,
});

closed_struct!(GrantStatus {
    port: PortStatus, uid: String, target: Option<String>, record_id: String, handle: Option<BTreeMap<String, String>>,
    outdated: bool, unenforced: Vec<String>, adopted: bool, granted: String, serving: Option<String>,
    released: Option<String>, epoch: u64, sequence: u64,
});

closed_struct!(CoolingStatus { port: PortStatus, until: String });

closed_struct!(PortClaimSpec { pool: String, target: ClaimTarget, ports: Vec<ClaimPort>, listener: ListenerSettings });

closed_struct!(PortClaim { metadata: _, spec: PortClaimSpec, status: Option<PortClaimStatus> });
callable!(fn PortClaim::new, (name: &str, spec: PortClaimSpec) -> PortClaim);

closed_struct!(ClaimTarget { kind: TargetKind, name: String });

closed_enum!(TargetKind { Service, Pod });

closed_struct!(ClaimPort { port: u16, protocol: Transport, external_port: Option<u16> });

closed_enum!(Transport { Tcp, Udp });

closed_struct!(PortClaimStatus { endpoints: Vec<Endpoint>, ports: String, conditions: Vec<Condition> });

closed_struct!(Endpoint {
    name: String,
    protocol: String,
    port: u16,
    address: String,
    external_port: u16,
    balancer: String,
});

closed_struct!(ListenerSettings {
    health_check: Option<HealthCheck>, scheduler: Option<Scheduler>, idle_timeout: Option<Duration>,
    proxy_protocol: Option<bool>, source_ranges: Vec<String>,
});
callable!(fn ListenerSettings::overridden_by,
    (this: &ListenerSettings, own: &ListenerSettings) -> Result<ListenerSettings, Problem>);
callable!(fn ListenerSettings::attributes, (this: &ListenerSettings) -> Result<Attributes, Problem>);

closed_enum!(Scheduler { Wrr, LeastConn, IpHash });

closed_struct!(HealthCheck {
    enabled: bool, timeout: Option<u16>, interval_time: Option<u16>, health_num: Option<u8>, un_health_num: Option<u8>,
});

closed_struct!(BalancerPoolSpec {
    driver: DriverSpec, create: Option<Create>, existing: Vec<BTreeMap<String, String>>,
    namespaces: Option<Vec<String>>, namespace_selector: Option<_>, service_selector: Option<_>, mode: Mode,
    target_type: TargetType, sharing: Sharing, placement: Placement, max_listeners: u32, ports: PortRange,
    port_cooldown: Duration, reclaim_policy: ReclaimPolicy, retire_empty: bool, max_ports_per_namespace: Option<u32>,
    listener: ListenerSettings, batch_window: Option<Duration>, rules: Rules,
});

closed_struct!(BalancerPool { metadata: _, spec: BalancerPoolSpec, status: Option<BalancerPoolStatus> });
callable!(fn BalancerPool::new, (name: &str, spec: BalancerPoolSpec) -> BalancerPool);

closed_struct!(DriverSpec {
    webhook: Option<WebhookSpec>, tencent: Option<TencentSpec>, alibaba: Option<AlibabaSpec>,
    huawei: Option<HuaweiSpec>, fake: Option<FakeSpec>,
});
callable!(fn DriverSpec::secret_name, (this: &DriverSpec) -> Option<&str>);

closed_struct!(WebhookSpec {
    url: String, secret_name: Option<String>, timeout: Option<Duration>, calls_per_second: Option<u32>,
});

closed_struct!(Create { max: u32, parameters: _ });

closed_struct!(PortRange { from: u16, to: u16, blocked: Vec<u16> });

closed_struct!(Rules { cross_namespace: bool, registry: berth::api::Registry });

closed_enum!(Mode { Direct, Delegate, InPlace });

closed_enum!(TargetType { Pod, NodePort });

closed_enum!(Sharing { Cluster, Namespace });

closed_enum!(Placement { Pack, Spread });

closed_enum!(ReclaimPolicy { Retain, Delete });

closed_enum!(berth::api::Registry { Kubernetes, Custom });

closed_struct!(BalancerPoolStatus {
    balancers: u32, used: u32, capacity: u64, claims: u32, waiting: u32, conditions: Vec<Condition>,
});

callable!(fn berth::cli::main, () -> ExitCode);
callable!(fn berth::cli::print, (text: &str) -> anyhow::Result<()>);

callable!(fn Alibaba::new, (spec: AlibabaSpec, context: Arc<dyn Context>) -> Result<Alibaba, String>);
callable!(fn Alibaba::id_annotations, () -> &'static [&'static str]);

closed_struct!(AlibabaSpec { region: String, secret_name: String, endpoint: Option<String> });
callable!(fn AlibabaSpec::annotations, (this: &AlibabaSpec, handle: &Attributes) -> BTreeMap<String, String>);

callable!(fn Huawei::new, (spec: HuaweiSpec, context: Arc<dyn Context>) -> Result<Huawei, String>);
callable!(fn Huawei::id_annotations, () -> &'static [&'static str]);

closed_enum!(HuaweiController { Cce, OpenSource });

closed_struct!(HuaweiSpec {
    region: String, project_id: String, secret_name: String, endpoint: Option<String>, vpc_endpoint: Option<String>,
    controller: Option<HuaweiController>,
});
callable!(fn HuaweiSpec::annotations, (this: &HuaweiSpec, handle: &Attributes) -> BTreeMap<String, String>);

closed_enum!(BackendMode { Cvm, Eni });

callable!(fn Tencent::new, (spec: TencentSpec, context: Arc<dyn Context>) -> Result<Tencent, String>);
callable!(fn Tencent::id_annotations, () -> &'static [&'static str]);

closed_struct!(TencentSpec {
    region: String, secret_name: String, endpoint: Option<String>, cvm_endpoint: Option<String>,
    backend_mode: Option<BackendMode>,
});
callable!(fn TencentSpec::annotations, (this: &TencentSpec, handle: &Attributes) -> BTreeMap<String, String>);

callable!(fn Client::new, (url: &str) -> Result<Client, String>);
callable!(fn Client::paced, (this: Client, calls_per_second: Option<u32>) -> Client);
callable!(fn Client::resolving_with, (this: Client, resolver: Option<Arc<dyn reqwest::dns::Resolve>>) -> Client);
callable!(fn Client::url, (this: &Client) -> &url::Url);
callable!(async fn Client::call,
    (this: &Client, hook: &'static str, request: &impl serde::Serialize, credentials: &Credentials, timeout: std::time::Duration) -> Result<Reply, HookError>);

closed_struct!(Credentials { token: Option<String>, ca: Option<String> });
callable!(fn Credentials::of, (name: &str, secret: &SecretData) -> Result<Credentials, String>);

closed_enum!(HookError { Missing(&'static str), Other(String) });

callable!(fn PoolDriver::new, (spec: &WebhookSpec, surroundings: Arc<Surroundings>) -> Result<PoolDriver, String>);
callable!(async fn PoolDriver::probe, (this: &PoolDriver) -> berth_actors::model::balancer::Outcome);
callable!(fn berth::drivers::webhook::check, (spec: &WebhookSpec) -> Result<(), String>);

closed_enum!(Allowed { Network(_), Host(String), Suffix(String) });

callable!(fn Reach::new, (allowed: &[Allowed]) -> Reach);
callable!(fn Reach::check, (this: &Reach, url: &url::Url) -> Result<(), String>);

const _: fn() -> Reply = || Reply::of(any::<serde_json::Map<String, serde_json::Value>>());
callable!([T: serde::de::DeserializeOwned + Default] fn Reply::get,
    (this: &Reply, key: &str) -> Result<T, berth_actors::model::balancer::Outcome>);
callable!(fn Reply::message, (this: &Reply) -> String);
callable!(fn Reply::map, (this: &Reply, key: &str) -> Result<Attributes, berth_actors::model::balancer::Outcome>);
callable!(fn Reply::address,
    (this: &Reply, key: &str) -> Result<Option<String>, berth_actors::model::balancer::Outcome>);
callable!(fn Reply::succeeded,
    (this: Reply, default_delay: Option<i64>) -> Result<Reply, berth_actors::model::balancer::Outcome>);
const _: &str = UNKNOWN_STATUS;
const _: fn(SecretData) -> BTreeMap<String, String> = |value| value;

closed_enum!(DriverRef { Pool { driver: DriverSpec, mode: Mode }, Lbcf { object: ObjectRef } });
callable!(fn DriverRef::parse, (text: &str) -> Result<DriverRef, String>);
callable!(fn DriverRef::kind, (this: &DriverRef) -> &'static str);
callable!(fn DriverRef::is_same_kind, (this: &DriverRef, other: &DriverRef) -> bool);
callable!(fn DriverRef::mode, (this: &DriverRef) -> Mode);
callable!(fn DriverRef::check, (this: &DriverRef) -> Result<(), String>);

const _: fn() -> berth::drivers::Registry = || {
    berth::drivers::Registry::new(
        any::<Arc<Surroundings>>(),
        any::<_>(),
        any::<Option<Arc<_>>>(),
        any::<Option<Millis>>(),
    )
};

closed_struct!(Surroundings { cluster: String, kube: _, shared: Arc<_>, metrics: Arc<_> });
callable!(async fn Surroundings::whole,
    (this: &Surroundings, object: &ObjectRef, uid: Option<&str>) -> Result<Arc<serde_json::value::RawValue>, String>);

closed_enum!(Command {
    History(_), Who { endpoint: String, at: _ }, Why { object: String, at: _ }, State { scope: _, at: _ },
    Diff { from: String, to: String, common: _ }, Replay { verify: bool, range: _, common: _ }, Log(_),
});
callable!(fn berth::history::copy_log, (data_dir: &Path, out: &mut impl Write) -> anyhow::Result<()>);
callable!(fn berth::history::run, (command: Command) -> anyhow::Result<ExitCode>);
callable!(fn berth::history::sentence, (entry: &Entry) -> String);

callable!(async fn berth::history::Server::bind,
    (args: &berth::history::ServerArgs) -> anyhow::Result<berth::history::Server>);
callable!(fn berth::history::Server::address, (this: &berth::history::Server) -> anyhow::Result<SocketAddr>);
callable!(async fn berth::history::Server::serve,
    (this: berth::history::Server, data_dir: &Path, log: Log, view: Arc<View>) -> anyhow::Result<()>);

closed_struct!(berth::history::ServerArgs {
    history_listen: SocketAddr, history_token_file: Option<PathBuf>, history_host: Vec<String>,
    audit_log: Option<PathBuf>,
});

closed_struct!(berth::serve::nginx::Args {
    server: berth::serve::ServerArgs, data_dir: PathBuf, addresses: Vec<IpAddr>, nginx: PathBuf,
    certificate_dir: Option<PathBuf>, max_old_workers: usize,
});
callable!(async fn berth::serve::nginx::run, (args: berth::serve::nginx::Args) -> anyhow::Result<()>);

closed_struct!(berth::serve::tencent::Args {
    server: berth::serve::ServerArgs, region: String, credentials_dir: Option<PathBuf>, endpoint: Option<String>,
    cvm_endpoint: Option<String>, backend_mode: Option<BackendMode>, adopt_listeners: bool,
});
callable!(async fn berth::serve::tencent::run, (args: berth::serve::tencent::Args) -> anyhow::Result<()>);
callable!(async fn berth::serve::tencent::serve,
    (server: berth::serve::Server, args: berth::serve::tencent::Args, shutdown: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()>);

callable!(async fn berth::serve::Server::bind,
    (args: &berth::serve::ServerArgs) -> anyhow::Result<berth::serve::Server>);
callable!(fn berth::serve::Server::address, (this: &berth::serve::Server) -> anyhow::Result<SocketAddr>);
callable!([D: Driver] async fn berth::serve::Server::serve,
    (this: berth::serve::Server, driver: D, shutdown: impl Future<Output = ()> + Send + 'static) -> anyhow::Result<()>);

closed_struct!(berth::serve::ServerArgs {
    listen: SocketAddr, token_file: Option<PathBuf>, allow_unauthenticated: bool,
});
callable!(fn berth::serve::ServerArgs::check, (this: &berth::serve::ServerArgs) -> anyhow::Result<()>);
callable!(fn berth::serve::termination, () -> _);

closed_struct!(ListedListener {
    protocol: String, port: u16, domain: Option<String>, url: Option<String>, ownership: Option<Ownership>,
});

closed_struct!(Listing { address: String, listeners: Vec<ListedListener> });
const _: fn(Map) -> BTreeMap<String, String> = |value| value;

closed_struct!(Ownership { record_id: String, owner: String, lb_info: Map, backends: Vec<String> });

closed_struct!(Request {
    caller: String, owner: String, dry_run: bool, record_id: String, lb_spec: Map, lb_info: Map, attributes: Map,
    parameters: Map, backend_addr: String, pod_backend: Option<PodBackend>, service_backend: Option<ServiceBackend>,
});
callable!(fn Request::backend_socket, (this: &Request) -> anyhow::Result<SocketAddr>);
callable!(fn Request::tenant, (this: &Request) -> Tenant);

closed_struct!(Tenant { caller: String, owner: String });

closed_enum!(Unfinished { Failed(String), Running { message: String, retry_after: std::time::Duration } });

//! What makes an object valid in itself. Admission refuses by these, and the controller freezes by them.

use std::collections::BTreeSet;

use super::args::Args;
use super::objects::{BackendChoice, BalancerSpec, BindSpec, DriverSpec, EnsurePolicy, GroupSpec, PodChoice, Port};
use crate::capabilities::lbcf::SYSTEM;
use crate::cluster::{Labels, Meta};
use crate::hooks::Client;
use crate::reconcile::limits::{self, MAX_BACKEND_PARAMETER_KIB, MAX_BALANCER_PARAMETER_KIB};

pub const SHARED_PREFIX: &str = "lbcf-";
/// The hooks that LBCF gives a default timeout. The old group has all but the last.
pub const HOOKS: [&str; 9] = [
    "validateLoadBalancer",
    "createLoadBalancer",
    "ensureLoadBalancer",
    "deleteLoadBalancer",
    "validateBackend",
    "generateBackendAddr",
    "ensureBackend",
    "deregisterBackend",
    "healthz",
];
pub const JUDGE_HOOK: &str = "judgePodDeregister";

const ONE_CHOICE: &str = "pods needs exactly one of byLabel and byName";

pub type Verdict = Result<(), String>;

pub fn require(holds: bool, otherwise: impl Into<String>) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// The namespace in which an object of `namespace` finds `name`.
pub fn home<'a>(namespace: &'a str, name: &str) -> &'a str {
    if name.starts_with(SHARED_PREFIX) { SYSTEM } else { namespace }
}

pub fn is_in_scope(balancer: &Meta, spec: &BalancerSpec, namespace: &str) -> bool {
    match spec.scope.as_slice() {
        [] => balancer.namespace() == namespace,
        scope => scope.iter().any(|allowed| allowed == "*" || allowed == namespace),
    }
}

pub fn driver(meta: &Meta, spec: &DriverSpec, args: &Args) -> Verdict {
    require(
        meta.name().starts_with(SHARED_PREFIX) == (meta.namespace() == SYSTEM),
        "a driver's name must start with lbcf- in kube-system, and must not elsewhere",
    )?;
    require(spec.driver_type == "Webhook", "driverType must be Webhook")?;
    let client = Client::new(&spec.url)?;
    if meta.namespace() != SYSTEM {
        args.reach().check(client.url())?;
    }
    spec.webhooks.iter().try_for_each(|hook| {
        let name = hook.name.as_str();
        require(HOOKS.contains(&name) || name == JUDGE_HOOK, format!("there is no hook {name:?}"))?;
        let timeout = hook.timeout.as_ref().map(|timeout| timeout.millis()).transpose()?;
        let is_fair = timeout.is_none_or(|timeout| (1..=60_000).contains(&timeout));
        require(is_fair, format!("the timeout of {name} must be above 0 and at most 1m"))
    })
}

pub fn balancer(meta: &Meta, spec: &BalancerSpec) -> Verdict {
    let is_shared = meta.name().starts_with(SHARED_PREFIX) && meta.namespace() == SYSTEM;
    require(!spec.lb_driver.is_empty(), "lbDriver is required")?;
    limits::check_map("lbSpec", &spec.lb_spec, MAX_BALANCER_PARAMETER_KIB)?;
    limits::check_map("attributes", &spec.attributes, MAX_BALANCER_PARAMETER_KIB)?;
    require(spec.scope.is_empty() || is_shared, "scope needs a name that starts with lbcf-, in kube-system")?;
    ensure_policy(&spec.ensure_policy)
}

pub fn group(spec: &GroupSpec) -> Verdict {
    require(!spec.balancers().is_empty(), "loadBalancers or lbName must name a LoadBalancer")?;
    limits::check_count("load balancers", spec.balancers().len(), limits::MAX_BALANCERS)?;
    let longest = spec.addresses.iter().map(String::len).max().unwrap_or(0);
    limits::check_size("a static address", longest, limits::MAX_ADDRESS_BYTES >> 10)?;
    let given = [spec.service.is_some(), spec.backends.pods.is_some(), !spec.addresses.is_empty()];
    require(given.iter().filter(|is_given| **is_given).count() <= 1, "give only one of service, pods and static")?;
    spec.service.iter().try_for_each(|service| port(&service.port))?;
    let has_both = |pods: &PodChoice| pods.by_label.is_some() && pods.by_name.iter().any(|names| !names.is_empty());
    require(!spec.backends.pods.iter().any(has_both), ONE_CHOICE)?;
    backends(&spec.backends)
}

pub fn bind(spec: &BindSpec) -> Verdict {
    require(!spec.load_balancers.is_empty(), "loadBalancers must not be empty")?;
    limits::check_count("load balancers", spec.load_balancers.len(), limits::MAX_BALANCERS)?;
    let mut names = BTreeSet::new();
    for balancer in &spec.load_balancers {
        limits::check_map("a balancer's spec", &balancer.spec, MAX_BALANCER_PARAMETER_KIB)?;
        limits::check_map("a balancer's attributes", &balancer.attributes, MAX_BALANCER_PARAMETER_KIB)?;
        let name = &balancer.name;
        let is_label = (1..=63).contains(&name.len())
            && !name.starts_with('-')
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        require(is_label, format!("the balancer name {name:?} is not a DNS label"))?;
        require(names.insert(name), format!("two balancers are named {name}"))?;
        require(!balancer.driver.is_empty() && !balancer.spec.is_empty(), format!("{name} needs a driver and a spec"))?;
    }
    require(spec.backends.pods.is_some(), "pods is required")?;
    backends(&spec.backends)
}

fn backends(spec: &BackendChoice) -> Verdict {
    limits::check_map("parameters", &spec.parameters, MAX_BACKEND_PARAMETER_KIB)?;
    if let Some(pods) = &spec.pods {
        limits::check_count("ports", pods.ports().count(), limits::MAX_PORTS)?;
        require(pods.by_label.is_some() || pods.by_name.is_some(), ONE_CHOICE)?;
        require(pods.by_label.iter().all(|by| !by.selector.is_empty()), "pods.byLabel.selector must not be empty")?;
        require(pods.ports().next().is_some(), "pods needs a port")?;
        pods.ports().try_for_each(port)?;
    }
    let webhook = spec.deregister_webhook.clone().unwrap_or_default();
    match spec.deregister_policy.as_str() {
        "" | "IfNotReady" | "IfNotRunning" => {}
        "Webhook" => {
            require(!webhook.driver_name.is_empty(), "the policy Webhook needs deregisterWebhook.driverName")?;
            require(
                ["", "DoNothing", "IfNotReady", "IfNotRunning"].contains(&webhook.failure_policy.as_str()),
                "failurePolicy must be DoNothing, IfNotReady or IfNotRunning",
            )?;
        }
        _ => return Err("deregisterPolicy must be IfNotReady, IfNotRunning or Webhook".into()),
    }
    ensure_policy(&spec.ensure_policy)
}

fn port(port: &Port) -> Verdict {
    require(port.number() != 0, "a port must be from 1 to 65535")?;
    require(["", "TCP", "UDP"].contains(&port.protocol.to_uppercase().as_str()), "a protocol must be TCP or UDP")
}

/// As in LBCF, any other word than `Always` acts as `IfNotSucc`.
fn ensure_policy(policy: &Option<EnsurePolicy>) -> Verdict {
    let Some(policy) = policy else { return Ok(()) };
    match policy.policy.as_str() {
        "IfNotSucc" => require(policy.min_period.is_none(), "minPeriod cannot be used with the policy IfNotSucc"),
        "Always" => {
            if let Some(period) = &policy.min_period {
                require(period.millis()? >= 30_000, "minPeriod must be at least 30s")?;
            }
            let seconds = policy.resync_period_in_seconds;
            require(seconds.is_none_or(|seconds| seconds >= 10), "resyncPeriodInSeconds must be at least 10")
        }
        _ => Ok(()),
    }
}

/// Only admission asks this: a stored selector with such a label matches nothing, and does no harm.
pub fn selector(labels: &Labels) -> Verdict {
    let is_word = |text: &str, longest: usize, inner: &[char]| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(is_plain)
            && text.ends_with(is_plain)
            && text.chars().all(|letter| is_plain(letter) || inner.contains(&letter))
    };
    let is_name = |text: &str| is_word(text, 63, &['-', '_', '.']);
    labels.iter().try_for_each(|(key, value)| {
        let is_key = match key.split_once('/') {
            Some((prefix, name)) => is_word(prefix, 253, &['-', '.']) && is_name(name),
            None => is_name(key),
        };
        require(is_key && (value.is_empty() || is_name(value)), format!("{key:?}: {value:?} is not a valid label"))
    })
}

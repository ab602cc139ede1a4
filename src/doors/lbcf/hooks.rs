//! Calls to a `LoadBalancerDriver`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::model::ObjectRef;
use dashmap::DashMap;
use serde::Serialize;

use super::objects::Driver;
use super::resolver::Resolver;
use super::{Lbcf, rules};
use crate::cluster::{Meta, Object};
use crate::doors::lbcf::Metrics;
use crate::hooks::{Client, Credentials, HookError, Reply};
use crate::reconcile::metrics::labels;
use crate::reconcile::status::Env;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// On a Secret: the tenants' drivers that may use it, as `NAMESPACE/NAME` with commas between.
const USERS_ANNOTATION: &str = "berth.dev/drivers";

/// Each driver's client, with the URL that it was made for, so that connections are kept.
pub type Clients = DashMap<ObjectRef, (String, Arc<Client>)>;

pub fn missing(driver: &ObjectRef) -> String {
    format!("there is no LoadBalancerDriver {}/{}", driver.namespace(), driver.name())
}

pub fn find(door: &Lbcf, env: &Env, driver: &ObjectRef) -> Result<Arc<Object<Driver>>, String> {
    env.shared.cache.read().cluster.part(door.tables()).drivers.get(driver).cloned().ok_or_else(|| missing(driver))
}

fn credentials(env: &Env, driver: &Meta, name: &str) -> Result<Credentials, String> {
    let (namespace, user) = (&env.shared.settings.namespace, format!("{}/{}", driver.namespace(), driver.name()));
    let is_offered = |secret: &Meta| {
        driver.namespace() == rules::SYSTEM
            || secret.annotation(USERS_ANNOTATION).is_some_and(|users| users.split(',').any(|u| u.trim() == user))
    };
    let cache = env.shared.cache.read();
    let secret = cache.cluster.secrets.named(namespace, name).filter(|secret| is_offered(&secret.meta));
    let secret = secret.and_then(|secret| secret.get()).ok_or_else(|| {
        format!("there is no Secret {namespace}/{name}, or its annotation {USERS_ANNOTATION} does not list {user}")
    })?;
    Credentials::of(name, &secret.0)
}

pub async fn call(
    door: &Lbcf,
    env: &Env,
    driver: &Object<Driver>,
    hook: &'static str,
    request: &impl Serialize,
) -> Result<Reply, HookError> {
    let (meta, args) = (&driver.meta, &door.args);
    let spec = &driver.body.as_ref().map_err(|problem| problem.message.clone())?.spec;
    rules::driver(meta, spec, args).map_err(|cause| format!("the driver is not accepted: {cause}"))?;
    let known = door.clients.get(&meta.object).filter(|known| known.0 == spec.url).map(|known| known.1.clone());
    let client = match known {
        Some(client) => client,
        None => {
            let resolver = Resolver { reach: (meta.namespace() != rules::SYSTEM).then(|| args.reach()) };
            let client = Arc::new(Client::new(&spec.url)?.resolving_with(Some(Arc::new(resolver))));
            door.clients.insert(meta.object.clone(), (spec.url.clone(), client.clone()));
            client
        }
    };
    let credentials = spec.secret_name.as_ref().map(|name| credentials(env, meta, name)).transpose()?;
    let timeout =
        spec.webhooks.iter().find(|listed| listed.name == hook).and_then(|h| h.timeout.as_ref()?.millis().ok());
    let timeout = timeout.map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.unsigned_abs()));

    // The validating hooks change nothing, and an admission review cannot wait.
    if !hook.starts_with("validate") {
        env.fence.pass().await;
    }
    let started = Instant::now();
    let reply = client.call(hook, request, &credentials.unwrap_or_default(), timeout).await;
    let name = format!("{}/{}", meta.namespace(), meta.name());
    let (metrics, labels) = (&Metrics::of(env), labels([("driver_name", &name), ("webhook_name", hook)]));
    let is_refusal = |reply: &Reply| match hook.starts_with("validate") || hook == rules::JUDGE_HOOK {
        true => reply.get("succ") != Ok(true),
        false => reply.get::<String>("status").is_ok_and(|status| status == "Fail"),
    };
    metrics.calls.get_or_create(&labels).inc();
    metrics.errors.get_or_create(&labels).inc_by(reply.is_err().into());
    metrics.fails.get_or_create(&labels).inc_by(reply.as_ref().is_ok_and(is_refusal).into());
    metrics.latency.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
    reply
}

//! Where a `LoadBalancerDriver` points, and the door's own calls to it.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use serde_json::Value;

use super::metrics::count_call;
use super::objects::{Driver, Hook};
use super::rules;
use super::served::Lbcf;
use crate::capabilities::lbcf::{Endpoint, SYSTEM};
use crate::cluster::{Meta, Object};
use crate::hooks::{Credentials, Reply};
use crate::reconcile::objects::Shared;
use crate::reconcile::status::Env;

/// On a Secret: the tenants' drivers that may use it, as `NAMESPACE/NAME` with commas between.
const USERS_ANNOTATION: &str = "berth.dev/drivers";

pub fn missing(driver: &ObjectRef) -> String {
    format!("there is no LoadBalancerDriver {}/{}", driver.namespace(), driver.name())
}

pub fn find(lbcf: &Lbcf, shared: &Shared, driver: &ObjectRef) -> Result<Arc<Object<Driver>>, String> {
    shared.cache.read().cluster.part(lbcf.tables()).drivers.get(driver).cloned().ok_or_else(|| missing(driver))
}

/// Fails if the driver is not accepted, or may not use the Secret that it names.
pub fn endpoint(lbcf: &Lbcf, shared: &Shared, driver: &Object<Driver>) -> Result<Endpoint, String> {
    let meta = &driver.meta;
    let spec = &driver.body.as_ref().map_err(|problem| problem.message.clone())?.spec;
    rules::driver(meta, spec, &lbcf.args).map_err(|cause| format!("the driver is not accepted: {cause}"))?;
    let credentials = match &spec.secret_name {
        Some(name) => credentials(shared, meta, name)?,
        None => Credentials::default(),
    };
    Ok(Endpoint {
        driver: meta.object.clone(),
        url: spec.url.clone(),
        reach: (meta.namespace() != SYSTEM).then(|| lbcf.args.reach()),
        credentials,
        timeouts: spec.webhooks.iter().map(|hook| (hook.name.clone(), timeout(hook))).collect(),
    })
}

fn timeout(hook: &Hook) -> Option<Duration> {
    let millis = hook.timeout.as_ref()?.millis().ok()?;
    Some(Duration::from_millis(millis.unsigned_abs()))
}

fn credentials(shared: &Shared, driver: &Meta, name: &str) -> Result<Credentials, String> {
    let namespace = &shared.settings.namespace;
    let user = format!("{}/{}", driver.namespace(), driver.name());
    let is_offered = |secret: &Meta| {
        driver.namespace() == SYSTEM
            || secret.annotation(USERS_ANNOTATION).is_some_and(|users| users.split(',').any(|u| u.trim() == user))
    };
    let cache = shared.cache.read();
    let secret = cache.cluster.secrets.named(namespace, name).filter(|secret| is_offered(&secret.meta));
    let secret = secret.and_then(|secret| secret.get()).ok_or_else(|| {
        format!("there is no Secret {namespace}/{name}, or its annotation {USERS_ANNOTATION} does not list {user}")
    })?;
    Credentials::of(name, &secret.0)
}

/// Calls a hook that changes nothing. It does not wait for the fence, since an admission review cannot.
pub async fn consult(
    lbcf: &Lbcf,
    env: &Env,
    driver: &Object<Driver>,
    hook: &'static str,
    question: &Value,
) -> Result<Reply, String> {
    let endpoint = endpoint(lbcf, &env.shared, driver)?;
    let reply = lbcf.clients.consult(&endpoint, hook, question, |report| count_call(&env.metrics, report)).await;
    reply.map_err(|error| error.to_string())
}

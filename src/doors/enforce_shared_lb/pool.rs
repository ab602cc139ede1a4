//! The `BalancerPool` and the Secret that stand for the file.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_actors::model::{Attributes, ObjectRef};
use serde_json::value::to_raw_value;
use serde_json::{Map, Value, json};

use super::adopt::{Adoption, handle};
use super::config::{Config, NAME};
use crate::api::{BalancerPoolSpec, Create, Mode};
use crate::cluster::{
    self, BALANCERS, Body, Change, Kube, Meta, Object, POOLS, Resource, SECRETS, SecretData, replacing,
};
use crate::doors::berth::delegated::COMPATIBILITY_ANNOTATION;
use crate::reconcile::status::{Env, Task, Writer};

/// On the pool, once the old tool's Services are taken over: the ids of their balancers.
const ADOPTED_ANNOTATION: &str = "berth.dev/adopted";
/// The old tool had no limit, and no cloud's quota comes near this one.
const MAX_BALANCERS: u32 = 100_000;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

fn object() -> ObjectRef {
    POOLS.object("", NAME)
}

fn writer(env: &Env) -> Writer<'_> {
    Writer::new(env, (Task::Pool, object()))
}

fn cached(env: &Env) -> Option<Arc<Object<cluster::Pool>>> {
    env.shared.cache.read().cluster.pools.get(&object()).cloned()
}

pub async fn has_adopted(kube: &Kube) -> Result<bool> {
    let pool = kube.get::<Value>(&POOLS, &object()).await.with_context(|| format!("cannot read the pool {NAME}"))?;
    Ok(pool.is_some_and(|pool| pool["metadata"]["annotations"][ADOPTED_ANNOTATION].is_string()))
}

/// What the file says wins. Every other field stays as an operator has set it.
fn spec(config: &Config, old: Option<&BalancerPoolSpec>, adoption: Option<&Adoption>) -> Result<BalancerPoolSpec> {
    let fresh = json!({"driver": {}, "namespaces": ["*"], "sharing": "Namespace"});
    let mut spec = old.cloned().map_or_else(|| serde_json::from_value(fresh), Ok)?;
    let max = spec.create.as_ref().map_or(MAX_BALANCERS, |create| create.max);
    spec.create = Some(Create { max, parameters: config.parameters.clone() });
    let selector = if config.labels.is_empty() { json!({}) } else { json!({"matchLabels": config.labels}) };
    spec.service_selector = Some(serde_json::from_value(selector)?);
    spec.driver = config.driver.clone().into();
    spec.mode = Mode::InPlace;
    spec.max_listeners = config.max_listeners;
    spec.retire_empty = config.auto_clean;
    for (_, id) in adoption.iter().flat_map(|adoption| &adoption.balancers) {
        if !spec.existing.iter().any(|listed| listed.get("id") == Some(id)) {
            spec.existing.push(handle(id));
        }
    }
    Ok(spec)
}

pub async fn install(env: &Env, config: &Config, adoption: Option<&Adoption>) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    if let Some(credentials) = &config.credentials {
        changes.extend(install_secret(env, credentials).await?);
    }
    let found = cached(env);
    let old = found.as_ref().and_then(|found| found.get()).map(|found| &found.spec);
    let spec = spec(config, old, adoption)?;
    let meta = found.as_ref().map(|found| &*found.meta);
    if old != Some(&spec) || meta.is_none_or(|meta| meta.annotation(COMPATIBILITY_ANNOTATION).is_none()) {
        let whole = json!({"metadata": {"annotations": {COMPATIBILITY_ANNOTATION: "true"}}, "spec": spec});
        let patch = replacing(json!({"spec": old}), whole.clone());
        let written = put(env, &POOLS, &object(), meta.map(|meta| (meta, patch)), whole).await?;
        changes.push(env.shared.cache.write().cluster.pools.put(written));
    }
    Ok(changes)
}

async fn install_secret(env: &Env, credentials: &SecretData) -> Result<Option<Change>> {
    let object = SECRETS.object(&env.shared.settings.namespace, NAME);
    let found = env.shared.cache.read().cluster.secrets.get(&object).cloned();
    let old = found.as_ref().and_then(|found| found.get());
    if old.is_some_and(|old| credentials.iter().all(|(key, value)| old.0.get(key) == Some(value))) {
        return Ok(None);
    }
    let data: Map<_, _> =
        credentials.iter().map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(value).into())).collect();
    let whole = json!({"data": data});
    let written = put(env, &SECRETS, &object, found.as_ref().map(|found| (&*found.meta, whole.clone())), whole).await?;
    Ok(Some(env.shared.cache.write().cluster.secrets.put(written)))
}

/// Patches the object or creates it, and returns it as it should be cached until its watch event comes.
async fn put<T: Body>(
    env: &Env,
    resource: &'static Resource,
    object: &ObjectRef,
    patch: Option<(&Meta, Value)>,
    mut whole: Value,
) -> Result<Object<T>> {
    let failure = || format!("cannot write the {} {NAME} for --config", resource.kind);
    let (written, annotations) = match patch {
        Some((meta, patch)) => {
            let version = writer(env).patch(resource, meta, patch).await.with_context(failure)?;
            (version.map(|version| Meta { version, ..meta.clone() }), meta.annotations.clone())
        }
        None => (writer(env).create(resource, object, whole.clone()).await.with_context(failure)?, Default::default()),
    };
    let meta = written.context("it, or its namespace, does not exist").with_context(failure)?;
    whole["metadata"]["name"] = NAME.into();
    let parsed = Object::<T>::parse(resource, &to_raw_value(&whole)?)?;
    let annotations = annotations.into_iter().chain(parsed.meta.annotations.clone()).collect();
    Ok(Object { meta: Arc::new(Meta { annotations, ..meta }), body: parsed.body })
}

/// Waits for the `Balancer` objects first: until then, a lost log must lead to a second adoption.
pub async fn note_adoption(env: &Env, adoption: &Adoption) {
    let is_backed_up = |name: &str| {
        let cache = env.shared.cache.read();
        let found = cache.cluster.balancers.get(&BALANCERS.object("", name));
        found.and_then(|found| found.get()).is_some_and(|found| found.status.is_some())
            || env.shared.view.balancer(name).is_none()
    };
    let ids: Vec<_> = adoption.balancers.iter().map(|(_, id)| id.as_str()).collect();
    let patch = json!({"metadata": {"annotations": {ADOPTED_ANNOTATION: ids.join(",")}}});
    let mut versions = env.shared.versions.subscribe();
    loop {
        if adoption.balancers.iter().all(|(name, _)| is_backed_up(name)) {
            let Some(pool) = cached(env) else { return };
            match writer(env).patch(&POOLS, &pool.meta, patch.clone()).await {
                Ok(_) => return tracing::info!(balancers = ids.len(), "took over from enforce-shared-lb"),
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::warn!(%error, "cannot note the adoption on the pool; retrying"),
            }
        }
        let _ = tokio::time::timeout(CHECK_INTERVAL, versions.changed()).await;
    }
}

/// A pool keeps whatever it lists in `existing`, so `auto_clean` takes adopted balancers off that list.
pub async fn retire_adopted(env: Arc<Env>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some(pool) = cached(&env) else { continue };
        let Some(spec) = pool.get().map(|pool| &pool.spec).filter(|spec| spec.retire_empty) else { continue };
        let adopted: Vec<_> = pool.meta.annotation(ADOPTED_ANNOTATION).unwrap_or_default().split(',').collect();
        let balancers = env.shared.view.balancers();
        let is_spent = |listed: &Attributes| {
            listed.get("id").is_some_and(|id| adopted.contains(&id.as_str()))
                && balancers.iter().any(|balancer| balancer.handle.as_deref() == Some(listed) && balancer.is_empty())
        };
        let kept: Vec<_> = spec.existing.iter().filter(|listed| !is_spent(listed)).collect();
        if kept.len() < spec.existing.len()
            && let Err(error) = writer(&env).patch(&POOLS, &pool.meta, json!({"spec": {"existing": kept}})).await
            && !error.is_conflict()
        {
            tracing::warn!(%error, "cannot retire an empty balancer; retrying");
        }
    }
}

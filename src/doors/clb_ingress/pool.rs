//! The pool that clb-controller's flags stand for.

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::adoption;
use super::flags::{Args, DesiredClb};
use super::tables::TABLES;
use crate::api::TencentSpec;
use crate::cluster::{Meta, Object, POOLS, SecretData};
use crate::reconcile::status::{Env, Task, Writer};

/// The most that a pool allows. As under clb-controller, the cloud's quota is the limit.
const MAX_LISTENERS: u32 = 1000;

/// Asks the cloud for the id of the CLB with this name and network type.
pub type FindClb = fn(TencentSpec, SecretData, String, &'static str) -> BoxFuture<'static, Result<Option<String>>>;

/// Creates the pool, or brings the fields that have a flag up to date. The rest is the operator's.
pub async fn keep(args: &Args, find_clb: FindClb, env: &Env) -> Result<()> {
    let Some(desired) = args.desired()? else { return Ok(()) };
    let name = &desired.pool;
    let object = POOLS.object("", name);
    let mut writer = Writer::new(env, (Task::Pool, object.clone()));
    loop {
        let Some(old) = env.kube.get::<Value>(&POOLS, &object).await? else {
            let pool = new_pool(&desired, find_clb).await?;
            writer
                .create(&POOLS, &object, pool.clone())
                .await
                .with_context(|| format!("cannot create the pool {name}"))?;
            return cache_in_dry_run(env, pool);
        };
        ensure!(old["spec"]["driver"]["tencent"].is_object(), "the pool {name} exists, and is not for Tencent");
        let new = merged(old.clone(), &json!({"spec": desired.spec}));
        if new == old {
            return Ok(());
        }
        match writer.patch(&POOLS, &Meta::of_reply(&object, &old), json!({"spec": desired.spec})).await {
            // Its status was written meanwhile.
            Err(error) if error.is_conflict() => {}
            patched => {
                patched.with_context(|| format!("cannot update the pool {name}"))?;
                return cache_in_dry_run(env, new);
            }
        }
    }
}

/// A CLB that exists is listed as such, so that its listeners are known before any port is granted.
async fn new_pool(desired: &DesiredClb, find_clb: FindClb) -> Result<Value> {
    let DesiredClb { driver, clb_name, network, .. } = desired;
    let found = find_clb(driver.clone(), desired.credentials.clone(), clb_name.clone(), network).await?;
    let balancer = match found {
        Some(id) => json!({"existing": [{"id": id}]}),
        None => json!({"create": {"max": 1, "parameters": desired.parameters}}),
    };
    let spec = json!({"namespaces": ["*"], "rules": {"crossNamespace": true}, "maxListeners": MAX_LISTENERS, "portCooldown": "0s"});
    let metadata = json!({"name": desired.pool, "annotations": {adoption::ANNOTATION: "true"}});
    Ok(json!({"metadata": metadata, "spec": merged(merged(spec, &balancer), &desired.spec)}))
}

fn merged(mut base: Value, more: &Value) -> Value {
    if !base.is_object() {
        return more.clone();
    }
    let Some(fields) = more.as_object() else { return more.clone() };
    for (key, field) in fields {
        base[key] = merged(base[key].take(), field);
    }
    base
}

/// No watch tells of a dry run's write, so the pool is put into the cache by hand.
fn cache_in_dry_run(env: &Env, pool: Value) -> Result<()> {
    if env.dry_run.is_none() {
        return Ok(());
    }
    let pool = Object::parse(&POOLS, &serde_json::value::to_raw_value(&pool)?)?;
    let cluster = &mut env.shared.cache.write().cluster;
    env.inlet.reconsider(cluster.pools.put(pool).object);
    cluster.part(&TABLES).ingresses.iter().for_each(|ingress| env.inlet.reconsider(ingress.meta.object.clone()));
    Ok(())
}

//! The pool that clb-controller's flags stand for.

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::flags::Wanted;
use super::{Args, TABLES, adoption};
use crate::api::TencentSpec;
use crate::cluster::{Meta, Object, POOLS, SecretData};
use crate::reconcile::status::{Env, Task, Writer};

/// The most that a pool allows. As under clb-controller, the cloud's quota is the limit.
const MAX_LISTENERS: u32 = 1000;

/// Asks the cloud for the id of the CLB with this name and network type.
pub type FindClb = fn(TencentSpec, SecretData, String, &'static str) -> BoxFuture<'static, Result<Option<String>>>;

/// Creates the pool, or brings the fields that have a flag up to date. The rest is the operator's.
pub async fn keep(args: &Args, find_clb: FindClb, env: &Env) -> Result<()> {
    let Some(wanted) = args.wanted()? else { return Ok(()) };
    let (name, object) = (&wanted.pool, POOLS.object("", &wanted.pool));
    let mut writer = Writer::new(env, (Task::Pool, object.clone()));
    loop {
        let Some(old) = env.kube.get::<Value>(&POOLS, &object).await? else {
            let pool = new_pool(&wanted, find_clb).await?;
            writer
                .create(&POOLS, &object, pool.clone())
                .await
                .with_context(|| format!("cannot create the pool {name}"))?;
            return pretend(env, pool);
        };
        ensure!(old["spec"]["driver"]["tencent"].is_object(), "the pool {name} exists, and is not for Tencent");
        let new = merged(old.clone(), &json!({"spec": wanted.spec}));
        if new == old {
            return Ok(());
        }
        match writer.patch(&POOLS, &Meta::of_reply(&object, &old), json!({"spec": wanted.spec})).await {
            // Its status was written meanwhile.
            Err(error) if error.is_conflict() => {}
            patched => {
                patched.with_context(|| format!("cannot update the pool {name}"))?;
                return pretend(env, new);
            }
        }
    }
}

/// A CLB that exists is listed as such, so that its listeners are known before any port is granted.
async fn new_pool(wanted: &Wanted, find_clb: FindClb) -> Result<Value> {
    let Wanted { driver, clb_name, network, .. } = wanted;
    let found = find_clb(driver.clone(), wanted.credentials.clone(), clb_name.clone(), network).await?;
    let balancer = match found {
        Some(id) => json!({"existing": [{"id": id}]}),
        None => json!({"create": {"max": 1, "parameters": wanted.parameters}}),
    };
    let spec = json!({"namespaces": ["*"], "rules": {"crossNamespace": true}, "maxListeners": MAX_LISTENERS, "portCooldown": "0s"});
    let metadata = json!({"name": wanted.pool, "annotations": {adoption::ANNOTATION: "true"}});
    Ok(json!({"metadata": metadata, "spec": merged(merged(spec, &balancer), &wanted.spec)}))
}

fn merged(mut base: Value, more: &Value) -> Value {
    let Some(fields) = more.as_object().filter(|_| base.is_object()) else { return more.clone() };
    fields.iter().for_each(|(key, field)| base[key] = merged(base[key].take(), field));
    base
}

/// No watch tells of a dry run's write, so the pool is put into the cache by hand.
fn pretend(env: &Env, pool: Value) -> Result<()> {
    if env.dry_run.is_none() {
        return Ok(());
    }
    let pool = Object::parse(&POOLS, &serde_json::value::to_raw_value(&pool)?)?;
    let cluster = &mut env.shared.cache.write().cluster;
    env.inlet.reconsider(cluster.pools.put(pool).object);
    cluster.part(&TABLES).ingresses.iter().for_each(|ingress| env.inlet.reconsider(ingress.meta.object.clone()));
    Ok(())
}

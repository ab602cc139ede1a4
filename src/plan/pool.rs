//! The pool that a plan assumes: the one in a file, or else one of the `service` driver.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_actors::model::pool::PoolSpec;
use berth_actors::runtime::View;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::inventory::{Inventory, put_json};
use crate::api::{self, BalancerPool, BalancerPoolSpec, Provider};
use crate::cluster::POOLS;
use crate::doors::pool::{check, judge_ranges, provider_of};
use crate::reconcile::objects::{Reader, Settings};

const DEFAULT_NAME: &str = "edge";

pub(super) struct AssumedPool {
    pub name: String,
    pub written: BalancerPoolSpec,
    pub spec: Arc<PoolSpec>,
}

/// The one `BalancerPool` in a file of YAML or JSON, which may have other objects too.
pub(super) fn read(path: &Path) -> Result<BalancerPool> {
    let name = path.display();
    let mut file = std::fs::File::open(path).with_context(|| format!("cannot open {name}; --pool takes a file"))?;
    let documents: Result<Vec<Value>, _> = serde_saphyr::read(&mut file).collect();
    let mut objects = Vec::new();
    for mut document in documents.with_context(|| format!("{name} is not YAML"))? {
        match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => objects.extend(items),
            _ => objects.push(document),
        }
    }
    objects.retain(|object| object["kind"] == POOLS.kind);
    let count = objects.len();
    let Ok([pool]) = <[Value; 1]>::try_from(objects) else {
        bail!("{name} must have one object of kind BalancerPool, and has {count}");
    };
    parse(pool).with_context(|| format!("the pool in {name} is not valid"))
}

fn parse(mut pool: Value) -> Result<BalancerPool> {
    api::drop_nulls(&mut pool);
    let name = pool["metadata"]["name"].as_str().context("it has no metadata.name")?;
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    ensure!(!name.is_empty() && name.chars().all(is_allowed), "its name may have only a to z, digits, - and .");
    ensure!(pool["apiVersion"] == POOLS.api_version(), "its apiVersion must be {}", POOLS.api_version());
    let crd = json!(BalancerPool::crd());
    check_fields(
        &pool["spec"],
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        "spec",
    )?;
    let spec: BalancerPoolSpec =
        serde_path_to_error::deserialize(&pool["spec"]).map_err(|it| anyhow!("in spec, {it}"))?;
    spec.driver.get().map_err(|why| anyhow!("in spec.driver, {why}"))?;
    Ok(BalancerPool::new(name, spec))
}

/// kubectl would refuse a misspelt field, and a plan without it would be wrong.
fn check_fields(value: &Value, schema: &Value, path: &str) -> Result<()> {
    let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object()) else { return Ok(()) };
    for (name, value) in fields {
        let path = format!("{path}.{name}");
        ensure!(known.contains_key(name), "there is no field {path}");
        check_fields(value, &known[name], &path)?;
    }
    Ok(())
}

impl AssumedPool {
    /// Adds the pool to the inventory, with the provider that Berth would recognise.
    pub fn put_in(inventory: &mut Inventory, given: Option<BalancerPool>) -> Result<Self> {
        let Some(given) = given else { return Self::by_default(inventory) };
        if !given.spec.existing.is_empty() {
            inventory.notes.push("The pool's existing balancers count as empty.".into());
        }
        let name = given.metadata.name.unwrap_or_default();
        Self::checked(inventory, &name, &given.spec).with_context(|| format!("Berth would refuse pool {name}"))
    }

    fn by_default(inventory: &mut Inventory) -> Result<Self> {
        let on = |service: Value| {
            serde_json::from_value(json!({"driver": {"service": service}, "create": {"max": 2}, "namespaces": ["*"]}))
        };
        let mut pool = match Self::checked(inventory, DEFAULT_NAME, &on(json!({}))?) {
            Ok(pool) => pool,
            Err(error) => {
                inventory.notes.push(format!("Give this cluster's pool with --pool: {error}."));
                Self::checked(inventory, DEFAULT_NAME, &on(json!({"provider": Provider::Generic}))?)?
            }
        };
        // A provider's own limits would refuse a pool that was written so.
        Arc::make_mut(&mut pool.spec).create_max = Some(u32::MAX);
        Ok(pool)
    }

    fn checked(inventory: &mut Inventory, name: &str, written: &BalancerPoolSpec) -> Result<Self> {
        let (view, settings) = (View::default(), Settings::default());
        let provider = provider_of(&Reader::new(&inventory.cluster, &view, &settings, None), name, written);
        let pool = json!({"metadata": {"name": name}, "spec": written, "status": {"provider": provider}});
        put_json(&mut inventory.cluster.pools, &pool)?;

        let reader = Reader::new(&inventory.cluster, &view, &settings, None);
        let found = reader.pools().named("", name).context("the pool has gone")?;
        let mut spec = check(&reader, found).map_err(|problem| anyhow!(problem.message))?.clone();
        let written = found.get().context("the pool cannot be read")?.spec.clone();
        judge_ranges(&reader, &written, &mut spec);
        Ok(Self { name: name.to_owned(), written, spec: Arc::new(spec) })
    }

    pub fn provider(&self) -> Option<Provider> {
        self.written.driver.service().map(|service| service.provider())
    }
}

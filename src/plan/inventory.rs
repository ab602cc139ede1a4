//! The objects that a plan rests on. It can do without all but the Services.

use std::sync::Arc;

use anyhow::{Context, Result};
use berth_actors::model::ObjectRef;
use futures::future::join_all;
use serde_json::Value;

use crate::api::{self, BalancerPoolSpec};
use crate::capabilities::service::controllers_selectors;
use crate::cluster::watch::Watch;
use crate::cluster::{Body, Cluster, Kube, NAMESPACES, NODES, Object, PODS, SERVICES, Service, Table};

pub(super) struct Inventory {
    pub cluster: Cluster,
    /// What the reader of the plan should know about the whole of it.
    pub notes: Vec<String>,
}

impl Inventory {
    pub async fn take(kube: &Kube, pool: Option<&api::BalancerPool>) -> Result<Self> {
        let pool = pool.map(|pool| &pool.spec);
        let services = Watch::new(kube, &SERVICES);
        let (services, nodes, pods, namespaces) = tokio::join!(
            services.list::<Service>(),
            list_if(needs_provider(pool), Watch::new(kube, &NODES)),
            join_all(pod_lists(kube, pool).into_iter().map(|watch| list_if(true, watch))),
            list_if(pool.is_some_and(|pool| pool.namespace_selector.is_some()), Watch::new(kube, &NAMESPACES)),
        );
        let mut cluster = Cluster::default();
        let cannot_list = || format!("cannot list the Services of all namespaces at {}", kube.server);
        put_all(&mut cluster.services, services.with_context(cannot_list)?.0);
        put_all(&mut cluster.namespaces, namespaces.context("the pool has a namespaceSelector")?);

        let mut notes = Vec::new();
        let is_berths = |found: &Arc<Object<Service>>| {
            found.meta.annotation(api::ENDPOINTS_ANNOTATION).or(found.meta.label(api::GENERATED_LABEL)).is_some()
        };
        if cluster.services.iter().any(is_berths) {
            notes.push("Berth runs here already, and the plan does not count the ports that its claims hold.".into());
        }
        match nodes {
            Ok(nodes) => put_all(&mut cluster.nodes, nodes),
            Err(error) => notes.push(format!("A cloud cannot be recognised by its nodes: {error:#}")),
        }
        let mut failure = None;
        for listed in pods {
            match listed {
                Ok(pods) => put_all(&mut cluster.pods, pods),
                Err(error) => failure = Some(error),
            }
        }
        notes.extend(failure.map(|error| {
            format!("The plan may miss a provider's controller, and pods that use their node's network: {error:#}")
        }));
        Ok(Self { cluster, notes })
    }

    /// Annotates each Service that has a balancer of its own, here in memory. Returns them in the order of `kubectl`.
    pub fn have_services_claim_from(&mut self, pool: &str) -> Vec<ObjectRef> {
        let is_berths = |found: &Object<Service>| found.meta.label(api::GENERATED_LABEL).is_some();
        let has_own = |found: &&Arc<Object<Service>>| found.get().is_some_and(Service::has_own_balancer);
        let mut moving = Vec::new();
        for found in self.cluster.services.iter().filter(has_own).filter(|found| !is_berths(found)) {
            let mut meta = (*found.meta).clone();
            meta.annotations.insert(api::POOL_ANNOTATION.to_owned(), pool.to_owned());
            moving.push(Object { meta: Arc::new(meta), body: found.body.clone() });
        }
        let names = moving.iter().map(|service| service.meta.object.clone()).collect();
        put_all(&mut self.cluster.services, moving);
        names
    }

    pub fn add_claims<'a>(&mut self, claims: impl Iterator<Item = &'a Value>) -> Result<()> {
        for claim in claims {
            put_json(&mut self.cluster.claims, claim)?;
        }
        Ok(())
    }
}

pub(super) fn put_json<T: Body>(table: &mut Table<T>, object: &Value) -> Result<()> {
    table.put(Object::parse(table.resource, &serde_json::value::to_raw_value(object)?)?);
    Ok(())
}

fn put_all<T: Body>(table: &mut Table<T>, objects: Vec<Object<T>>) {
    for object in objects {
        table.put(object);
    }
}

fn needs_provider(pool: Option<&BalancerPoolSpec>) -> bool {
    pool.is_none_or(|pool| pool.driver.service().is_some())
}

/// A cluster's pods are many, and few of them matter.
fn pod_lists(kube: &Kube, pool: Option<&BalancerPoolSpec>) -> Vec<Watch> {
    if !needs_provider(pool) {
        return Vec::new();
    }
    let all = Watch::new(kube, &PODS);
    let labelled = controllers_selectors().map(|selector| Watch { label_selector: selector.leak(), ..all.clone() });
    labelled.chain([Watch { field_selector: "spec.hostNetwork=true", ..all.clone() }]).collect()
}

async fn list_if<T: Body>(is_needed: bool, watch: Watch) -> Result<Vec<Object<T>>> {
    if !is_needed {
        return Ok(Vec::new());
    }
    let (objects, _) = watch.list().await.with_context(|| format!("cannot list {}", watch.resource.plural))?;
    Ok(objects)
}

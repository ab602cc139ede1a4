use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Attributes, ObjectRef, Target};
use futures::future::BoxFuture;
use serde_json::value::RawValue;

use super::Context;
use crate::cluster::{FamilyChoice, IpFamily, Kube, Meta, PODS, POOLS, SERVICES, SecretData};
use crate::reconcile::Metrics;
use crate::reconcile::sources::Shared;
use crate::reconcile::status::{Notice, Task, Writer};

/// The cluster, as drivers see it.
pub struct Surroundings {
    pub cluster: String,
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub metrics: Arc<Metrics>,
}

impl Context for Surroundings {
    fn cluster(&self) -> &str {
        &self.cluster
    }

    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        if let Some(from_flags) = self.shared.settings.doors().find_map(|door| door.secret(name)) {
            return from_flags;
        }
        let (cache, namespace) = (self.shared.cache.read(), &self.shared.settings.namespace);
        let secret = cache.cluster.secrets.named(namespace, name).and_then(|secret| secret.get());
        secret.map(|secret| secret.0.clone()).ok_or_else(|| format!("there is no Secret {namespace}/{name}"))
    }

    fn settings(&self, grant: &Grant) -> Result<Attributes, String> {
        let claim = &grant.owner.claim;
        let door = self
            .shared
            .settings
            .door_of(claim.kind())
            .ok_or_else(|| format!("the API of {claim} is not being served"))?;
        door.listener_settings(&self.shared.cache.read().cluster, grant)
    }

    fn wait_for_lease(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(env) = self.shared.env.get() {
                env.fence.pass().await;
            }
        })
    }

    fn other_ip(&self, target: &Target) -> Option<IpAddr> {
        let (Target::Pod { ip, .. } | Target::Node { ip, .. }) = target else { return None };
        let family = if ip.parse::<IpAddr>().ok()?.is_ipv4() { IpFamily::IPv6 } else { IpFamily::IPv4 };
        let (cluster, choice) = (&self.shared.cache.read().cluster, FamilyChoice::Prefer(family));
        let found = match target {
            Target::Pod { pod, uid, .. } => {
                &**choice.pick(cluster.pods.get(pod).filter(|pod| pod.meta.uid == *uid)?.get()?.ips())?
            }
            Target::Node { node, .. } => cluster.nodes.named("", node)?.get()?.ip_by(choice)?,
            _ => return None,
        };
        found.parse().ok().filter(|found| IpFamily::of(*found) == family)
    }

    fn warn_pool<'a>(&'a self, pool: &'a str, reason: &'a str, message: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let pool = self.shared.cache.read().cluster.pools.named("", pool).map(|pool| pool.meta.clone());
            if let Some((env, pool)) = self.shared.env.get().zip(pool) {
                let mut writer = Writer::new(env, (Task::Pool, pool.object.clone()));
                writer.event(&POOLS, &pool, Notice::warning(reason, message)).await;
            }
        })
    }
}

impl Surroundings {
    /// A whole Pod or Service: from its watch event if that is still at hand, else read afresh.
    pub async fn whole(&self, object: &ObjectRef, uid: Option<&str>) -> Result<Arc<RawValue>, String> {
        let is_pod = object.kind() == PODS.id;
        let meta: Option<Arc<Meta>> = {
            let cluster = &self.shared.cache.read().cluster;
            cluster
                .pods
                .get(object)
                .map(|pod| pod.meta.clone())
                .or_else(|| Some(cluster.services.get(object)?.meta.clone()))
        };
        let gone = || format!("{object} is gone");
        let meta = meta.filter(|meta| uid.is_none_or(|uid| *meta.uid == *uid)).ok_or_else(gone)?;
        if let Some(raw) = self.shared.recent.get(object, meta.version) {
            return Ok(raw);
        }
        let read = self.kube.get::<Box<RawValue>>(if is_pod { &PODS } else { &SERVICES }, object).await;
        let raw: Arc<RawValue> =
            read.map_err(|error| format!("cannot read {object}: {error}"))?.ok_or_else(gone)?.into();
        self.shared.recent.put(object.clone(), meta.version, raw.clone());
        Ok(raw)
    }
}

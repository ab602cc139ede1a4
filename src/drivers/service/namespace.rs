//! Berth's namespace, where all of the driver's Services are: what is known of it, and the writes to it.

use std::sync::{Arc, OnceLock};

use berth_actors::model::{Balancer, Millis, Name, ObjectRef};
use parking_lot::RwLock;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::observed::{Observed, TableOf};
use super::settings::spec_of;
use crate::api::ServiceSpec;
use crate::cluster::agents::{self, Agents};
use crate::cluster::watch::Update;
use crate::cluster::{ApiError, Body, Fence, Kube, Object, Resource, SERVICES, Verb, Write};
use crate::drivers::DriverContext;

/// The API server, for the one driver whose balancers are objects in the cluster.
pub struct KubeAccess {
    pub kube: Kube,
    pub fence: Fence,
    /// Berth's own.
    pub namespace: String,
    pub agent_namespace: String,
    /// False in a dry run and in `berth doctor`, which only look.
    pub may_write: bool,
    pub count_write: CountWrite,
}

/// It is told of each write, and of whether that succeeded.
type CountWrite = Box<dyn Fn(&Resource, bool) + Send + Sync>;

/// One serves every pool.
pub struct Namespace {
    pub context: Arc<dyn DriverContext>,
    access: KubeAccess,
    pub observed: RwLock<Observed>,
    /// When a pool first named the driver.
    pub in_use_since: OnceLock<Millis>,
    pub cache_is_complete: watch::Sender<bool>,
    /// Held while a Service is made, so that two cannot pick one name or address.
    pub creating: tokio::sync::Mutex<()>,
}

impl Namespace {
    pub fn new(context: Arc<dyn DriverContext>, access: KubeAccess) -> Self {
        Self {
            context,
            observed: RwLock::new(Observed::new(&access.namespace)),
            access,
            in_use_since: OnceLock::new(),
            cache_is_complete: watch::Sender::new(false),
            creating: tokio::sync::Mutex::default(),
        }
    }

    pub fn kube(&self) -> &Kube {
        &self.access.kube
    }

    pub fn name(&self) -> &str {
        &self.access.namespace
    }

    pub fn may_write(&self) -> bool {
        self.access.may_write
    }

    pub fn agents(&self) -> Agents {
        let cluster = self.context.objects();
        Agents::of(cluster.nodes.iter(), &cluster.pods.select(&self.access.agent_namespace, &agents::SELECTOR))
    }

    /// The other balancers of this driver, in every pool.
    pub fn neighbours(&self, balancer: &Balancer) -> Vec<(Arc<Balancer>, ServiceSpec)> {
        let others = self.context.balancers().into_iter().filter(|other| other.name != balancer.name && !other.gone);
        others.filter_map(|other| Some((other.clone(), spec_of(&other)?))).collect()
    }

    /// Those of a pool's addresses that no balancer has, or is being created for, `except` aside.
    pub fn unused_addresses(&self, spec: &ServiceSpec, except: Option<&Name>) -> Vec<String> {
        let mut others = self.context.balancers();
        others.retain(|other| Some(&other.name) != except && !other.gone && spec_of(other).is_some());
        let is_recorded = |address: &str| others.iter().any(|other| other.expected_address() == Some(address));
        let addresses = spec.ips().map(|ip| ip.to_string());
        addresses.filter(|address| !is_recorded(address) && !self.observed.read().has_address(address)).collect()
    }

    /// Makes a write, and keeps its result, so that the next round need not wait for the watch. It returns the
    /// version that it gave the object, unless it was a deletion.
    pub async fn write(&self, write: &Write) -> Result<Option<u64>, ApiError> {
        if write.resource.id == SERVICES.id {
            self.write_to(write, |observed| &mut observed.services).await
        } else {
            self.write_to(write, |observed| &mut observed.slices).await
        }
    }

    async fn write_to<T: Body>(&self, write: &Write, table: TableOf<T>) -> Result<Option<u64>, ApiError> {
        let is_deletion = matches!(write.verb, Verb::Delete { .. });
        let reply = self.access.fence.guard(self.access.kube.write::<Box<RawValue>>(write)).await;
        (self.access.count_write)(write.resource, reply.is_ok());
        let outcome = match reply {
            Ok(stored) if !is_deletion => return self.keep(write.resource, &write.object, Some(stored), table),
            Ok(_) => Ok(None),
            Err(error) if is_stale(&error) => Err(error),
            Err(error) => return Err(error),
        };
        // A finalizer may hold a deleted object, and a conflict means that the table is behind.
        let stored = self.access.kube.get(write.resource, &write.object).await?;
        self.keep(write.resource, &write.object, stored, table)?;
        outcome
    }

    fn keep<T: Body>(
        &self,
        resource: &Resource,
        object: &ObjectRef,
        stored: Option<Box<RawValue>>,
        table: TableOf<T>,
    ) -> Result<Option<u64>, ApiError> {
        let Some(raw) = stored else {
            self.observed.write().forget(table, object);
            return Ok(None);
        };
        let parsed = Object::parse(resource, &raw).map_err(ApiError::other)?;
        let version = parsed.meta.version;
        self.observed.write().absorb(table, Update::Put(parsed, raw.into()));
        Ok(Some(version))
    }
}

/// Whether a write failed only because it was planned from an older state of its object.
pub fn is_stale(error: &ApiError) -> bool {
    error.is_conflict() || error.is_not_found() && !error.lacks_namespace
}

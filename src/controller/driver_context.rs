//! Connects the drivers to the cache, the log and the fence.
//!
//! The engine calls the drivers, so they cannot hold it. What they ask of it goes through a channel.

use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Attributes, Balancer, Name, ObjectRef};
use futures::future::BoxFuture;
use parking_lot::RwLockReadGuard;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use crate::capabilities::LbcfObjects;
use crate::cluster::lease::Fence;
use crate::cluster::{BALANCERS, Kube, Meta, PODS, POOLS, SERVICES, SecretData};
use crate::drivers::{Catalogue, DriverContext, KubeAccess, Objects};
use crate::reconcile::Metrics;
use crate::reconcile::sources::Shared;
use crate::reconcile::status::{ClusterEvent, Env, Task, Writer};

/// Makes the drivers. Their requests wait until [`Requests::serve`], and are dropped if nobody keeps them.
pub fn connect_drivers(
    cluster_id: String,
    kube: &Kube,
    shared: &Arc<Shared>,
    lbcf: Vec<Arc<dyn LbcfObjects>>,
    fence: &Fence,
    metrics: Arc<Metrics>,
) -> (Arc<Catalogue>, Requests) {
    let (requests, received) = mpsc::unbounded_channel();
    let context = Context { cluster_id, kube: kube.clone(), shared: shared.clone(), fence: fence.clone(), requests };
    let settings = &shared.settings;
    let access = KubeAccess {
        kube: kube.clone(),
        namespace: settings.namespace.clone(),
        may_write: !settings.is_dry_run(),
        count_write: Box::new(move |resource, has_succeeded| metrics.api_write(resource, has_succeeded)),
    };
    let serves_pools = settings.door_of(POOLS.id).is_some();
    let listener_grace = serves_pools.then_some(settings.listener_grace);
    (Arc::new(Catalogue::new(Arc::new(context), access, listener_grace, lbcf)), Requests(received))
}

struct Context {
    cluster_id: String,
    kube: Kube,
    shared: Arc<Shared>,
    fence: Fence,
    requests: mpsc::UnboundedSender<Request>,
}

impl DriverContext for Context {
    fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    fn wait_for_lease(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.fence.pass())
    }

    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        self.shared.secret(name)
    }

    fn listener_settings(&self, grant: &Grant) -> Result<Attributes, String> {
        let claim = &grant.owner.claim;
        let door = self.shared.settings.door_of(claim.kind());
        let door = door.ok_or_else(|| format!("the API of {claim} is not being served"))?;
        door.listener_settings(&self.objects(), grant)
    }

    fn objects(&self) -> Objects<'_> {
        RwLockReadGuard::map(self.shared.cache.read(), |cache| &cache.cluster)
    }

    fn whole<'a>(
        &'a self,
        object: &'a ObjectRef,
        uid: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Arc<RawValue>, String>> {
        Box::pin(self.read_whole(object, uid))
    }

    fn balancer(&self, name: &str) -> Option<Arc<Balancer>> {
        self.shared.view.balancer(name)
    }

    fn balancers(&self) -> Vec<Arc<Balancer>> {
        self.shared.view.balancers()
    }

    fn list_again(&self, balancer: &Name) {
        self.ask(Request::List(balancer.clone()));
    }

    fn ask_for_repair(&self, claim: &ObjectRef) {
        self.ask(Request::Repair(claim.clone()));
    }

    fn warn<'a>(&'a self, object: &'a ObjectRef, reason: &'a str, message: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (done, written) = oneshot::channel();
            self.ask(Request::Warn(Warning {
                object: object.clone(),
                reason: reason.into(),
                message: message.into(),
                done,
            }));
            // An Event is a courtesy, so one that is not written fails no call.
            let _ = written.await;
        })
    }
}

impl Context {
    fn ask(&self, request: Request) {
        // Nobody listens in `berth doctor`.
        let _ = self.requests.send(request);
    }

    /// From its watch event if that is still at hand, else read afresh.
    async fn read_whole(&self, object: &ObjectRef, uid: Option<&str>) -> Result<Arc<RawValue>, String> {
        let gone = || format!("{object} is gone");
        let meta = self.cached_meta(object).filter(|meta| uid.is_none_or(|uid| *meta.uid == *uid)).ok_or_else(gone)?;
        if let Some(raw) = self.shared.recent.get(object, meta.version) {
            return Ok(raw);
        }
        let resource = if object.kind() == PODS.id { &PODS } else { &SERVICES };
        let read = self.kube.get::<Box<RawValue>>(resource, object).await;
        let raw: Arc<RawValue> =
            read.map_err(|error| format!("cannot read {object}: {error}"))?.ok_or_else(gone)?.into();
        self.shared.recent.put(object.clone(), meta.version, raw.clone());
        Ok(raw)
    }

    fn cached_meta(&self, object: &ObjectRef) -> Option<Arc<Meta>> {
        let objects = self.objects();
        match objects.pods.get(object) {
            Some(pod) => Some(pod.meta.clone()),
            None => Some(objects.services.get(object)?.meta.clone()),
        }
    }
}

enum Request {
    List(Name),
    Repair(ObjectRef),
    Warn(Warning),
}

/// What drivers have asked of the engine and the status jobs.
pub struct Requests(mpsc::UnboundedReceiver<Request>);

impl Requests {
    pub async fn serve(mut self, env: Arc<Env>) {
        while let Some(request) = self.0.recv().await {
            match request {
                Request::List(balancer) => {
                    env.engine.tell(balancer, berth_actors::Mail::TakeInventory { remove_strays: false })
                }
                // That job asks the cloud's controller again when it is time.
                Request::Repair(claim) => env.queue.add(Task::Target, &claim),
                Request::Warn(warning) => {
                    // A slow write must not hold up a listing.
                    tokio::spawn(warning.write(env.clone()));
                }
            }
        }
    }
}

struct Warning {
    object: ObjectRef,
    reason: String,
    message: String,
    done: oneshot::Sender<()>,
}

impl Warning {
    async fn write(self, env: Arc<Env>) {
        let (resource, task, meta) = {
            let cluster = &env.shared.cache.read().cluster;
            if self.object.kind() == POOLS.id {
                (&POOLS, Task::Pool, cluster.pools.get(&self.object).map(|pool| pool.meta.clone()))
            } else {
                (&BALANCERS, Task::Record, cluster.balancers.get(&self.object).map(|balancer| balancer.meta.clone()))
            }
        };
        if let Some(meta) = meta {
            let mut writer = Writer::new(&env, (task, self.object));
            writer.event(resource, &meta, ClusterEvent::warning(&self.reason, &self.message)).await;
        }
        // The call may have ended meanwhile.
        let _ = self.done.send(());
    }
}

//! What every driver knows of the rest of Berth.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Attributes, Balancer, Name, ObjectRef, Repair, SystemEvent};
use futures::future::BoxFuture;
use parking_lot::RwLockReadGuard;
use serde_json::value::RawValue;

use super::requests::{Request, Requester, Warning};
use crate::cluster::{Fence, Kube, Meta, PODS, SERVICES, SecretData};
use crate::doors::clb_ingress;
use crate::drivers::{DriverContext, Objects};
use crate::reconcile::objects::Shared;

pub struct Context {
    pub cluster_id: String,
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub clb_keys: Option<clb_ingress::Keys>,
    pub fence: Fence,
    pub requester: Requester,
    /// The ids of the balancers whose creation an earlier leader left unfinished.
    pub unfinished_creations: BTreeSet<String>,
    pub has_cluster_gone_back: bool,
}

impl DriverContext for Context {
    fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    fn wait_for_lease(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.fence.wait_until_open())
    }

    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        if let Some(from_flags) = self.clb_keys.as_ref().and_then(|keys| keys.secret(name)) {
            return from_flags;
        }
        let namespace = &self.shared.settings.namespace;
        let objects = self.objects();
        let secret = objects.secrets.named(namespace, name).and_then(|secret| secret.get());
        secret.map(|secret| secret.0.clone()).ok_or_else(|| format!("there is no Secret {namespace}/{name}"))
    }

    fn listener_settings(&self, grant: &Grant) -> Result<Attributes, String> {
        let claim = &grant.owner.claim;
        if !self.shared.settings.serves(claim.kind()) {
            return Err(format!("the API of {claim} is not being served"));
        }
        match &self.clb_keys {
            Some(keys) => keys.listener_settings(&self.objects(), grant),
            None => Ok(grant.desired.settings.to_attributes()),
        }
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

    fn has_cluster_gone_back(&self) -> bool {
        self.has_cluster_gone_back
    }

    fn was_being_created_at_start(&self, balancer: &Balancer) -> bool {
        balancer.record_id().is_some_and(|id| self.unfinished_creations.contains(id))
    }

    fn list_again(&self, balancer: &Name) {
        self.requester.send(Request::List(balancer.clone()));
    }

    fn ask_for_repair(&self, claim: &ObjectRef) {
        self.requester.send(Request::Repair(claim.clone()));
    }

    fn record_repair(&self, balancer: &Balancer, repair: Repair) -> BoxFuture<'_, ()> {
        let event =
            SystemEvent::Repaired { balancer: balancer.name.clone(), pool: balancer.spec.pool_name().into(), repair };
        Box::pin(self.requester.send_and_wait(Request::Record(event)))
    }

    fn warn<'a>(&'a self, object: &'a ObjectRef, reason: &'a str, message: &'a str) -> BoxFuture<'a, ()> {
        let warning = Warning { object: object.clone(), reason: reason.into(), message: message.into() };
        Box::pin(self.requester.send_and_wait(Request::Warn(warning)))
    }
}

impl Context {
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

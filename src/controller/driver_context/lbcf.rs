//! What LBCF's driver knows of one API group's objects.

use std::sync::Arc;

use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Balancer, Name, ObjectRef};
use futures::future::BoxFuture;

use super::requests::{Request, Requester};
use crate::capabilities::lbcf::{CallReport, Endpoint, Success};
use crate::cluster::Kube;
use crate::doors::lbcf::{self, Lookups};
use crate::drivers::LbcfContext;
use crate::reconcile::Metrics;
use crate::reconcile::objects::Shared;

pub struct GroupContext {
    pub lookups: Lookups,
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub metrics: Arc<Metrics>,
    pub requester: Requester,
}

impl LbcfContext for GroupContext {
    fn endpoint(&self, driver: &ObjectRef) -> Result<Endpoint, String> {
        self.lookups.endpoint(&self.shared, driver)
    }

    fn is_forced<'a>(&'a self, balancer: &'a Balancer, backend: &'a BackendKey) -> BoxFuture<'a, Result<bool, String>> {
        Box::pin(self.lookups.is_forced(&self.shared, &self.kube, balancer, backend))
    }

    fn report_forced(&self, balancer: &Name, backend: &BackendKey) -> BoxFuture<'_, ()> {
        Box::pin(self.requester.send_and_wait(Request::AbandonForced(balancer.clone(), backend.clone())))
    }

    fn report_success(&self, success: Success) -> BoxFuture<'_, ()> {
        Box::pin(self.requester.send_and_wait(Request::NoteSuccess(success)))
    }

    fn count_call(&self, report: &CallReport) {
        lbcf::count_call(&self.metrics, report);
    }
}

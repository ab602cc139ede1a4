//! A driver that makes ids and nothing else, for trying the modes `Delegate` and `InPlace`.

use std::sync::Arc;

use berth_actors::model::Attributes;
use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::{Call, Driver, Pacing};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::cloud_common::error::outcome;
use super::cloud_common::{Instances, Result};
use super::{BuiltIn, Facts, HasFacts, Surroundings};
use crate::api::FakeSpec;
use crate::cluster::Labels;

const ID_ANNOTATION: &str = "service.kubernetes.io/fake-cloud-loadbalancer-id";

struct Fake;

impl HasFacts for FakeSpec {
    const FACTS: Facts = Facts { makes_listeners: false, id_annotations: &[ID_ANNOTATION], permissions: &[] };
}

impl BuiltIn for FakeSpec {
    fn instances(&self, _: Arc<Surroundings>) -> Result<Arc<dyn Instances>, String> {
        Ok(Arc::new(Fake))
    }

    fn annotations_for(&self, handle: &Attributes) -> Labels {
        handle.get("id").map(|id| (ID_ANNOTATION.to_owned(), id.clone())).into_iter().collect()
    }
}

impl Driver for Fake {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing::default()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        Box::pin(self.attempt(call).map(outcome))
    }
}

impl Instances for Fake {
    fn attempt(&self, call: Call) -> BoxFuture<'static, Result<Answer>> {
        let id = call.balancer.record_id().filter(|_| call.op == Op::CreateBalancer);
        let handle = id.map(|id| ("id".to_owned(), id.to_owned())).into_iter().collect();
        Box::pin(std::future::ready(Ok(Answer { handle, ..Answer::default() })))
    }
}

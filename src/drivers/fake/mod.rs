//! A driver that makes ids and nothing else, for trying the modes `Delegate` and `InPlace`.

use berth_actors::model::balancer::{Answer, Op};
use berth_actors::{Call, Pacing};
use futures::future::BoxFuture;

use super::cloud_common::{Instances, Result};

pub struct Fake;

impl Instances for Fake {
    fn pacing(&self) -> Pacing {
        Pacing::default()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Result<Answer>> {
        let id = call.balancer.record_id().filter(|_| call.op == Op::CreateBalancer);
        let handle = id.map(|id| ("id".to_owned(), id.to_owned())).into_iter().collect();
        Box::pin(std::future::ready(Ok(Answer { handle, ..Answer::default() })))
    }
}

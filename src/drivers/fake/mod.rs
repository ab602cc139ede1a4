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
        let mut answer = Answer::default();
        if call.op == Op::CreateBalancer
            && let Some(id) = call.balancer.record_id()
        {
            answer.handle.insert("id".into(), id.into());
        }
        Box::pin(std::future::ready(Ok(answer)))
    }
}

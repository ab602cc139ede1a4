use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;

/// Makes ids and nothing else.
pub struct Fake;

impl Driver for Fake {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing::default()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let id = call.balancer.record_id().filter(|_| call.op == Op::CreateBalancer);
        let handle = id.map(|id| ("id".to_owned(), id.to_owned())).into_iter().collect();
        Box::pin(std::future::ready(Outcome::Done(Answer { handle, ..Answer::default() })))
    }
}

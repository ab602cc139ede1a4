//! Carries out a balancer's operations on one of LBCF's `LoadBalancerDriver` objects.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Answer, BackendKey, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Millis, Name, ObjectRef};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use serde_json::json;

use super::DriverContext;
use super::webhook::backends;
use crate::capabilities::LbcfObjects;
use crate::hooks::Reply;
use crate::hooks::request::{Request, map};

#[derive(Clone)]
pub struct Lbcf {
    pub driver: ObjectRef,
    pub objects: Arc<dyn LbcfObjects>,
    pub context: Arc<dyn DriverContext>,
}

fn millis(time: Duration) -> Millis {
    time.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Driver for Lbcf {
    fn pacing(&self, _: &Spec) -> Pacing {
        let delays = self.objects.retry_delays();
        Pacing { first_delay: millis(delays.first), max_delay: millis(delays.longest), ..Pacing::default() }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let driver = self.clone();
        Box::pin(async move { driver.perform(&call).await.map_or_else(|outcome| outcome, Outcome::Done) })
    }
}

impl Lbcf {
    async fn ask(&self, request: Request) -> Result<Reply, Outcome> {
        self.objects.send(&self.driver, &request).await.map_err(Outcome::from)
    }

    /// The reply, if it tells of success.
    fn settle(&self, call: &Call, reply: Reply) -> Result<Reply, Outcome> {
        let reply = reply.succeeded(Some(0))?;
        let mut message = reply.message();
        if !message.is_empty() && matches!(call.op, Op::CreateBalancer | Op::UpdateBalancer | Op::Register(..)) {
            message.truncate(message.floor_char_boundary(1000));
            self.objects.note_message(call, message);
        }
        Ok(reply)
    }

    async fn perform(&self, call: &Call) -> Result<Answer, Outcome> {
        let (balancer, spec) = (&call.balancer, &call.balancer.spec);
        let (id, attributes) = (balancer.record_id().unwrap_or_default(), map(&spec.attributes));
        let uid = self.objects.uid_of(balancer);
        let about = |hook, info: Option<&Attributes>| {
            Request::retried(hook, uid, json!({"lbInfo": info, "attributes": attributes}))
        };
        let lb_spec = || serde_json::from_str::<Attributes>(&spec.parameters).unwrap_or_default();
        let creation =
            || Request::retried("createLoadBalancer", id, json!({"lbSpec": map(&lb_spec()), "attributes": attributes}));
        let created = |reply: Reply| {
            let info = self.settle(call, reply)?.map("lbInfo")?;
            Ok::<_, Outcome>(if info.is_empty() { lb_spec() } else { info })
        };
        let request = match (&call.op, balancer.handle.as_deref()) {
            (Op::CreateBalancer, _) => {
                let handle = created(self.ask(creation()).await?)?;
                return Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() });
            }
            (Op::UpdateBalancer, info) => about("ensureLoadBalancer", info),
            (Op::DeleteBalancer, info @ Some(_)) => about("deleteLoadBalancer", info),
            // Only repeating a creation tells what it made. If that is refused, there is nothing to name.
            (Op::DeleteBalancer, None) => {
                let reply = self.ask(creation()).await?;
                let info = if reply.get::<String>("status")? == "Fail" { None } else { Some(created(reply)?) };
                about("deleteLoadBalancer", info.as_ref())
            }
            (Op::Deregister(_, key), _)
                if self.objects.abandon_if_forced(call, key).await.map_err(Outcome::failed)? =>
            {
                return Err(Outcome::Running { message: "its record was deleted by force".into(), retry_after: None });
            }
            // Once a backend is abandoned, its record is forgotten and no longer looks forced.
            (Op::Deregister(_, key), _) if !self.is_still_held(&balancer.name, key) => {
                return Err(Outcome::Running { message: "it was abandoned meanwhile".into(), retry_after: None });
            }
            _ => backends::request(call, &spec.attributes, &*self.context).await?,
        };
        backends::answer(&call.op, &self.settle(call, self.ask(request).await?)?)
    }

    fn is_still_held(&self, balancer: &Name, backend: &BackendKey) -> bool {
        let balancer = self.context.balancer(balancer);
        balancer.is_some_and(|balancer| balancer.backends(None).is_some_and(|backends| backends.get(backend).is_some()))
    }
}

//! From operations to LBCF's hooks.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Answer, BackendKey, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, Millis, Name, ObjectRef};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use serde_json::json;

use super::context::LbcfGroup;
use crate::capabilities::lbcf::{BIND_KIND, Success, short_name};
use crate::drivers::DriverContext;
use crate::drivers::webhook::backends;
use crate::hooks::Reply;
use crate::hooks::request::{Request, map};

const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone)]
pub struct Lbcf {
    pub driver: ObjectRef,
    pub group: LbcfGroup,
    pub context: Arc<dyn DriverContext>,
}

impl Driver for Lbcf {
    fn pacing(&self, _: &Spec) -> Pacing {
        let delays = self.group.retry_delays;
        Pacing { first_delay: millis(delays.first), max_delay: millis(delays.longest), ..Pacing::default() }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let driver = self.clone();
        Box::pin(async move { driver.perform(&call).await.map_or_else(|outcome| outcome, Outcome::Done) })
    }
}

impl Lbcf {
    async fn perform(&self, call: &Call) -> Result<Answer, Outcome> {
        let balancer = &call.balancer;
        let request = match (&call.op, balancer.handle.as_deref()) {
            (Op::CreateBalancer, _) => return self.create(call).await,
            (Op::UpdateBalancer, info) => request_about(balancer, "ensureLoadBalancer", info),
            (Op::DeleteBalancer, Some(info)) => request_about(balancer, "deleteLoadBalancer", Some(info)),
            (Op::DeleteBalancer, None) => {
                let info = self.repeat_creation(call).await?;
                request_about(balancer, "deleteLoadBalancer", info.as_ref())
            }
            (op, _) => {
                if let Op::Deregister(_, backend) = op {
                    self.check_removal(balancer, backend).await?;
                }
                backends::request(call, &balancer.spec.attributes, &*self.context).await?
            }
        };
        let reply = self.send(request).await?;
        backends::answer(&call.op, &self.succeeded(call, reply).await?)
    }

    async fn create(&self, call: &Call) -> Result<Answer, Outcome> {
        let reply = self.send(creation(&call.balancer)).await?;
        let handle = self.created(call, reply).await?;
        Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() })
    }

    /// Only repeating a creation tells what it made. If that is refused, there is nothing to name.
    async fn repeat_creation(&self, call: &Call) -> Result<Option<Attributes>, Outcome> {
        let reply = self.send(creation(&call.balancer)).await?;
        if reply.get::<String>("status")? == "Fail" {
            return Ok(None);
        }
        self.created(call, reply).await.map(Some)
    }

    /// The `lbInfo` of what a creation made.
    async fn created(&self, call: &Call, reply: Reply) -> Result<Attributes, Outcome> {
        let info = self.succeeded(call, reply).await?.map("lbInfo")?;
        Ok(if info.is_empty() { lb_spec(&call.balancer) } else { info })
    }

    /// Stops the removal of a backend that a user wants left alone, even if it was planned before.
    async fn check_removal(&self, balancer: &Balancer, backend: &BackendKey) -> Result<(), Outcome> {
        let stop = |why: &str| Err(Outcome::Running { message: why.into(), retry_after: None });
        if self.group.context.is_forced(balancer, backend).await.map_err(Outcome::failed)? {
            self.group.context.report_forced(&balancer.name, backend).await;
            return stop("its record was deleted by force");
        }
        // Once a backend is abandoned, its record is forgotten and no longer looks forced. So this comes second.
        if !self.is_in_log(&balancer.name, backend) {
            return stop("it was abandoned meanwhile");
        }
        Ok(())
    }

    fn is_in_log(&self, balancer: &Name, backend: &BackendKey) -> bool {
        let balancer = self.context.balancer(balancer);
        balancer.is_some_and(|balancer| balancer.backends(None).is_some_and(|backends| backends.get(backend).is_some()))
    }

    async fn send(&self, request: Request) -> Result<Reply, Outcome> {
        let LbcfGroup { clients, context, .. } = &self.group;
        let endpoint = context.endpoint(&self.driver).map_err(Outcome::failed)?;
        self.context.wait_for_lease().await;
        Ok(clients.perform(&endpoint, &request, |report| context.count_call(report)).await?)
    }

    /// The reply, if it tells of success.
    async fn succeeded(&self, call: &Call, reply: Reply) -> Result<Reply, Outcome> {
        let reply = reply.succeeded(Some(0))?;
        let mut message = reply.message();
        if !message.is_empty() && matches!(call.op, Op::CreateBalancer | Op::UpdateBalancer | Op::Register(..)) {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            let success =
                Success { balancer: call.balancer.name.clone(), backend: call.op.backend().cloned(), message };
            self.group.context.report_success(success).await;
        }
        Ok(reply)
    }
}

fn millis(time: Duration) -> Millis {
    time.as_millis().try_into().unwrap_or(Millis::MAX)
}

fn lb_spec(balancer: &Balancer) -> Attributes {
    serde_json::from_str(&balancer.spec.parameters).unwrap_or_default()
}

fn creation(balancer: &Balancer) -> Request {
    let fields = json!({"lbSpec": map(&lb_spec(balancer)), "attributes": map(&balancer.spec.attributes)});
    Request::retried("createLoadBalancer", balancer.record_id().unwrap_or_default(), fields)
}

fn request_about(balancer: &Balancer, hook: &'static str, info: Option<&Attributes>) -> Request {
    let fields = json!({"lbInfo": info, "attributes": map(&balancer.spec.attributes)});
    Request::retried(hook, object_uid(balancer), fields)
}

/// The UID of the object that a balancer was made for.
fn object_uid(balancer: &Balancer) -> &str {
    let id = balancer.record_id().unwrap_or_default();
    // Only the creation of a Bind's balancer has that balancer's name in its id.
    if !balancer.name.starts_with(BIND_KIND) {
        return id;
    }
    id.strip_suffix(&format!("-{}", short_name(&balancer.name))).unwrap_or(id)
}

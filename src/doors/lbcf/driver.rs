//! Carries out a balancer's operations on its `LoadBalancerDriver`.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Answer, HolderKey, Op, Outcome, Spec};
use berth_actors::model::{Attributes, ListenerKey, Millis, Name, ObjectRef};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use serde_json::json;

use super::status::{abandon, is_forced};
use super::{BINDS, Lbcf, hooks, names};
use crate::cluster::Meta;
use crate::drivers::Surroundings;
use crate::drivers::webhook::backends::{self, Request, map};
use crate::hooks::Reply;
use crate::reconcile::status::Env;

#[derive(Clone)]
pub struct Webhook {
    pub door: Arc<Lbcf>,
    pub driver: ObjectRef,
    pub surroundings: Arc<Surroundings>,
}

fn millis(time: Duration) -> Millis {
    time.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Driver for Webhook {
    fn pacing(&self, _: &Spec) -> Pacing {
        let args = &self.door.args;
        let at_least = |time: Duration| millis(time.max(args.min_retry_delay));
        Pacing {
            first_delay: at_least(args.retry_delay_step),
            max_delay: at_least(args.max_retry_delay),
            ..Pacing::default()
        }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let driver = self.clone();
        Box::pin(async move {
            let Some(env) = driver.door.env.get() else { return Outcome::failed("its API group is not being served") };
            driver.perform(env, &call).await.map_or_else(|outcome| outcome, Outcome::Done)
        })
    }
}

impl Webhook {
    async fn ask(&self, env: &Env, request: Request) -> Result<Reply, Outcome> {
        let driver = hooks::find(&self.door, env, &self.driver).map_err(Outcome::failed)?;
        hooks::call(&self.door, env, &driver, request.hook, &request).await.map_err(Outcome::failed)
    }

    /// The reply, if it tells of success.
    fn settle(&self, call: &Call, reply: Reply) -> Result<Reply, Outcome> {
        let reply = reply.succeeded(Some(0))?;
        let mut message = reply.message();
        if !message.is_empty() && matches!(call.op, Op::CreateBalancer | Op::UpdateBalancer | Op::Register(..)) {
            message.truncate(message.floor_char_boundary(1000));
            let record = call.op.holder().map(|key| self.door.record_of(&call.balancer.name, key));
            let object = record.or_else(|| self.door.object_of(&call.balancer.name));
            self.door.memory.said.lock().extend(object.map(|object| (object, message)));
        }
        Ok(reply)
    }

    async fn perform(&self, env: &Env, call: &Call) -> Result<Answer, Outcome> {
        let (balancer, spec) = (&call.balancer, &call.balancer.spec);
        let (id, attributes) = (balancer.record_id().unwrap_or_default(), map(&spec.attributes));
        // Only the creation of a Bind's balancer has that balancer's name in its id.
        let suffix = format!("-{}", names::short(&balancer.name));
        let uid = id.strip_suffix(&suffix).filter(|_| balancer.name.starts_with(BINDS.id)).unwrap_or(id);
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
                let handle = created(self.ask(env, creation()).await?)?;
                return Ok(Answer { address: handle.get("address").cloned(), handle, ..Answer::default() });
            }
            (Op::UpdateBalancer, info) => about("ensureLoadBalancer", info),
            (Op::DeleteBalancer, info @ Some(_)) => about("deleteLoadBalancer", info),
            // Only repeating a creation tells what it made. If that is refused, there is nothing to name.
            (Op::DeleteBalancer, None) => {
                let reply = self.ask(env, creation()).await?;
                let info = if reply.get::<String>("status")? == "Fail" { None } else { Some(created(reply)?) };
                about("deleteLoadBalancer", info.as_ref())
            }
            (Op::Deregister(_, key), _) if self.is_given_up(env, call, key).await? => {
                abandon(env, &balancer.name, key);
                return Err(Outcome::Running { message: "its record was deleted by force".into(), retry_after: None });
            }
            // Once a backend is abandoned, its record is forgotten and no longer looks forced.
            (Op::Deregister(listener, key), _) if !is_still_held(env, &balancer.name, listener, key) => {
                return Err(Outcome::Running { message: "it was abandoned meanwhile".into(), retry_after: None });
            }
            _ => backends::request(call, &spec.attributes, &self.surroundings).await?,
        };
        backends::answer(&call.op, &self.settle(call, self.ask(env, request).await?)?)
    }

    async fn is_given_up(&self, env: &Env, call: &Call, key: &HolderKey) -> Result<bool, Outcome> {
        let (door, record) = (&*self.door, self.door.record_of(&call.balancer.name, key));
        let (mut found, is_owned) = {
            let cache = env.shared.cache.read();
            let tables = cache.cluster.part(door.tables());
            let owner = tables.owner(&key.claim).filter(|owner| !owner.terminating);
            (tables.records.get(&record).map(|found| Meta::clone(&found.meta)), owner.is_some())
        };
        // The watch on records may be behind the one that told of the deletion, or behind Berth's own write.
        let is_unseen = found.is_none() && door.memory.written.contains(&record);
        if !is_owned || call.balancer.spec.retire.is_some() || is_unseen {
            let read = env.kube.get(door.records, &record).await;
            let read = read.map_err(|error| Outcome::failed(format!("cannot read its record: {error}")))?;
            found = read.map(|read| Meta::of_reply(&record, &read));
        }
        Ok(is_forced(door, &record, found.as_ref()))
    }
}

/// Asks the present state, since a call carries the one in which it was planned.
fn is_still_held(env: &Env, balancer: &Name, listener: &ListenerKey, holder: &HolderKey) -> bool {
    let balancer = env.shared.view.balancer(balancer);
    balancer.is_some_and(|balancer| balancer.listeners.get(listener).is_some_and(|held| held.holder(holder).is_some()))
}

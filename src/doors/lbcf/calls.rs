//! What LBCF's objects add to the calls of their driver.

use berth_actors::Call;
use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Balancer, ObjectRef};
use futures::future::BoxFuture;

use super::status::{abandon, is_forced};
use super::{BINDS, Lbcf, hooks, names};
use crate::capabilities::{LbcfObjects, NOT_SERVED, RetryDelays};
use crate::cluster::Meta;
use crate::hooks::request::Request;
use crate::hooks::{HookError, Reply};
use crate::reconcile::status::Env;

impl LbcfObjects for Lbcf {
    fn driver_kind(&self) -> &'static str {
        self.drivers.id
    }

    fn retry_delays(&self) -> RetryDelays {
        let least = self.args.min_retry_delay;
        RetryDelays { first: self.args.retry_delay_step.max(least), longest: self.args.max_retry_delay.max(least) }
    }

    fn uid_of<'a>(&self, balancer: &'a Balancer) -> &'a str {
        let id = balancer.record_id().unwrap_or_default();
        // Only the creation of a Bind's balancer has that balancer's name in its id.
        if !balancer.name.starts_with(BINDS.id) {
            return id;
        }
        id.strip_suffix(&format!("-{}", names::short(&balancer.name))).unwrap_or(id)
    }

    fn send<'a>(&'a self, driver: &'a ObjectRef, request: &'a Request) -> BoxFuture<'a, Result<Reply, HookError>> {
        Box::pin(async move {
            let env = self.env.get().ok_or_else(|| NOT_SERVED.to_owned())?;
            let driver = hooks::find(self, env, driver)?;
            hooks::call(self, env, &driver, request.hook, request).await
        })
    }

    fn note_message(&self, call: &Call, message: String) {
        let record = call.op.backend().map(|key| self.record_of(&call.balancer.name, key));
        let object = record.or_else(|| self.object_of(&call.balancer.name));
        self.memory.said.lock().extend(object.map(|object| (object, message)));
    }

    fn abandon_if_forced<'a>(&'a self, call: &'a Call, backend: &'a BackendKey) -> BoxFuture<'a, Result<bool, String>> {
        Box::pin(async move {
            let env = self.env.get().ok_or(NOT_SERVED)?;
            let is_given_up = is_given_up(self, env, call, backend).await?;
            if is_given_up {
                abandon(env, &call.balancer.name, backend);
            }
            Ok(is_given_up)
        })
    }
}

async fn is_given_up(door: &Lbcf, env: &Env, call: &Call, key: &BackendKey) -> Result<bool, String> {
    let record = door.record_of(&call.balancer.name, key);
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
        let read = read.map_err(|error| format!("cannot read its record: {error}"))?;
        found = read.map(|read| Meta::of_reply(&record, &read));
    }
    Ok(is_forced(door, &record, found.as_ref()))
}

use std::future::ready;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::model::balancer::{Backend, Grant, Op, Outcome, Refusal, Spec};
use crate::model::{Attributes, Balancer, Millis, Target};

/// Carries out operations on real load balancers.
///
/// Every operation must be safe to repeat, and removing what is already gone is success. A removal
/// may come without a handle, when the answer to the creation was lost: the driver must then find
/// out, by the creation's id, whether there is anything to remove.
pub trait Driver: Send + Sync + 'static {
    fn pacing(&self, spec: &Spec) -> Pacing;

    /// Must end by itself, so give every request a deadline.
    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome>;

    /// Whether it can enforce the safeguards of the listener that `call` is to make or update. It changes nothing.
    /// The error is the call's outcome. Unless a driver says otherwise, it can enforce none.
    fn vet(&self, call: Call) -> BoxFuture<'static, Result<(), Outcome>> {
        Box::pin(ready(call.refuse_all_but(&[], |settings| format!("the driver cannot enforce {settings}"))))
    }

    /// The answer to [`Op::Resolve`], if it takes no request. The address is then recorded together
    /// with the backend, which saves a commit and a call. It must not block.
    fn known_address(&self, _spec: &Spec, _target: &Target) -> Option<String> {
        None
    }

    /// A name for the real balancer behind `handle`, which is the same in every pool. A creation
    /// that gives the name of another pooled balancer counts as failed. It must not block.
    fn identify(&self, _spec: &Spec, _handle: &Attributes) -> Option<String> {
        None
    }

    /// Asks whether the driver still answers and, where that is cheap, what `balancer` holds. It is
    /// called every few seconds, and changes nothing. `None` if this driver is not to be polled.
    fn poll(&self, _balancer: Arc<Balancer>) -> Option<BoxFuture<'static, Outcome>> {
        None
    }

    /// Whether a new balancer could get this address now. Its creation must then ask for
    /// [`Balancer::expected_address`]. It must not block.
    fn can_get_address(&self, _spec: &Spec, _address: &str) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pacing {
    /// Calls in flight per balancer. A driver that batches takes many and groups them itself.
    pub concurrency: usize,
    /// The wait after a first failure. It doubles up to `max_delay`.
    pub first_delay: Millis,
    pub max_delay: Millis,
    /// How often to list a balancer, looking for drift.
    pub inventory_every: Option<Millis>,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { concurrency: 32, first_delay: 250, max_delay: 15_000, inventory_every: Some(600_000) }
    }
}

/// An operation, with the recorded state that it came from.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: Op,
    pub balancer: Arc<Balancer>,
    /// 1 for the first.
    pub attempt: u32,
}

impl Call {
    /// The grant of the listener that the operation is about.
    pub fn grant(&self) -> Option<&Grant> {
        Some(&self.balancer.listeners.get(self.op.listener()?)?.grant)
    }

    /// The names of the safeguards that its driver must be able to enforce, or else refuse it.
    pub fn safeguards(&self) -> Vec<String> {
        let (Op::CreateListener(key) | Op::UpdateListener(key)) = &self.op else { return Vec::new() };
        let Some(listener) = self.balancer.listeners.get(key) else { return Vec::new() };
        if listener.may_exist_unrecorded() { Vec::new() } else { listener.safeguards().names() }
    }

    /// Has `perform` carry it out, unless `driver` cannot enforce its safeguards.
    pub async fn once_vetted<F: Future<Output = Outcome>>(
        self,
        driver: &dyn Driver,
        perform: impl FnOnce(Self) -> F,
    ) -> Outcome {
        if !self.safeguards().is_empty()
            && let Err(outcome) = driver.vet(self.clone()).await
        {
            return outcome;
        }
        perform(self).await
    }

    /// Refuses the safeguards that are not `enforced`. `why` gets their names.
    pub fn refuse_all_but(&self, enforced: &[&str], why: impl FnOnce(&str) -> String) -> Result<(), Outcome> {
        let mut settings = self.safeguards();
        settings.retain(|name| !enforced.contains(&name.as_str()));
        if settings.is_empty() {
            return Ok(());
        }
        let why = why(&settings.join(" or "));
        Err(Outcome::Refused(Refusal::new(settings, why)))
    }

    /// Whether it removes a backend, or a removal waits for it. Such calls go ahead of others.
    pub fn is_urgent(&self) -> bool {
        matches!(self.op, Op::Deregister(..)) || self.backend().is_some_and(|backend| backend.spec.is_urgent())
    }

    /// The backend that the operation is about.
    pub fn backend(&self) -> Option<&Backend> {
        Some(self.balancer.backend(&self.op)?)
    }
}

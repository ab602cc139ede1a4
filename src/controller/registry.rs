//! Finds the driver for each call, and holds the call to the fence.

use std::sync::Arc;

use berth_actors::model::balancer::{Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, Millis, Target};
use berth_actors::{Call, Driver, Pacing};
use dashmap::DashMap;
use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::capabilities::Reference;
use crate::cluster::Fence;
use crate::drivers::Catalogue;
use crate::reconcile::{DryRun, Metrics};

/// A driver, with its word in metrics.
type Built = Result<(&'static str, Arc<dyn Driver>), String>;

pub struct Registry {
    catalogue: Arc<Catalogue>,
    fence: Fence,
    metrics: Arc<Metrics>,
    dry_run: Option<Arc<DryRun>>,
    inventory_every: Option<Millis>,
    /// One for each distinct reference, so that its connections and pace are shared.
    drivers: DashMap<String, Built>,
}

impl Registry {
    pub fn new(
        catalogue: Arc<Catalogue>,
        fence: Fence,
        metrics: Arc<Metrics>,
        dry_run: Option<Arc<DryRun>>,
        inventory_every: Option<Millis>,
    ) -> Self {
        Self { catalogue, fence, metrics, dry_run, inventory_every, drivers: DashMap::new() }
    }

    fn driver(&self, reference: &str) -> Built {
        let known = self.drivers.get(reference).map(|built| built.clone());
        known.unwrap_or_else(|| {
            self.drivers.entry(reference.to_owned()).or_insert_with(|| self.build(reference)).clone()
        })
    }

    fn build(&self, reference: &str) -> Built {
        let reference = Reference::parse(reference)?;
        Ok((reference.driver_name(), self.catalogue.build(&reference)?))
    }
}

impl Driver for Registry {
    fn pacing(&self, spec: &Spec) -> Pacing {
        let own = self.driver(&spec.driver).map(|(_, driver)| driver.pacing(spec)).unwrap_or_default();
        Pacing { inventory_every: self.inventory_every, ..own }
    }

    fn known_address(&self, spec: &Spec, target: &Target) -> Option<String> {
        self.driver(&spec.driver).ok()?.1.known_address(spec, target)
    }

    fn can_get_address(&self, spec: &Spec, address: &str) -> bool {
        self.driver(&spec.driver).is_ok_and(|(_, driver)| driver.can_get_address(spec, address))
    }

    fn identify(&self, spec: &Spec, handle: &Attributes) -> Option<String> {
        Reference::identify(&spec.driver, handle)
    }

    fn poll(&self, balancer: Arc<Balancer>) -> Option<BoxFuture<'static, Outcome>> {
        let (_, driver) = self.driver(&balancer.spec.driver).ok()?;
        let poll = driver.poll(balancer)?;
        let fence = self.fence.clone();
        Some(Box::pin(async move {
            fence.wait_until_open().await;
            poll.await
        }))
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let built = self.driver(&call.balancer.spec.driver);
        let fence = self.fence.clone();
        let metrics = self.metrics.clone();
        let dry_run = self.dry_run.clone();
        Box::pin(async move {
            let (kind, driver) = match built {
                Ok(built) => built,
                Err(message) => return Outcome::failed(message),
            };
            if let Some(dry_run) = dry_run {
                return dry_run.wait_for(call.once_vetted(&*driver, |call| dry_run.call(call, &*driver))).await;
            }
            fence.wait_until_open().await;
            let started = Instant::now();
            let op = call.op.name();
            let outcome = call.once_vetted(&*driver, |call| driver.execute(call)).await;
            metrics.driver_call(kind, op, &outcome, started.elapsed());
            outcome
        })
    }
}

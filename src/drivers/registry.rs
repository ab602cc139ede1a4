//! Finds the driver for each call.

use std::sync::Arc;
use std::time::Instant;

use berth_actors::model::balancer::{Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, Millis, ObjectRef, Target};
use berth_actors::{Call, Driver, Pacing};
use dashmap::DashMap;
use futures::future::BoxFuture;

use super::cloud_common::Instances;
use super::{Reference, Surroundings};
use crate::api::Mode;
use crate::cluster::lease::Fence;
use crate::reconcile::DryRun;

/// A driver, with its word in metrics.
pub(crate) type Named = (&'static str, Arc<dyn Driver>);
type Built = Result<Named, String>;

/// A front door's part in driver calls.
pub(crate) trait Provider: Send + Sync {
    /// The driver that `object` describes, if it is one of this door's objects.
    fn driver_for(self: Arc<Self>, _object: &ObjectRef, _surroundings: &Arc<Surroundings>) -> Option<Named> {
        None
    }

    /// A driver that leaves the listeners of `cloud` to the cloud's own controller.
    fn delegating(&self, _cloud: &Arc<dyn Instances>, _surroundings: &Surroundings) -> Option<Arc<dyn Driver>> {
        None
    }
}

pub struct Registry {
    surroundings: Arc<Surroundings>,
    fence: Fence,
    dry_run: Option<Arc<DryRun>>,
    survey_every: Option<Millis>,
    providers: Vec<Arc<dyn Provider>>,
    /// One for each distinct reference, so that its connections and pace are shared.
    drivers: DashMap<String, Built>,
}

impl Registry {
    pub fn new(
        surroundings: Arc<Surroundings>,
        fence: Fence,
        dry_run: Option<Arc<DryRun>>,
        survey_every: Option<Millis>,
    ) -> Self {
        Self { surroundings, fence, dry_run, survey_every, providers: Vec::new(), drivers: DashMap::new() }
    }

    pub(crate) fn with_provider(mut self, provider: Arc<dyn Provider>) -> Self {
        self.providers.push(provider);
        self
    }

    fn driver(&self, reference: &str) -> Built {
        let known = self.drivers.get(reference).map(|built| built.clone());
        known.unwrap_or_else(|| {
            self.drivers.entry(reference.to_owned()).or_insert_with(|| self.build(reference)).clone()
        })
    }

    fn build(&self, reference: &str) -> Built {
        let (surroundings, mut providers) = (&self.surroundings, self.providers.iter());
        let provided = match Reference::parse(reference)? {
            Reference::Object { object } => providers.find_map(|door| door.clone().driver_for(&object, surroundings)),
            Reference::Pool { driver, mode } => {
                driver.check(mode)?;
                let built = match mode {
                    Mode::Direct => Some(driver.spec().direct(surroundings.clone())?),
                    Mode::Delegate | Mode::InPlace => {
                        let cloud = driver.spec().instances(surroundings.clone())?;
                        providers.find_map(|door| door.delegating(&cloud, surroundings))
                    }
                };
                built.map(|built| (driver.name(), built))
            }
        };
        provided.ok_or_else(|| "its API group is not being served".into())
    }
}

impl Driver for Registry {
    fn pacing(&self, spec: &Spec) -> Pacing {
        let own = self.driver(&spec.driver).map(|(_, driver)| driver.pacing(spec)).unwrap_or_default();
        Pacing { survey_every: self.survey_every, ..own }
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
        let (poll, fence) = (driver.poll(balancer)?, self.fence.clone());
        Some(Box::pin(async move {
            fence.pass().await;
            poll.await
        }))
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let (built, fence, metrics) =
            (self.driver(&call.balancer.spec.driver), self.fence.clone(), self.surroundings.metrics.clone());
        let dry_run = self.dry_run.clone();
        Box::pin(async move {
            let (kind, driver) = match built {
                Ok(built) => built,
                Err(message) => return Outcome::failed(message),
            };
            if let Some(dry_run) = dry_run {
                return dry_run.call(call, &*driver).await;
            }
            fence.pass().await;
            let (started, op) = (Instant::now(), call.op.name());
            let outcome = driver.execute(call).await;
            metrics.driver_call(kind, op, &outcome, started.elapsed());
            outcome
        })
    }
}

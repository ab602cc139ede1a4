//! Finds the driver for each call.

use std::sync::Arc;
use std::time::Instant;

use berth_actors::model::balancer::{Grant, Outcome, Spec};
use berth_actors::model::{Attributes, Millis, ObjectRef};
use berth_actors::{Call, Driver, Pacing};
use dashmap::DashMap;
use futures::future::BoxFuture;
use serde_json::value::RawValue;

use super::cloud::{Alibaba, Huawei, Tencent};
use super::fake::Fake;
use super::webhook::PoolDriver;
use super::{Context, DriverRef, SecretData};
use crate::api::{DriverSpec, Mode};
use crate::cluster::lease::Fence;
use crate::cluster::{Kube, Meta, PODS, SERVICES};
use crate::doors::berth::delegated::Delegating;
use crate::reconcile::sources::Shared;
use crate::reconcile::{DryRun, Metrics};

/// The cluster, as drivers see it.
pub struct Surroundings {
    pub cluster: String,
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub metrics: Arc<Metrics>,
}

impl Context for Surroundings {
    fn cluster(&self) -> &str {
        &self.cluster
    }

    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        if let Some(from_flags) = self.shared.settings.args.clb.secret(name) {
            return from_flags;
        }
        let (cache, namespace) = (self.shared.cache.read(), &self.shared.settings.namespace);
        let secret = cache.cluster.secrets.named(namespace, name).and_then(|secret| secret.get());
        secret.map(|secret| secret.0.clone()).ok_or_else(|| format!("there is no Secret {namespace}/{name}"))
    }

    fn settings(&self, grant: &Grant) -> Result<Attributes, String> {
        crate::doors::clb_ingress::with_keys(&self.shared.cache.read().cluster, grant)
    }
}

impl Surroundings {
    /// A whole Pod or Service: from its watch event if that is still at hand, else read afresh.
    pub async fn whole(&self, object: &ObjectRef, uid: Option<&str>) -> Result<Arc<RawValue>, String> {
        let is_pod = object.kind() == PODS.id;
        let meta: Option<Arc<Meta>> = {
            let cluster = &self.shared.cache.read().cluster;
            cluster
                .pods
                .get(object)
                .map(|pod| pod.meta.clone())
                .or_else(|| Some(cluster.services.get(object)?.meta.clone()))
        };
        let gone = || format!("{object} is gone");
        let meta = meta.filter(|meta| uid.is_none_or(|uid| *meta.uid == *uid)).ok_or_else(gone)?;
        if let Some(raw) = self.shared.recent.get(object, meta.version) {
            return Ok(raw);
        }
        let read = self.kube.get::<Box<RawValue>>(if is_pod { &PODS } else { &SERVICES }, object).await;
        let raw: Arc<RawValue> =
            read.map_err(|error| format!("cannot read {object}: {error}"))?.ok_or_else(gone)?.into();
        self.shared.recent.put(object.clone(), meta.version, raw.clone());
        Ok(raw)
    }
}

type Built = Result<(&'static str, Arc<dyn Driver>), String>;

pub struct Registry {
    surroundings: Arc<Surroundings>,
    fence: Fence,
    dry_run: Option<Arc<DryRun>>,
    survey_every: Option<Millis>,
    /// One for each distinct [`DriverRef`], so that its connections and pace are shared.
    drivers: DashMap<String, Built>,
}

impl Registry {
    pub fn new(
        surroundings: Arc<Surroundings>,
        fence: Fence,
        dry_run: Option<Arc<DryRun>>,
        survey_every: Option<Millis>,
    ) -> Self {
        Self { surroundings, fence, dry_run, survey_every, drivers: DashMap::new() }
    }

    fn driver(&self, reference: &str) -> Built {
        let known = self.drivers.get(reference).map(|built| built.clone());
        known.unwrap_or_else(|| {
            self.drivers.entry(reference.to_owned()).or_insert_with(|| self.build(reference)).clone()
        })
    }

    fn build(&self, reference: &str) -> Built {
        let reference = DriverRef::parse(reference)?;
        reference.check()?;
        let context = self.surroundings.clone();
        let driver = match &reference {
            DriverRef::Pool { driver, .. } => driver,
            DriverRef::Lbcf { object } => {
                return Ok((reference.kind(), Arc::new(crate::doors::lbcf::Webhook::new(object.clone(), context))));
            }
        };
        let driver: Arc<dyn Driver> = match driver.clone() {
            DriverSpec { webhook: Some(spec), .. } => Arc::new(PoolDriver::new(&spec, context)?),
            DriverSpec { tencent: Some(spec), .. } => Arc::new(Tencent::new(spec, context)?),
            DriverSpec { alibaba: Some(spec), .. } => Arc::new(Alibaba::new(spec, context)?),
            DriverSpec { huawei: Some(spec), .. } => Arc::new(Huawei::new(spec, context)?),
            _ => Arc::new(Fake),
        };
        let driver = match reference.mode() {
            Mode::Direct => driver,
            _ => Arc::new(Delegating { cloud: driver, shared: self.surroundings.shared.clone() }),
        };
        Ok((reference.kind(), driver))
    }
}

impl Driver for Registry {
    fn pacing(&self, spec: &Spec) -> Pacing {
        let own = self.driver(&spec.driver).map(|(_, driver)| driver.pacing(spec)).unwrap_or_default();
        Pacing { survey_every: self.survey_every, ..own }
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

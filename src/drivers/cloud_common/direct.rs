//! A cloud's driver, and its use in mode `Direct`.

use std::future::ready;
use std::sync::Arc;

use berth_actors::model::Safeguards;
use berth_actors::model::balancer::{Answer, Outcome, Spec};
use berth_actors::{Call, Driver, Pacing};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::error::{Result, outcome};

/// A cloud's driver. It keeps its errors apart, since the modes `Delegate` and `InPlace` act on some.
pub trait Instances: Send + Sync + 'static {
    fn pacing(&self) -> Pacing;

    fn execute(&self, call: Call) -> BoxFuture<'static, Result<Answer>>;
}

/// Passes every call to the cloud.
pub struct Direct(pub Arc<dyn Instances>);

impl Driver for Direct {
    fn pacing(&self, _: &Spec) -> Pacing {
        self.0.pacing()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        Box::pin(self.0.execute(call).map(outcome))
    }

    fn vet(&self, call: Call) -> BoxFuture<'static, Result<(), Outcome>> {
        let why = |settings: &str| format!("the cloud cannot enforce {settings} on one listener");
        Box::pin(ready(call.refuse_all_but(&[Safeguards::TLS], why)))
    }
}

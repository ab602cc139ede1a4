//! The driver as a balancer's actor and the catalogue see it.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Settings, Target};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;

use super::dispatcher::Dispatcher;
use super::namespace::{KubeAccess, Namespace};
use super::settings::settings_in;
use super::view::BalancerView;
use super::writer::Written;
use super::{answers, slices};
use crate::drivers::{DriverContext, taking_back};

/// It reads its settings from each balancer, so one serves for every pool.
pub struct Services(Arc<Dispatcher>);

impl Services {
    pub fn new(context: Arc<dyn DriverContext>, access: KubeAccess) -> Self {
        Self(Arc::new(Dispatcher::new(Namespace::new(context, access))))
    }

    /// Call this when a pool names the driver. Until then, it watches nothing.
    pub fn put_to_use(&self) {
        self.0.put_to_use();
    }

    /// Lets it write, now that the cache knows every pod.
    pub fn start(&self) {
        self.0.namespace.cache_is_complete.send_replace(true);
    }

    pub fn note_new_settings(&self) {
        self.0.note_new_settings();
    }

    /// Whether Berth may list its namespace.
    pub async fn probe(&self) -> Outcome {
        self.0.wait_until_listed().await.map_or_else(Outcome::failed, |()| Outcome::Done(Answer::default()))
    }
}

impl Driver for Services {
    fn pacing(&self, _: &Spec) -> Pacing {
        // The more calls wait together, the fewer writes they take.
        Pacing { concurrency: 4096, ..Pacing::default() }
    }

    fn known_address(&self, _: &Spec, target: &Target) -> Option<String> {
        slices::address(target).map(|address| address.to_string())
    }

    fn can_get_address(&self, spec: &Spec, address: &str) -> bool {
        let Some(settings) = settings_in(spec) else { return false };
        self.0.namespace.unused_addresses(&settings, None).iter().any(|unused| unused == address)
    }

    fn vet(&self, call: Call) -> BoxFuture<'static, Result<(), Outcome>> {
        let dispatcher = self.0.clone();
        Box::pin(async move {
            call.refuse_all_but(&[Settings::SOURCE_RANGES], |settings| format!("a Service cannot enforce {settings}"))?;
            dispatcher.wait_until_listed().await.map_err(Outcome::failed)?;
            let view = BalancerView::of(&dispatcher.namespace, call.balancer.clone()).map_err(Outcome::failed)?;
            let listener = call.op.listener().and_then(|key| view.balancer.listeners.get(key));
            listener.and_then(|listener| view.refusal(listener)).map_or(Ok(()), |it| Err(Outcome::Refused(it)))
        })
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let dispatcher = self.0.clone();
        Box::pin(async move { perform(&dispatcher, call).await.unwrap_or_else(Outcome::failed) })
    }
}

async fn perform(dispatcher: &Arc<Dispatcher>, call: Call) -> Result<Outcome, String> {
    if let Op::Resolve(_, backend) = &call.op {
        let address = slices::address(&backend.target).ok_or("it has no IP address")?;
        return Ok(Outcome::Done(Answer { address: Some(address.to_string()), ..Answer::default() }));
    }
    dispatcher.wait_until_listed().await?;
    let namespace = &dispatcher.namespace;
    if call.op == Op::CreateBalancer && call.balancer.is_being_taken_back() {
        let name = namespace.observed.read().made_for(&call.balancer);
        let found = name.map(|name| Attributes::from([("id".to_owned(), name)]));
        if let Err(cause) = taking_back::check(&*namespace.context, &call.balancer, found.as_ref()) {
            return Ok(cause.into());
        }
    }
    if !namespace.may_write() {
        let view = BalancerView::of(namespace, call.balancer)?;
        return Ok(answers::inventory(namespace, &view, &Written::default()));
    }
    dispatcher.call(call).await
}

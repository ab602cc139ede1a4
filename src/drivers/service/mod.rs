//! The `service` driver, which shares the load balancer that the cluster already has.
//!
//! A balancer is one `LoadBalancer` Service without a selector, in Berth's namespace. A listener is
//! one of its ports, and the backends are that port's EndpointSlices.
//!
//! ```text
//! calls ───┐                      ┌─► shape: its ports and settings
//!          ├─► keeper ─► pass ────┴─► slices: each port's endpoints
//! watches ─┘  (site)      └─► answers, by what the provider's signals say
//! ```

mod answers;
mod keeper;
mod objects;
mod observed;
mod pass;
mod port;
mod settings;
mod shape;
mod signals;
mod site;
mod situation;
mod slices;

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::model::{Balancer, Target};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use keeper::Message;
pub use site::KubeAccess;
use site::Site;
use situation::Situation;

use super::DriverContext;
use crate::api::{DriverSpec, ServiceSpec};
use crate::capabilities::Reference;
use crate::capabilities::service::service_name;

/// It reads its settings from each balancer, so one serves for every pool.
pub struct Services(Arc<Site>);

impl Services {
    pub fn new(context: Arc<dyn DriverContext>, access: KubeAccess) -> Self {
        Self(Arc::new(Site::new(context, access)))
    }

    /// Call this when a pool names the driver. Until then, it watches nothing.
    pub fn put_to_use(&self) {
        self.0.put_to_use();
    }

    /// Lets it write, now that the cache knows every pod.
    pub fn start(&self) {
        self.0.cache_is_complete.send_replace(true);
    }

    pub fn note_new_settings(&self) {
        self.0.new_settings.send_replace(());
    }

    /// Whether Berth may list its namespace.
    pub async fn probe(&self) -> Outcome {
        self.0.open().await.map_or_else(Outcome::failed, |()| Outcome::Done(Answer::default()))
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
        settings_in(spec)
            .is_some_and(|settings| self.0.unused_addresses(&settings, "").iter().any(|own| own == address))
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let site = self.0.clone();
        Box::pin(async move { perform(&site, call).await.unwrap_or_else(Outcome::failed) })
    }
}

async fn perform(site: &Arc<Site>, call: Call) -> Result<Outcome, String> {
    if let Op::Resolve(_, holder) = &call.op {
        let address = slices::address(&holder.target).ok_or("it has no IP address")?;
        return Ok(Outcome::Done(Answer { address: Some(address.to_string()), ..Answer::default() }));
    }
    site.open().await?;
    if !site.may_write() {
        return Ok(answers::survey(site, &Situation::of(site, call.balancer)?, &pass::Results::default()));
    }
    let (reply, outcome) = tokio::sync::oneshot::channel();
    site.tell(&call.balancer.name.clone(), Message::Call(call, reply));
    outcome.await.map_err(|_| "the balancer is gone".into())
}

fn name_of(balancer: &Balancer) -> Option<&str> {
    service_name(balancer.handle.as_ref()?)
}

/// `None` for a balancer of another driver.
fn spec_of(balancer: &Balancer) -> Option<ServiceSpec> {
    settings_in(&balancer.spec)
}

fn settings_in(spec: &Spec) -> Option<ServiceSpec> {
    let Ok(Reference::Pool { driver, .. }) = Reference::parse(&spec.driver) else { return None };
    match *driver {
        DriverSpec::Service(spec) => Some(spec),
        _ => None,
    }
}

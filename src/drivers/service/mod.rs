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
mod checks;
mod keeper;
mod objects;
mod observed;
mod pass;
mod port;
mod providers;
mod settings;
mod shape;
mod signals;
mod site;
mod situation;
mod slices;
mod spec;

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Op, Outcome, Spec};
use berth_actors::model::{Attributes, Balancer, Protocol, Target};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;
use keeper::Message;
use site::Site;
use situation::Situation;
use spec::EveryPort;
pub use spec::ServiceSpec;

use super::{BuiltIn, DriverKind, Facts, HasFacts, Reference, Surroundings};
use crate::api::BalancerPoolSpec;
use crate::cluster::permissions::{Permission, allow_locally};
use crate::cluster::{ENDPOINT_SLICES, EVENTS, FamilyChoice, SERVICES};

const PERMISSIONS: &[Permission] = &[
    allow_locally(&SERVICES, &["get", "list", "watch", "create", "patch", "delete"]),
    Permission { subresource: "status", ..allow_locally(&SERVICES, &["patch"]) },
    allow_locally(&ENDPOINT_SLICES, &["get", "list", "watch", "create", "update", "delete"]),
    allow_locally(&EVENTS, &["list", "watch"]),
];

impl HasFacts for ServiceSpec {
    const FACTS: Facts = Facts { makes_listeners: true, id_annotations: &[], permissions: PERMISSIONS };
}

impl BuiltIn for ServiceSpec {
    fn check(&self) -> Result<(), String> {
        self.check_settings()
    }

    fn join(&mut self, pool: &BalancerPoolSpec) -> Result<(), String> {
        self.every_port = EveryPort::of(&pool.listener.attributes().map_err(|problem| problem.message)?);
        self.check_pool(pool)
    }

    fn check_change(&self, old: &DriverKind) -> Result<(), String> {
        match old {
            DriverKind::Service(old) => self.check_change_from(old),
            _ => Ok(()),
        }
    }

    fn offers(&self, protocol: Protocol) -> bool {
        self.serves(protocol)
    }

    fn family_choice(&self) -> Option<FamilyChoice> {
        Some(self.family().map_or(FamilyChoice::First, FamilyChoice::Prefer))
    }

    fn keeps_flows(&self) -> bool {
        true
    }

    fn has_weights(&self) -> bool {
        false
    }

    fn identify(&self, handle: &Attributes) -> Option<String> {
        service_name(handle).map(|name| name.to_string())
    }

    fn direct(&self, surroundings: Arc<Surroundings>) -> Result<Arc<dyn Driver>, String> {
        Ok(Arc::new(Services(Site::of(&surroundings))))
    }

    fn probe(&self, surroundings: Arc<Surroundings>) -> Option<BoxFuture<'_, Outcome>> {
        let opened = async move { Site::of(&surroundings).open().await };
        Some(Box::pin(async { opened.await.map_or_else(Outcome::failed, |()| Outcome::Done(Answer::default())) }))
    }
}

/// It reads its settings from each balancer, so one serves for any pool.
struct Services(Arc<Site>);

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

/// The Service that a handle, or an entry of a pool's `existing`, stands for.
fn service_name(handle: &Attributes) -> Option<&str> {
    handle.get("name").or(handle.get("id")).map(|name| name.trim()).filter(|name| !name.is_empty())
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
        DriverKind::Service(spec) => Some(spec),
        _ => None,
    }
}

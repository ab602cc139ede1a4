//! The driver for the modes `Delegate` and `InPlace`. The cloud's driver makes the instances, and
//! the cloud's own controller the listeners, so a call about a listener waits for that controller.

mod arrivals;
mod checks;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Answer, Grant, Inventory, Listed, Op, Outcome, Spec};
use berth_actors::model::{ListenerKey, Millis, ObjectRef, Settings};
use berth_actors::{Call, Driver, Pacing};
pub use checks::ListenerChecks;
use futures::future::BoxFuture;

use super::DriverContext;
use super::cloud_common::{Error, Instances, Result, error};
use crate::capabilities::attachment::Attachment;
use crate::capabilities::delegated::{is_lost, repair_requested_ago};
use crate::cluster::{Object, PORT_CLAIMS, SERVICES, Service};
use crate::support::now;

/// The pauses between two looks for a new listener.
const FIRST_PAUSE: Millis = 250;
const LONGEST_PAUSE: Millis = 3000;

#[derive(Clone)]
pub struct Delegated {
    pub cloud: Arc<dyn Instances>,
    pub context: Arc<dyn DriverContext>,
    pub checks: Arc<ListenerChecks>,
}

impl Driver for Delegated {
    fn pacing(&self, _: &Spec) -> Pacing {
        // Most calls reach no cloud, and the rest are paced by its driver.
        Pacing { concurrency: 64, max_delay: Pacing::default().max_delay, ..self.cloud.pacing() }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let this = self.clone();
        let is_for_new_listener = matches!(call.op, Op::CreateListener(_));
        let pause = (FIRST_PAUSE * Millis::from(call.attempt)).min(LONGEST_PAUSE);
        Box::pin(async move {
            match error::outcome(this.perform(call).await) {
                Outcome::Running { message, .. } if is_for_new_listener => {
                    Outcome::Running { message, retry_after: Some(pause) }
                }
                outcome => outcome,
            }
        })
    }

    fn vet(&self, call: Call) -> BoxFuture<'static, Result<(), Outcome>> {
        let why = |settings: &str| format!("only mode Direct can enforce {settings}");
        let mut vetted = call.refuse_all_but(&[], why);
        if let Err(Outcome::Refused(refusal)) = &mut vetted {
            refusal.closes_listener = true;
        }
        Box::pin(std::future::ready(vetted))
    }
}

impl Delegated {
    async fn perform(&self, call: Call) -> Result<Answer> {
        let attachment = Attachment::of(&call.balancer).ok_or("the balancer's mode is not known")?;
        let grant = || call.grant().ok_or("the listener is no longer known");
        match &call.op {
            Op::CreateListener(key) if is_lost(grant()?) => {
                let answer = accept(grant()?)?;
                self.await_repair(&attachment, key, grant()?).await.map(|()| answer)
            }
            Op::CreateListener(key) if grant()?.awaited => {
                let answer = accept(grant()?)?;
                self.await_arrival(&attachment, key, grant()?).await.map(|()| answer)
            }
            Op::CreateListener(_) => Ok(Answer { is_delegated: true, ..accept(grant()?)? }),
            Op::UpdateListener(_) => accept(grant()?),
            Op::DeleteListener(key) => self.await_removal(&attachment, key, grant()?).await.map(|()| Answer::default()),
            Op::TakeInventory => {
                let listing = self.cloud.execute(call).await?.inventory;
                Ok(Answer { inventory: Some(self.with_grants(&attachment, listing)), ..Answer::default() })
            }
            _ => self.cloud.execute(call).await,
        }
    }

    /// What the instance holds, in whatever state it is. `None` if the driver has no cloud to list.
    async fn list(&self, attachment: &Attachment) -> Result<Option<Inventory>> {
        let call = Call { op: Op::TakeInventory, balancer: attachment.balancer.clone(), attempt: 1 };
        match self.cloud.execute(call).await {
            Err(Error::OutOfService { inventory, .. }) => Ok(Some(Arc::unwrap_or_clone(inventory))),
            answer => Ok(answer?.inventory),
        }
    }

    /// The Service that asks the cloud's controller for a grant's listener now, if its own does.
    fn carrier(&self, attachment: &Attachment, key: &ListenerKey, grant: &Grant) -> Option<Arc<Object<Service>>> {
        let claim = &grant.owner.claim;
        let target = grant.owner.target.as_ref();
        let cluster = self.context.objects();
        let found = attachment.carrier(claim, target.unwrap_or(claim), |name| cluster.services.get(name).cloned())?;
        (!found.meta.terminating && attachment.is_carried_by(&found, key)).then_some(found)
    }

    /// Whatever is on a granted port is the grant's, and one that the controller still has time to make is not lost.
    fn with_grants(&self, attachment: &Attachment, listing: Option<Inventory>) -> Inventory {
        let balancer = &attachment.balancer;
        let lost = listing.as_ref().map(|listing| self.lost_grants(attachment, listing)).unwrap_or_default();
        let mut inventory = listing.unwrap_or_default();
        inventory.listeners.retain(|listed, _| balancer.listeners.keys().all(|key| key.socket() != listed.socket()));
        let ours = Listed { backends: Some(Default::default()), ..Listed::default() };
        let present = balancer.listeners.iter().filter(|(_, held)| !lost.contains(&held.grant.id));
        inventory.listeners.extend(present.map(|(key, _)| (key.clone(), ours.clone())));
        inventory
    }

    /// The ids of the confirmed grants whose listeners count as lost.
    fn lost_grants(&self, attachment: &Attachment, listing: &Inventory) -> HashSet<String> {
        let balancer = &attachment.balancer;
        let confirmed = balancer.listeners.iter().filter(|(_, held)| held.is_live() && held.grant.handle.is_some());
        let expected = confirmed.filter_map(|(key, held)| {
            let carrier = self.carrier(attachment, key, &held.grant)?;
            Some((held.grant.id.as_str(), has_listener_for(listing, key, &carrier.meta.object)))
        });
        self.checks.find_lost(&balancer.name, expected.collect())
    }

    /// Ends once the cloud lists a new listener. That is a failure only when the controller has had its time.
    async fn await_arrival(&self, attachment: &Attachment, key: &ListenerKey, grant: &Grant) -> Result<()> {
        let arrivals = &self.checks.arrivals;
        let balancer = &attachment.balancer.name;
        let Some(carrier) = self.carrier(attachment, key, grant) else {
            arrivals.end(balancer, &grant.id);
            return Err(Error::Running("no Service asks the cloud's controller for it yet".into()));
        };
        let service = &carrier.meta.object;
        let asked = arrivals.begin(balancer, &grant.id);
        let listing = arrivals.listing(balancer, asked, self.list(attachment)).await?;
        if listing.is_none_or(|listing| has_listener_for(&listing, key, service)) {
            arrivals.end(balancer, &grant.id);
            return Ok(());
        }
        if asked.elapsed() < self.checks.grace {
            return Err(Error::Running("the cloud's controller has yet to make it".into()));
        }
        Err(self.ask_again(attachment, grant, service))
    }

    /// Fails until the controller has been asked for a lost listener again, and has made it.
    async fn await_repair(&self, attachment: &Attachment, key: &ListenerKey, grant: &Grant) -> Result<()> {
        let Some(carrier) = self.carrier(attachment, key, grant) else { return Ok(()) };
        let service = &carrier.meta.object;
        if repair_requested_ago(&carrier.meta, grant).is_some()
            && self.list(attachment).await?.is_none_or(|listing| has_listener_for(&listing, key, service))
        {
            return Ok(());
        }
        Err(self.ask_again(attachment, grant, service))
    }

    /// Has the controller asked for a missing listener, and says what is wrong meanwhile.
    fn ask_again(&self, attachment: &Attachment, grant: &Grant, service: &ObjectRef) -> Error {
        self.context.ask_for_repair(&grant.owner.claim);
        let id = attachment.id();
        format!(
            "{id} has no listener for {service}; that Service's Events may show why the cloud's controller makes none"
        )
        .into()
    }

    async fn await_removal(&self, attachment: &Attachment, key: &ListenerKey, grant: &Grant) -> Result<()> {
        self.checks.arrivals.end(&attachment.balancer.name, &grant.id);
        let waited = grant.released.and_then(|released| u64::try_from(now() - released).ok()).unwrap_or(0);
        let is_overdue = Duration::from_millis(waited) > self.checks.patience();
        let waiting = |cause: String, remedy: String| {
            if is_overdue { Error::Failed(format!("{cause}; {remedy}")) } else { Error::Running(cause) }
        };
        let carrier = {
            let cluster = self.context.objects();
            let carrier = cluster.services.iter().find(|service| attachment.is_carried_by(service, key));
            carrier.map(|service| service.meta.object.clone())
        };
        if let Some(service) = carrier {
            return Err(waiting(format!("{service} still has the port"), "look at its Events and finalizers".into()));
        }
        let is_listed = match self.list(attachment).await {
            Err(Error::NoInstance { .. }) => false,
            listing => listing?.is_some_and(|listing| listing.listeners.keys().any(|it| it.socket() == key.socket())),
        };
        if !is_listed {
            return Ok(());
        }
        if !attachment.controller.cleans_up {
            let op = Op::DeleteListener(key.clone());
            let balancer = attachment.balancer.clone();
            self.cloud.execute(Call { op, balancer, attempt: 1 }).await?;
        }
        let remedy = format!("remove it and its backend group from {} by hand", attachment.id());
        Err(waiting("the cloud's controller has yet to remove the listener".into(), remedy))
    }
}

/// The grant is in the `Balancer` object by now, so its Service may be written.
fn accept(grant: &Grant) -> Result<Answer> {
    let settings = &grant.desired.settings;
    if ![SERVICES.id, PORT_CLAIMS.id].contains(&grant.owner.claim.kind()) {
        return Err(format!("{} needs a pool with mode Direct", grant.owner.claim).into());
    }
    let is_idle = |name: &str| name == Settings::SOURCE_RANGES && settings.source_ranges.admit_everyone();
    let unenforced = settings.to_attributes().into_keys().filter(|name| !is_idle(name));
    Ok(Answer { unenforced: unenforced.collect(), ..Answer::default() })
}

/// Whether the port has a listener that is not marked as another Service's.
fn has_listener_for(listing: &Inventory, key: &ListenerKey, service: &ObjectRef) -> bool {
    let mut on_port = listing.listeners.iter().filter(|(listed, _)| listed.socket() == key.socket());
    on_port.any(|(_, listed)| listed.id.as_deref().and_then(ObjectRef::parse).is_none_or(|owner| owner == *service))
}

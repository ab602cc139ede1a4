//! A cloud's driver, for a pool whose listeners it does not make.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Inventory, Listed, Op, Outcome, Spec};
use berth_actors::model::{Balancer, ListenerKey};
use berth_actors::{Call, Driver, Pacing};
use futures::future::BoxFuture;

use super::{Attachment, PINNED_TARGET};
use crate::cluster::{PORT_CLAIMS, SERVICES};
use crate::drivers::cloud_common::{Error, Instances, error};
use crate::reconcile::sources::Shared;

const SOURCE_RANGES: &str = "sourceRanges";

#[derive(Clone)]
pub struct Delegating {
    pub cloud: Arc<dyn Instances>,
    pub shared: Arc<Shared>,
}

impl Driver for Delegating {
    fn pacing(&self, spec: &Spec) -> Pacing {
        // Most calls reach no cloud, and the rest are paced by its driver.
        Pacing { concurrency: 64, max_delay: Pacing::default().max_delay, ..self.cloud.pacing(spec) }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let this = self.clone();
        Box::pin(async move {
            match call.op.clone() {
                Op::CreateListener(_) | Op::UpdateListener(_) => accept(&call),
                Op::DeleteListener(key) => this.await_removal(call, &key).await,
                Op::Survey => match this.cloud.execute(call.clone()).await {
                    Outcome::Done(answer) => {
                        let inventory = with_grants(answer.inventory.unwrap_or_default(), &call.balancer);
                        Outcome::Done(Answer { inventory: Some(inventory), ..Answer::default() })
                    }
                    unfinished => unfinished,
                },
                _ => this.cloud.execute(call).await,
            }
        })
    }
}

impl Delegating {
    async fn await_removal(&self, call: Call, key: &ListenerKey) -> Outcome {
        let running = |message| Outcome::Running { message, retry_after: None };
        if let Some(service) = Attachment::of(&call.balancer).and_then(|attachment| {
            let cache = self.shared.cache.read();
            let carrier = cache.cluster.services.iter().find(|service| attachment.is_carried_by(service, key));
            carrier.map(|service| service.meta.object.clone())
        }) {
            return running(format!("{service} still has the port"));
        }
        let lists_it = |found: &Inventory| found.listeners.keys().any(|listed| listed.socket() == key.socket());
        match self.cloud.attempt(Call { op: Op::Survey, ..call }).await {
            Ok(answer) if answer.inventory.as_ref().is_some_and(lists_it) => {
                running("the cloud's controller has yet to remove the listener".into())
            }
            Ok(_) | Err(Error::NoInstance { .. }) => Outcome::Done(Answer::default()),
            unfinished => error::outcome(unfinished),
        }
    }
}

/// The grant is in the `Balancer` object by now, so its Service may be written.
fn accept(call: &Call) -> Outcome {
    let Some(grant) = call.grant() else { return Outcome::failed("the listener is no longer known") };
    let settings = grant.ask.listener_settings();
    if ![SERVICES.id, PORT_CLAIMS.id].contains(&grant.owner.claim.kind()) {
        return Outcome::failed(format!("{} needs a pool with mode Direct", grant.owner.claim));
    } else if settings.get(SOURCE_RANGES).is_some_and(|ranges| !crate::api::admits_everyone(ranges)) {
        return Outcome::failed("only mode Direct can enforce sourceRanges; use the cloud's own access control");
    }
    let unenforced = settings.keys().filter(|name| ![PINNED_TARGET, SOURCE_RANGES].contains(&name.as_str()));
    Outcome::Done(Answer { unenforced: unenforced.cloned().collect(), ..Answer::default() })
}

/// Whatever is on a granted port is the grant's, and one that the cloud's controller has yet to make is not lost.
fn with_grants(mut inventory: Inventory, balancer: &Balancer) -> Inventory {
    inventory.listeners.retain(|listed, _| balancer.listeners.keys().all(|key| key.socket() != listed.socket()));
    let ours = Listed { backends: Some(Default::default()), ..Listed::default() };
    inventory.listeners.extend(balancer.listeners.keys().map(|key| (key.clone(), ours.clone())));
    inventory
}

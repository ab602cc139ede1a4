//! Waiting for a cloud to show new listeners. Nothing here survives a restart, after which each wait starts again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::Name;
use berth_actors::model::balancer::Inventory;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::drivers::cloud_common::Result;

/// The calls for all of a balancer's new listeners share a listing for this long.
const LISTING_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Arrivals(Mutex<HashMap<Name, Waits>>);

#[derive(Default)]
struct Waits {
    /// By the id of a grant, when a Service was first seen to ask for its listener.
    asked: HashMap<String, Instant>,
    listing: Arc<tokio::sync::Mutex<Option<Listing>>>,
}

struct Listing {
    began: Instant,
    ended: Instant,
    found: Result<Option<Arc<Inventory>>>,
}

impl Arrivals {
    /// Begins the wait for a grant's listener, unless it is under way. Returns when it began.
    pub(super) fn begin(&self, balancer: &Name, grant: &str) -> Instant {
        let mut all = self.0.lock();
        *all.entry(balancer.clone()).or_default().asked.entry(grant.to_owned()).or_insert_with(Instant::now)
    }

    pub(super) fn end(&self, balancer: &Name, grant: &str) {
        let mut all = self.0.lock();
        let Some(waits) = all.get_mut(balancer) else { return };
        waits.asked.remove(grant);
        if waits.asked.is_empty() {
            all.remove(balancer);
        }
    }

    /// A fresh listing. One from before `asked` could show the listener of the port's last owner.
    pub(super) async fn listing(
        &self,
        balancer: &Name,
        asked: Instant,
        list: impl Future<Output = Result<Option<Inventory>>>,
    ) -> Result<Option<Arc<Inventory>>> {
        let shared = self.0.lock().get(balancer).map(|waits| waits.listing.clone()).unwrap_or_default();
        let mut last = shared.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.began >= asked && last.ended.elapsed() < LISTING_LIFETIME)
        {
            return last.found.clone();
        }
        let began = Instant::now();
        let found = list.await.map(|inventory| inventory.map(Arc::new));
        *last = Some(Listing { began, ended: Instant::now(), found: found.clone() });
        found
    }
}

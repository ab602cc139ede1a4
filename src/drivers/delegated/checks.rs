//! Noticing that a cloud's controller has not made a listener, has lost it, or has given it to another Service.
//!
//! Nothing here survives a restart. The next regular listing then starts the count again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::arrivals::Arrivals;
use crate::capabilities::delegated::{ServiceWrite, patience};
use crate::drivers::DriverContext;

/// The first listing after a write comes after this part of the grace.
const FIRST_LOOK_DIVISOR: u32 = 6;

pub struct ListenerChecks {
    context: Arc<dyn DriverContext>,
    pub(super) grace: Duration,
    pub(super) arrivals: Arrivals,
    /// By balancer.
    anomalies: Mutex<HashMap<Name, Anomalies>>,
    /// The balancers that are about to be listed.
    awaited: Mutex<HashSet<Name>>,
}

/// By the id of a grant.
type Anomalies = HashMap<String, Anomaly>;

/// Why a grant's listener may have to be made again.
#[derive(Clone, Copy)]
enum Anomaly {
    MissingSince(Instant),
    /// Another Service had its port for a while. Not every cloud's listing shows where it leads now.
    Disturbed,
}

impl ListenerChecks {
    pub fn new(context: Arc<dyn DriverContext>, grace: Duration) -> Self {
        Self { context, grace, arrivals: Arrivals::default(), anomalies: Mutex::default(), awaited: Mutex::default() }
    }

    pub(super) fn patience(&self) -> Duration {
        patience(self.grace)
    }

    /// Has the balancers that the write concerns listed soon.
    pub fn note_write(self: &Arc<Self>, write: &ServiceWrite) {
        let wait = self.grace / FIRST_LOOK_DIVISOR;
        for (balancer, grant) in &write.trespassed {
            self.anomalies.lock().entry(balancer.clone()).or_default().insert(grant.clone(), Anomaly::Disturbed);
            self.list_after(balancer, wait);
        }
        for balancer in &write.balancers {
            self.list_after(balancer, wait);
        }
    }

    /// Takes each grant that should have a listener, with whether a listing shows it. Returns those that count as lost.
    pub(super) fn find_lost(self: &Arc<Self>, balancer: &Name, listed: Vec<(&str, bool)>) -> HashSet<String> {
        let mut all = self.anomalies.lock();
        let known = all.remove(balancer).unwrap_or_default();
        let mut anomalies = Anomalies::new();
        let mut lost = HashSet::new();
        for (grant, is_listed) in listed {
            let anomaly = match known.get(grant) {
                Some(Anomaly::Disturbed) => Anomaly::Disturbed,
                _ if is_listed => continue,
                known => known.copied().unwrap_or(Anomaly::MissingSince(Instant::now())),
            };
            anomalies.insert(grant.into(), anomaly);
            match anomaly {
                Anomaly::MissingSince(since) if since.elapsed() < self.grace => {
                    self.list_after(balancer, self.grace.saturating_sub(since.elapsed()));
                }
                _ => {
                    lost.insert(grant.into());
                }
            }
        }
        if !anomalies.is_empty() {
            all.insert(balancer.clone(), anomalies);
        }
        lost
    }

    fn list_after(self: &Arc<Self>, balancer: &Name, wait: Duration) {
        if !self.awaited.lock().insert(balancer.clone()) {
            return;
        }
        let checks = self.clone();
        let balancer = balancer.clone();
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            checks.awaited.lock().remove(&balancer);
            checks.context.list_again(&balancer);
        });
    }
}

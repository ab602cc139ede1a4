//! Noticing that a cloud's controller has not made a listener, has lost it, or has given it to another Service.
//!
//! Nothing here survives a restart. The next regular listing then starts the count again.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::model::Name;
use parking_lot::Mutex;

use crate::cluster::SERVICES;
use crate::doors::berth::Pools;
use crate::reconcile::sources::Settings;
use crate::reconcile::status::Env;
use crate::support::duration;

/// The first listing after a write comes after this part of the grace.
const FIRST_LOOK_DIVISOR: u32 = 6;
const PATIENCE_FACTOR: u32 = 5;
/// Without a least wait, a grace of 0 would have Berth ask for a repair without a pause.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "delegated")]
pub struct Args {
    /// How long a cloud's own controller may take to make a listener, in the modes Delegate and InPlace
    #[arg(long, env = "BERTH_LISTENER_GRACE", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub listener_grace: Duration,
}

#[derive(Default)]
pub struct Lookout {
    grace: Duration,
    /// By balancer.
    doubts: Mutex<HashMap<Name, Doubts>>,
    /// The balancers that are about to be listed.
    awaited: Mutex<HashSet<Name>>,
}

/// By the id of a grant.
type Doubts = HashMap<String, Doubt>;

#[derive(Clone, Copy)]
enum Doubt {
    MissingSince(Instant),
    /// Another Service had its port for a while. Not every cloud's listing shows where it leads now.
    Disturbed,
}

impl Lookout {
    pub fn new(args: &Args) -> Self {
        Self { grace: args.listener_grace, ..Self::default() }
    }

    pub(super) fn of(settings: &Settings) -> Option<&Arc<Self>> {
        let door = settings.door_of(SERVICES.id)?;
        (&**door as &dyn Any).downcast_ref::<Pools>().map(|pools| &pools.lookout)
    }

    /// How long a controller has before a person is asked to clean up, or it is asked for a repair again.
    pub(super) fn patience(&self) -> Duration {
        self.grace.saturating_mul(PATIENCE_FACTOR).max(MIN_PATIENCE)
    }

    /// Has the balancer listed soon, since one of its Services was written.
    pub(super) fn expect_change(self: &Arc<Self>, env: &Arc<Env>, balancer: &Name) {
        self.list_after(env, balancer, self.grace / FIRST_LOOK_DIVISOR);
    }

    pub(super) fn note_disturbed(&self, balancer: &Name, grant: &str) {
        self.doubts.lock().entry(balancer.clone()).or_default().insert(grant.into(), Doubt::Disturbed);
    }

    /// Takes each grant that should have a listener, with whether a listing shows it. Returns those that count as lost.
    pub(super) fn judge(
        self: &Arc<Self>,
        env: &Arc<Env>,
        balancer: &Name,
        listed: Vec<(&str, bool)>,
    ) -> HashSet<String> {
        let mut all = self.doubts.lock();
        let known = all.remove(balancer).unwrap_or_default();
        let (mut doubts, mut lost) = (Doubts::new(), HashSet::new());
        for (grant, is_listed) in listed {
            let doubt = match known.get(grant) {
                Some(Doubt::Disturbed) => Doubt::Disturbed,
                _ if is_listed => continue,
                known => known.copied().unwrap_or(Doubt::MissingSince(Instant::now())),
            };
            doubts.insert(grant.into(), doubt);
            match doubt {
                Doubt::MissingSince(since) if since.elapsed() < self.grace => {
                    self.list_after(env, balancer, self.grace.saturating_sub(since.elapsed()));
                }
                _ => drop(lost.insert(grant.into())),
            }
        }
        if !doubts.is_empty() {
            all.insert(balancer.clone(), doubts);
        }
        lost
    }

    fn list_after(self: &Arc<Self>, env: &Arc<Env>, balancer: &Name, wait: Duration) {
        if !self.awaited.lock().insert(balancer.clone()) {
            return;
        }
        let (lookout, env, balancer) = (self.clone(), env.clone(), balancer.clone());
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            lookout.awaited.lock().remove(&balancer);
            env.engine.survey_now(balancer);
        });
    }
}

//! Notices a driver that has stopped answering, or has lost its listeners, while nothing changes.
//!
//! A poll records nothing. It only has the actors list their balancers, and that listing records the
//! failure, retries it, and restores what is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{Inventory, Outcome};
use berth_actors::model::{Balancer, ListenerKey};
use berth_actors::{Driver, Mail};
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at};
use tokio_util::task::AbortOnDropHandle;

use crate::reconcile::status::Env;
use crate::support::{Backoff, spawn_vital};

const INTERVAL: Duration = Duration::from_secs(5);
/// A driver that restarts within this is not reported, which would take a write for each of its claims.
const TOLERATED_SILENCE: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const NEW_DRIVER_CHECK: Duration = Duration::from_secs(2);

/// Each driver has a task of its own, so that one that hangs delays no other.
pub async fn run(env: Arc<Env>, driver: Arc<dyn Driver>) {
    let mut pollers = BTreeMap::new();
    let mut ticks = interval(NEW_DRIVER_CHECK);
    loop {
        ticks.tick().await;
        let balancers = in_use(&env);
        let references: BTreeSet<_> = balancers.iter().map(|balancer| &balancer.spec.driver).collect();
        pollers.retain(|reference, _| references.contains(reference));
        for reference in references {
            pollers
                .entry(reference.clone())
                .or_insert_with(|| AbortOnDropHandle::new(spawn_vital(Poller::new(&env, &driver, reference).run())));
        }
    }
}

fn in_use(env: &Env) -> Vec<Arc<Balancer>> {
    let mut balancers = env.shared.view.balancers();
    balancers.retain(|it| it.spec.is_pooled() && it.handle.is_some() && it.spec.retire.is_none() && !it.gone);
    balancers
}

struct Poller {
    env: Arc<Env>,
    driver: Arc<dyn Driver>,
    reference: String,
    /// Counts answers, so that each poll asks about another balancer.
    turn: usize,
    silent_since: Option<Instant>,
    /// Spaces out the inventories for a driver whose polls always look wrong.
    pauses: Backoff,
    next_inventory: Instant,
}

impl Poller {
    fn new(env: &Arc<Env>, driver: &Arc<dyn Driver>, reference: &str) -> Self {
        Self {
            env: env.clone(),
            driver: driver.clone(),
            reference: reference.to_owned(),
            turn: 0,
            silent_since: None,
            pauses: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            next_inventory: Instant::now(),
        }
    }

    async fn run(mut self) {
        let mut ticks = interval_at(Instant::now() + INTERVAL, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.poll().await;
        }
    }

    async fn poll(&mut self) {
        let Some(balancer) = self.next_balancer() else { return };
        let Some(poll) = self.driver.poll(balancer.clone()) else { return };
        let started = Instant::now();
        match poll.await {
            Outcome::Done(answer) => self.on_answer(&balancer, answer.inventory.as_ref()),
            Outcome::Running { .. } | Outcome::Refused(_) => {}
            Outcome::Failed { .. } => {
                let silence = self.silent_since.get_or_insert(started).elapsed();
                if silence > TOLERATED_SILENCE && balancer.failure.is_none() {
                    self.take_inventories_of_sound_ones();
                }
            }
        }
    }

    fn on_answer(&mut self, polled: &Balancer, inventory: Option<&Inventory>) {
        // A failure from before Berth's own start has no retry that would clear it.
        let may_be_back = self.silent_since.take().is_some() || self.turn == 0;
        self.turn += 1;
        if may_be_back {
            self.take_inventories(|balancer| balancer.failure.is_some());
        }
        if inventory.is_some_and(|inventory| self.has_lost_listeners(polled, inventory)) {
            self.take_inventories_of_sound_ones();
        } else {
            self.pauses.reset();
            self.next_inventory = Instant::now();
        }
    }

    fn balancers(&self) -> Vec<Arc<Balancer>> {
        let mut balancers = in_use(&self.env);
        balancers.retain(|balancer| balancer.spec.driver == self.reference);
        balancers
    }

    /// One that is known to fail tells nothing new, and an empty one has nothing to lose.
    fn next_balancer(&self) -> Option<Arc<Balancer>> {
        let rank = |balancer: &Arc<Balancer>| (balancer.failure.is_some(), confirmed(balancer).next().is_none());
        let mut balancers = self.balancers();
        let best = balancers.iter().map(rank).min()?;
        balancers.retain(|balancer| rank(balancer) == best);
        Some(balancers.swap_remove(self.turn % balancers.len()))
    }

    /// A listener counts only if it was confirmed both before and after the listing.
    fn has_lost_listeners(&self, before: &Balancer, inventory: &Inventory) -> bool {
        let Some(after) = self.env.shared.view.balancer(&before.name) else { return false };
        let mut missing = confirmed(before).filter(|(key, _)| !inventory.listeners.contains_key(key));
        missing.any(|listener| confirmed(&after).any(|still| still == listener))
    }

    fn take_inventories_of_sound_ones(&mut self) {
        if self.next_inventory <= Instant::now() {
            self.next_inventory = Instant::now() + self.pauses.next_pause();
            self.take_inventories(|balancer| balancer.failure.is_none());
        }
    }

    fn take_inventories(&self, is_chosen: impl Fn(&Balancer) -> bool) {
        for balancer in self.balancers().iter().filter(|balancer| is_chosen(balancer)) {
            self.env.engine.tell(balancer.name.clone(), Mail::TakeInventory);
        }
    }
}

/// The listeners that the driver should have, each with the id of its creation.
fn confirmed(balancer: &Balancer) -> impl Iterator<Item = (&ListenerKey, &str)> {
    let listeners =
        balancer.listeners.iter().filter(|(_, listener)| listener.is_live() && listener.grant.handle.is_some());
    listeners.map(|(key, listener)| (key, listener.grant.id.as_str()))
}

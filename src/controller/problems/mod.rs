//! Records the problems that conditions tell of, so that the past and a backup have them too.

mod damper;

use std::sync::Arc;
use std::time::Duration;

use berth_actors::runtime::now;
use damper::{Damper, Time};
use tokio::time::{Instant, sleep};

use super::health::Health;
use crate::reconcile::status::Env;

const INTERVAL: Duration = Duration::from_secs(1);
/// In a large cluster it rests this many times as long as a look took.
const REST_FACTOR: u32 = 50;

pub async fn record(env: Arc<Env>, health: Arc<Health>) {
    let mut damper =
        Damper::new(env.engine.world().problems.values().cloned(), Time { steady: Instant::now(), wall: now() });
    let mut versions = env.shared.versions.subscribe();
    versions.mark_changed();
    let mut of_objects = Vec::new();
    let mut last_refused = Vec::new();
    let mut unwritten = Vec::new();
    loop {
        let started = Instant::now();
        let refused = env.shared.refusals.problems();
        if versions.borrow_and_update().has_changed() || refused != last_refused {
            of_objects = env.shared.live_problems();
            last_refused = refused;
        }
        let own = health.known_problem();
        unwritten.extend(damper.follow(own.iter().chain(&of_objects), Time { steady: started, wall: now() }));
        // Another Berth may lead by now, and would have to set these records aside.
        if env.fence.is_open() && !unwritten.is_empty() {
            env.engine.note(unwritten.drain(..));
        }
        sleep(INTERVAL.max(started.elapsed() * REST_FACTOR)).await;
    }
}

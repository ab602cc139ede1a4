//! Running status jobs, and queueing them for what the log records.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use berth_actors::model::{Event, ObjectRef};
use berth_actors::{Commit, State};
use futures::FutureExt;
use tokio::time::Instant;

use super::env::Env;
use super::gate;
use super::writer::Writer;
use crate::cluster::{ApiError, BALANCERS, POOLS};
use crate::reconcile::objects::Settings;
use crate::reconcile::queue::{Job, Queue, Task};
use crate::reconcile::refusals::Failure;
use crate::reconcile::slots::Rank;

pub async fn run(env: Arc<Env>) {
    loop {
        let job = env.queue.next().await;
        let env = env.clone();
        tokio::spawn(async move {
            let began = Instant::now();
            let mut writer = Writer::new(&env, job.clone());
            let outcome = unless_it_panics(perform(&mut writer, &job)).await;
            let failure = outcome.as_ref().err().map(|error| Failure { error, write: writer.failed_write(), began });
            if env.shared.refusals.follow(&job, failure) {
                tell_those_who_wait(&env, &job);
            }
            if let Some(silence) = outcome.as_ref().err().filter(|error| error.is_silence()) {
                let stuck = env.queue.stuck_behind(&job).into_iter().filter(|(task, _)| *task != Task::Record);
                for job in stuck.filter(|job| env.shared.refusals.note_stuck(job, silence)) {
                    tell_those_who_wait(&env, &job);
                }
            }
            // Waiting for the cache needs no slot, but it slows down the jobs that nothing waits for.
            if !job.0.is_behind() {
                env.queue.release_slot(&job);
            }
            let again = writer.settle().await;
            let retry = env.memory.retry_after(&job, outcome);
            env.queue.finish(job, retry.into_iter().chain(again).min());
        });
    }
}

/// Queues the jobs whose conditions say whether this job's writes are refused.
fn tell_those_who_wait(env: &Env, (task, object): &Job) {
    if object.kind() != BALANCERS.id {
        if *task != Task::Claim {
            env.queue.add(Task::Claim, object);
        }
        return;
    }
    let Some(balancer) = env.shared.view.balancer(object.name()) else { return };
    env.queue.add(Task::Pool, &POOLS.object("", balancer.spec.pool_name()));
    for claim in balancer.reservations.keys() {
        env.shared.settings.door_of(claim.kind()).iter().for_each(|door| door.on_desired(&env.queue, claim));
    }
}

/// A job that never finished would never run again, and would keep its place from others.
async fn unless_it_panics(job: impl Future<Output = Result<(), ApiError>>) -> Result<(), ApiError> {
    AssertUnwindSafe(job).catch_unwind().await.unwrap_or_else(|_| Err(ApiError::other("the job panicked")))
}

async fn perform(writer: &mut Writer<'_>, (task, object): &Job) -> Result<(), ApiError> {
    if *task == Task::Gate {
        return gate::write(writer, object).await;
    }
    let Some(door) = writer.env.shared.settings.door_of(object.kind()) else { return Ok(()) };
    let written = door.clone().write(writer, *task, object).await;
    writer.write_warnings().await;
    written
}

/// Queues the jobs for newly recorded state.
pub fn on_commit(settings: &Settings, queue: &Queue, commit: &Commit) {
    let tell_door = |claim: &ObjectRef| match (settings.door_of(claim.kind()), &commit.state) {
        (Some(door), State::Pool(_)) => door.on_desired(queue, claim),
        (Some(door), State::Balancer(_)) => door.on_claim(queue, claim),
        (None, _) => {}
    };
    // A commit without entries follows a rebuild, and anything may have been missed.
    let mut concerns_all = commit.entries.is_empty();
    for entry in &commit.entries {
        let (claim, is_about_backends) = match &entry.event {
            Event::Pool(_, event) => (event.claim(), false),
            Event::Balancer(_, event) => {
                concerns_all |= event.claim().is_none() && !event.is_about_backends();
                (event.claim(), event.is_about_backends())
            }
            Event::Alike(_, alike) => (alike.first().claim(), true),
            Event::System(_) => continue,
        };
        let Some(claim) = claim else { continue };
        if is_about_backends {
            queue.add(Task::Claim, claim);
        } else {
            tell_door(claim);
        }
        queue.wake(claim);
    }
    match &commit.state {
        State::Pool(pool) if concerns_all => pool.claims.keys().for_each(tell_door),
        State::Balancer(balancer) if concerns_all => balancer.reservations.keys().for_each(tell_door),
        _ => {}
    }
    for door in settings.doors() {
        door.on_commit(queue, commit);
    }
}

#[cfg(test)]
mod tests {
    use super::super::env::{FIRST_RETRY, Memory};
    use super::*;
    use crate::cluster::SERVICES;

    #[tokio::test]
    async fn a_job_that_panics_is_tried_again() {
        let outcome = unless_it_panics(async { panic!("a bug in a job") }).await;
        let job = (Task::Claim, SERVICES.object("shop", "web"));
        assert_eq!(Memory::default().retry_after(&job, outcome), Some(FIRST_RETRY));
    }
}

//! Writes that the API server keeps refusing. Each is a problem of its object, and of whatever waits for it.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_actors::model::{KnownProblem, Millis, ObjectRef};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::{Job, Task};
use crate::api::Problem;
use crate::cluster::{ApiError, BALANCERS, POOLS, Write};
use crate::support::now;

pub const WRITE_REFUSED: &str = "WriteRefused";
/// The condition that is False while a write to a claim's Service or Pod is refused.
pub const WRITTEN: &str = "Written";
/// A refusal that ends sooner is only logged.
const PATIENCE: Duration = Duration::from_secs(1);

/// How a job's run has failed.
pub(super) struct Failure<'a> {
    pub error: &'a ApiError,
    /// What it tried to write, in words.
    pub write: Option<&'a str>,
    pub began: Instant,
}

#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<Job, Refusal>>);

struct Refusal {
    first_try: Instant,
    /// With its time, once it has lasted.
    problem: Option<(Problem, Millis)>,
}

/// Such as "the status of PortClaim shop/web".
pub(super) fn describe(Write { resource, object, is_status, .. }: &Write) -> String {
    let part = if *is_status { "the status of " } else { "" };
    let separator = if object.namespace().is_empty() { "" } else { "/" };
    format!("{part}{} {}{separator}{}", resource.kind, object.namespace(), object.name())
}

impl Refusals {
    /// Takes in how a job has ended. Returns whether its problem has begun or ended.
    pub(super) fn follow(&self, job: &Job, failure: Option<Failure>) -> bool {
        let mut all = self.0.lock();
        let Some(Failure { error, write, began }) = failure else {
            return all.remove(job).is_some_and(|refusal| refusal.problem.is_some());
        };
        let Some(write) = write.filter(|_| error.is_refusal()) else { return false };
        let refusal = all.entry(job.clone()).or_insert(Refusal { first_try: began, problem: None });
        if refusal.first_try.elapsed() < PATIENCE {
            return false;
        }
        let problem = Problem::new(WRITE_REFUSED, format!("Berth cannot write {write}: {error}"));
        let since = refusal.problem.as_ref().map_or_else(now, |(_, since)| *since);
        refusal.problem.replace((problem, since)).is_none()
    }

    /// Takes in that a job cannot begin, since those before it end with `error`. Returns whether that is news.
    pub(super) fn note_stuck(&self, job: &Job, error: &ApiError) -> bool {
        let mut all = self.0.lock();
        let refusal = all.entry(job.clone()).or_insert(Refusal { first_try: Instant::now(), problem: None });
        let is_news = refusal.problem.is_none();
        let message = format!("Berth's writes for it wait behind others of its namespace: {error}");
        refusal.problem.get_or_insert((Problem::new(WRITE_REFUSED, message), now()));
        is_news
    }

    pub fn of(&self, task: Task, object: &ObjectRef) -> Option<Problem> {
        self.0.lock().get(&(task, object.clone()))?.problem.as_ref().map(|(problem, _)| problem.clone())
    }

    /// No driver hears of a balancer's changes meanwhile.
    pub fn of_balancer(&self, name: &str) -> Option<Problem> {
        self.of(Task::Balancer, &BALANCERS.object("", name))
    }

    /// One for each object. They do not rest on conditions, since those may be what is refused.
    pub fn problems(&self) -> Vec<KnownProblem> {
        let mut by_object = BTreeMap::new();
        for ((_, object), refusal) in self.0.lock().iter() {
            let Some((problem, since)) = &refusal.problem else { continue };
            let named = |kind| (object.kind() == kind).then(|| object.name().into());
            let (balancer, pool) = (named(BALANCERS.id), named(POOLS.id));
            by_object.entry(object.clone()).or_insert_with(|| KnownProblem {
                object: (balancer.is_none() && pool.is_none()).then(|| object.clone()),
                balancer,
                pool,
                aspect: WRITTEN.into(),
                reason: problem.reason.into(),
                message: problem.message.clone(),
                since: Some(*since),
                ..KnownProblem::default()
            });
        }
        by_object.into_values().collect()
    }
}

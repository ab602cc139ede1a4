//! The course of every batch: list, write what is missing, and list again for the verdict.

use std::collections::HashMap;

use serde_json::Value;

use super::Clb;
use super::api::{LOCKED, TASK_FAILED, Task};
use super::job::{Applied, Job};
use super::listing::Listener;
use crate::drivers::cloud_common::{Error, Result};

/// Enough to find a bad item among 500 twice over, without letting a wholly bad batch flood the API.
const MAX_SPLITS: usize = 18;

/// By a job's position.
pub type Failures = HashMap<usize, Error>;

/// One kind of change that CLB takes many of in one write.
pub(super) trait Batched: Sized {
    const NEEDS_TARGETS: bool;

    /// The job's result, or `None` while the listing does not show it done.
    fn verdict(job: &Job<Self>, listeners: &[Listener]) -> Result<Option<Applied>>;

    async fn write(clb: &Clb, instance: &str, jobs: &[Job<Self>], listeners: &[Listener]) -> Failures;
}

impl Clb {
    pub(super) async fn run_batch<T: Batched>(&self, instance: &str, jobs: Vec<Job<T>>) {
        let (listeners, jobs) = self.settle(instance, jobs, |_| None).await;
        if jobs.is_empty() {
            return;
        }
        let failures = T::write(self, instance, &jobs, &listeners).await;
        let unlisted = || Error::Running("Tencent Cloud took the change, but does not list it yet".into());
        self.settle(instance, jobs, |index| Some(failures.get(&index).cloned().unwrap_or_else(unlisted))).await;
    }

    /// Finishes the jobs that a fresh listing decides or that have a `failure`, and returns the rest.
    async fn settle<T: Batched>(
        &self,
        instance: &str,
        jobs: Vec<Job<T>>,
        failure: impl Fn(usize) -> Option<Error>,
    ) -> (Vec<Listener>, Vec<Job<T>>) {
        if jobs.is_empty() {
            return (Vec::new(), jobs);
        }
        let listing =
            if T::NEEDS_TARGETS { self.listeners_with_targets(instance).await } else { self.listeners(instance).await };
        let mut open = Vec::new();
        for (index, job) in jobs.into_iter().enumerate() {
            let verdict = listing.as_ref().map_err(Error::clone).and_then(|listeners| T::verdict(&job, listeners));
            match verdict.transpose().or_else(|| failure(index).map(Err)) {
                Some(result) => job.finish(result),
                None => open.push(job),
            }
        }
        (listing.unwrap_or_default(), open)
    }

    /// Writes `items` in batches of `limit`, and returns those that failed. A batch that is refused
    /// for its content is halved, so that one bad item does not hold back the others.
    pub(super) async fn write_batches(
        &self,
        action: &'static str,
        limit: usize,
        mut items: Vec<Item>,
        body: impl Fn(&[Item]) -> Value,
    ) -> Failures {
        // Splits are limited, so no item may always share its batch with the same bad ones.
        fastrand::shuffle(&mut items);
        let mut batches: Vec<_> = items.chunks(limit).map(<[_]>::to_vec).collect();
        let mut failures = HashMap::new();
        let mut splits = 0;
        while let Some(mut batch) = batches.pop() {
            let error = match self.write(action, body(&batch)).await {
                Ok(Task { fail_listener_id_set: failed, .. }) => {
                    batch.retain(|item| failed.iter().any(|id| item.value["ListenerId"] == *id));
                    let message = "the listener did not accept the target".into();
                    Error::Refused { action, code: "FailListenerIdSet".into(), message }
                }
                Err(error) => error,
            };
            let content_codes = ["InvalidParameter", "LimitExceeded", "Fail", "Resource", TASK_FAILED];
            let blames_content = content_codes.iter().any(|code| error.is(code)) && !error.is(LOCKED);
            if batch.len() > 1 && blames_content && splits < MAX_SPLITS {
                splits += 1;
                batches.extend([batch.split_off(batch.len() / 2), batch]);
            } else {
                failures.extend(batch.iter().map(|item| (item.job, error.clone())));
            }
        }
        failures
    }
}

/// One job's part of a batched write.
#[derive(Clone)]
pub struct Item {
    pub job: usize,
    pub value: Value,
}

pub fn values(items: &[Item]) -> Value {
    items.iter().map(|item| item.value.clone()).collect()
}

//! Waiting for a condition instead of for a fixed time.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// Only a failure ever waits this long, so it can allow for a heavily loaded machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(180);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Polls `check` until it succeeds. After three minutes, or `BERTH_TEST_PATIENCE` seconds, fails
/// with the last error it gave.
pub async fn wait_for<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait_within(patience(), what, check).await
}

pub(crate) fn patience() -> Duration {
    let seconds = std::env::var("BERTH_TEST_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    seconds.map_or(DEADLINE, Duration::from_secs)
}

/// [`wait_for`] with another deadline.
pub async fn wait_within<T>(deadline: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut last_error = anyhow!("the check never finished");
    let poll = async {
        let mut pause = FIRST_PAUSE;
        loop {
            match check().await {
                Ok(value) => return value,
                Err(error) => last_error = error,
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let outcome = timeout(deadline, poll).await;
    outcome.map_err(|_| last_error.context(format!("waited {deadline:?} for {what}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn giving_up_reports_the_last_error() {
        let never = async || Err::<(), _>(anyhow!("still empty"));
        let error = wait_within(Duration::from_millis(50), "a pod", never).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 50ms for a pod: still empty");
    }
}

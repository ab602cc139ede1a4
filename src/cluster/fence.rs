//! Stops this process from acting without the Lease.

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::ApiError;

/// Lets driver calls and API writes through only while no other Berth can have the Lease.
#[derive(Clone)]
pub struct Fence(Option<Held>);

#[derive(Clone)]
struct Held {
    until: watch::Receiver<Instant>,
    notes: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Fence {
    /// It is open until the time in `until`. Whoever keeps the Lease answers each of `notes` once the head is noted.
    pub(super) fn new(until: watch::Receiver<Instant>, notes: mpsc::UnboundedSender<oneshot::Sender<()>>) -> Self {
        Self(Some(Held { until, notes }))
    }

    /// For a dry run, which changes nothing anyway.
    pub fn open() -> Self {
        Self(None)
    }

    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|held| *held.until.borrow() > Instant::now())
    }

    /// Waits while the Lease is in doubt, such as after the process was paused.
    pub async fn wait_until_open(&self) {
        let Some(held) = &self.0 else { return };
        if self.is_open() {
            return;
        }
        let mut until = held.until.clone();
        let is_lost = until.wait_for(|until| *until > Instant::now()).await.is_err();
        if is_lost {
            std::future::pending::<()>().await;
        }
    }

    /// Sends `write` once the fence is open, and gives it up if the fence closes first. A write that is stuck on its
    /// way could otherwise land after a takeover, when the next leader has already read the cluster.
    pub async fn guard<T>(&self, write: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        self.wait_until_open().await;
        tokio::select! {
            biased;
            () = self.wait_until_closed() => Err(ApiError::other("the Lease came into doubt before there was an answer")),
            reply = write => reply,
        }
    }

    async fn wait_until_closed(&self) {
        let Some(held) = &self.0 else { return std::future::pending().await };
        let mut until = held.until.clone();
        loop {
            let end = *until.borrow_and_update();
            let renewal = tokio::time::timeout_at(end, until.changed()).await;
            if !matches!(renewal, Ok(Ok(()))) || !self.is_open() {
                return;
            }
        }
    }

    /// Waits until the Lease names a head no older than the log's present one.
    pub async fn note_head(&self) {
        let Some(held) = &self.0 else { return };
        let (done, noted) = oneshot::channel();
        if held.notes.send(done).is_err() || noted.await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_slow_write_outlasts_renewals_and_is_given_up_when_they_stop() {
        let until = watch::Sender::new(Instant::now() + 2 * SECOND);
        let fence = Fence::new(until.subscribe(), mpsc::unbounded_channel().0);
        let write_taking = async |seconds| {
            let write = async {
                sleep(seconds * SECOND).await;
                Ok(())
            };
            fence.guard(write).await
        };
        let renew_five_times = async {
            for _ in 0..5 {
                sleep(SECOND).await;
                until.send_replace(Instant::now() + 2 * SECOND);
            }
        };
        let (in_time, too_late, ()) = tokio::join!(write_taking(6), write_taking(8), renew_five_times);
        assert!(in_time.is_ok());
        assert!(too_late.unwrap_err().message.contains("came into doubt"));
    }
}

//! The one way that a request reaches the API server. It is repeated while the server asks for that.

use std::time::Duration;

use axum::body::Body;
use http::header::RETRY_AFTER;
use http::{Method, Request};
use tokio::time::{Instant, sleep, timeout};

use super::ApiError;
use crate::support::Backoff;

/// For one answer.
const DEADLINE: Duration = Duration::from_secs(30);
const READS_PATIENCE: Duration = Duration::from_secs(30);
/// A write goes back to its caller sooner, which then plans it from fresh state.
const WRITES_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_REFUSAL_BYTES: usize = 1 << 20;

/// The body of a successful answer. A request is repeated for `least_patience`, if that is longer than usual.
pub(super) async fn call(
    client: &kube::Client,
    request: Request<Vec<u8>>,
    least_patience: Duration,
) -> Result<Body, ApiError> {
    let is_read = request.method() == Method::GET || request.uri().path().ends_with("accessreviews");
    let give_up = Instant::now() + least_patience.max(if is_read { READS_PATIENCE } else { WRITES_PATIENCE });
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).with_jitter();
    loop {
        let (error, retry_after) = match within_deadline(attempt(client, request.clone())).await? {
            Answer::Success(body) => return Ok(body),
            Answer::Refusal(error, retry_after) => (error, retry_after),
        };
        // After the others, a write may have been carried out.
        let is_passing =
            matches!(error.code, Some(429 | 503)) || is_read && matches!(error.code, Some(500 | 502 | 504));
        // Also before giving up, so that no caller comes back sooner than it was told to.
        if let Some(pause) = retry_after.or_else(|| is_passing.then(|| backoff.next_pause())) {
            sleep(pause).await;
        }
        if !is_passing || Instant::now() >= give_up {
            return Err(error);
        }
    }
}

enum Answer {
    Success(Body),
    /// With how long to wait, if the server said.
    Refusal(ApiError, Option<Duration>),
}

async fn attempt(client: &kube::Client, request: Request<Vec<u8>>) -> Result<Answer, ApiError> {
    let (head, body) = client.send(request.map(kube::client::Body::from)).await?.into_parts();
    let body = Body::new(body);
    if head.status.is_success() {
        return Ok(Answer::Success(body));
    }
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).clamp(FIRST_PAUSE, LONGEST_RETRY_AFTER));
    let text = axum::body::to_bytes(body, MAX_REFUSAL_BYTES).await.map_err(ApiError::other)?;
    Ok(Answer::Refusal(ApiError::of_reply(head.status.as_u16(), &text), retry_after))
}

pub(super) async fn within_deadline<T>(answer: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let silence = |_| ApiError::new(408, format!("no answer from the API server in {DEADLINE:?}"));
    timeout(DEADLINE, answer).await.map_err(silence)?
}

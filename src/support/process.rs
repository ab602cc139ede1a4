//! What a process needs from the system: the date, signals and standard output.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use berth_actors::model::Millis;
use tokio::signal::unix::{SignalKind, signal};

/// The time by the clock that stamps the log's records.
pub fn now() -> Millis {
    berth_actors::runtime::now()
}

/// [`now`], as a date.
pub fn date() -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(now()).unwrap_or_default()
}

/// Catches SIGTERM and SIGINT from now on, and completes at the first.
pub fn termination() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

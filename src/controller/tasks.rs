//! Tasks that run for as long as the controller does. If one ends, so does the process.

use anyhow::{Result, anyhow};
use tokio::task::JoinSet;

pub type Tasks = JoinSet<Result<()>>;

pub async fn endless(task: impl Future<Output = ()>) -> Result<()> {
    task.await;
    Err(anyhow!("a task that should run for ever has ended"))
}

//! What questions to the history add to Berth's memory.

use anyhow::{Context, Result};
use berth_sandbox::Controller;
use serde_json::Value;

use crate::rig::local_client;
use crate::table;
use crate::usage::peak_megabytes;

/// The console's first question, and then the heaviest ones about the recent past.
pub async fn ask_history(berth: &Controller, size: &str) -> Result<()> {
    let head = head(berth).await?;
    let (earlier, later) = (head - 2, head - 1);
    let questions = ["state?brief=true".into(), format!("diff?from={earlier}&to={later}"), format!("state?at={later}")];
    ask_twice(berth, &format!("with {size} and two questions at once"), &questions).await
}

pub async fn head(berth: &Controller) -> Result<u64> {
    let answer = local_client()?.get(format!("{}/api/v1/head?wait=0", berth.history_url())).send().await?;
    answer.error_for_status()?.json::<Value>().await?["head"].as_u64().context("no head")
}

/// Asks each question as often at once as Berth answers, and gives the peak after them beside the one before.
pub async fn ask_twice(berth: &Controller, case: &str, questions: &[String]) -> Result<()> {
    let client = local_client()?;
    let ask = async |question: &str| {
        let answer = client.get(format!("{}/api/v1/{question}", berth.history_url())).send().await?;
        let mut answer = answer.error_for_status()?;
        while answer.chunk().await?.is_some() {}
        anyhow::Ok(())
    };
    let before = peak_megabytes(berth.process().pid())?;
    for question in questions {
        tokio::try_join!(ask(question), ask(question))?;
    }
    let after = peak_megabytes(berth.process().pid())?;
    table::row(&format!("Peak memory {case}; against none"), &after, &before, "MB");
    Ok(())
}

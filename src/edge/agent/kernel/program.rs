//! Running the kernel's tools.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

/// Gives a command its input, and hands each line of its output to `read`. The command's words have no spaces.
pub async fn run_reading(command: &str, input: &str, mut read: impl FnMut(&str)) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let mut child = Command::new(program);
    child.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = child.spawn().with_context(|| format!("cannot run {program}, which the agent needs on PATH"))?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
    // A program that stops reading says why in its own error.
    let write = async move { stdin.write_all(input.as_bytes()).await.is_ok() };
    let follow = async {
        let mut lines = BufReader::new(stdout).lines();
        while let Some(line) = lines.next_line().await? {
            read(&line);
        }
        std::io::Result::Ok(())
    };
    let (_, followed, output) = tokio::join!(write, follow, child.wait_with_output());
    let output = followed.and(output)?;
    let complaint: String = String::from_utf8_lossy(&output.stderr).trim().chars().take(500).collect();
    ensure!(output.status.success(), "`{command}` failed: {complaint}");
    Ok(())
}

/// Does nothing for an empty script.
pub async fn run_script(command: &str, script: &str) -> Result<()> {
    if script.is_empty() { Ok(()) } else { run_reading(command, script, |_| ()).await }
}

async fn output(command: &str) -> Result<String> {
    let mut output = String::new();
    run_reading(command, "", |line| output.extend([line, "\n"])).await?;
    Ok(output)
}

/// What `ip` lists.
pub async fn ip(query: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&output(&format!("ip -json -Numeric {query}")).await?)?)
}

/// What `bridge` lists.
pub async fn bridge(query: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&output(&format!("bridge -json {query}")).await?)?)
}

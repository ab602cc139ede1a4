//! The manual's commands and manifests, so that a test runs them as they are written.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::rig::{ROOT, Rig};

/// The code blocks in `language` of the section with this heading.
pub fn blocks(page: &str, heading: &str, language: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(Path::new(ROOT).join("docs").join(page))?;
    let start = format!("# {heading}\n");
    let (_, rest) = text.split_once(&start).with_context(|| format!("{page} has no section {heading:?}"))?;
    let section = rest.split("\n##").next().unwrap();
    let fence = format!("```{language}\n");
    Ok(section.split(&fence).skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect())
}

/// Runs shell commands as the outside client, in its home, and stops at the first that fails.
pub async fn follow(rig: &Rig, commands: &str) -> Result<()> {
    rig.cluster.run("bash", &["-euo", "pipefail", "-c", commands], "").await.map(drop)
}

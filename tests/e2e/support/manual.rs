//! The manual's commands and manifests, so that a test runs them as they are written.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// The code blocks in `language` of the section with this heading.
pub fn blocks(page: &str, heading: &str, language: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page))?;
    let start = format!("# {heading}\n");
    let (_, rest) = text.split_once(&start).with_context(|| format!("{page} has no section {heading:?}"))?;
    let section = rest.split("\n##").next().unwrap();
    let fence = format!("```{language}\n");
    Ok(section.split(&fence).skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect())
}

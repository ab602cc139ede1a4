//! Builds `berth` from the workspace that this program came from.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_sandbox::Process;
use serde::Deserialize;

#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
}

pub fn workspace() -> &'static Path {
    let manifest_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_dir.ancestors().nth(2).unwrap_or(manifest_dir)
}

/// Runs cargo, with its progress on stderr and its messages in `scratch`, and returns the binary's path.
pub async fn berth(scratch: &Path) -> Result<PathBuf> {
    let messages = scratch.join("cargo.json");
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(["build", "--bin", "berth", "--message-format=json-render-diagnostics"]);
    command.args((!cfg!(debug_assertions)).then_some("--release"));
    command.current_dir(workspace()).stdout(File::create(&messages)?);
    // `cargo run` sets these for this package, and a build script that watches them would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    let cargo = Process::spawn_unlogged("cargo", command).context("cannot build berth; pass one with --berth")?;
    let status = cargo.wait().await;
    ensure!(status.success(), "cargo could not build berth ({status}); its output is above");

    let messages = fs::read_to_string(messages)?;
    let artifact = messages.lines().rev().find_map(|line| serde_json::from_str::<Artifact>(line).ok());
    Ok(artifact.context("cargo built no berth binary; pass one with --berth")?.executable)
}

//! Programs and files from Go modules, at the versions that a `go.mod` pins.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{conda, on_path};

/// A folder with a `go.mod`. Every method blocks, and may download.
pub struct GoModule(pub PathBuf);

impl GoModule {
    /// Runs `go` in the folder, and returns its output. Without one on PATH, it installs one.
    pub fn go(&self, args: &[&str]) -> Result<String> {
        let go = on_path("go").map_or_else(|| conda::install(&["go-nocgo=1.26"]).map(|it| it.join("bin/go")), Ok)?;
        let output = Command::new(go).args(args).current_dir(&self.0).env("CGO_ENABLED", "0").output()?;
        ensure!(output.status.success(), "go {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Where the files of one of its dependencies are.
    pub fn source(&self, module: &str) -> Result<PathBuf> {
        let downloaded: serde_json::Value = serde_json::from_str(&self.go(&["mod", "download", "-json", module])?)?;
        downloaded["Dir"].as_str().map(PathBuf::from).with_context(|| format!("go did not say where {module} is"))
    }
}

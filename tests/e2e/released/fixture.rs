//! One release's recorded run, unpacked.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

/// It has no standby, `service` driver or Gateway API, and no claim that names an address or several pools.
pub const FIRST: &str = "1fae184";
pub const SECOND: &str = "7455c82";
pub const RELEASES: [&str; 2] = [FIRST, SECOND];

pub const DATA: &str = "data";
pub const BACKUP: &str = "backup.tar";
pub const ANSWERS: &str = "answers.json";
pub const OBJECTS: &str = "objects.json";

/// A command that reads the log, and the lines of JSON that the release printed for it.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub command: Vec<String>,
    pub lines: Vec<Value>,
}

pub struct Fixture {
    folder: TempDir,
}

impl Fixture {
    pub async fn unpack(commit: &'static str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--gzip", "--no-same-owner", "--file"]).arg(archive_of(commit));
        output(tar.current_dir(folder.path())).await?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// The flags that name its data folder, and its backup.
    pub fn sources(&self) -> [String; 2] {
        [format!("--data-dir={}", self.path(DATA).display()), format!("--backup={}", self.path(BACKUP).display())]
    }

    pub fn answers(&self) -> Result<Vec<Answer>> {
        read_json(&self.path(ANSWERS))
    }

    /// What the release printed for one command.
    pub fn answer(&self, command: &[&str]) -> Result<Vec<Value>> {
        let answer = self.answers()?.into_iter().find(|answer| answer.command == command);
        Ok(answer.with_context(|| format!("{command:?} was not recorded"))?.lines)
    }

    pub fn objects(&self) -> Result<Vec<Value>> {
        read_json(&self.path(OBJECTS))
    }
}

pub fn folder_of(commit: &str) -> PathBuf {
    Path::new(chart::ROOT).join("tests/fixtures").join(commit)
}

pub fn archive_of(commit: &str) -> PathBuf {
    folder_of(commit).join("run.tar.gz")
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(serde_json::from_slice(&bytes)?)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    Ok(fs::write(path, serde_json::to_string_pretty(value)? + "\n")?)
}

pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a command of `program` that reads the log at `source`, and returns its lines of JSON.
pub async fn ask(program: impl AsRef<Path>, command: &[impl AsRef<str>], source: &str) -> Result<Vec<Value>> {
    let mut berth = Command::new(program.as_ref());
    berth.env_clear().env("TZ", "UTC").args(command.iter().map(AsRef::as_ref)).args([source, "-o", "json"]);
    output(&mut berth).await?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

pub fn files_ending(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|found| found == ending));
    Ok(paths)
}

/// The number of the record after which the folder's only snapshot was taken.
pub fn snapshot_seq(data_dir: &Path) -> Result<u64> {
    let snapshots = files_ending(data_dir, "snap")?;
    ensure!(snapshots.len() == 1, "the snapshots are {snapshots:?}");
    Ok(snapshots[0].file_stem().unwrap().to_str().unwrap().parse()?)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

//! A release, built from the repository's history. The recorder of `tests/fixtures/` uses it too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PROGRAM: &str = "berth-release";

pub struct Release {
    pub berth: PathBuf,
    /// It has `deploy/chart`.
    pub source: PathBuf,
}

impl Release {
    /// Builds it unless an earlier run has. Cargo may need the network, so call this outside `on_nodes`.
    pub fn build(commit: &str) -> Result<Self> {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let source = scratch.join(format!("release-{commit}"));
        let release = Self { berth: source.join(PROGRAM), source };
        // Another process may be building it.
        let lock = fs::File::create(scratch.join(format!("release-{commit}.lock")))?;
        lock.lock()?;
        if !release.berth.exists() {
            release.check_out(commit)?;
            release.compile(scratch.parent().unwrap())?;
        }
        Ok(release)
    }

    fn check_out(&self, commit: &str) -> Result<()> {
        fs::create_dir_all(&self.source)?;
        let archive = self.source.join("source.tar");
        let repository = env!("CARGO_MANIFEST_DIR");
        run(Command::new("git").current_dir(repository).args(["archive", commit, "--output"]).arg(&archive))
            .context("this test needs the repository's history; try `git fetch --unshallow`")?;
        run(Command::new("tar").current_dir(&self.source).args(["--extract", "--file"]).arg(&archive))?;

        // It shares the checkout's target folder, for the dependencies. Under the same names and version, its own
        // crates and program would replace those of the checkout, or of another release.
        let path = self.source.join("Cargo.toml");
        let manifest = fs::read_to_string(&path)?;
        let version = manifest.lines().find(|line| line.starts_with("version = ")).context("it has no version")?;
        let manifest = manifest
            .replace(&format!("\n{version}"), &format!("\n{}+{commit}\"", version.trim_end_matches('"')))
            // The rig adds this feature, and without it most dependencies would be built again.
            .replace("features = [\"full\"]", "features = [\"full\", \"test-util\"]")
            .replace("default-run = \"berth\"", "autobins = false");
        Ok(fs::write(path, format!("{manifest}\n[[bin]]\nname = \"{PROGRAM}\"\npath = \"src/main.rs\"\n"))?)
    }

    fn compile(&self, target: &Path) -> Result<()> {
        let mut cargo = Command::new(env!("CARGO"));
        // There are no examples, but asking for them gives the dependencies the features that tests built them with.
        cargo.args(["build", "--workspace", "--examples", "--bin", PROGRAM, "--target-dir"]).arg(target);
        // Cargo sets these for a test, and a build script that watches them would run again.
        for (name, _) in std::env::vars() {
            if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        run(cargo.current_dir(&self.source).env("CARGO_INCREMENTAL", "0"))?;
        Ok(fs::rename(target.join("debug").join(PROGRAM), &self.berth)?)
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "{} failed ({status})", command.get_program().display());
    Ok(())
}

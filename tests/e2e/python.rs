//! Python packages that tests run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// A Python with the packages that `pins` lists. It stays in the build folder until they change.
pub fn with_packages(name: &str, pins: &str) -> Result<PathBuf> {
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
    let lock = File::create(venv.with_extension("lock"))?;
    lock.lock()?;
    let (python, installed) = (venv.join("bin/python"), venv.join("pins"));
    if !python.exists() || !fs::read_to_string(&installed).is_ok_and(|installed| installed == pins) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--no-compile"]).args(pins.lines()))?;
        fs::write(installed, pins)?;
    }
    Ok(python)
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().context("this test needs python3, with venv, on PATH")?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&printed));
    Ok(())
}

//! The `service` driver against providers' real controllers, which Go builds from `tests/peers/`.

mod cloud_provider;

use std::path::{Path, PathBuf};

use berth_sandbox::GoModule;

use crate::support::*;

/// Builds the program of a folder in `tests/peers/`.
fn build(folder: &str, package: &str) -> Result<PathBuf> {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers").join(folder);
    let module = GoModule(Path::new(chart::ROOT).join("tests/peers").join(folder));
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _building = ONE_AT_A_TIME.lock();
    module.go(&["build", "-o", program.to_str().unwrap(), package])?;
    Ok(program)
}

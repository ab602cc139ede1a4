//! Names the commit that Berth is built from, for the record of each start. `BERTH_COMMIT` overrides it.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=BERTH_COMMIT");
    // Not the repository's head, or each commit would rebuild everything.
    for source in ["src", "actors/src", "store/src", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    if std::env::var_os("BERTH_COMMIT").is_none()
        && let Ok(described) = Command::new("git").args(["describe", "--always", "--dirty"]).output()
    {
        println!("cargo::rustc-env=BERTH_COMMIT={}", String::from_utf8_lossy(&described.stdout).trim());
    }
}

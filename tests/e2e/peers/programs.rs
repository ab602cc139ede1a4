//! The controllers and their clouds. They are built with a network, and run without one.

use std::path::{Path, PathBuf};
use std::process::Command;

use berth_sandbox::{GoModule, Process, Tools};

use crate::python;
use crate::support::*;

const AWS_CONTROLLER: &str = "sigs.k8s.io/aws-load-balancer-controller/v3";

fn built() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers")
}

pub fn source(path: &str) -> PathBuf {
    Path::new(chart::ROOT).join("tests/peers").join(path)
}

fn module(folder: &str) -> GoModule {
    GoModule(source(folder))
}

/// `tests/peers/run` calls this before it closes the network.
#[test]
#[ignore = "run `cargo test-peers`"]
fn build() -> Result<()> {
    Tools::find()?;
    python_with_moto()?;
    for (folder, package, program) in [
        ("cloud-provider", ".", "cloud-provider"),
        ("gke", ".", "gke"),
        ("aws", ".", "aws"),
        ("aws", AWS_CONTROLLER, "aws-controller"),
    ] {
        module(folder).go(&["build", "-o", built().join(program).to_str().unwrap(), package])?;
    }
    Ok(())
}

pub fn command(program: &str) -> Command {
    Command::new(built().join(program))
}

pub fn python_with_moto() -> Result<PathBuf> {
    python::with_packages("moto", include_str!("../../peers/aws/requirements.txt"))
}

pub fn aws_crds() -> Result<String> {
    let source = module("aws").source(AWS_CONTROLLER)?;
    Ok(std::fs::read_to_string(source.join("helm/aws-load-balancer-controller/crds/crds.yaml"))?)
}

/// It refuses where there is a network, since a provider's code may ask a metadata address.
pub fn spawn(cluster: &Cluster, name: &str, command: Command) -> Result<Process> {
    let routes = std::fs::read_to_string("/proc/net/route")?;
    ensure!(routes.lines().count() <= 1, "this test runs only without a network, as `cargo test-peers` runs it");
    Process::spawn(name, command, &cluster.dir.path().join(format!("{name}.log")))
}

//! `cargo sandbox`: Berth, its examples and real traffic on this machine, until Ctrl-C.

mod build;
mod examples;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use berth_sandbox::{
    ControlPlane, Controller, Kubelet, NAMESPACE, NginxDriver, Options, Subnet, Tools, free_port, install_crds,
};
use clap::Parser;
use futures::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

use self::examples::{DRIVER_PORT, Endpoint, Examples};

const NODES: u8 = 3;
const BALANCERS: u8 = 3;
const ENDPOINTS_SHOWN: usize = 4;

/// Runs Berth and its examples on a real Kubernetes control plane and a real nginx, all on loopback.
#[derive(Parser)]
#[command(name = "berth-sandbox", version)]
struct Args {
    /// Run this berth binary instead of building one.
    #[arg(long, value_name = "PATH")]
    berth: Option<PathBuf>,
    /// Apply the *.yaml files of this directory instead of the project's examples.
    #[arg(long, value_name = "DIR")]
    examples: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = tokio::runtime::Runtime::new().context("cannot start the runtime").and_then(|runtime| {
        let outcome = runtime.block_on(run_until_signalled(args));
        // An installation may still block a thread. Its installer ends with this process.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run_until_signalled(args: Args) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let dir = tempfile::Builder::new().prefix("berth-sandbox-").tempdir().context("cannot create a directory")?;
    // Dropping `run` ends every process that it started, at whatever stage it is.
    tokio::select! {
        outcome = run(args, dir.path()) => outcome?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    dir.close().context("cannot remove the sandbox's directory")
}

async fn run(args: Args, dir: &Path) -> Result<()> {
    let examples = Examples::read(&args.examples.unwrap_or_else(|| build::workspace().join("examples")))?;
    let berth = match args.berth {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find --berth {}", path.display()))?,
        None => build::berth(dir).await?,
    };
    let tools = tokio::task::spawn_blocking(Tools::find).await??;
    let subnet = Subnet::reserve()?;

    eprintln!("Starting etcd, kube-apiserver and kube-controller-manager");
    let plane = ControlPlane::start(&tools, dir.join("cluster"), Options::default()).await?;
    let _kubelet = Kubelet::start(plane.client(), &subnet, NODES).await?;

    eprintln!("Starting Berth and its nginx driver");
    install_crds(&berth, &plane).await?;
    plane.create_namespace(NAMESPACE).await?;
    let addresses: Vec<_> = (0..BALANCERS).map(|index| subnet.balancer(index)).collect();
    let driver =
        NginxDriver::start(&berth, &tools, dir, (Ipv4Addr::LOCALHOST, driver_port()?), &addresses, &[]).await?;
    let controller = Controller::start(&berth, dir, plane.kubeconfig(), &[]).await?;

    let demonstrate = async {
        eprintln!("Applying the examples");
        examples.apply(&plane, &driver.url()).await?;
        let endpoints = examples::wait_until_serving(plane.client())
            .await
            .map_err(|error| anyhow!("{error:#}. The log of berth run ends:\n{}", controller.process().log_tail()))?;
        let bin = link_programs(dir, &[("berth", &berth), ("kubectl", &tools.path("kubectl"))])?;
        println!("\n{}", plane.kubectl(&["get", "portclaims", "-A"], "").await?);
        print_next_steps(&plane, &controller, &bin, &endpoints);
        println!("Ready. Logs are in {}. Ctrl-C stops everything and removes it.", dir.display());
        std::future::pending().await
    };
    let processes = plane.processes().chain([driver.process(), controller.process()]);
    tokio::select! {
        outcome = demonstrate => outcome,
        (error, ..) = select_all(processes.map(|process| Box::pin(process.died()))) => Err(error),
    }
}

/// The port that the examples name, so that they also apply by hand, unless something else has it.
fn driver_port() -> Result<u16> {
    if TcpListener::bind((Ipv4Addr::LOCALHOST, DRIVER_PORT)).is_ok() { Ok(DRIVER_PORT) } else { free_port() }
}

/// A directory for PATH with only these programs, since their own directories would shadow others.
fn link_programs(dir: &Path, programs: &[(&str, &Path)]) -> Result<PathBuf> {
    let bin = dir.join("bin");
    fs::create_dir(&bin)?;
    for (name, path) in programs {
        std::os::unix::fs::symlink(path, bin.join(name))?;
    }
    Ok(bin)
}

fn print_next_steps(plane: &ControlPlane, controller: &Controller, bin: &Path, endpoints: &[(String, Endpoint)]) {
    println!("Try these in another terminal:\n");
    println!("  export KUBECONFIG={} PATH={}:\"$PATH\"", quoted(plane.kubeconfig()), quoted(bin));
    println!("  kubectl get balancerpools,balancers");
    println!("  kubectl get portclaims -A");
    for (claim, endpoint) in endpoints.iter().filter(|(_, endpoint)| !endpoint.is_udp()).take(ENDPOINTS_SHOWN) {
        println!("  curl http://{}  # {claim}", endpoint.socket_address());
    }
    println!("  berth history --data-dir {}", quoted(controller.data_dir()));
    println!("\nThe console is at {}\n", controller.history_url());
}

/// A path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

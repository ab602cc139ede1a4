//! `cargo sandbox`: Berth, its examples and real traffic on this machine, until Ctrl-C.

mod build;
mod examples;
mod nodes;

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use berth_sandbox::{
    ControlPlane, Controller, Kubelet, NAMESPACE, NginxDriver, Options, Subnet, Tools, free_port, install_crds, probe,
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
    /// Install the chart on this many real nodes instead, in a network of their own. This needs root.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: Option<u8>,
}

impl Args {
    fn examples(&self) -> Result<Examples> {
        Examples::read(&self.examples.clone().unwrap_or_else(|| build::workspace().join("examples")))
    }

    async fn berth(&self, scratch: &Path) -> Result<PathBuf> {
        match &self.berth {
            Some(path) => path.canonicalize().with_context(|| format!("cannot find --berth {}", path.display())),
            None => build::berth(scratch).await,
        }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.nodes {
        Some(count) => nodes::run(&args, count),
        None => run_on_loopback(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_on_loopback(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(run_until_signalled(args));
    // An installation may still block a thread. Its installer ends with this process.
    runtime.shutdown_background();
    outcome
}

/// From now on, a signal to stop completes the result instead of ending the process.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

async fn run_until_signalled(args: Args) -> Result<()> {
    let stopped = stop_signal()?;
    let dir = tempfile::Builder::new().prefix("berth-sandbox-").tempdir().context("cannot create a directory")?;
    // Dropping `run` ends every process that it started, at whatever stage it is.
    tokio::select! {
        outcome = run(args, dir.path()) => outcome?,
        () = stopped => {}
    }
    dir.close().context("cannot remove the sandbox's directory")
}

async fn run(args: Args, dir: &Path) -> Result<()> {
    let examples = args.examples()?;
    let berth = args.berth(dir).await?;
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
        let endpoints = examples::wait_until_serving(plane.client(), ask_on_loopback)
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

async fn ask_on_loopback(endpoint: &Endpoint) -> Result<()> {
    let address = endpoint.socket_address();
    let answer = if endpoint.is_udp() { probe::udp(address).await } else { probe::tcp(address).await };
    answer.map(drop)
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
    print_curl_lines(endpoints);
    println!("  berth history --data-dir {}", quoted(controller.data_dir()));
    println!("\nThe console is at {}\n", controller.history_url());
}

fn print_curl_lines(endpoints: &[(String, Endpoint)]) {
    for (claim, endpoint) in endpoints.iter().filter(|(_, endpoint)| !endpoint.is_udp()).take(ENDPOINTS_SHOWN) {
        println!("  curl http://{}  # {claim}", endpoint.socket_address());
    }
}

/// A path as one word of a shell command.
fn quoted(path: impl AsRef<OsStr>) -> String {
    let text = path.as_ref().to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

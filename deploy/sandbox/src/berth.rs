//! Berth's own commands, run as a user would run them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::output;
use crate::{ControlPlane, Process, Tools, free_port, probe};

/// The namespace that a [`Controller`] takes as its own. Create it first.
pub const NAMESPACE: &str = "berth-system";

/// Applies the output of `berth crds`, and waits until the API server serves every one.
pub async fn install_crds(berth: impl AsRef<Path>, plane: &ControlPlane) -> Result<()> {
    let mut command = Command::new(berth.as_ref());
    command.arg("crds");
    let crds = output(command, "").await?;
    ensure!(!crds.trim().is_empty(), "`{} crds` printed nothing", berth.as_ref().display());
    plane.apply_crds(&crds).await
}

/// A running `berth driver nginx`.
#[derive(Debug)]
pub struct NginxDriver {
    process: Process,
    listen: SocketAddr,
    data_dir: PathBuf,
}

impl NginxDriver {
    /// Starts the driver with one balancer for each address, its data and log in `dir`, and waits until it is healthy.
    pub async fn start(
        berth: impl AsRef<Path>,
        tools: &Tools,
        dir: impl AsRef<Path>,
        listen: impl Into<SocketAddr>,
        addresses: &[Ipv4Addr],
        extra_args: &[&str],
    ) -> Result<Self> {
        let listen = listen.into();
        let data_dir = create_data_dir(dir.as_ref(), "nginx-driver")?;
        let mut command = Command::new(berth.as_ref());
        command.args(["driver", "nginx", "--listen", &listen.to_string()]);
        command.arg("--data-dir").arg(&data_dir).arg("--nginx").arg(tools.path("nginx"));
        for address in addresses {
            command.arg("--address").arg(address.to_string());
        }
        command.args(extra_args);
        let process = Process::spawn("berth driver nginx", command, &data_dir.with_extension("log"))?;
        let driver = Self { process, listen, data_dir };
        driver.wait_healthy().await?;
        Ok(driver)
    }

    /// Kills the driver if it still runs, starts it on the same address and data, and waits until it is healthy.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.restart().await?;
        self.wait_healthy().await
    }

    async fn wait_healthy(&self) -> Result<()> {
        self.process.wait_for("/healthz", async || probe::get(self.listen, "/healthz").await.map(drop)).await
    }

    /// The driver's process.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The driver's `--data-dir`.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The URL for a pool's `spec.driver.webhook.url`.
    pub fn url(&self) -> String {
        format!("http://{}", self.listen)
    }
}

/// A running `berth run`.
#[derive(Debug)]
pub struct Controller {
    process: Process,
    listen: SocketAddr,
    history_listen: SocketAddr,
    data_dir: PathBuf,
}

impl Controller {
    /// [`spawn`](Self::spawn), then [`wait_ready`](Self::wait_ready).
    pub async fn start(
        berth: impl AsRef<Path>,
        dir: impl AsRef<Path>,
        kubeconfig: impl AsRef<Path>,
        extra_args: &[&str],
    ) -> Result<Self> {
        let controller = Self::spawn(berth, dir, kubeconfig, extra_args)?;
        controller.wait_ready().await?;
        Ok(controller)
    }

    /// Starts the controller with its data and log in `dir`; a later one in the same `dir` finds that data.
    /// It runs in [`NAMESPACE`] unless `extra_args` names another.
    pub fn spawn(
        berth: impl AsRef<Path>,
        dir: impl AsRef<Path>,
        kubeconfig: impl AsRef<Path>,
        extra_args: &[&str],
    ) -> Result<Self> {
        Self::spawn_with_variables(berth, dir, kubeconfig, extra_args, &[])
    }

    /// [`spawn`](Self::spawn), with more environment variables.
    pub fn spawn_with_variables(
        berth: impl AsRef<Path>,
        dir: impl AsRef<Path>,
        kubeconfig: impl AsRef<Path>,
        extra_args: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Self> {
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        let history_listen = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        let data_dir = create_data_dir(dir.as_ref(), "controller")?;
        let mut command = Command::new(berth.as_ref());
        command.arg("run").arg("--data-dir").arg(&data_dir).arg("--kubeconfig").arg(kubeconfig.as_ref());
        command.args(["--listen", &listen.to_string(), "--history-listen", &history_listen.to_string()]);
        if !extra_args.iter().any(|arg| arg.split('=').next() == Some("--namespace")) {
            command.args(["--namespace", NAMESPACE]);
        }
        command.envs(variables.iter().cloned());
        command.args(extra_args);
        let process = Process::spawn("berth run", command, &data_dir.with_extension("log"))?;
        Ok(Self { process, listen, history_listen, data_dir })
    }

    /// Waits until `/readyz` answers 200.
    pub async fn wait_ready(&self) -> Result<()> {
        self.process.wait_for("/readyz", async || probe::get(self.listen, "/readyz").await.map(drop)).await
    }

    /// Kills the controller if it still runs, starts it on the same addresses and data, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.restart().await?;
        self.wait_ready().await
    }

    /// The controller's process.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The controller's `--data-dir`.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Where `/healthz`, `/readyz` and `/metrics` are.
    pub fn url(&self) -> String {
        format!("http://{}", self.listen)
    }

    /// Where the history API and the console are.
    pub fn history_url(&self) -> String {
        format!("http://{}", self.history_listen)
    }
}

fn create_data_dir(parent: &Path, name: &str) -> Result<PathBuf> {
    let dir = std::path::absolute(parent.join(name))?;
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

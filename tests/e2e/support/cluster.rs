//! One test's own cluster, with Berth in it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_rig::{Faults, Machine, is_simulating};
use berth_sandbox::{Controller, Kubelet, NginxDriver, Signal, Subnet, Tools, probe, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::TestDriver;
use super::admission::{self, WEBHOOKS_FLAG};
use super::chart::{self, Rendered};
use super::driver::http_client;
use super::manifests::With;
use super::objects::{Endpoint, Objects, condition};
use super::plane::Plane;
use super::setup::{BERTH, Setup};
use super::simulated::SimulatedBerth;

const SHOWN_LINES: usize = 25;

pub struct Cluster {
    /// `None` while it is stopped, and on the rig.
    pub berth: Option<Controller>,
    simulated: Option<SimulatedBerth>,
    pub nginx: Option<NginxDriver>,
    pub driver: TestDriver,
    _kubelet: Option<Kubelet>,
    pub plane: Plane,
    pub subnet: Subnet,
    pub tools: Tools,
    /// Berth's own. On the rig it is empty.
    pub kubeconfig: PathBuf,
    pub args: Vec<String>,
    pub dir: TempDir,
    objects: Objects,
    /// Up to this byte of Berth's output, a refusal is no missing permission.
    excused: usize,
}

impl Deref for Cluster {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

/// Runs `berth`, and returns its output or fails with its error.
pub async fn berth(args: &[&str]) -> Result<String> {
    printed(tokio::process::Command::from(command(args)).kill_on_drop(true).output().await?)
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(BERTH);
    command.args(args).env_remove("KUBECONFIG");
    command
}

fn printed(output: Output) -> Result<String> {
    let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{err}{out}");
    Ok(out)
}

/// As a volume snapshot would, less the socket that a killed Berth leaves.
pub fn copy_volume(from: &std::path::Path, to: &std::path::Path) -> Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let path = entry?.path();
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_volume(&path, &target)?;
        } else if path.is_file() {
            std::fs::copy(path, target)?;
        }
    }
    Ok(())
}

impl Cluster {
    /// Inside a simulation, it starts on the rig.
    pub async fn start(setup: Setup) -> Result<Self> {
        let tools = setup.kubernetes.map_or_else(Tools::find, Tools::kubernetes)?;
        let dir = tempfile::tempdir()?;
        let subnet = Subnet::reserve()?;
        let chart = Rendered::with(&tools, setup.apis())?;
        let (plane, simulated, kubeconfig) = if is_simulating() {
            let installation = setup.install_on_the_rig().await?;
            let berth = SimulatedBerth::on(installation.machine("a")?);
            (Plane::simulated(installation.api_server), Some(berth), PathBuf::new())
        } else {
            let plane = setup.start_plane(&tools).await?;
            let kubeconfig = chart::account(&chart, &plane).await?;
            (plane, None, kubeconfig)
        };
        let kubelet = setup.start_kubelet(&plane, &subnet).await?;
        let nginx = setup.start_nginx(&tools, dir.path(), &subnet).await?;
        let driver = match &nginx {
            Some(nginx) => TestDriver::in_front_of(nginx.url()).await,
            None => TestDriver::in_memory().await,
        };
        let mut cluster = Self {
            berth: None,
            excused: 0,
            simulated,
            nginx,
            driver,
            _kubelet: kubelet,
            objects: Objects::new(plane.client()),
            plane,
            subnet,
            tools,
            kubeconfig,
            args: setup.berths_args(&chart)?,
            dir,
        };
        if !setup.without_berth {
            cluster.start_berth().await?;
        }
        Ok(cluster)
    }

    pub async fn plain() -> Result<Self> {
        Self::start(Setup::default()).await
    }

    pub async fn with_nginx() -> Result<Self> {
        Self::start(Setup { nginx: true, ..Setup::default() }).await
    }

    /// Another `berth run`, with its volume in a folder of this name.
    pub fn spawn_berth(&self, volume: &str) -> Result<Controller> {
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        Controller::spawn(BERTH, self.dir.path().join(volume), &self.kubeconfig, &args)
    }

    /// Kills Berth if it runs, and starts it on the same volume.
    pub async fn start_berth(&mut self) -> Result<()> {
        self.kill_berth().await?;
        if let Some(simulated) = &mut self.simulated {
            return simulated.start(&self.args).await;
        }
        self.berth.insert(self.spawn_berth("a")?).wait_ready().await?;
        if self.has_webhooks() {
            admission::wait_for_webhooks(self).await?;
        }
        Ok(())
    }

    fn has_webhooks(&self) -> bool {
        self.args.iter().any(|arg| arg == WEBHOOKS_FLAG)
    }

    pub async fn install_crds(&self, api: &str) -> Result<()> {
        self.apply_crds(&berth(&["crds", api]).await?).await
    }

    pub async fn apply_crds(&self, crds: &str) -> Result<()> {
        self.plane.apply_crds(crds).await
    }

    pub async fn kill_berth(&mut self) -> Result<()> {
        if let Some(simulated) = &mut self.simulated {
            return simulated.kill().await;
        }
        let Some(berth) = self.berth.take() else { return Ok(()) };
        ensure!(berth.process().exited().is_none(), "Berth ended by itself:\n{}", berth.process().log_tail());
        berth.process().kill().await
    }

    pub fn berth(&self) -> &Controller {
        self.berth.as_ref().expect("no real Berth runs")
    }

    /// As SIGSTOP and SIGCONT do.
    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        match &self.simulated {
            Some(simulated) => Ok(simulated.set_paused(is_paused)),
            None => self.berth().process().signal(if is_paused { Signal::SIGSTOP } else { Signal::SIGCONT }),
        }
    }

    /// Delays each write to the log by up to this long. A real disk keeps its own pace.
    pub fn slow_down_disk(&self, most: Duration) {
        self.simulated
            .iter()
            .for_each(|simulated| simulated.machine().change_faults(|faults| faults.disk_delay = most));
    }

    /// Only the rig can make these.
    pub fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.machine().change_faults(change);
    }

    pub fn machine(&self) -> &Machine {
        self.simulated.as_ref().expect("this test needs the rig").machine()
    }

    /// Berth must be stopped.
    pub fn lose_volume(&self) -> Result<()> {
        match &self.simulated {
            Some(simulated) => simulated.lose_volume(),
            None => Ok(std::fs::remove_dir_all(self.data_dir())?),
        }
    }

    /// What Berth has printed, earlier runs included.
    pub fn output(&self) -> String {
        match &self.simulated {
            Some(simulated) => simulated.output(),
            None => self.berth.as_ref().map(|berth| berth.process().log()).unwrap_or_default(),
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("a/controller")
    }

    /// Runs a command that reads the log.
    pub async fn ask(&self, args: &[&str]) -> Result<String> {
        if let Some(simulated) = &self.simulated {
            return printed(simulated.ask(command(args)).await?);
        }
        let data_dir = self.berth.as_ref().map_or_else(|| self.data_dir(), |berth| berth.data_dir().to_owned());
        berth(&[args, &["--data-dir", data_dir.to_str().unwrap()]].concat()).await
    }

    /// Runs a command that works on the cluster, as an administrator.
    pub async fn operate(&self, args: &[&str]) -> Result<String> {
        berth(&[args, &["--kubeconfig", self.plane.kubeconfig().to_str().unwrap()]].concat()).await
    }

    /// Runs shell commands in [`Self::dir`] as an administrator, and stops at the first that fails.
    pub async fn follow(&self, commands: &str) -> Result<String> {
        let programs = [Path::new(BERTH).to_owned(), self.tools.path("kubectl"), self.tools.path("helm")];
        let folders = programs.map(|program| program.parent().unwrap().display().to_string()).join(":");
        let mut shell = tokio::process::Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", commands]).current_dir(&self.dir).kill_on_drop(true);
        shell.env("PATH", format!("{folders}:{}", std::env::var("PATH")?)).env("HOME", self.dir.path());
        printed(shell.env("KUBECONFIG", self.plane.kubeconfig()).output().await?).with_context(|| commands.to_owned())
    }

    /// Every test ends with this: the log must verify, and its decisions must come out the same again.
    /// Only then may a later test have the control plane.
    pub async fn finish(self) -> Result<()> {
        self.ask(&["log", "verify"]).await?;
        self.ask(&["replay", "--verify"]).await?;
        let log = self.output();
        ensure!(!log[self.excused..].contains("is forbidden: User") && !log.contains("an actor panicked"), "{log}");
        self.hand_on().await
    }

    /// Call it once Berth has recovered from a start of the API server, which refuses all until it has read its roles.
    pub fn excuse_refusals(&mut self) {
        self.excused = self.output().len();
    }

    /// Ends a test that has no log to check.
    pub async fn hand_on(mut self) -> Result<()> {
        if self.has_webhooks() {
            admission::remove_webhooks(&self).await?;
        }
        self.plane.hand_on();
        Ok(())
    }

    pub async fn metrics(&self) -> Result<String> {
        if let Some(simulated) = &self.simulated {
            return simulated.metrics().await;
        }
        Ok(http_client().get(format!("{}/metrics", self.berth().url())).send().await?.text().await?)
    }

    /// Waits until Berth has acted on everything, so that a test can assert that nothing else happens.
    pub async fn settled(&self) -> Result<()> {
        wait_for("Berth to settle", async || self.check_settled(async || self.metrics().await).await).await
    }

    /// The sum of the series whose line starts with this.
    pub async fn metric(&self, start: &str) -> Result<f64> {
        let text = self.metrics().await?;
        Ok(text
            .lines()
            .filter(|line| line.starts_with(start))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum())
    }

    /// Makes a ready pod, as a kubelet would report it.
    pub async fn run(&self, pod: Value, ip: &str) -> Result<()> {
        let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap().to_owned());
        self.apply([pod.with(json!({"spec": {"nodeName": "node-1"}}))]).await?;
        let status = json!({"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]});
        self.patch("pods", &format!("{namespace}/{name}/status"), json!({"status": status})).await
    }

    /// Waits until a claim's condition is False, with this in its message.
    pub async fn warns(&self, claim: &str, kind: &str, text: &str) -> Result<()> {
        let says =
            |claim: &Value| condition(claim, kind)["message"].as_str().is_some_and(|message| message.contains(text));
        self.when("portclaims", claim, says).await.map(drop)
    }

    /// Waits until the answer to a history command has `text`.
    pub async fn tells(&self, command: &[&str], text: &str) -> Result<String> {
        wait_for(text, async || {
            let answer = self.ask(command).await?;
            ensure!(answer.contains(text), "{answer}");
            if command[0] == "why" {
                println!("{answer}");
            }
            Ok(answer)
        })
        .await
    }

    /// Waits until the in-memory driver's listener on `port` has exactly these backends.
    pub async fn backends(&self, port: u16, wanted: &[String]) -> Result<()> {
        wait_for(&format!("the backends of port {port}"), async || {
            let found = self.driver.listeners().remove(&port).context("there is no listener")?;
            ensure!(found == wanted.iter().cloned().collect(), "they are {found:?}, not {wanted:?}");
            Ok(())
        })
        .await
    }

    /// Waits until a pod whose name starts with `pod` answers at the endpoint.
    pub async fn answers(&self, endpoint: &Endpoint, pod: &str) -> Result<()> {
        wait_for(&format!("{pod} to answer at {endpoint:?}"), async || {
            let name = Self::dial(endpoint).await?;
            ensure!(name.starts_with(pod), "{name} answered");
            Ok(())
        })
        .await
    }

    pub async fn dial(endpoint: &Endpoint) -> Result<String> {
        let address = SocketAddr::new(endpoint.address.parse()?, endpoint.external_port);
        if endpoint.protocol == "UDP" { probe::udp(address).await } else { probe::tcp(address).await }
    }

    /// Berth's mark at drivers.
    pub async fn id(&self) -> Result<Value> {
        Ok(self.get("namespaces", "kube-system").await?["metadata"]["uid"].take())
    }

    /// The listeners of every address of the nginx driver, with their backends, as `ADDRESS:PORT/PROTOCOL`.
    pub async fn nginx_listeners(&self) -> Result<BTreeMap<String, Value>> {
        let (mut all, owner) = (BTreeMap::new(), self.id().await?);
        for address in [1, 2, 3].map(|index| self.subnet.balancer(index).to_string()) {
            let listed =
                self.driver.by_hand("listLoadBalancer", json!({"owner": owner, "lbInfo": {"id": address}})).await;
            for listener in listed["listeners"].as_array().context("no listeners")? {
                all.insert(
                    format!("{address}:{}/{}", listener["port"], listener["protocol"].as_str().unwrap()),
                    listener.clone(),
                );
            }
        }
        Ok(all)
    }
}

impl Drop for Cluster {
    /// The harness shows this only for a test that failed.
    fn drop(&mut self) {
        let output = self.output();
        let shown = if self.simulated.is_some() { usize::MAX } else { SHOWN_LINES };
        let earlier = output.lines().count().saturating_sub(shown);
        output.lines().skip(earlier).for_each(|line| eprintln!("{line}"));
    }
}

//! One test's own cluster, with Berth in it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Controller, Kubelet, NginxDriver, Options, Subnet, Tools};
use berth_sandbox::{free_port, install_crds, probe, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::TestDriver;
use super::driver::http_client;
use super::manifests::With;
use super::objects::{Endpoint, Objects, condition};
use super::plane::Plane;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");
/// Short waits, so that a test does not sit through the defaults.
const QUICK: [&str; 2] = ["--lease-duration=6s", "--move-grace=1s"];

#[derive(Default)]
pub struct Setup {
    /// With a real nginx behind the driver, instead of its memory.
    pub nginx: bool,
    /// With kube-controller-manager, for workloads, garbage collection and namespace deletion.
    pub controllers: bool,
    pub without_kubelet: bool,
    /// The test starts Berth itself.
    pub without_berth: bool,
    /// The chart's switches, which decide what Berth may do; `pools` unless given.
    pub apis: &'static [&'static str],
    /// Another release, on a control plane of the test's own and without Berth's CRDs.
    pub kubernetes: Option<&'static str>,
    /// With any, the test gets a control plane of its own.
    pub api_server_flags: &'static [&'static str],
    pub args: &'static [&'static str],
}

pub struct Cluster {
    pub berth: Option<Controller>,
    pub nginx: Option<NginxDriver>,
    pub driver: TestDriver,
    _kubelet: Option<Kubelet>,
    pub plane: Plane,
    pub subnet: Subnet,
    pub tools: Tools,
    /// Berth's own.
    pub kubeconfig: PathBuf,
    pub args: Vec<String>,
    pub dir: TempDir,
    objects: Objects,
}

impl Deref for Cluster {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.objects
    }
}

/// Runs `berth`, and returns its output or fails with its error.
pub async fn berth(args: &[&str]) -> Result<String> {
    let output =
        tokio::process::Command::new(BERTH).args(args).env_remove("KUBECONFIG").kill_on_drop(true).output().await?;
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

async fn start_plane(tools: &Tools, setup: &Setup) -> Result<Plane> {
    let mut plane = if setup.kubernetes.is_some() {
        Plane::private(tools, setup.api_server_flags).await?
    } else if setup.api_server_flags.is_empty() {
        Plane::reused(tools, BERTH).await?
    } else {
        let plane = Plane::private(tools, setup.api_server_flags).await?;
        install_crds(BERTH, &plane).await?;
        plane
    };
    if setup.controllers {
        plane.start_controllers(tools, &Options::default().controllers).await?;
    }
    Ok(plane)
}

impl Cluster {
    pub async fn start(setup: Setup) -> Result<Self> {
        let tools = setup.kubernetes.map_or_else(Tools::find, Tools::kubernetes)?;
        let (dir, subnet) = (tempfile::tempdir()?, Subnet::reserve()?);
        let plane = start_plane(&tools, &setup).await?;
        let kubelet =
            if setup.without_kubelet { None } else { Some(Kubelet::start(plane.client(), &subnet, 3).await?) };
        let (mut nginx, mut driver) = (None, TestDriver::in_memory().await);
        if setup.nginx {
            let (listen, addresses) =
                ((Ipv4Addr::LOCALHOST, free_port()?), [1, 2, 3].map(|index| subnet.balancer(index)));
            let started = nginx.insert(NginxDriver::start(BERTH, &tools, dir.path(), listen, &addresses, &[]).await?);
            driver = TestDriver::in_front_of(started.url()).await;
        }
        let is_given = |flag: &str| setup.args.iter().any(|arg| arg.split('=').next() == flag.split('=').next());
        let apis = if setup.apis.is_empty() { &["pools"] } else { setup.apis };
        let (kubeconfig, mut args) = super::chart::account(&tools, &plane, apis).await?;
        args.extend(QUICK.map(str::to_owned));
        args.retain(|flag| !is_given(flag));
        args.extend(setup.args.iter().map(ToString::to_string));
        let objects = Objects::new(plane.client());
        let mut cluster = Self {
            berth: None,
            nginx,
            driver,
            _kubelet: kubelet,
            plane,
            subnet,
            tools,
            kubeconfig,
            args,
            dir,
            objects,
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
        self.berth.insert(self.spawn_berth("a")?).wait_ready().await
    }

    pub async fn install_crds(&self, api: &str) -> Result<()> {
        self.apply_crds(&berth(&["crds", api]).await?).await
    }

    pub async fn apply_crds(&self, crds: &str) -> Result<()> {
        self.plane.apply_crds(crds).await
    }

    pub async fn kill_berth(&mut self) -> Result<()> {
        let Some(berth) = self.berth.take() else { return Ok(()) };
        ensure!(berth.process().exited().is_none(), "Berth ended by itself:\n{}", berth.process().log_tail());
        berth.process().kill().await
    }

    pub fn berth(&self) -> &Controller {
        self.berth.as_ref().unwrap()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("a/controller")
    }

    /// Runs a command that reads the log.
    pub async fn ask(&self, args: &[&str]) -> Result<String> {
        let data_dir = self.berth.as_ref().map_or_else(|| self.data_dir(), |berth| berth.data_dir().to_owned());
        berth(&[args, &["--data-dir", data_dir.to_str().unwrap()]].concat()).await
    }

    /// Runs a command that works on the cluster, as an administrator.
    pub async fn operate(&self, args: &[&str]) -> Result<String> {
        berth(&[args, &["--kubeconfig", self.plane.kubeconfig().to_str().unwrap()]].concat()).await
    }

    /// Every test ends with this: the log must verify, and its decisions must come out the same again.
    /// Only then may a later test have the control plane.
    pub async fn finish(mut self) -> Result<()> {
        self.ask(&["log", "verify"]).await?;
        self.ask(&["replay", "--verify"]).await?;
        let log = self.berth.as_ref().map(|berth| berth.process().log()).unwrap_or_default();
        ensure!(!log.contains("is forbidden: User") && !log.contains("an actor panicked"), "{log}");
        self.plane.hand_on();
        Ok(())
    }

    pub async fn metrics(&self) -> Result<String> {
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
        self.berth.iter().for_each(|berth| eprintln!("{}", berth.process().log_tail()));
    }
}

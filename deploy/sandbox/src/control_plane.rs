//! A real etcd, kube-apiserver and kube-controller-manager on loopback.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::runtime::wait::{Condition, conditions::is_crd_established};
use kube::{Api, Client};
use serde_json::json;
use uuid::Uuid;

use crate::access::{Access, connect};
use crate::process::output;
use crate::{Process, Signal, Tools, free_port, probe, wait_for};

const ETCD_DATA: &str = "etcd";
const ETCD_SNAPSHOT: &str = "etcd-snapshot";

/// What a [`ControlPlane`] runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// The controllers of kube-controller-manager. With none, it is not started.
    pub controllers: Vec<String>,
    /// More flags for kube-apiserver. They come last, so they win.
    pub api_server_flags: Vec<String>,
    /// Whether etcd syncs its writes, as it does in production. Tests are quicker without.
    pub is_durable: bool,
}

impl Default for Options {
    fn default() -> Self {
        let controllers = ["deployment", "replicaset", "statefulset", "garbagecollector", "namespace"];
        Self { controllers: controllers.map(String::from).into(), api_server_flags: Vec::new(), is_durable: false }
    }
}

impl Options {
    /// Only etcd and the API server.
    pub fn without_controllers() -> Self {
        Self { controllers: Vec::new(), ..Self::default() }
    }
}

/// A cluster without nodes, with RBAC on. It stops on drop.
pub struct ControlPlane {
    controller_manager: Option<Process>,
    api_server: Process,
    etcd: Process,
    etcd_url: String,
    access: Access,
    client: Client,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
}

impl ControlPlane {
    /// Starts a cluster with its data and logs in `dir`, and waits until `default` and `kube-system` exist.
    pub async fn start(tools: &Tools, dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let (etcd, etcd_url) = start_etcd(tools, &dir, options.is_durable).await?;

        let access = Access::create(&dir, (Ipv4Addr::LOCALHOST, free_port()?).into(), &["localhost"])?;
        let kubeconfig = access.write_kubeconfig("kubeconfig", &access.admin_token, "default")?;
        let mut command = api_server_command(tools, &access, &etcd_url);
        command.args(&options.api_server_flags);
        let api_server = Process::spawn("kube-apiserver", command, &dir.join("kube-apiserver.log"))?;

        let client = connect(&kubeconfig).await?;
        let kubectl = tools.path("kubectl");
        let mut plane =
            Self { controller_manager: None, api_server, etcd, etcd_url, access, client, kubeconfig, kubectl };
        plane.wait_ready().await?;
        // Started any sooner, they would find no API server and back off.
        if !options.controllers.is_empty() {
            plane.start_controllers(tools, &options.controllers).await?;
        }
        Ok(plane)
    }

    /// Starts kube-controller-manager with these controllers, in place of any that runs.
    pub async fn start_controllers(&mut self, tools: &Tools, controllers: &[String]) -> Result<()> {
        self.stop_controllers();
        let command = controller_manager_command(tools, &self.kubeconfig, controllers).await;
        let log = self.access.dir.join("kube-controller-manager.log");
        self.controller_manager = Some(Process::spawn("kube-controller-manager", command, &log)?);
        Ok(())
    }

    /// Kills kube-controller-manager, if it runs.
    pub fn stop_controllers(&mut self) {
        self.controller_manager = None;
    }

    /// Makes a new client, since one works only in the runtime that made it, and has kubectl forget the kinds it saw.
    pub(crate) async fn reconnect(&mut self) -> Result<()> {
        self.client = connect(&self.kubeconfig).await?;
        if self.kubectl_cache().exists() {
            fs::remove_dir_all(self.kubectl_cache())?;
        }
        Ok(())
    }

    fn kubectl_cache(&self) -> PathBuf {
        self.access.dir.join("kubectl")
    }

    async fn wait_ready(&self) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.client());
        let ready = async || {
            self.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            namespaces.get("default").await?;
            namespaces.get("kube-system").await?;
            Ok(())
        };
        self.api_server.wait_for("the API server to be ready", ready).await
    }

    /// A client with every permission.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// A kubeconfig file with every permission.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig file for another identity, such as a ServiceAccount.
    pub fn kubeconfig_for(&self, token: &str, namespace: &str) -> Result<PathBuf> {
        self.access.write_kubeconfig(&format!("kubeconfig-{}", Uuid::new_v4()), token, namespace)
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        self.access.url()
    }

    /// etcd's URL for clients.
    pub fn etcd_url(&self) -> String {
        self.etcd_url.clone()
    }

    /// Runs kubectl as the administrator, and returns its stdout. An error carries its stderr.
    pub async fn kubectl(&self, args: &[&str], stdin: &str) -> Result<String> {
        let mut command = Command::new(&self.kubectl);
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(self.kubectl_cache());
        command.args(args);
        output(command, stdin).await
    }

    /// `kubectl apply` of YAML or JSON.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        self.kubectl(&["apply", "-f", "-"], yaml).await.map(drop)
    }

    /// Applies these CRDs, and waits until the API server serves every one.
    pub async fn apply_crds(&self, crds: &str) -> Result<()> {
        // A client-side apply keeps a copy in an annotation, which a large schema overflows.
        let applied =
            self.kubectl(&["apply", "--server-side", "--force-conflicts", "-o", "name", "-f", "-"], crds).await?;
        let api = Api::<CustomResourceDefinition>::all(self.client());
        for (_, name) in applied.lines().filter_map(|line| line.split_once('/')) {
            wait_for(&format!("the CRD {name}"), async || {
                ensure!(is_crd_established().matches_object(Some(&api.get(name).await?)), "it is not established");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Creates a namespace unless it exists.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace = serde_json::from_value(json!({"metadata": {"name": name}}))?;
        match Api::<Namespace>::all(self.client()).create(&Default::default(), &namespace).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            outcome => outcome.map(drop).with_context(|| format!("cannot create the namespace {name}")),
        }
    }

    /// Kills the API server, which breaks every watch. etcd keeps the data.
    pub async fn stop_api_server(&self) -> Result<()> {
        self.api_server.kill().await
    }

    /// Starts the API server again at the same URL, killing it first if it runs, and waits until it is ready.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.api_server.restart().await?;
        self.wait_ready().await
    }

    /// Copies etcd's data as it is at this moment.
    pub async fn snapshot_etcd(&self) -> Result<()> {
        self.etcd.signal(Signal::SIGSTOP)?;
        let mut copy = Command::new("cp");
        copy.current_dir(&self.access.dir).args(["-R", ETCD_DATA, ETCD_SNAPSHOT]);
        let copied = output(copy, "").await;
        self.etcd.signal(Signal::SIGCONT)?;
        copied.map(drop)
    }

    /// Puts etcd back to [`Self::snapshot_etcd`], with its old revision, and starts the API server again.
    pub async fn restore_etcd(&mut self) -> Result<()> {
        self.api_server.kill().await?;
        self.etcd.kill().await?;
        fs::remove_dir_all(self.access.dir.join(ETCD_DATA))?;
        fs::rename(self.access.dir.join(ETCD_SNAPSHOT), self.access.dir.join(ETCD_DATA))?;
        self.etcd.restart().await?;
        self.start_api_server().await
    }

    /// The etcd process.
    pub fn etcd(&self) -> &Process {
        &self.etcd
    }

    /// The kube-apiserver process.
    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// The kube-controller-manager process, if it has controllers to run.
    pub fn controller_manager(&self) -> Option<&Process> {
        self.controller_manager.as_ref()
    }

    /// Every process of the control plane.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.etcd, &self.api_server].into_iter().chain(&self.controller_manager)
    }
}

async fn start_etcd(tools: &Tools, dir: &Path, is_durable: bool) -> Result<(Process, String)> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
    let url = format!("http://{address}");
    let peer_url = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = Command::new(tools.path("etcd"));
    command.arg("--data-dir").arg(dir.join(ETCD_DATA)).args([
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
        // A lone member still waits out one election timeout before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
        // The default of 2 GiB is too little for the benchmark's 100,000 pods.
        "--quota-backend-bytes=8589934592",
    ]);
    if !is_durable {
        command.args(if_accepted(&tools.path("etcd"), "--unsafe-no-fsync").await);
    }
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    let etcd = Process::spawn("etcd", command, &dir.join("etcd.log"))?;
    etcd.wait_for("etcd to be healthy", async || probe::get(address, "/health").await).await?;
    Ok((etcd, url))
}

fn api_server_command(tools: &Tools, access: &Access, etcd_url: &str) -> Command {
    let mut command = Command::new(tools.path("kube-apiserver"));
    command.args([
        &format!("--etcd-servers={etcd_url}"),
        &format!("--secure-port={}", access.address.port()),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // Endpoints refuse a loopback address.
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
        // These rely on controllers that do not run here, to make accounts and to lift the taint of a new node.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]);
    command.args(access.api_server_flags());
    command
}

async fn controller_manager_command(tools: &Tools, kubeconfig: &Path, controllers: &[String]) -> Command {
    let program = tools.path("kube-controller-manager");
    let mut command = Command::new(&program);
    command.arg("--kubeconfig").arg(kubeconfig).args([
        &format!("--controllers={}", controllers.join(",")),
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
    ]);
    // Old releases also serve plain HTTP, on a fixed port of every interface.
    command.args(if_accepted(&program, "--port=0").await);
    command
}

/// `flag`, if this version of `program` knows it. Its help does not list every flag.
pub(crate) async fn if_accepted<'a>(program: &Path, flag: &'a str) -> Option<&'a str> {
    let mut command = Command::new(program);
    command.args([flag, "--version"]);
    output(command, "").await.is_ok().then_some(flag)
}

//! One test's own cluster, with Berth in it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_sandbox::{ControlPlane, Controller, Kubelet, NAMESPACE, NginxDriver, Options, Subnet, Tools};
use berth_sandbox::{free_port, install_crds, probe, wait_for};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::TestDriver;
use super::driver::http_client;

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
    pub kubernetes: Option<&'static str>,
    pub api_server_flags: &'static [&'static str],
    pub args: &'static [&'static str],
}

pub struct Cluster {
    pub berth: Option<Controller>,
    pub nginx: Option<NginxDriver>,
    pub driver: TestDriver,
    _kubelet: Option<Kubelet>,
    pub plane: ControlPlane,
    pub subnet: Subnet,
    pub tools: Tools,
    /// Berth's own.
    pub kubeconfig: PathBuf,
    pub args: Vec<String>,
    pub dir: TempDir,
}

pub type Endpoint = berth::api::Endpoint;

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

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .and_then(|all| all.iter().find(|found| found["type"] == kind))
        .unwrap_or(&Value::Null)
}

/// `kind` is a plural, with its group and version if it is not one of the usual ones.
fn path(kind: &str, namespace: &str, name: &str) -> String {
    let (group, plural) = match kind.rsplit_once('/') {
        Some((group, plural)) => (format!("/apis/{group}"), plural),
        None if ["balancerpools", "balancers", "portclaims"].contains(&kind) => {
            ("/apis/berth.dev/v1alpha1".into(), kind)
        }
        None if ["deployments", "statefulsets"].contains(&kind) => ("/apis/apps/v1".into(), kind),
        None => ("/api/v1".into(), kind),
    };
    let is_global = namespace.is_empty() || ["balancerpools", "balancers", "nodes", "namespaces"].contains(&kind);
    let scope = if is_global { String::new() } else { format!("/namespaces/{namespace}") };
    format!("{group}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
}

fn named(kind: &str, name: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    path(kind, namespace, name)
}

impl Cluster {
    pub async fn start(setup: Setup) -> Result<Self> {
        let tools = setup.kubernetes.map_or_else(Tools::find, Tools::kubernetes)?;
        let (dir, subnet) = (tempfile::tempdir()?, Subnet::reserve()?);
        let options = if setup.controllers { Options::default() } else { Options::without_controllers() };
        let api_server_flags = setup.api_server_flags.iter().map(ToString::to_string).collect();
        let plane = ControlPlane::start(&tools, dir.path(), Options { api_server_flags, ..options }).await?;
        plane.create_namespace(NAMESPACE).await?;
        if setup.kubernetes.is_none() {
            install_crds(BERTH, &plane).await?;
        }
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
        let mut cluster =
            Self { berth: None, nginx, driver, _kubelet: kubelet, plane, subnet, tools, kubeconfig, args, dir };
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
    pub async fn finish(self) -> Result<()> {
        self.ask(&["log", "verify"]).await?;
        self.ask(&["replay", "--verify"]).await?;
        let log = self.berth.as_ref().map(|berth| berth.process().log()).unwrap_or_default();
        ensure!(!log.contains("is forbidden: User") && !log.contains("an actor panicked"), "{log}");
        Ok(())
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(http_client().get(format!("{}/metrics", self.berth().url())).send().await?.text().await?)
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

    /// Waits until Berth has nothing left to write.
    pub async fn settled(&self) -> Result<()> {
        let mut last = None;
        wait_for("Berth to settle", async || {
            let now = (self.metric("berth_log_sequence").await?, self.metric("berth_status_backlog").await?);
            ensure!(last.replace(now) == Some(now) && now.1 == 0.0, "it is at {now:?}");
            Ok(())
        })
        .await
    }

    pub async fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        Ok(self
            .plane
            .client()
            .request(request.body(if body.is_null() { Vec::new() } else { body.to_string().into() })?)
            .await?)
    }

    /// Creates or updates each object, in order, by server-side apply.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.apply_one(object).await?;
        }
        Ok(())
    }

    pub async fn apply_many(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        futures::stream::iter(objects).map(|object| self.apply_one(object)).buffer_unordered(8).try_collect().await
    }

    async fn apply_one(&self, object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, kind, meta) =
            (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase(), &object["metadata"]);
        let plural = if kind.ends_with('s') { format!("{kind}es") } else { format!("{kind}s") };
        let kind = if version == "v1" { plural } else { format!("{version}/{plural}") };
        let path =
            format!("{}?fieldManager=test&force=true", path(&kind, &text(&meta["namespace"]), &text(&meta["name"])));
        self.request("PATCH", &path, "application/apply-patch+yaml", &object).await.map(drop)
    }

    /// `name` may be `namespace/name`, and may end in `/status`.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.request("PATCH", &named(kind, name), "application/merge-patch+json", &patch).await.map(drop)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.request("DELETE", &named(kind, name), "application/json", &Value::Null).await.map(drop)
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.request("GET", &named(kind, name), "application/json", &Value::Null).await
    }

    /// In all namespaces.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let mut list = self.request("GET", &path(kind, "", ""), "application/json", &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Waits until the object satisfies `holds`, and returns it.
    pub async fn when(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{kind} {name}"), async || {
            let object = self.get(kind, name).await?;
            ensure!(holds(&object), "it is {}", brief(object));
            Ok(object)
        })
        .await
    }

    pub async fn gone(&self, kind: &str, name: &str) -> Result<()> {
        wait_for(&format!("{kind} {name} to go"), async || match self.get(kind, name).await {
            Ok(object) => bail!("it is {}", brief(object)),
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(())
            }
            Err(error) => Err(error),
        })
        .await
    }

    /// Waits until a `PortClaim` is Ready, for its present spec and not in a move, and returns its endpoints.
    pub async fn ready(&self, claim: &str) -> Result<Vec<Endpoint>> {
        let is_ready = |claim: &Value| {
            let ready = condition(claim, "Ready");
            ready["reason"] == "Serving" && ready["observedGeneration"] == claim["metadata"]["generation"]
        };
        Ok(serde_json::from_value(self.when("portclaims", claim, is_ready).await?["status"]["endpoints"].take())?)
    }

    /// Waits until a `PortClaim` is Ready on these external ports.
    pub async fn ready_on(&self, claim: &str, ports: &[u16]) -> Result<Vec<Endpoint>> {
        let has_ports = |claim: &Value| {
            claim["status"]["endpoints"]
                .as_array()
                .is_some_and(|all| all.iter().map(|found| &found["externalPort"]).eq(ports))
        };
        self.when("portclaims", claim, has_ports).await?;
        self.ready(claim).await
    }

    /// Waits until there are `count` claims, all Ready, and returns their endpoints by name.
    pub async fn all_ready(&self, count: usize) -> Result<BTreeMap<String, Vec<Endpoint>>> {
        wait_for("every claim to be Ready", async || {
            let claims = self.list("portclaims").await?;
            let waiting = claims.iter().find(|claim| condition(claim, "Ready")["reason"] != "Serving");
            ensure!(
                claims.len() == count && waiting.is_none(),
                "there are {}, and this is not: {waiting:?}",
                claims.len()
            );
            let entry = |mut claim: Value| {
                Ok((
                    claim["metadata"]["name"].as_str().unwrap().to_owned(),
                    serde_json::from_value(claim["status"]["endpoints"].take())?,
                ))
            };
            claims.into_iter().map(entry).collect()
        })
        .await
    }

    /// Waits until Ready is False for this reason, with this in its message, and an Event says so.
    pub async fn shows(&self, kind: &str, name: &str, reason: &str, text: &str) -> Result<()> {
        let says = |found: &Value| {
            found["reason"] == reason && found["message"].as_str().is_some_and(|all| all.contains(text))
        };
        self.when(kind, name, |object| {
            says(condition(object, "Ready")) && condition(object, "Ready")["status"] == "False"
        })
        .await?;
        self.event(name, reason, text).await
    }

    pub async fn event(&self, name: &str, reason: &str, text: &str) -> Result<()> {
        wait_for(&format!("an Event {reason} on {name} with {text:?}"), async || {
            let mut events = self.list("events").await?;
            events.retain(|event| event["involvedObject"]["name"] == name.rsplit('/').next().unwrap());
            let told: Vec<_> =
                events.iter().map(|event| (&event["reason"], event["message"].as_str().unwrap_or_default())).collect();
            ensure!(told.iter().any(|(why, message)| *why == reason && message.contains(text)), "there are {told:?}");
            Ok(())
        })
        .await
    }

    pub async fn pod_ip(&self, name: &str) -> Result<String> {
        let pod = self.when("pods", name, |pod| pod["status"]["podIP"].is_string()).await?;
        Ok(pod["status"]["podIP"].as_str().unwrap().to_owned())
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

fn brief(mut object: Value) -> Value {
    object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    object
}

impl Drop for Cluster {
    /// The harness shows this only for a test that failed.
    fn drop(&mut self) {
        self.berth.iter().for_each(|berth| eprintln!("{}", berth.process().log_tail()));
    }
}

//! A real control plane, and the means to change it quickly and to watch it.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, Controller, NAMESPACE, Options, Tools, install_crds, wait_within};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Door;
use crate::driver::Driver;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const DOCKERFILE: &str = include_str!("../../deploy/Dockerfile");
const WRITERS: usize = 16;
pub const DEADLINE: Duration = Duration::from_secs(600);
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
const LBCF: &str = "lbcf.tkestack.io/v1beta1";

/// When each thing was first seen.
#[derive(Default)]
pub struct Sightings(watch::Sender<HashMap<String, Instant>>);

impl Sightings {
    pub fn note(&self, key: String, at: Instant) {
        self.0.send_modify(|seen| _ = seen.entry(key).or_insert(at));
    }

    pub fn forget(&self) -> usize {
        self.0.send_replace(HashMap::new()).len()
    }

    async fn when(&self, find: impl Fn(&HashMap<String, Instant>) -> Option<Instant>) -> Result<Instant> {
        let mut seen = self.0.subscribe();
        let found = tokio::time::timeout(DEADLINE, seen.wait_for(|seen| find(seen).is_some())).await??;
        find(&found).context("it was forgotten")
    }

    pub async fn of(&self, key: &str) -> Result<Instant> {
        self.when(|seen| seen.get(key).copied()).await.with_context(|| format!("{key} was not seen"))
    }

    /// When the last of `count` was seen.
    pub async fn of_all(&self, count: usize) -> Result<Instant> {
        self.when(|seen| (seen.len() >= count).then(|| seen.values().max().copied())?).await
    }
}

/// What a watch has seen. It ends with the handle.
type Watching = (Arc<Sightings>, AbortOnDropHandle<()>);

pub struct Rig {
    pub plane: ControlPlane,
    pub driver: Driver,
    dir: tempfile::TempDir,
}

impl Rig {
    pub async fn start(with_endpoint_slices: bool) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let controllers = with_endpoint_slices.then(|| "endpointslice".to_owned()).into_iter().collect();
        let options = Options {
            controllers,
            api_server_flags: vec!["--service-node-port-range=10000-60000".into()],
            is_durable: true,
        };
        let plane = ControlPlane::start(&Tools::find()?, dir.path(), options).await?;
        plane.create_namespace(NAMESPACE).await?;
        install_crds(BERTH, &plane).await?;
        let rig = Self { plane, driver: Driver::start().await?, dir };
        rig.send("POST", "/api/v1/nodes", json!({"metadata": {"name": "node"}})).await?;
        Ok(rig)
    }

    pub fn spawn_berth(&self, apis: &str) -> Result<Controller> {
        self.spawn(self.dir.path(), &["--apis", apis, "--log-level=warn"])
    }

    /// One of several Berths, each with a folder of its own.
    pub fn spawn_peer(&self, name: &str) -> Result<Controller> {
        let token = self.dir.path().join(format!("{name}.token"));
        std::fs::write(&token, "benchmark")?;
        let token = format!("--peer-token-file={}", token.display());
        let args = ["--apis=pools", "--log-level=warn", "--peer-listen=127.0.0.1:0", &token];
        self.spawn(&self.dir.path().join(name), &args)
    }

    /// With the environment of Berth's image, and in the cgroup whose folder `BERTH_CGROUP` names, if it does.
    fn spawn(&self, dir: &Path, args: &[&str]) -> Result<Controller> {
        let variables = DOCKERFILE.lines().filter_map(|line| line.strip_prefix("ENV ")?.split_once('='));
        let variables: Vec<_> = variables.map(|(name, value)| (name, value.to_owned())).collect();
        let berth = Controller::spawn_with_variables(BERTH, dir, self.plane.kubeconfig(), args, &variables)?;
        if let Some(cgroup) = std::env::var_os("BERTH_CGROUP") {
            let members = Path::new(&cgroup).join("cgroup.procs");
            let joined = std::fs::OpenOptions::new().write(true).open(&members);
            let joined = joined.and_then(|mut file| file.write_all(berth.process().pid().to_string().as_bytes()));
            joined.with_context(|| format!("cannot add Berth to {}", members.display()))?;
        }
        Ok(berth)
    }

    pub async fn berth(&self, apis: &str) -> Result<Controller> {
        let berth = self.spawn_berth(apis)?;
        berth.wait_ready().await?;
        settled(&berth).await.map(|_| berth)
    }

    pub async fn send(&self, method: &str, path: &str, body: Value) -> Result<String> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        Ok(self.plane.client().request_text(request.body(body)?).await?)
    }

    /// Runs `write` for each index, as fast as the API server takes them.
    pub async fn many(&self, count: usize, write: impl AsyncFn(usize) -> Result<String>) -> Result<()> {
        futures::stream::iter(0..count)
            .map(|index| write(index))
            .buffer_unordered(WRITERS)
            .map_ok(drop)
            .try_collect()
            .await
    }

    pub async fn pool(&self, name: &str, manner: &str, max_listeners: u32) -> Result<String> {
        let driver = json!({"webhook": {"url": format!("{}/{manner}", self.driver.url)}});
        self.pool_with(name, json!({"driver": driver, "maxListeners": max_listeners})).await
    }

    pub async fn pool_with(&self, name: &str, mut spec: Value) -> Result<String> {
        spec["namespaces"] = json!(["*"]);
        if spec["create"].is_null() {
            spec["create"] = json!({"max": 1000});
        }
        let pool = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "BalancerPool", "metadata": {"name": name}, "spec": spec});
        self.send("POST", "/apis/berth.dev/v1alpha1/balancerpools", pool).await
    }

    /// A pool whose balancers take 1,000 listeners each, on the `service` driver or else on a webhook driver.
    pub async fn large_pool(&self, name: &str, door: Door) -> Result<String> {
        let addresses: Vec<_> = (1..=4).map(|host| format!("192.0.2.{host}")).collect();
        let driver = match door {
            Door::ServicePool => json!({"service": {"provider": "static", "addresses": addresses}}),
            Door::PlainPool => json!({"webhook": {"url": format!("{}/plain", self.driver.url)}}),
            Door::Pool | Door::BackendGroup => json!({"webhook": {"url": format!("{}/quick", self.driver.url)}}),
        };
        self.pool_with(name, json!({"driver": driver, "maxListeners": 1000, "create": {"max": addresses.len()}})).await
    }

    /// Gives an app ready pods, `APP-N` for each of the numbers.
    pub async fn ready_pods(&self, app: &str, numbers: Range<usize>) -> Result<()> {
        self.many(numbers.len(), async |index| {
            let (name, number) = (format!("{app}-{}", numbers.start + index), numbers.start + index);
            self.pod(&name, app, 0).await?;
            self.set_ready(&name, number, true).await
        })
        .await
    }

    pub async fn service(&self, name: &str, pool: Option<&str>, ports: u16) -> Result<String> {
        self.service_for(name, name, pool, ports).await
    }

    pub async fn service_for(&self, name: &str, app: &str, pool: Option<&str>, ports: u16) -> Result<String> {
        let annotations = pool.map(|pool| json!({"berth.dev/pool": pool}));
        let ports: Vec<_> =
            (8000..8000 + ports).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
        let spec = json!({"selector": {"app": app}, "ports": ports});
        self.send("POST", SERVICES, json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec})).await
    }

    /// Gives each of `count` apps, `PREFIX0` and so on, a Service and a balancer of its own.
    pub async fn apps(&self, door: Door, prefix: &str, count: usize) -> Result<()> {
        let lbcf = async |namespace: &str, kind: &str, name: &str, spec: Value| {
            let path = format!("/apis/{LBCF}/namespaces/{namespace}/{}s", kind.to_lowercase());
            self.send(
                "POST",
                &path,
                json!({"apiVersion": LBCF, "kind": kind, "metadata": {"name": name}, "spec": spec}),
            )
            .await
        };
        let (driver, url) = (format!("lbcf-{prefix}"), format!("{}/quick", self.driver.url));
        match door {
            Door::Pool => self.pool(prefix, "quick", 1).await?,
            Door::PlainPool => self.pool(prefix, "plain", 1).await?,
            Door::ServicePool => {
                let driver = json!({"service": {"provider": "static", "addresses": ["192.0.2.1"]}});
                self.pool_with(prefix, json!({"driver": driver, "create": {"max": 1}})).await?
            }
            Door::BackendGroup => {
                lbcf("kube-system", "LoadBalancerDriver", &driver, json!({"driverType": "Webhook", "url": url})).await?
            }
        };
        let app = async |index| {
            let name = format!("{prefix}{index}");
            if door == Door::BackendGroup {
                let pods =
                    json!({"ports": [{"port": 8000, "protocol": "TCP"}], "byLabel": {"selector": {"app": name}}});
                lbcf("default", "LoadBalancer", &name, json!({"lbDriver": driver, "lbSpec": {"name": name}})).await?;
                lbcf("default", "BackendGroup", &name, json!({"loadBalancers": [name], "pods": pods})).await?;
            }
            self.service(&name, (door != Door::BackendGroup).then_some(prefix), 1).await
        };
        self.many(count, app).await
    }

    /// `padding` bytes of environment make it the size of a real one.
    pub async fn pod(&self, name: &str, app: &str, padding: usize) -> Result<String> {
        self.create_pod(json!({"name": name, "labels": {"app": app}}), padding).await
    }

    async fn create_pod(&self, metadata: Value, padding: usize) -> Result<String> {
        let env: Vec<_> = (0..padding / 200)
            .map(|index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(110)}))
            .collect();
        let spec = json!({"nodeName": "node", "containers": [{"name": "app", "image": "app", "env": env}]});
        self.send("POST", PODS, json!({"metadata": metadata, "spec": spec})).await
    }

    /// A pod that claims these ports itself.
    pub async fn claiming_pod(&self, name: &str, pool: &str, ports: &str, padding: usize) -> Result<String> {
        let annotations = json!({"berth.dev/pool": pool, "berth.dev/ports": ports});
        self.create_pod(json!({"name": name, "annotations": annotations}), padding).await
    }

    pub async fn set_ready(&self, name: &str, index: usize, is_ready: bool) -> Result<String> {
        let (ip, status) = (pod_ip(index), if is_ready { "True" } else { "False" });
        let conditions = ["Ready", "ContainersReady"].map(|kind| json!({"type": kind, "status": status}));
        let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions});
        self.send("PATCH", &format!("{PODS}/{name}/status"), json!({"status": status})).await
    }

    /// Notes the keys that `keys` finds in each object of a watch.
    pub async fn watch(&self, path: &str, keys: fn(&Value) -> Vec<String>) -> Result<Watching> {
        self.watch_from("0", path, keys).await
    }

    /// Likewise, but only in those that change from now on.
    pub async fn watch_changes(&self, path: &str, keys: fn(&Value) -> Vec<String>) -> Result<Watching> {
        let list: Value = serde_json::from_str(&self.send("GET", &format!("{path}?limit=1"), Value::Null).await?)?;
        self.watch_from(list["metadata"]["resourceVersion"].as_str().context("no version")?, path, keys).await
    }

    async fn watch_from(&self, version: &str, path: &str, keys: fn(&Value) -> Vec<String>) -> Result<Watching> {
        let query = format!("watch=true&resourceVersion={version}&timeoutSeconds=1800");
        let request = http::Request::get(format!("{path}?{query}")).body(Vec::new())?;
        let (stream, sightings) = (self.plane.client().request_stream(request).await?, Arc::<Sightings>::default());
        let noting = sightings.clone();
        let task = stream.lines().for_each(move |line| {
            let (now, event) = (Instant::now(), line.ok().and_then(|line| serde_json::from_str::<Value>(&line).ok()));
            keys(&event.unwrap_or_default()["object"]).into_iter().for_each(|key| noting.note(key, now));
            std::future::ready(())
        });
        Ok((sightings, AbortOnDropHandle::new(tokio::spawn(task))))
    }

    /// The writes that the API server has counted, the Leases aside.
    pub async fn writes(&self) -> Result<f64> {
        let is_write = |line: &&str| {
            let has = |label: &str, values: &[&str]| {
                values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
            };
            let kinds = ["services", "pods", "events", "portclaims", "balancers", "balancerpools"];
            line.starts_with("apiserver_request_total")
                && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
                && has("resource", &kinds)
        };
        Ok(self.send("GET", "/metrics", Value::Null).await?.lines().filter(is_write).filter_map(value).sum())
    }
}

/// From the range for benchmarks, since EndpointSlices refuse loopback. Nothing dials it.
pub fn pod_ip(index: usize) -> String {
    format!("198.{}.{}.{}", 18 + index / 62_500, index / 250 % 250, index % 250 + 1)
}

fn value(line: &str) -> Option<f64> {
    line.rsplit(' ').next()?.parse().ok()
}

pub fn local_client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}

/// Waits until Berth has nothing left to decide or write, and returns when that was first so.
pub async fn settled(berth: &Controller) -> Result<Instant> {
    let (client, mut last) = (local_client()?, None);
    wait_within(DEADLINE, "Berth to settle", async || {
        // A scrape costs Berth time for every claim, and little of that should count as the job's.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let text = client.get(format!("{}/metrics", berth.url())).send().await?.text().await?;
        let gauge = |name| text.lines().find(|line| line.starts_with(name)).and_then(value);
        let quiet_at = (gauge("berth_status_backlog") == Some(0.0)).then(|| gauge("berth_log_sequence"));
        if last.as_ref().is_none_or(|(sequence, _)| Some(*sequence) != quiet_at) {
            last = quiet_at.map(|sequence| (sequence, Instant::now()));
        }
        let (_, since) = last.context("it has statuses to write")?;
        ensure!(since.elapsed() > Duration::from_millis(400), "it is still deciding");
        Ok(since)
    })
    .await
}

/// Waits until the `service` driver has confirmed this many backends since Berth started, and Berth rests.
pub async fn registered(berth: &Controller, count: usize) -> Result<()> {
    let client = local_client()?;
    wait_within(DEADLINE, "the backends to be registered", async || {
        crate::usage::cpu_at_rest(berth).await?;
        let state = client.get(format!("{}/metrics", berth.url())).send().await?.text().await?;
        let is_count =
            |line: &&str| line.starts_with("berth_confirm") && line.contains("_count{change=\"backend_added\"");
        let confirmed = state.lines().find(is_count).and_then(value).unwrap_or_default();
        ensure!(confirmed >= count as f64, "only {confirmed} are");
        Ok(())
    })
    .await
}

pub fn seconds(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_secs_f64()
}

//! Control planes that pass from one test to the next. A test has its own to itself, since pools are cluster-wide.

use std::ops::{Deref, DerefMut};

use anyhow::Result;
use berth_rig::ApiServer;
use berth_sandbox::{Baseline, ControlPlane, NAMESPACE, Options, ScratchDir, Tools, install_crds};
use parking_lot::Mutex;
use serde_json::json;

use super::admission::install_guard;
use super::objects::Objects;
use super::on_the_rig::is_rig_test;
use super::rig::simulated_crds;

const NEEDS_REAL: &str = "this needs a real API server, so the test cannot run on the rig";

/// Their processes and files go when this process does.
static IDLE: Mutex<Vec<Running>> = Mutex::new(Vec::new());

struct Running {
    plane: ControlPlane,
    /// One that was started for a single test has none.
    baseline: Option<Baseline>,
    has_guard: bool,
    _dir: ScratchDir,
}

impl Running {
    async fn start(tools: &Tools, api_server_flags: &[&str]) -> Result<Self> {
        let dir = ScratchDir::create()?;
        let api_server_flags = api_server_flags.iter().map(ToString::to_string).collect();
        let options = Options { api_server_flags, ..Options::without_controllers() };
        let plane = ControlPlane::start(tools, dir.path(), options).await?;
        plane.create_namespace(NAMESPACE).await?;
        Ok(Self { plane, baseline: None, has_guard: false, _dir: dir })
    }

    /// With what the chart gives every cluster: Berth's CRDs, and the guard of Services.
    async fn start_installed(tools: &Tools, berth: &str, api_server_flags: &[&str]) -> Result<Self> {
        let mut running = Self::start(tools, api_server_flags).await?;
        install_crds(berth, &running.plane).await?;
        running.has_guard = !is_rig_test();
        if running.has_guard {
            install_guard(tools, &running.plane).await?;
        }
        Ok(running)
    }
}

/// One test's control plane, with Berth's namespace and no controllers. It stops on drop, unless it was handed on.
pub struct Plane(Backend);

enum Backend {
    /// `None` once it is handed on.
    Real(Option<Box<Running>>),
    Simulated(ApiServer),
}

impl Plane {
    fn real(running: Running) -> Self {
        Self(Backend::Real(Some(Box::new(running))))
    }

    /// Only what [`Plane`] itself offers works on it.
    pub fn simulated(api_server: ApiServer) -> Self {
        Self(Backend::Simulated(api_server))
    }

    /// One with Berth's CRDs and the guard, which earlier tests may have used.
    pub async fn reused(tools: &Tools, berth: &str) -> Result<Self> {
        while let Some(mut running) = take_idle() {
            let Some(baseline) = &running.baseline else { continue };
            match baseline.restore(&mut running.plane).await {
                Ok(()) => return Ok(Self::real(running)),
                Err(error) => eprintln!("an idle control plane cannot be reused: {error:#}"),
            }
        }
        let mut running = Running::start_installed(tools, berth, &[]).await?;
        running.baseline = Some(Baseline::record(&running.plane).await?);
        Ok(Self::real(running))
    }

    /// As [`Self::reused`], but no other test uses it before or after.
    pub async fn with_flags(tools: &Tools, berth: &str, api_server_flags: &[&str]) -> Result<Self> {
        Ok(Self::real(Running::start_installed(tools, berth, api_server_flags).await?))
    }

    /// One without CRDs or the guard, which no other test uses before or after.
    pub async fn private(tools: &Tools, api_server_flags: &[&str]) -> Result<Self> {
        Ok(Self::real(Running::start(tools, api_server_flags).await?))
    }

    /// A client with every permission.
    pub fn client(&self) -> kube::Client {
        match &self.0 {
            Backend::Real(_) => ControlPlane::client(self),
            Backend::Simulated(api_server) => api_server.client(),
        }
    }

    pub fn simulated_api_server(&self) -> Option<&ApiServer> {
        match &self.0 {
            Backend::Real(_) => None,
            Backend::Simulated(api_server) => Some(api_server),
        }
    }

    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        Objects::new(self.client()).apply([namespace]).await
    }

    /// Returns once every one is served.
    pub async fn apply_crds(&self, crds: &str) -> Result<()> {
        match &self.0 {
            Backend::Real(_) => ControlPlane::apply_crds(self, crds).await,
            Backend::Simulated(_) => Objects::new(self.client()).apply(simulated_crds(crds)?).await,
        }
    }

    /// Lets another test have it once this test has ended, with every process and task that could write to it.
    pub(super) fn hand_on(&mut self) {
        let Backend::Real(running) = &mut self.0 else { return };
        let Some(mut running) = running.take_if(|running| running.baseline.is_some()) else { return };
        running.plane.stop_controllers();
        let idle_on_drop = IdleOnDrop(Some(*running));
        // The test's runtime drops this task after the test's own variables.
        tokio::spawn(async move {
            let _held = idle_on_drop;
            std::future::pending::<()>().await;
        });
    }
}

fn take_idle() -> Option<Running> {
    let mut idle = IDLE.lock();
    let index = idle.iter().rposition(|running| running.has_guard != is_rig_test())?;
    Some(idle.remove(index))
}

struct IdleOnDrop(Option<Running>);

impl Drop for IdleOnDrop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            IDLE.lock().extend(self.0.take());
        }
    }
}

impl Deref for Plane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        let Backend::Real(running) = &self.0 else { panic!("{NEEDS_REAL}") };
        &running.as_ref().expect("it was handed on").plane
    }
}

impl DerefMut for Plane {
    fn deref_mut(&mut self) -> &mut ControlPlane {
        let Backend::Real(running) = &mut self.0 else { panic!("{NEEDS_REAL}") };
        &mut running.as_mut().expect("it was handed on").plane
    }
}

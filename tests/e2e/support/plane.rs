//! Control planes that pass from one test to the next. A test has its own to itself, since pools are cluster-wide.

use std::ops::{Deref, DerefMut};

use anyhow::Result;
use berth_sandbox::{Baseline, ControlPlane, NAMESPACE, Options, ScratchDir, Tools, install_crds};
use parking_lot::Mutex;

/// Their processes and files go when this process does.
static IDLE: Mutex<Vec<Running>> = Mutex::new(Vec::new());

struct Running {
    plane: ControlPlane,
    /// One that was started for a single test has none.
    baseline: Option<Baseline>,
    _dir: ScratchDir,
}

impl Running {
    async fn start(tools: &Tools, api_server_flags: &[&str]) -> Result<Self> {
        let dir = ScratchDir::create()?;
        let api_server_flags = api_server_flags.iter().map(ToString::to_string).collect();
        let options = Options { api_server_flags, ..Options::without_controllers() };
        let plane = ControlPlane::start(tools, dir.path(), options).await?;
        plane.create_namespace(NAMESPACE).await?;
        Ok(Self { plane, baseline: None, _dir: dir })
    }
}

/// One test's control plane, with Berth's namespace and no controllers. It stops on drop, unless it was handed on.
pub struct Plane {
    running: Option<Running>,
}

impl Plane {
    /// One with Berth's CRDs and nothing else, which earlier tests may have used.
    pub async fn reused(tools: &Tools, berth: &str) -> Result<Self> {
        while let Some(mut running) = take_idle() {
            let Some(baseline) = &running.baseline else { continue };
            match baseline.restore(&mut running.plane).await {
                Ok(()) => return Ok(Self { running: Some(running) }),
                Err(error) => eprintln!("an idle control plane cannot be reused: {error:#}"),
            }
        }
        let mut running = Running::start(tools, &[]).await?;
        install_crds(berth, &running.plane).await?;
        running.baseline = Some(Baseline::record(&running.plane).await?);
        Ok(Self { running: Some(running) })
    }

    /// One without CRDs, which no other test uses before or after.
    pub async fn private(tools: &Tools, api_server_flags: &[&str]) -> Result<Self> {
        Ok(Self { running: Some(Running::start(tools, api_server_flags).await?) })
    }

    /// Lets another test have it once this test has ended, with every process and task that could write to it.
    pub(super) fn hand_on(&mut self) {
        self.stop_controllers();
        let idle_on_drop = IdleOnDrop(self.running.take_if(|running| running.baseline.is_some()));
        // The test's runtime drops this task after the test's own variables.
        tokio::spawn(async move {
            let _held = idle_on_drop;
            std::future::pending::<()>().await;
        });
    }
}

fn take_idle() -> Option<Running> {
    IDLE.lock().pop()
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
        &self.running.as_ref().expect("it was handed on").plane
    }
}

impl DerefMut for Plane {
    fn deref_mut(&mut self) -> &mut ControlPlane {
        &mut self.running.as_mut().expect("it was handed on").plane
    }
}

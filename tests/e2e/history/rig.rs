//! A controller without a cluster, and the real binary to question it with.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use berth::history::{Server, ServerArgs};
use berth_actors::model::balancer::{Outcome, Spec};
use berth_actors::model::{Millis, World};
use berth_actors::recovery::{self, Start};
use berth_actors::runtime::{Engine, Journal, Observer, View, now};
use berth_actors::{Call, Commit, Desired, Driver, Mail, Pacing, State, replay};
use berth_sandbox::wait_for;
use berth_store::Log;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::process::Command;
use tokio::task::JoinHandle;

use super::chronicle::{deleted, drive, exactly, listed, object, pool, service};

pub const HOUR: Millis = 3_600_000;

#[derive(Default)]
struct Outside {
    failure: Mutex<Option<String>>,
    engine: OnceLock<Engine>,
}

impl Driver for Outside {
    fn pacing(&self, _: &Spec) -> Pacing {
        // A failed call is not tried again within a test, so the log stands still.
        Pacing { first_delay: HOUR, max_delay: HOUR, inventory_every: None, ..Pacing::default() }
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        Box::pin(std::future::ready(drive(&call, self.failure.lock().as_deref())))
    }
}

impl Observer for Outside {
    fn committed(&self, commit: &Commit) {
        if let (State::Balancer(balancer), Some(engine)) = (&commit.state, self.engine.get()) {
            engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
        }
    }
}

pub fn defaults() -> ServerArgs {
    let history_listen = ([127, 0, 0, 1], 0).into();
    ServerArgs { history_listen, history_token_file: None, history_host: Vec::new(), audit_log: None }
}

pub struct Rig {
    pub url: String,
    pub journal: Journal,
    data_dir: PathBuf,
    view: Arc<View>,
    outside: Arc<Outside>,
    engine: Engine,
    system: actix::System,
    server: JoinHandle<Result<()>>,
}

impl Rig {
    /// Starts with the pool `games`, which may create two balancers of three listeners.
    pub async fn start(data_dir: &Path, args: ServerArgs) -> Result<Self> {
        let rig = Self::resume(data_dir, args).await?;
        rig.desire(vec![pool("games", 2, 3), listed()]);
        rig.until("the pool", |world| world.pools.contains_key("games")).await?;
        Ok(rig)
    }

    /// Decides nothing until it is told that everything has been listed.
    pub async fn resume(data_dir: &Path, args: ServerArgs) -> Result<Self> {
        let log = Log::open(data_dir, "cluster")?.log;
        let world = replay::world_at(&log.archive(), u64::MAX)?;
        let journal = Journal::new(log.clone(), world.clone(), world.epoch + 1, 0);
        let start = Start { version: env!("CARGO_PKG_VERSION").into(), cluster: "cluster".into(), ..Start::default() };
        journal.append(|batch, world| drop(recovery::begin(world, batch, start))).context("no start")?.1.wait().await?;

        let (view, outside) = (Arc::<View>::default(), Arc::<Outside>::default());
        let (started, engine) = tokio::sync::oneshot::channel();
        let parts = (journal.clone(), view.clone(), outside.clone());
        std::thread::spawn(move || {
            let (system, (journal, view, outside)) = (actix::System::new(), parts);
            let engine = system.block_on(async { Engine::start(journal, view, outside.clone(), outside.clone()) });
            let _ = started.send((outside.engine.get_or_init(|| engine).clone(), actix::System::current()));
            system.run()
        });
        let (engine, system) = engine.await?;

        let server = Server::bind(&args).await?;
        let (url, folder, shared) = (format!("http://{}", server.address()), data_dir.to_owned(), view.clone());
        let server = tokio::spawn(async move { server.serve(&folder, log, shared, None).await });
        wait_for("the socket", async || Ok(data_dir.join("history.sock").metadata()?)).await?;
        Ok(Self { url, journal, data_dir: data_dir.into(), view, outside, engine, system, server })
    }

    pub fn desire(&self, desired: Vec<Desired>) {
        self.engine.set_desired(desired);
    }

    /// Waits until `holds`, and until that is on disk.
    pub async fn until(&self, what: &str, holds: impl Fn(&World) -> bool) -> Result<()> {
        wait_for(what, async || holds(&self.journal.world()).then_some(()).context("not yet")).await?;
        Ok(self.journal.log().append(Vec::new()).wait().await?)
    }

    /// Gives a Service one port and one pod, and waits until both work.
    pub async fn serve(&self, name: &str, port: u16, pod: u16) -> Result<()> {
        self.serve_as(name, service(name, "games", &[port], &[pod])).await
    }

    /// Likewise, on a number that another has had.
    pub async fn serve_exactly(&self, name: &str, port: u16, pod: u16) -> Result<()> {
        self.serve_as(name, exactly(service(name, "games", &[port], &[pod]))).await
    }

    async fn serve_as(&self, name: &str, desired: Desired) -> Result<()> {
        self.desire(vec![desired]);
        let claim = object(name);
        self.until(name, |world| {
            let mut listeners = world.balancers.values().flat_map(|balancer| balancer.listeners_of(&claim));
            listeners.any(|(_, listener)| listener.backends.wanted.values().any(|holder| holder.registered))
                && world.pools["games"].claims[&claim].reservations().all(|it| it.granted)
        })
        .await
    }

    /// Gives a Service a port that the driver fails to open with `message`.
    pub async fn get_stuck(&self, name: &str, message: &str) -> Result<()> {
        *self.outside.failure.lock() = Some(message.into());
        self.desire(vec![service(name, "games", &[9000], &[9])]);
        let claim = object(name);
        self.until("a failure", |world| {
            world.balancers.values().any(|balancer| {
                let is_waiting = |op| self.view.retry(&balancer.name, &op).is_some();
                balancer.pending().into_iter().map(|work| work.op).any(is_waiting)
                    && balancer
                        .listeners_of(&claim)
                        .any(|(_, held)| held.failure.is_some() && !held.backends.wanted.is_empty())
                    && world.pools["games"].claims[&claim].reservations().all(|it| it.granted)
            })
        })
        .await?;
        *self.outside.failure.lock() = None;
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.desire(vec![deleted(name)]);
        let claim = object(name);
        self.until("a deletion", |world| world.balancers.values().all(|b| b.claims().all(|other| *other != claim)))
            .await
    }

    /// A time after every record so far, and before every later one.
    pub async fn moment(&self) -> Result<String> {
        let time = self.journal.world().time + 1;
        wait_for("the clock", async || (now() > time).then_some(()).context("not yet")).await?;
        rfc3339(time)
    }

    /// Stops, and checks that the log replays.
    pub async fn stop(self) -> Result<()> {
        self.system.stop();
        self.journal.log().close().wait().await?;
        self.server.await??;
        Berth::on(&self.data_dir).text(&["replay", "--verify"]).await.map(drop)
    }
}

pub fn rfc3339(time: Millis) -> Result<String> {
    Ok(jiff::Timestamp::from_millisecond(time)?.to_string())
}

/// The `berth` binary, with the flag that says where the log is.
pub struct Berth(&'static str, PathBuf);

impl Berth {
    pub fn on(data_dir: &Path) -> Self {
        Self("--data-dir", data_dir.into())
    }

    pub fn with(flag: &'static str, value: impl Into<PathBuf>) -> Self {
        Self(flag, value.into())
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.env_clear().env("TZ", "UTC").args(args).arg(self.0).arg(&self.1).kill_on_drop(true);
        command
    }

    pub async fn text(&self, args: &[&str]) -> Result<String> {
        let output = self.command(args).output().await?;
        ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// One value for each line of output.
    pub async fn json(&self, args: &[&str]) -> Result<Vec<Value>> {
        let text = self.text(&[args, &["-o", "json"]].concat()).await?;
        Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// The command must fail with one line that names `cause`, and print nothing else.
    pub async fn refuses(&self, args: &[&str], cause: &str) -> Result<()> {
        let output = self.command(args).output().await?;
        let error = String::from_utf8(output.stderr)?;
        let is_clean = output.status.code() == Some(1) && output.stdout.is_empty() && error.lines().count() == 1;
        ensure!(is_clean && error.contains(cause), "{args:?} ended with {} and {error:?}", output.status);
        Ok(())
    }
}

#[track_caller]
pub fn assert_in_order(text: &str, phrases: &[&str]) {
    let missing =
        phrases.iter().try_fold(text, |rest, phrase| rest.split_once(phrase).map(|(_, rest)| rest).ok_or(phrase));
    assert!(missing.is_ok(), "{missing:?} is missing or out of order in:\n{text}");
}

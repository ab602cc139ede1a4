//! Gives the test and each process their turns.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::network::{HttpServer, Network};
use crate::turns::PausedRuntime;

/// What one process does reaches another within this time.
const TICK: Duration = Duration::from_millis(25);
/// Files there cost no sync.
const IN_MEMORY: &str = "/dev/shm";

/// Something beside the test that needs turns.
pub trait Participant {
    /// Returns whether it needs more.
    fn take_turn(&mut self, from: Duration, to: Duration) -> Result<bool>;
}

/// What one simulation has once.
struct World {
    folder: TempDir,
    joining: RefCell<Vec<Box<dyn Participant>>>,
    network: Arc<Network>,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

struct LeaveOnDrop;

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        WORLD.take();
        berth::simulate_host(None);
    }
}

/// Runs `test`, and the processes that it starts, until it ends. Call it outside any runtime.
pub fn simulate<T>(seed: u64, test: impl Future<Output = Result<T>>) -> Result<T> {
    fastrand::seed(seed);
    crate::output::capture();
    let folder = tempfile::tempdir_in(IN_MEMORY).or_else(|_| tempfile::tempdir())?;
    let world = Rc::new(World { folder, joining: RefCell::default(), network: Arc::default() });
    WORLD.set(Some(world.clone()));
    let _leave = LeaveOnDrop;

    let runtime = PausedRuntime::new(Duration::ZERO)?;
    let mut test = Box::pin(test);
    let outcome = take_turns(&world, &runtime, test.as_mut());
    runtime.drop_inside(test);
    outcome
}

fn take_turns<T>(
    world: &World,
    runtime: &PausedRuntime,
    mut test: impl Future<Output = Result<T>> + Unpin,
) -> Result<T> {
    let mut participants = Vec::new();
    let mut from = Duration::ZERO;
    loop {
        let to = from + TICK;
        if let Some(outcome) = runtime.take_turn(from, to, &mut test) {
            return outcome;
        }
        participants.append(&mut world.joining.borrow_mut());
        let mut index = 0;
        while let Some(participant) = participants.get_mut(index) {
            if participant.take_turn(from, to)? {
                index += 1;
            } else {
                participants.remove(index);
            }
        }
        from = to;
    }
}

/// Whether this thread is inside [`simulate`].
pub fn is_simulating() -> bool {
    WORLD.with_borrow(Option::is_some)
}

fn world() -> Result<Rc<World>> {
    WORLD.with_borrow(Clone::clone).context("this needs a simulation; call it inside `simulate`")
}

/// Serves `routes` to every machine.
pub fn serve_http(routes: axum::Router) -> Result<HttpServer> {
    Ok(HttpServer::on(network()?, routes))
}

pub fn join(participant: impl Participant + 'static) -> Result<()> {
    world()?.joining.borrow_mut().push(Box::new(participant));
    Ok(())
}

pub fn network() -> Result<Arc<Network>> {
    Ok(world()?.network.clone())
}

/// A path that is removed when the simulation ends.
pub fn scratch(name: impl AsRef<Path>) -> Result<PathBuf> {
    Ok(world()?.folder.path().join(name))
}

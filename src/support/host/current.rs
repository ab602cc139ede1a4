//! The host that this thread runs on, and short ways to use it.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::real::RealHost;
use super::{Host, Listener};

static REAL: LazyLock<Arc<RealHost>> = LazyLock::new(Arc::default);

thread_local! {
    static SIMULATED: RefCell<Option<Arc<dyn Host>>> = const { RefCell::new(None) };
}

pub fn host() -> Arc<dyn Host> {
    SIMULATED.with_borrow(Clone::clone).unwrap_or_else(|| REAL.clone())
}

/// Puts `host` in place of the real one, on this thread. `None` ends that.
pub fn simulate_host(host: Option<Arc<dyn Host>>) {
    SIMULATED.set(host);
}

/// Listens on the address that `flag` gave.
pub async fn bind(address: SocketAddr, flag: &str) -> Result<Listener> {
    host().listen(address).await.map_err(|error| anyhow!("cannot listen on {address}: {error}; give another {flag}"))
}

/// Does work that blocks. It is finished even if the caller is cancelled, and it fails only by a panic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (done, result) = oneshot::channel();
    host().start_blocking(Box::new(move || {
        let _ = done.send(work());
    }));
    result.await.map_err(|_| anyhow!("a task has panicked"))
}

/// Starts a task that nothing would start again. If it panics the process ends, so that it is restarted.
pub fn spawn_vital<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(async {
        if let Ok(value) = AssertUnwindSafe(task).catch_unwind().await {
            return value;
        }
        tracing::error!("a task that Berth cannot do without has panicked, so Berth stops");
        host().crash();
        std::future::pending().await
    })
}

//! The controller's speed and size, each beside a baseline from the same run.
//!
//! `cargo bench --bench controller -- [PART]... [--rounds N] [--shrink N]` runs it in full, or with every count
//! divided by N. Under `cargo test-size` it runs at a fiftieth of the size, only to keep it working.

mod changes;
mod crowd;
mod driver;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/support/gateway.rs"]
mod gateway;
mod growth;
mod joint;
mod largest;
mod latency;
#[allow(dead_code, clippy::unwrap_used, reason = "it is written for tests, which use the rest")]
#[path = "../../tests/e2e/support/manifests.rs"]
mod manifests;
mod plan;
mod pods;
mod questions;
mod rig;
mod routes;
mod scale;
mod services;
mod standby;
mod table;
mod usage;
mod wide;

use std::num::NonZero;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt};

const PARTS: [&str; 13] = [
    "latency", "pods", "services", "scale", "growth", "largest", "standby", "routes", "plan", "changes", "crowd",
    "joint", "wide",
];

#[derive(Clone, Copy)]
pub struct Plan {
    /// What every count is divided by.
    shrink: usize,
    pub rounds: usize,
}

impl Plan {
    pub fn size(self, full: usize) -> usize {
        (full / self.shrink).max(2)
    }
}

/// How pods are put behind a balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Pool,
    /// Whose driver needs no call to learn an address.
    PlainPool,
    /// On the `service` driver.
    ServicePool,
    BackendGroup,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let (mut plan, mut parts, mut is_bench) = (Plan { shrink: 1, rounds: 3 }, Vec::new(), false);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--bench" => is_bench = true,
            "--rounds" => plan.rounds = args.next().unwrap_or_default().parse()?,
            "--shrink" => plan.shrink = args.next().unwrap_or_default().parse::<NonZero<_>>()?.get(),
            "--list" => return Ok(()),
            flag if flag.starts_with('-') => {}
            _ => parts.push(arg),
        }
    }
    let asked = PARTS.into_iter().filter(|part| parts.is_empty() || parts.iter().any(|asked| asked == part));
    if !is_bench {
        // These figures mean nothing, so the parts may disturb each other.
        let plan = Plan { shrink: 50, rounds: 1 };
        return futures::stream::iter(asked).map(Ok).try_for_each_concurrent(3, |part| run(part, plan)).await;
    }
    if let Some(unknown) = parts.iter().find(|part| !PARTS.contains(&part.as_str())) {
        bail!("there is no part {unknown:?}; the parts are {PARTS:?}");
    }
    for part in asked {
        let before = cpu_ticks()?;
        run(part, plan).await?;
        let after = cpu_ticks()?;
        let stolen = 100.0 * (after.0 - before.0) / (after.1 - before.1);
        table::alone("CPU time that other virtual machines took meanwhile", &format!("{stolen:.0}%"));
    }
    Ok(())
}

async fn run(part: &str, plan: Plan) -> Result<()> {
    match part {
        "latency" => latency::run(plan).await,
        "pods" => pods::run(plan).await,
        "services" => services::run(plan).await,
        "scale" => scale::run(plan).await,
        "growth" => growth::run(plan).await,
        "largest" => largest::run(plan).await,
        "standby" => standby::run(plan).await,
        "plan" => plan::run(plan).await,
        "changes" => changes::run(plan).await,
        "crowd" => crowd::run(plan).await,
        "joint" => joint::run(plan).await,
        "wide" => wide::run(plan).await,
        _ => routes::run(plan).await,
    }
}

/// This machine's stolen and total time.
fn cpu_ticks() -> Result<(f64, f64)> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    Ok((ticks.last().copied().unwrap_or_default(), ticks.iter().sum()))
}

//! The whole controller, with its standby, under seeded moves and faults. The checkers judge it from outside.
//!
//! `BERTH_SEED=n` runs one seed. `BERTH_SEEDS` and `BERTH_FIRST_SEED` choose many, and `BERTH_ROUNDS` their length.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]
#![allow(clippy::unit_arg, reason = "`Ok(ensure!(…))` keeps a condition to wait for on one line")]

mod checks;
mod memory;
mod outside;
mod refused_tenant;
mod run;
mod script;
mod seeds;
mod stage;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;

use run::Run;
use script::{Generator, LeaderFault};
use seeds::{number_in, play_on_rig};
use stage::RealStage;
use support::*;

/// A seed spends a fifth less time with it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn the_rules_hold_on_the_rig() -> Result<()> {
    seeds::play_all()
}

#[test]
fn a_seed_repeats_its_run() -> Result<()> {
    let requests = |seed| anyhow::Ok(play_on_rig(seed)?.requests);
    let first = requests(7)?;
    ensure!(first.len() > 500, "it made only {} requests", first.len());
    ensure!(first != requests(8)?, "another seed gives the same run");
    // On another thread, where hash maps have another order.
    let again = std::thread::spawn(move || requests(7)).join().unwrap()?;
    let difference = first.iter().zip(&again).find(|(first, again)| first != again);
    ensure!(first == again, "the runs part at {difference:?}; does RUSTFLAGS hide `--cfg tokio_unstable`?");
    Ok(())
}

#[tokio::test]
async fn the_rules_hold_on_a_real_api_server_when_the_leader_ends() -> Result<()> {
    play_on_a_real_api_server(&[LeaderFault::Kill, LeaderFault::Restart, LeaderFault::Stop]).await
}

#[tokio::test]
async fn the_rules_hold_on_a_real_api_server_when_the_leader_is_cut_off() -> Result<()> {
    play_on_a_real_api_server(&[LeaderFault::Pause, LeaderFault::CutLinks, LeaderFault::LoseVolumes]).await
}

/// Here a seed repeats the moves, but not the timing.
async fn play_on_a_real_api_server(faults: &'static [LeaderFault]) -> Result<()> {
    let seed = number_in("BERTH_SEED")?.unwrap_or(1);
    let rounds = number_in("BERTH_ROUNDS")?.unwrap_or(faults.len() as u64);
    let mut run = Run::start(RealStage::start().await?).await?;
    let outcome = run.play(Generator::new(seed, faults), rounds).await;
    outcome.with_context(|| format!("BERTH_SEED={seed} failed after this:\n{}", run.story()))?;
    run.stage.finish().await
}

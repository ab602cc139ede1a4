//! The whole controller, with its standby, under seeded moves and faults. The checkers judge it from outside.
//!
//! A seed repeats the moves, but not the timing. `BERTH_SEED=n` picks it, and `BERTH_ROUNDS=n` makes the run longer.

mod balancers;
mod checks;
mod faults;
mod generator;
mod moves;
mod observation;
mod run;

use crate::support::*;

const USUAL_SEED: u64 = 1;
/// Enough for each fault to come once.
const USUAL_ROUNDS: u64 = 6;

fn number_in(variable: &str, usual: u64) -> Result<u64> {
    std::env::var(variable).map_or(Ok(usual), |text| text.parse().with_context(|| format!("{variable} is no number")))
}

#[tokio::test]
async fn the_rules_hold_under_moves_and_faults() -> Result<()> {
    let seed = number_in("BERTH_SEED", USUAL_SEED)?;
    let mut generator = generator::Generator::new(seed);
    let mut run = run::Run::start().await?;
    for _ in 0..number_in("BERTH_ROUNDS", USUAL_ROUNDS)? {
        let outcome = run.play(generator.round()).await;
        outcome.with_context(|| format!("BERTH_SEED={seed} failed after this:\n{}", run.story()))?;
    }
    run.finish().await
}

#[test]
fn a_seed_repeats_its_moves() {
    let rounds = |seed| {
        let mut generator = generator::Generator::new(seed);
        Vec::from_iter((0..20).map(|_| generator.round()))
    };
    assert_eq!(rounds(7), rounds(7));
    assert_ne!(rounds(7), rounds(8));
}

//! Plays seeds on the rig, on every core.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::bail;
use parking_lot::Mutex;

use crate::memory::Asked;
use crate::run::Run;
use crate::script::{Generator, LeaderFault};
use crate::stage::RigStage;
use crate::support::*;

const USUAL_SEEDS: u64 = if cfg!(debug_assertions) { 24 } else { 1000 };
const USUAL_ROUNDS: u64 = 1;
/// A seed writes more than this, so its first moments are pruned.
const SMALL_LOG: &str = "--retain-size=32KiB";
/// After this many, no more seeds begin.
const MOST_FAILURES: usize = 100;

pub fn number_in(variable: &str) -> Result<Option<u64>> {
    let text = std::env::var(variable).ok();
    text.map(|text| text.parse().with_context(|| format!("{variable} is no number"))).transpose()
}

pub struct Played {
    /// Each request of each Berth, with its time.
    pub requests: Vec<String>,
    asked: Asked,
}

pub fn play_on_rig(seed: u64) -> Result<Played> {
    let rounds = number_in("BERTH_ROUNDS")?.unwrap_or(USUAL_ROUNDS);
    let is_alone = number_in("BERTH_SEED")?.is_some();
    let playing = async {
        let flags: &[&str] = if seed % 4 == 3 { &[SMALL_LOG] } else { &[] };
        let mut run = Run::start(RigStage::start(flags).await?).await?;
        match run.play(Generator::new(seed, &LeaderFault::ALL), rounds).await {
            Ok(asked) => Ok(Played { requests: run.stage.take_requests(), asked }),
            Err(error) => {
                let more = if is_alone { run.stage.evidence().await } else { "Run it alone for the logs.".into() };
                bail!("{error:#}\n\nafter this:\n{}\n\n{more}", run.story())
            }
        }
    };
    berth_rig::simulate(seed, playing).map_err(|error| anyhow::anyhow!("BERTH_SEED={seed}: {error:#}"))
}

pub fn play_all() -> Result<()> {
    let (first, count) = match number_in("BERTH_SEED")? {
        Some(seed) => (seed, 1),
        None => (number_in("BERTH_FIRST_SEED")?.unwrap_or(0), number_in("BERTH_SEEDS")?.unwrap_or(USUAL_SEEDS)),
    };
    let started = Instant::now();
    let next = AtomicU64::new(first);
    let failures = Mutex::new(Vec::new());
    let asked = Mutex::new(Asked::default());
    let play_some = || {
        while failures.lock().len() < MOST_FAILURES {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= first + count {
                return;
            }
            if seed > first && seed.is_multiple_of(1000) {
                println!("seed {seed} begins, after {:.0?}", started.elapsed());
            }
            match play_on_rig(seed) {
                Ok(played) => *asked.lock() += played.asked,
                Err(error) => {
                    let story = error.to_string();
                    println!("{}", story.lines().next().unwrap_or_default());
                    failures.lock().push(story);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(play_some);
        }
    });
    let failures = failures.into_inner();
    if let Some(story) = failures.first() {
        bail!("{} seeds failed. The first was {story}", failures.len());
    }
    let asked = asked.into_inner();
    println!("{count} seeds from {first} are clean, in {:.1?}: {asked:?}", started.elapsed());
    let fewest = asked.ports_at_rest.min(asked.ports_in_mid_round).min(asked.ports_of_pruned_moments);
    ensure!(fewest > 0 || count < USUAL_SEEDS, "the history was not asked about every sort of moment");
    Ok(())
}

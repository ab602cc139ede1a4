//! The production router, cores, recovery and replay, against a simulated cluster, driver and disk.
//!
//! One seed decides everything. A run injects faults and checks Berth's rules after each step, then
//! heals and demands convergence. `BERTH_SEEDS=n` runs that many seeds, from `BERTH_FIRST_SEED` or 0.
//! `BERTH_SEED=n` runs one and prints every step.
#![cfg(test)]

/// Prints a step when a single seed is run.
macro_rules! trace {
    ($($text:tt)*) => {
        if crate::ONE_SEED.is_some() {
            println!($($text)*);
        }
    };
}

mod checks;
mod cloud;
mod cluster;
mod disk;
mod edge;
mod faults;
mod process;
mod run;
mod workload;

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::LazyLock;

use berth_actors::model::Event;
use run::Run;

const DEFAULT_SEEDS: u64 = 1000;
const MAX_FAILURES_SHOWN: usize = 10;
/// No step of this simulation leads to these. Most come from the controller or a driver, which it leaves out.
const NOT_SIMULATED: &[&str] = &[
    "history-damaged",
    "records-set-aside",
    "failover",
    "cluster-went-back",
    "cluster-rebuilt",
    "backends-doubted",
    "foreign-backends-seen",
    "move-cancelled",
    "list-changed",
    "restart",
    "problem-began",
    "problem-changed",
    "problem-ended",
    "takeover",
    "pool-taken-over",
    "balancer-taken-over",
    "balancer-repaired",
    "service-rewritten",
    "backend-record-marked",
    "listener-delegated",
    "ranges-asked",
    "claim-retargeted",
    "listener-refused",
    "port-emptied",
    "port-restored",
    "ranges-edited",
    "ports-reserved",
    "address-changed",
    "backends-withheld",
    "access-changed",
    "balancer-cordoned",
    "balancer-uncordoned",
];

static ONE_SEED: LazyLock<Option<u64>> = LazyLock::new(|| number_in("BERTH_SEED"));

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// Returns the failures, and the kinds of event that were recorded.
fn play(seeds: impl Iterator<Item = u64>) -> (Vec<String>, BTreeSet<&'static str>) {
    let (mut failures, mut kinds) = (Vec::new(), NOT_SIMULATED.iter().copied().collect::<BTreeSet<_>>());
    for seed in seeds {
        match catch_unwind(|| Run::new(seed).play()) {
            Ok(run) => kinds.extend(run.ledger.kinds),
            Err(panic) => {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                eprintln!("seed {seed} fails");
                let command = format!("BERTH_SEED={seed} cargo test --workspace --test simulation rules");
                failures.push(format!("seed {seed}: {message}\n  reproduce it with: {command}"));
            }
        }
        if failures.len() == MAX_FAILURES_SHOWN {
            break;
        }
    }
    (failures, kinds)
}

#[test]
fn the_rules_hold_under_faults_and_everything_converges() {
    let first = number_in("BERTH_FIRST_SEED").unwrap_or(0);
    let seeds =
        ONE_SEED.map_or(first..first + number_in("BERTH_SEEDS").unwrap_or(DEFAULT_SEEDS), |seed| seed..seed + 1);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let shares = (0..cores).map(|core| seeds.clone().skip(core).step_by(cores));
    let threads: Vec<_> = shares.map(|share| std::thread::spawn(|| play(share))).collect();
    let (failures, kinds): (Vec<_>, Vec<_>) = threads.into_iter().map(|thread| thread.join().unwrap()).unzip();
    let (failures, kinds) = (failures.concat(), kinds.into_iter().flatten().collect::<BTreeSet<_>>());
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    if seeds.end - seeds.start >= DEFAULT_SEEDS {
        let missed: Vec<_> = Event::kinds().filter(|(kind, _)| !kinds.contains(kind)).collect();
        assert!(missed.is_empty(), "the workload never leads to {missed:?}");
    }
}

#[test]
fn the_rare_seeds_that_once_broke_a_rule_keep_it() {
    let joint_numbers_that_differ = [61595, 62804, 73402, 95398, 113977, 118084, 156056];
    let joint_numbers_that_alternate = 5394;
    let shifted_run_inherits_a_port = 60513;
    let reservation_on_a_closed_balancer = 119719;
    let run_without_its_first_port = 98257;
    let others = [
        joint_numbers_that_alternate,
        shifted_run_inherits_a_port,
        reservation_on_a_closed_balancer,
        run_without_its_first_port,
    ];
    let reviews_that_depend_on_memory = [71, 136, 855];
    let seeds = joint_numbers_that_differ.into_iter().chain(others).chain(reviews_that_depend_on_memory);
    assert_eq!(play(seeds).0, [""; 0]);
}

#[test]
fn a_seed_always_gives_the_same_log() {
    let log_of = |seed| Run::new(seed).play().volume.records;
    assert!(log_of(7) == log_of(7) && log_of(7) != log_of(8));
}

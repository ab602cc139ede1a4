//! How long a start, a replay, `who`, `why` and one object's `history` take as the log grows.
//!
//! `cargo bench --bench history -- [RECORDS...]` times the whole command on a stopped folder.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../tests/e2e/history/chronicle.rs"]
mod chronicle;

use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use berth_actors::model::World;
use berth_actors::replay;
use berth_actors::runtime::now;
use berth_store::{Archive, Log, Query};
use chronicle::{Chronicle, deleted, pool, service};

const SERVICES: u16 = 200;
const RUNS: usize = 11;
/// As in the controller, for a state of this size.
const BYTES_BETWEEN_SNAPSHOTS: u64 = 1 << 20;
/// Every command replays what follows the last snapshot, so each log ends equally far from one.
const RECORDS_AFTER_SNAPSHOT: u64 = 2000;

/// Writes a log in which one Service holds port 80 halfway through, amid constant churn.
/// Returns a time at which it held it.
async fn write_log(data_dir: &Path, records: u64) -> Result<String> {
    let mut chronicle = Chronicle::begin(data_dir, now() - 86_400_000)?;
    let mut round = 0_u16;
    let mut churn = async |chronicle: &mut Chronicle, until: u64, may_snapshot: bool| {
        while chronicle.world.seq < until {
            let name = |number| format!("fleet/server-{number}");
            round = round.wrapping_add(1);
            chronicle.desire([deleted(&name(round % SERVICES))]);
            chronicle.desire((0..SERVICES).map(|number| service(&name(number), "games", &[7000], &[round])));
            chronicle.log.append(Vec::new()).wait().await?;
            if may_snapshot && chronicle.log.status().borrow().unsnapshotted_bytes > BYTES_BETWEEN_SNAPSHOTS {
                chronicle.snapshot().await?;
            }
        }
        anyhow::Ok(())
    };
    chronicle.desire([pool("games", 10, 50), service("team-a/lobby", "games", &[80], &[1])]);
    churn(&mut chronicle, records / 2, true).await?;
    let held = jiff::Timestamp::from_millisecond(chronicle.now - 1)?.to_string();
    chronicle.desire([deleted("team-a/lobby"), service("team-a/arena", "games", &[80], &[2])]);
    churn(&mut chronicle, records.saturating_sub(RECORDS_AFTER_SNAPSHOT), true).await?;
    chronicle.snapshot().await?;
    let end = chronicle.world.seq + RECORDS_AFTER_SNAPSHOT;
    churn(&mut chronicle, end, false).await?;
    println!("{} records, {} MB with snapshots", chronicle.world.seq, chronicle.log.size() >> 20);
    chronicle.close().await.map(|()| held)
}

fn median_time(data_dir: &Path, args: &[&str]) -> Result<String> {
    let run = |_| {
        let start = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_berth")).args(args).arg("--data-dir").arg(data_dir).output()?;
        let is_right = String::from_utf8_lossy(&output.stdout).contains("service/team-a/lobby");
        ensure!(is_right, "{args:?} gave {output:?}");
        Ok(start.elapsed())
    };
    timed(RUNS, run)
}

/// The median, with the least and the most.
fn timed(runs: usize, run: impl FnMut(usize) -> Result<Duration>) -> Result<String> {
    let mut times = (0..runs).map(run).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(format!("{:.1?} ({:.1?} to {:.1?})", times[runs / 2], times[0], times[runs - 1]))
}

/// What the controller does with its folder before it turns to the cluster.
fn start_time(data_dir: &Path) -> Result<String> {
    let owner = Archive::open(data_dir)?.identity().owner.clone();
    timed(RUNS, |_| {
        let start = Instant::now();
        let opened = Log::open(data_dir, &owner)?;
        let _world = replay::start(opened.snapshot.as_ref(), &opened.records)?;
        let took = start.elapsed();
        std::thread::spawn(move || opened.log.close().wait_blocking()).join().map_err(|_| anyhow!("it panicked"))??;
        Ok(took)
    })
}

/// Checking and folding the whole log, and a bare scan of the same records in sled, one to a key.
fn replay_times(data_dir: &Path) -> Result<[String; 2]> {
    let (archive, folder) = (Archive::open(data_dir)?, tempfile::tempdir()?);
    let db = sled::Config::new().path(folder.path()).cache_capacity(16 << 20).open()?;
    let failure = archive.scan(&Query::after(0), |record| {
        let value = [record.kind.as_bytes(), record.tags.concat().as_bytes(), &record.payload].concat();
        db.insert(record.seq.to_be_bytes(), value).map_or_else(ControlFlow::Break, |_| ControlFlow::Continue(()))
    })?;
    failure.map_or_else(|| db.flush(), Err)?;
    let replayed = timed(3, |_| {
        let (start, mut world) = (Instant::now(), World::default());
        let fold = |record: &_| replay::fold(&mut world, record).map_or_else(ControlFlow::Break, ControlFlow::Continue);
        archive.scan(&Query::after(0), fold)?.map_or(Ok(start.elapsed()), |error| Err(error.into()))
    });
    let scanned = timed(3, |_| {
        let start = Instant::now();
        ensure!(db.iter().flatten().count() as u64 == archive.head().seq, "sled lost records");
        Ok(start.elapsed())
    });
    Ok([replayed?, scanned?])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let sizes: Vec<u64> = std::env::args().skip(1).filter_map(|argument| argument.parse().ok()).collect();
    // `cargo test --all-targets` runs this too, unoptimised.
    let usual = if cfg!(debug_assertions) { vec![10_000] } else { vec![10_000, 1_000_000] };
    for records in if sizes.is_empty() { usual } else { sizes } {
        let dir = tempfile::tempdir()?;
        let held = write_log(dir.path(), records).await?;
        for (name, args) in [
            ("who --at", &["who", "203.0.113.1:80", "--at", &held][..]),
            ("why", &["why", "service/team-a/lobby"]),
            ("history --object", &["history", "--object", "service/team-a/lobby"]),
        ] {
            println!("  {name:18}{}", median_time(dir.path(), args)?);
        }
        let [replayed, scanned] = replay_times(dir.path())?;
        println!("  {:18}{replayed}\n  {:18}{scanned}", "replay", "bare sled scan");
        println!("  {:18}{}", "start", start_time(dir.path())?);
    }
    Ok(())
}

//! Tests that need a writer in a process of its own. Each starts this binary again to run just
//! itself, and finds the folder in a variable when it is that child.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use berth_store::{Archive, Log, Seq};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::fixture::*;

const FOLDER_VARIABLE: &str = "BERTH_TEST_WRITER_FOLDER";
const DEADLINE: Duration = Duration::from_secs(120);

struct Writer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Writer {
    fn start(test: &str, folder: &Path) -> Self {
        // Passing a file size limit raises a signal, and only with that ignored is it an error.
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(std::env::current_exe().unwrap());
        command.args([test, "--nocapture"]).env(FOLDER_VARIABLE, folder).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn acknowledged(&mut self) -> impl Iterator<Item = Seq> {
        self.lines.by_ref().filter_map(|line| line.ok()?.split_once("acknowledged ")?.1.parse().ok())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn folder_as_child() -> Option<PathBuf> {
    std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from)
}

fn wait_until(what: &str, mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < DEADLINE, "never saw {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn kill_9_loses_nothing_acknowledged() {
    if let Some(folder) = folder_as_child() {
        write_until_killed(&folder);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(9);
    for round in 0..20 {
        let mut writer = Writer::start("kill_9_loses_nothing_acknowledged", folder.path());
        let seen = writer.acknowledged().nth(rng.usize(..30)).expect("the writer ended by itself");
        writer.child.kill().and_then(|()| writer.child.wait()).unwrap();
        let last = writer.acknowledged().last().unwrap_or(seen);

        let archive = Archive::open(folder.path()).unwrap();
        let head = archive.verify().unwrap().head.seq;
        assert!(head >= last && head.is_multiple_of(5), "round {round}: {last} was acknowledged, and {head} is there");
        assert!(everything(&archive) == records(1..=head));
    }
}

/// It seals often, so that a kill can land in any step of that.
fn write_until_killed(folder: &Path) -> ! {
    let opened = open(folder);
    assert_eq!(opened.damage, None);
    loop {
        let last = opened.log.archive().head().seq + 5;
        append(&opened.log, last - 4..=last);
        println!("acknowledged {last}");
        if last.is_multiple_of(15) {
            snapshot(&opened.log);
        }
    }
}

#[test]
fn a_full_disk_stops_appends_until_there_is_space() {
    if let Some(folder) = folder_as_child() {
        return write_through_a_full_disk(&open(&folder).log);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::start("a_full_disk_stops_appends_until_there_is_space", folder.path());
    assert_eq!(writer.acknowledged().last(), Some(600));
    assert!(writer.child.wait().unwrap().success());
    let opened = open(folder.path());
    assert_eq!((opened.records, opened.damage), (records(1..=600), None));
}

fn write_through_a_full_disk(log: &Log) {
    let status = log.status();
    let (plenty, ceiling) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    // No room at all, too little to seal, and enough for all but the append itself.
    for (room, head) in [(0, 0), (1000, 200), (25_000, 400)] {
        append(log, head + 1..=head + 10);
        setrlimit(Resource::RLIMIT_FSIZE, room, ceiling).unwrap();
        let waiting = log.append(records(head + 11..=head + 200));
        wait_until("the failure", || status.borrow().failure.is_some());
        assert_eq!(log.archive().head().seq, head + 10);

        setrlimit(Resource::RLIMIT_FSIZE, plenty, ceiling).unwrap();
        waiting.wait_blocking().unwrap();
        assert_eq!(status.borrow().failure, None);
        println!("acknowledged {}", head + 200);
    }
    close(log);
}

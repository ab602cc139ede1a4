//! Processes as Linux's `/proc` shows them, since nginx may be an earlier driver's child.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(3);
const STOP_DEADLINE: Duration = Duration::from_secs(3);

/// One process, told from a later one with the same pid by its start time. Older ones sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    started: u64,
    pub pid: i32,
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        Some(Self::with_parent(pid)?.0)
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn parent_pid(self) -> Option<i32> {
        Some(Self::with_parent(self.pid)?.1)
    }

    /// Does nothing to a process that has ended.
    pub fn signal(self, signal: Signal) {
        if self.is_alive()
            && let Err(error) = kill(Pid::from_raw(self.pid), signal)
        {
            tracing::warn!(pid = self.pid, "cannot send {signal}: {error}");
        }
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let processes = pids.filter_map(Self::with_parent);
        processes.filter(move |(_, parent)| *parent == self.pid).map(|(child, _)| child)
    }

    /// Counts, up to `most`, the process's sockets whose inodes are not among `known`. What is
    /// hidden counts too.
    pub fn sockets_besides(self, known: &HashSet<String>, most: usize) -> usize {
        let Ok(files) = fs::read_dir(format!("/proc/{}/fd", self.pid)) else { return most };
        let is_counted = |file: &fs::DirEntry| {
            let Ok(target) = fs::read_link(file.path()) else { return true };
            let inode = target.to_str().and_then(|target| target.strip_prefix("socket:[")?.strip_suffix(']'));
            inode.is_some_and(|inode| !known.contains(inode))
        };
        files.flatten().filter(is_counted).take(most).count()
    }

    /// `None` also for a process that has ended and is not yet reaped.
    fn with_parent(pid: i32) -> Option<(Self, i32)> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The fields after the name, which can itself hold spaces and brackets.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        if matches!(fields.next()?, "Z" | "X") {
            return None;
        }
        let parent = fields.next()?.parse().ok()?;
        let started = fields.nth(17)?.parse().ok()?;
        Some((Self { started, pid }, parent))
    }
}

/// Asks them to end, and kills those that do not.
pub async fn end(processes: &BTreeSet<Process>) -> Result<()> {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        processes.iter().for_each(|process| process.signal(signal));
        let signalled = Instant::now();
        while signalled.elapsed() < STOP_DEADLINE {
            if !processes.iter().any(|process| process.is_alive()) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    bail!("the processes {:?} do not stop", Vec::from_iter(processes.iter().map(|process| process.pid)))
}

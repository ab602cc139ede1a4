//! Child processes that never outlive their owner.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::wait::{DEADLINE, wait_for};

const TAIL_LINES: usize = 25;
const EXIT_POLL: Duration = Duration::from_millis(20);

/// A child in a process group of its own. The whole group ends on drop, and also if the owner is killed.
#[derive(Debug)]
pub struct Process {
    name: String,
    command: Command,
    child: Mutex<Child>,
    log: Option<PathBuf>,
    was_signalled: AtomicBool,
    _group: Group,
}

impl Process {
    /// Starts `command`, appending its output to the file `log`.
    pub fn spawn(name: &str, mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot open {}", log.display()))?;
        command.stdout(file.try_clone()?).stderr(file);
        let mut process = Self::spawn_unlogged(name, command)?;
        process.log = Some(log.to_owned());
        Ok(process)
    }

    /// Starts `command` with its output left as it is, for a program whose progress the user should see.
    pub fn spawn_unlogged(name: &str, mut command: Command) -> Result<Self> {
        let group = Group::new()?;
        command.stdin(Stdio::null()).process_group(group.id().as_raw());
        let child = Mutex::new(launch(&mut command)?);
        Ok(Self {
            name: name.to_owned(),
            command,
            child,
            log: None,
            was_signalled: AtomicBool::new(false),
            _group: group,
        })
    }

    /// The process id, which changes on [`restart`](Self::restart).
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// How the process ended, or `None` while it runs.
    pub fn exited(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Whether it still runs, and was never signalled, killed or restarted through this value.
    pub(crate) fn is_undisturbed(&self) -> bool {
        !self.was_signalled.load(Ordering::Relaxed) && self.exited().is_none()
    }

    /// Signals the process, but not its children. Does nothing once it has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.was_signalled.store(true, Ordering::Relaxed);
        // The lock keeps the child from being reaped, and its id from being reused, before the signal is sent.
        let mut child = self.child.lock();
        if child.try_wait()?.is_none() {
            kill(pid_of(&child), signal).with_context(|| format!("cannot send {signal} to {}", self.name))?;
        }
        Ok(())
    }

    /// Sends SIGKILL and waits. As after a real crash, its children stay, until this value is dropped.
    pub async fn kill(&self) -> Result<()> {
        self.stop(Signal::SIGKILL).await.map(drop)
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.stop(Signal::SIGTERM).await
    }

    async fn stop(&self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        let ended = tokio::time::timeout(DEADLINE, self.wait()).await;
        ended.map_err(|_| self.failure(&format!("still runs {DEADLINE:?} after {signal}")))
    }

    /// Kills the process if it still runs, and starts the same command again.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        *self.child.get_mut() = launch(&mut self.command)?;
        Ok(())
    }

    /// Waits, without a deadline, for the process to end.
    pub async fn wait(&self) -> ExitStatus {
        loop {
            if let Some(status) = self.exited() {
                return status;
            }
            tokio::time::sleep(EXIT_POLL).await;
        }
    }

    pub(crate) fn wait_blocking(&mut self) -> Result<ExitStatus> {
        Ok(self.child.get_mut().wait()?)
    }

    /// Waits for a process that should keep running to end, and describes that with the end of its log.
    pub async fn died(&self) -> anyhow::Error {
        let status = self.wait().await;
        self.failure(&format!("ended ({status})"))
    }

    /// [`wait_for`](crate::wait_for) that gives up as soon as this process ends, and shows its log on failure.
    pub async fn wait_for<T>(&self, what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        tokio::select! {
            outcome = wait_for(what, check) => {
                outcome.map_err(|error| self.failure(&format!("still runs, but {error:#}")))
            }
            error = self.died() => Err(error),
        }
    }

    /// Everything in the log file, earlier runs included.
    pub fn log(&self) -> String {
        let bytes = self.log.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The last lines of the log.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }

    fn failure(&self, what_happened: &str) -> anyhow::Error {
        match self.log_tail().as_str() {
            "" => anyhow!("{} {what_happened}", self.name),
            tail => anyhow!("{} {what_happened}. Its log ends:\n{tail}", self.name),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// A process group led by a shell that kills it once its input closes, which even SIGKILL of the owner causes.
/// While the leader is unreaped, the group's id cannot pass to a stranger.
#[derive(Debug)]
struct Group {
    watchdog: Child,
}

impl Group {
    fn new() -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { watchdog: launch(&mut command)? })
    }

    fn id(&self) -> Pid {
        pid_of(&self.watchdog)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.id(), Signal::SIGKILL);
        let _ = self.watchdog.wait();
    }
}

fn launch(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Runs a short-lived command with `input` on its stdin, and returns its stdout.
pub(crate) async fn output(mut command: Command, input: &str) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let description = format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "));
    let group = Group::new()?;
    command.process_group(group.id().as_raw()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = tokio::process::Command::from(command).spawn();
    let mut child = child.with_context(|| format!("cannot start {description}"))?;
    let mut stdin = child.stdin.take().context("the child has no stdin")?;
    // A command that stops reading early explains itself through its exit status.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let run = futures::future::join(feed, child.wait_with_output());
    let Ok((_, output)) = tokio::time::timeout(DEADLINE, run).await else {
        bail!("{description} did not finish within {DEADLINE:?}");
    };
    let output = output?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{description} failed ({}): {}", output.status, stderr.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    /// Starts a child and a grandchild. The pipe ends only when both are gone.
    fn family() -> (Process, impl Read) {
        let mut process = shell("sleep 600 & echo; wait");
        process.stdout(Stdio::piped());
        let mut process = Process::spawn_unlogged("family", process).unwrap();
        let mut pipe = process.child.get_mut().stdout.take().unwrap();
        pipe.read_exact(&mut [0]).unwrap();
        (process, pipe)
    }

    #[test]
    fn dropping_ends_grandchildren() {
        let (process, mut pipe) = family();
        drop(process);
        assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn the_group_ends_when_its_owner_vanishes() {
        let (mut process, mut pipe) = family();
        drop(process._group.watchdog.stdin.take());
        assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
    }

    #[tokio::test]
    async fn waiting_on_a_dead_process_fails_with_its_log() {
        let dir = tempfile::tempdir().unwrap();
        let process = Process::spawn("doomed", shell("echo no disk >&2; exit 3"), &dir.path().join("log")).unwrap();
        let error = process.wait_for("readiness", async || Err::<(), _>(anyhow!("not yet"))).await.unwrap_err();
        assert_eq!(error.to_string(), "doomed ended (exit status: 3). Its log ends:\nno disk");
    }

    #[tokio::test]
    async fn a_restarted_process_can_be_terminated_gracefully() {
        let dir = tempfile::tempdir().unwrap();
        let script = shell("trap 'exit 7' TERM; echo up; sleep 600 & wait");
        let mut process = Process::spawn("polite", script, &dir.path().join("log")).unwrap();
        wait_for("a start", async || (process.log() == "up\n").then_some(()).context("silent")).await.unwrap();
        process.restart().await.unwrap();
        wait_for("another", async || (process.log() == "up\nup\n").then_some(()).context("silent")).await.unwrap();
        assert_eq!(process.terminate().await.unwrap().code(), Some(7));
    }
}

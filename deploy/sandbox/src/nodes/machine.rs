//! A machine: namespaces, cgroups and a folder of its own, which all go when its owner does.
//!
//! `keeper.sh` makes and removes them from outside, and `init.sh` is the first process inside.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;

use super::network::Network;
use crate::process::output;
use crate::tools::NodeTools;
use crate::wait_for;

const TAIL_LINES: usize = 25;

pub(super) struct Machine {
    pub name: String,
    pub dir: PathBuf,
    pub network: Network,
    tools: NodeTools,
    keeper: Keeper,
    programs: Mutex<Vec<String>>,
}

impl Machine {
    /// Starts a machine that has only a loopback device. Its folder is `name` in `cluster_dir`.
    pub async fn start(name: &str, cluster_dir: &Path, tools: &NodeTools) -> Result<Self> {
        let dir = cluster_dir.join(name);
        let keeper = Keeper::start(name, &dir, tools).with_context(|| format!("cannot start {name}"))?;
        let pid = wait_for(&format!("{name} to start"), async || match keeper.failure()? {
            Some(failure) => Ok(Err(anyhow!("cannot start {name}: {failure}"))),
            None => Ok(Ok(fs::read_to_string(dir.join("pid"))?.trim().parse()?)),
        })
        .await??;
        let network = Network::of_process(pid)?;
        Ok(Self { name: name.to_owned(), dir, network, tools: tools.clone(), keeper, programs: Mutex::default() })
    }

    /// Writes a file in the machine's folder, and returns its path.
    pub fn write(&self, name: &str, contents: impl ToString) -> Result<String> {
        let path = self.dir.join(name);
        fs::write(&path, contents.to_string()).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path.display().to_string())
    }

    /// Starts a program that runs as long as the machine does. It starts in the machine's folder, and logs there.
    pub fn launch(&self, program: impl AsRef<Path>, args: &[&str]) -> Result<()> {
        let name = self.start_program(program.as_ref(), args)?;
        self.programs.lock().push(name);
        Ok(())
    }

    /// Ends a launched program, which can then be launched again.
    pub async fn stop(&self, program: &str) -> Result<()> {
        self.programs.lock().retain(|name| name != program);
        // Its id means something only inside the machine.
        let pid = fs::read_to_string(self.dir.join(format!("{program}.pid")))?;
        self.start_program(Path::new("bash"), &["-c", &format!("kill {}", pid.trim())])?;
        let status = self.dir.join(format!("{program}.status"));
        self.wait_for(&format!("{program} to end"), async || Ok(fs::remove_file(&status)?)).await
    }

    /// Returns its name.
    fn start_program(&self, program: &Path, args: &[&str]) -> Result<String> {
        let name = program.file_name().context("the program has no name")?.display().to_string();
        self.write(&format!("{name}.command"), format!("{}\0{}\0", program.display(), args.join("\0")))?;
        self.keeper.tell(&name).with_context(|| format!("cannot start {name} on {}", self.name))?;
        Ok(name)
    }

    /// Fails, with the end of its log, if a launched program has ended.
    pub fn check(&self) -> Result<()> {
        if let Some(failure) = self.keeper.failure()? {
            bail!("{} ended: {failure}", self.name);
        }
        for program in self.programs.lock().iter() {
            if let Ok(status) = fs::read_to_string(self.dir.join(format!("{program}.status"))) {
                let log = fs::read_to_string(self.dir.join(format!("{program}.log")))?;
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
                bail!("{program} on {} ended with status {}. Its log ends:\n{tail}", self.name, status.trim());
            }
        }
        Ok(())
    }

    /// [`wait_for`] that gives up as soon as a launched program ends.
    pub async fn wait_for<T>(&self, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let attempt = async || match self.check() {
            Ok(()) => check().await.map(Ok),
            Err(ended) => Ok(Err(ended)),
        };
        wait_for(what, attempt).await?
    }

    /// A command that runs on the machine's network, with the host's files.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.network.path())).arg(program);
        command.env_clear().envs(self.tools.environment.clone()).env("HOME", &self.dir);
        command
    }

    /// Runs a [`command`](Self::command) to its end, and returns its stdout.
    pub async fn run(&self, program: &str, args: &[&str], stdin: &str) -> Result<String> {
        let mut command = self.command(program);
        command.args(args);
        output(command, stdin).await
    }

    /// Runs `ip` with each of these lines.
    pub async fn ip(&self, lines: &[String]) -> Result<()> {
        let batch = lines.join("\n") + "\n";
        self.run("ip", &["-batch", "-"], &batch).await.with_context(|| format!("on {}:\n{batch}", self.name))?;
        Ok(())
    }
}

/// A running `keeper.sh`.
struct Keeper {
    process: Mutex<Child>,
    /// A file without a name, since the keeper removes its folder even when it fails.
    errors: File,
}

impl Keeper {
    fn start(name: &str, dir: &Path, tools: &NodeTools) -> Result<Self> {
        fs::create_dir(dir)?;
        fs::write(dir.join("keeper.sh"), include_str!("keeper.sh"))?;
        fs::write(dir.join("init.sh"), include_str!("init.sh"))?;
        let errors = tempfile::tempfile()?;
        let mut command = Command::new("bash");
        command.arg(dir.join("keeper.sh")).arg(name).current_dir(dir).env_clear().envs(tools.environment.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(errors.try_clone()?);
        // In a group of its own, it outlives whatever kills the owner's group.
        let process = command.process_group(0).spawn()?;
        Ok(Self { process: Mutex::new(process), errors })
    }

    fn tell(&self, line: &str) -> Result<()> {
        let mut process = self.process.lock();
        Ok(writeln!(process.stdin.as_mut().context("the keeper has no input")?, "{line}")?)
    }

    /// What the keeper said, if it has ended.
    fn failure(&self) -> Result<Option<String>> {
        let Some(status) = self.process.lock().try_wait()? else { return Ok(None) };
        (&self.errors).rewind()?;
        Ok(Some(format!("{} ({status})", io::read_to_string(&self.errors)?.trim())))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its input first, which is its sign to end the machine.
        let _ = self.process.get_mut().wait();
    }
}

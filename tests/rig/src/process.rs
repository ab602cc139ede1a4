//! One `berth run` on a simulated machine.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use berth::{Ending, RunArgs, simulate_host};
use clap::Parser;
use tokio::sync::Notify;

use crate::executor::{self, Participant};
use crate::host::SimulatedHost;
use crate::machine::Machine;
use crate::output;
use crate::turns::PausedRuntime;

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: RunArgs,
    /// The chart gives these, but a simulation has one logger for all processes.
    #[arg(long)]
    log_format: Option<String>,
    #[arg(long)]
    log_level: Option<String>,
}

/// What the test and the process's turns share.
#[derive(Default)]
struct Control {
    is_paused: Cell<bool>,
    is_killed: Cell<bool>,
    termination: Notify,
    /// Set when it has ended: with the error, unless that was in order.
    exit: RefCell<Option<Result<(), String>>>,
    exited: Notify,
}

/// It is killed on drop.
pub struct Process {
    pub machine: Machine,
    control: Rc<Control>,
}

impl Process {
    /// `flags` are those of `berth run`, less the ones that name the machine's files.
    pub fn spawn(machine: &Machine, flags: &[String]) -> Result<Self> {
        let line = ["run".to_owned()].into_iter().chain(machine.flags()).chain(flags.iter().cloned());
        let args = CommandLine::try_parse_from(line)?.args;
        let control = Rc::new(Control::default());
        executor::join(Turns { machine: machine.clone(), args, control: control.clone(), image: None })?;
        Ok(Self { machine: machine.clone(), control })
    }

    /// As SIGKILL does. It runs no more from this moment.
    pub async fn kill(&self) {
        self.control.is_killed.set(true);
        let _ = self.wait().await;
    }

    /// As SIGTERM does.
    pub fn terminate(&self) {
        self.control.termination.notify_one();
    }

    /// As SIGSTOP and SIGCONT do.
    pub fn set_paused(&self, is_paused: bool) {
        self.control.is_paused.set(is_paused);
    }

    /// `None` while it runs. An error says why it ended.
    pub fn exited(&self) -> Option<Result<(), String>> {
        self.control.exit.borrow().clone()
    }

    pub async fn wait(&self) -> Result<(), String> {
        loop {
            if let Some(exit) = self.exited() {
                return exit;
            }
            self.control.exited.notified().await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.control.is_killed.set(true);
    }
}

struct Turns {
    machine: Machine,
    args: RunArgs,
    control: Rc<Control>,
    /// `None` before its start, and when it starts itself again.
    image: Option<Image>,
}

impl Participant for Turns {
    fn take_turn(&mut self, from: Duration, to: Duration) -> Result<bool> {
        if self.control.is_killed.get() {
            return Ok(self.exit(Err("it was killed".into())));
        }
        if self.control.is_paused.get() {
            return Ok(true);
        }
        let image = match &mut self.image {
            Some(image) => image,
            none => none.insert(Image::new(&self.machine, self.args.clone(), self.control.clone(), from)?),
        };
        let ending = image.take_turn(&self.machine, from, to);
        if let Some(panic) = self.machine.output.panic.lock().take() {
            bail!("Berth on {} {panic}", self.machine.name);
        }
        Ok(match ending {
            None => true,
            Some(Ok(Ending::StartAgain)) => {
                self.image = None;
                true
            }
            Some(Ok(Ending::Stopped)) => self.exit(Ok(())),
            Some(Err(error)) => self.exit(Err(format!("{error:#}"))),
        })
    }
}

impl Turns {
    /// Returns that it needs no more turns.
    fn exit(&mut self, exit: Result<(), String>) -> bool {
        self.image = None;
        self.control.exit.replace(Some(exit));
        self.control.exited.notify_waiters();
        false
    }
}

/// The program, from its start until it ends or replaces itself.
struct Image {
    main: Option<Pin<Box<dyn Future<Output = Result<Ending>>>>>,
    runtime: PausedRuntime,
    host: Arc<SimulatedHost>,
}

impl Image {
    fn new(machine: &Machine, args: RunArgs, control: Rc<Control>, now: Duration) -> Result<Self> {
        let host = Arc::new(SimulatedHost::new(machine.links.clone()));
        let writing = host.disk.clone().run(machine.links.faults.clone());
        let main = async move {
            tokio::spawn(writing);
            berth::run_until(args, control.termination.notified()).await
        };
        Ok(Self { main: Some(Box::pin(main)), runtime: PausedRuntime::new(now)?, host })
    }

    fn take_turn(&mut self, machine: &Machine, from: Duration, to: Duration) -> Option<Result<Ending>> {
        let main = self.main.as_mut()?;
        let _turn = Turn::begin(self.host.clone(), machine);
        let ending = self.runtime.take_turn(from, to, main);
        if self.host.has_crashed.load(Ordering::Relaxed) { Some(Err(anyhow!("it crashed"))) } else { ending }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // First, so that nothing that its tasks do as they are dropped reaches the disk.
        self.host.disk.lose_power();
        self.runtime.drop_inside(self.main.take());
    }
}

/// While it lives, this thread is that process.
struct Turn;

impl Turn {
    fn begin(host: Arc<SimulatedHost>, machine: &Machine) -> Self {
        simulate_host(Some(host));
        output::direct_to(Some(machine.output.clone()));
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        simulate_host(None);
        output::direct_to(None);
    }
}

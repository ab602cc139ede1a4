//! A network namespace, held open so that its path can never come to mean another.

use std::fs::{self, File};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};

#[derive(Clone, Debug)]
pub(super) struct Network(Arc<File>);

impl Network {
    pub fn of_process(pid: u32) -> Result<Self> {
        let file = File::open(format!("/proc/{pid}/ns/net")).context("cannot open the machine's network")?;
        Ok(Self(Arc::new(file)))
    }

    /// The path by which `nsenter` and `ip` find it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Moves the calling thread here until the result is dropped. The sockets, threads and processes that it
    /// makes meanwhile stay here.
    pub fn enter(&self) -> Result<Visit> {
        let home = File::open("/proc/thread-self/ns/net")?;
        setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter the machine's network")?;
        Ok(Visit { home, _stays_on_its_thread: PhantomData })
    }

    /// Changes settings below `/proc/sys/net` for this network alone.
    pub fn set(&self, settings: &[(&str, &str)]) -> Result<()> {
        let _visit = self.enter()?;
        for (name, value) in settings {
            fs::write(format!("/proc/sys/net/{name}"), value).with_context(|| format!("cannot set net/{name}"))?;
        }
        Ok(())
    }
}

pub(super) struct Visit {
    home: File,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        // A thread that cannot go home stays where it reaches less.
        let _ = setns(&self.home, CloneFlags::CLONE_NEWNET);
    }
}

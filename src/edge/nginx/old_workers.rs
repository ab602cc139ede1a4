//! The workers that reloads replaced, which stay to finish their connections.
//!
//! Each takes memory, so their number is bounded, and ending one ends connections of every port.
//! A port whose own changes keep adding to them is therefore slowed down before it comes to that.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::signal::Signal;
use tracing::warn;

use super::metrics::Metrics;
use super::place::Socket;
use super::process::Process;
use super::resolver::Resolver;
use super::sockets;

/// How often a port that is slowed down may cause a reload.
const SLOW_PACE: Duration = Duration::from_secs(600);
/// Looking into workers means reading large tables, so between reloads it is done seldom.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);

pub struct OldWorkers {
    /// Oldest first.
    workers: Vec<OldWorker>,
    max: usize,
    next_inspection: Instant,
    metrics: Metrics,
}

struct OldWorker {
    process: Process,
    replaced: Instant,
    /// The ports whose changes caused that reload.
    causes: BTreeSet<Socket>,
    resolver: Option<Resolver>,
}

impl OldWorkers {
    pub fn new(max: usize, metrics: Metrics) -> Self {
        metrics.max_old_workers.set(max.try_into().unwrap_or(i64::MAX));
        Self { workers: Vec::new(), max, next_inspection: Instant::now(), metrics }
    }

    pub fn add(&mut self, process: Process, resolver: Option<Resolver>, causes: BTreeSet<Socket>) {
        resolver.iter().for_each(Resolver::wind_down);
        if self.workers.iter().all(|known| known.process != process) {
            self.workers.push(OldWorker { process, replaced: Instant::now(), causes, resolver });
            self.next_inspection = Instant::now();
        }
    }

    pub fn resolvers(&self) -> impl Iterator<Item = &Resolver> {
        self.workers.iter().filter_map(|worker| worker.resolver.as_ref())
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Process> {
        self.workers.drain(..).map(|worker| worker.process)
    }

    /// Fails while half the room for old workers is taken, and a quarter by this port's changes.
    pub fn check_may_reload(&self, port: Socket) -> Result<()> {
        let caused: Vec<_> = self.workers.iter().filter(|worker| worker.causes.contains(&port)).collect();
        let is_crowding = self.workers.len() >= self.max / 2 && caused.len() >= self.max / 4;
        if is_crowding && caused.last().is_some_and(|latest| latest.replaced.elapsed() < SLOW_PACE) {
            bail!(
                "{port} has changed so often that more reloads would end other ports' connections; \
                 until old connections close, it can change once in {} minutes",
                SLOW_PACE.as_secs() / 60
            );
        }
        Ok(())
    }

    /// Ends the workers that serve no one, and then the least busy of those that are too many.
    pub fn tidy(&mut self) {
        self.workers.retain(|worker| worker.process.is_alive());
        if !self.workers.is_empty() && Instant::now() >= self.next_inspection {
            self.next_inspection = Instant::now() + INSPECTION_INTERVAL;
            self.inspect();
        }
        self.metrics.old_workers.set(self.workers.len() as i64);
    }

    fn inspect(&mut self) {
        let not_tcp = sockets::inodes_without_tcp();
        // Such a worker has no client. One of an earlier release would wait for UDP flows that it cannot serve.
        let is_idle = |worker: &mut OldWorker| worker.process.sockets_besides(&not_tcp, 1) == 0;
        for idle in self.workers.extract_if(.., is_idle) {
            idle.process.signal(Signal::SIGTERM);
        }
        while self.workers.len() > self.max {
            let load = |index: &usize| self.workers[*index].process.sockets_besides(&not_tcp, usize::MAX);
            let Some(least_busy) = (0..self.workers.len()).min_by_key(load) else { return };
            let evicted = self.workers.remove(least_busy).process;
            warn!(pid = evicted.pid, "too many old workers: closing the connections of the least busy");
            self.metrics.evictions.inc();
            evicted.signal(Signal::SIGTERM);
        }
    }
}

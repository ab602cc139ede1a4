//! Traffic that runs beside a test, and counts what it loses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior, timeout};

use super::outside::{Channel, PATIENCE, in_time};
use super::{Answer, Outside, Protocol};
use crate::wait_for;

const PAUSE: Duration = Duration::from_millis(20);

/// Fifty messages a second, until it is stopped or dropped.
pub struct Traffic {
    tally: Arc<Mutex<Tally>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// What became of some [`Traffic`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tally {
    pub sent: usize,
    /// The answers of each pod, by `NAMESPACE/NAME`.
    pub pods: BTreeMap<String, usize>,
    /// When each of those pods last answered.
    pub last_answers: BTreeMap<String, Instant>,
    /// The sources that the pods saw. A flow that kept its source port has one.
    pub peers: BTreeSet<SocketAddr>,
    /// One for each answer.
    pub round_trips: Vec<Duration>,
    /// How often each error came.
    pub errors: BTreeMap<String, usize>,
}

impl Outside {
    /// One long UDP flow or TCP connection. It never reconnects, so a broken connection loses all that follows.
    pub async fn flow(&self, protocol: Protocol, address: SocketAddr) -> Result<Traffic> {
        ensure!(protocol != Protocol::Http, "a flow is TCP or UDP");
        let channel = in_time(self.open(protocol, address)).await?;
        Ok(Traffic::start(|tally, stopped| run_flow(channel, tally, stopped)))
    }

    /// Constant load: each message is a new connection or flow, and none waits for the one before it.
    pub fn load(&self, protocol: Protocol, address: SocketAddr) -> Traffic {
        Traffic::start(|tally, stopped| run_load(self.clone(), protocol, address, tally, stopped))
    }
}

impl Traffic {
    fn start<F>(run: impl FnOnce(Arc<Mutex<Tally>>, oneshot::Receiver<()>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let tally = Arc::<Mutex<Tally>>::default();
        let (stop, stopped) = oneshot::channel();
        Self { task: tokio::spawn(run(tally.clone(), stopped)), tally, stop }
    }

    /// Waits for this many more answers.
    pub async fn wait_for_answers(&self, count: usize) -> Result<()> {
        let wanted = self.tally.lock().answered() + count;
        wait_for(&format!("{count} more answers"), async || {
            let tally = self.tally.lock();
            ensure!(tally.answered() >= wanted, "{tally}");
            Ok(())
        })
        .await
    }

    /// Stops sending, and waits up to five seconds for the answers that are due.
    pub async fn stop(self) -> Result<Tally> {
        drop(self.stop);
        self.task.await?;
        Ok(self.tally.lock().clone())
    }
}

impl Tally {
    pub fn answered(&self) -> usize {
        self.round_trips.len()
    }

    pub fn lost(&self) -> usize {
        self.sent - self.answered()
    }

    /// Fails unless something was sent, and all of it was answered.
    pub fn ensure_lossless(&self) -> Result<()> {
        ensure!(self.sent > 0 && self.lost() == 0 && self.errors.is_empty(), "{self}");
        Ok(())
    }

    fn count_answer(&mut self, answer: Answer, sent_at: Instant) {
        self.round_trips.push(sent_at.elapsed());
        self.peers.insert(answer.peer);
        self.last_answers.insert(answer.pod.clone(), Instant::now());
        *self.pods.entry(answer.pod).or_default() += 1;
    }

    fn count_error(&mut self, error: &anyhow::Error) {
        *self.errors.entry(format!("{error:#}")).or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { sent, pods, errors, .. } = self;
        write!(out, "lost {} of {sent}; answers: {pods:?}; errors: {errors:?}", self.lost())
    }
}

fn pace() -> Interval {
    let mut pace = tokio::time::interval(PAUSE);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pace
}

async fn run_flow(channel: Channel, tally: Arc<Mutex<Tally>>, mut stopped: oneshot::Receiver<()>) {
    let mut flow = Flow { channel, tally, unanswered: HashMap::new(), is_broken: false };
    let mut pace = pace();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            _ = pace.tick() => flow.send().await,
            () = flow.receive(), if !flow.is_broken => {}
        }
    }
    let drain = async {
        while !flow.unanswered.is_empty() && !flow.is_broken {
            flow.receive().await;
        }
    };
    // What has not come by then is lost.
    let _ = timeout(PATIENCE, drain).await;
}

struct Flow {
    channel: Channel,
    tally: Arc<Mutex<Tally>>,
    /// When each message was sent.
    unanswered: HashMap<String, Instant>,
    is_broken: bool,
}

impl Flow {
    async fn send(&mut self) {
        let number = {
            let mut tally = self.tally.lock();
            tally.sent += 1;
            tally.sent.to_string()
        };
        self.unanswered.insert(number.clone(), Instant::now());
        if let Err(error) = in_time(self.channel.send(&number)).await {
            self.tally.lock().count_error(&error);
        }
    }

    async fn receive(&mut self) {
        match self.channel.receive().await {
            Ok(answer) => {
                if let Some(sent_at) = self.unanswered.remove(&answer.echo) {
                    self.tally.lock().count_answer(answer, sent_at);
                }
            }
            Err(error) => {
                self.tally.lock().count_error(&error);
                self.is_broken = matches!(self.channel, Channel::Tcp(_));
            }
        }
    }
}

async fn run_load(
    outside: Outside,
    protocol: Protocol,
    address: SocketAddr,
    tally: Arc<Mutex<Tally>>,
    mut stopped: oneshot::Receiver<()>,
) {
    let request = async || {
        let sent_at = Instant::now();
        tally.lock().sent += 1;
        match outside.ask(protocol, address).await {
            Ok(answer) => tally.lock().count_answer(answer, sent_at),
            Err(error) => tally.lock().count_error(&error),
        }
    };
    let mut running = FuturesUnordered::new();
    let mut pace = pace();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            _ = pace.tick() => running.push(request()),
            Some(()) = running.next() => {}
        }
    }
    running.count().await;
}

//! The one task that writes a balancer's Service and slices. It makes a pass for each batch of calls,
//! and for each change that a watch reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::Call;
use berth_actors::model::balancer::{Op, Outcome};
use berth_actors::model::{Balancer, ListenerKey, Name};
use tokio::sync::{mpsc, oneshot};

use super::answers::{self, Answers, Verdict};
use super::pass::{Asked, Pass, Results};
use super::port::Port;
use super::site::Site;
use super::situation::Situation;
use crate::cluster::BALANCERS;
use crate::support::{Backoff, Pace};

/// A pass can call for the next, as when a new Service needs its status. More in a row is a fight.
const MAX_PASSES: usize = 6;
/// If another controller undoes each repair, Berth slows down to this.
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);
const REPAIR_BURST: u32 = 10;
/// After a pool's source ranges widen, its claims get this long to follow. Those that do not are closed.
const RANGES_PATIENCE: Duration = Duration::from_secs(5);
/// A provider's error can end just by growing old, which no watch reports.
const TROUBLE_RECHECK: Duration = Duration::from_secs(60);

pub enum Message {
    Call(Call, oneshot::Sender<Outcome>),
    /// Something has changed, in the cluster or in the pool.
    Look,
}

struct Waiting {
    call: Call,
    reply: oneshot::Sender<Outcome>,
    since: Instant,
    /// When its port was put on the Service.
    added: Option<Instant>,
}

/// What the log learns only by listing the balancer.
#[derive(PartialEq)]
struct News {
    trouble: Option<String>,
    address: Option<String>,
    foreign: Vec<ListenerKey>,
    /// Whether a backend that counts as registered has been taken out, or may not be there.
    lacks_backends: bool,
}

pub struct Keeper {
    site: Arc<Site>,
    balancer: Name,
    waiting: Vec<Waiting>,
    next_look: Option<Instant>,
    backoff: Backoff,
    repairs: Pace,
    /// Until when passes that no call asks for are put off.
    rests_until: Instant,
    ranges_differ_since: Option<Instant>,
    told: Option<News>,
    /// The reasons of the provider's warnings that were passed on.
    warned: BTreeSet<String>,
}

impl Keeper {
    pub fn new(site: Arc<Site>, balancer: Name) -> Self {
        Self {
            site,
            balancer,
            waiting: Vec::new(),
            next_look: None,
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(15)),
            repairs: Pace::new(REPAIR_INTERVAL, REPAIR_BURST),
            rests_until: Instant::now(),
            ranges_differ_since: None,
            told: None,
            warned: BTreeSet::new(),
        }
    }

    /// Runs until the balancer is gone.
    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        // An endpoint whose pod is not in the cache would be removed.
        if self.site.cache_is_complete.subscribe().wait_for(|is_complete| *is_complete).await.is_err() {
            return;
        }
        loop {
            self.receive(&mut messages).await;
            let Some(balancer) = self.site.context.balancer(&self.balancer).filter(|balancer| !balancer.gone) else {
                return;
            };
            if self.waiting.is_empty() && Instant::now() < self.rests_until {
                self.look_at(self.rests_until);
            } else if let Err(cause) = self.work(balancer).await {
                for waiting in self.waiting.drain(..) {
                    // Its caller may have ended with the process.
                    let _ = waiting.reply.send(Outcome::failed(&cause));
                }
            }
        }
    }

    /// Waits for a message or for the next look, and then takes all the messages that are there.
    async fn receive(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) {
        let mut received = Vec::new();
        let receiving = messages.recv_many(&mut received, usize::MAX);
        match self.next_look.take() {
            Some(time) => drop(tokio::time::timeout_at(time.into(), receiving).await),
            None => drop(receiving.await),
        }
        for message in received {
            if let Message::Call(call, reply) = message {
                self.waiting.push(Waiting { call, reply, since: Instant::now(), added: None });
            }
        }
    }

    fn look_at(&mut self, time: Instant) {
        self.next_look = Some(self.next_look.map_or(time, |other| other.min(time)));
    }

    async fn work(&mut self, balancer: Arc<Balancer>) -> Result<(), String> {
        let mut now = Situation::of(&self.site, balancer.clone())?;
        let (mut results, mut writes) = (Results::default(), 0);
        for _ in 0..MAX_PASSES {
            results = self.pass(&now).await;
            writes += results.writes;
            if results.writes > 0 {
                now = Situation::of(&self.site, balancer.clone())?;
            }
            if !results.is_unfinished {
                break;
            }
        }
        if writes > 0 && self.waiting.is_empty() {
            tracing::info!(balancer = %self.balancer, writes, "brought its Service and EndpointSlices up to the log");
            self.rests_until = Instant::now() + self.repairs.take_turn();
        }
        if results.is_unfinished || results.service_error.is_some() || !results.slice_errors.is_empty() {
            let pause = self.backoff.next_pause();
            self.look_at(Instant::now() + pause);
        } else {
            self.backoff.reset();
        }
        if results.is_unfinished {
            return Err(format!("something else keeps changing the Service {} or its EndpointSlices", now.name));
        }
        self.answer(&now, &results);
        self.report(&now, &results);
        self.pass_on_warnings(&now).await;
        Ok(())
    }

    async fn pass(&mut self, now: &Situation) -> Results {
        let keeps_source_ranges = self.must_keep_source_ranges(now);
        let asked = Asked::by(self.waiting.iter().map(|waiting| &waiting.call));
        let started = Instant::now();
        let results = Pass { site: &self.site, now, asked, keeps_source_ranges }.run().await;
        for waiting in &mut self.waiting {
            if matches!(&waiting.call.op, Op::CreateListener(key) if Port::of(key).is_some_and(|port| results.added.contains(&port)))
            {
                waiting.added = Some(started);
            }
        }
        results
    }

    /// A balancer hears of its pool's new source ranges a moment before its listeners do.
    fn must_keep_source_ranges(&mut self, now: &Situation) -> bool {
        let mut open = now.listeners().filter(|(port, listener)| {
            listener.is_live() && !listener.grant.outdated && !now.honours(listener) && !now.listed(*port).is_empty()
        });
        if open.next().is_none() {
            self.ranges_differ_since = None;
            return false;
        }
        let until = *self.ranges_differ_since.get_or_insert_with(Instant::now) + RANGES_PATIENCE;
        let must_wait = Instant::now() < until;
        if must_wait {
            self.look_at(until);
        }
        must_wait
    }

    fn answer(&mut self, now: &Situation, results: &Results) {
        let site = self.site.clone();
        let answers = Answers { site: &site, now, results };
        for waiting in std::mem::take(&mut self.waiting) {
            match answers.to(&waiting.call, waiting.since, waiting.added) {
                Verdict::Answer(outcome) => drop(waiting.reply.send(outcome)),
                Verdict::Hold(until) => {
                    self.look_at(until);
                    self.waiting.push(waiting);
                }
            }
        }
    }

    /// Has the balancer listed at once, if that would tell the log something new.
    fn report(&mut self, now: &Situation, results: &Results) {
        let balancer = &now.balancer;
        if balancer.handle.is_none() {
            return;
        }
        let is_closed = |(port, listener): (Port, &berth_actors::model::balancer::Listener)| {
            !now.honours(listener)
                && listener.backends.wanted.values().any(|holder| holder.registered)
                && now.listed(port).is_empty()
        };
        let news = News {
            trouble: answers::trouble(&self.site, now, results),
            address: now.address(),
            foreign: now.foreign().into_keys().map(Port::key).collect(),
            lacks_backends: now.listeners().any(is_closed),
        };
        if news.trouble.is_some() {
            self.look_at(Instant::now() + TROUBLE_RECHECK);
        }
        let told = self.told.get_or_insert_with(|| News {
            trouble: balancer.failure.as_ref().map(|trouble| trouble.message.clone()),
            address: balancer.address.clone(),
            foreign: balancer.foreign.keys().cloned().collect(),
            lacks_backends: false,
        });
        if *told != news {
            *told = news;
            self.site.context.list_again(&self.balancer);
        }
    }

    /// Copies to the `Balancer` the provider's warnings that are no errors, and so show in no condition.
    async fn pass_on_warnings(&mut self, now: &Situation) {
        let object = BALANCERS.object("", &self.balancer);
        if self.site.context.objects().balancers.get(&object).is_none() {
            return;
        }
        let signals = now.spec.preset().signals;
        for event in now.found.events.iter().filter_map(|event| event.get()) {
            // Those from before this start were passed on then.
            let is_news = event.time.zip(self.site.in_use_since.get()).is_none_or(|(time, since)| time >= *since);
            if event.is_warning && is_news && !signals.is_failure(event) && self.warned.insert(event.reason.clone()) {
                let message = format!("Service {}: {}", now.name, event.message);
                self.site.context.warn(&object, &event.reason, &message).await;
            }
        }
    }
}

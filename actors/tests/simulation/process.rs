//! A running Berth: what the actix runtime does, one step at a time and in any order.

use std::collections::{BTreeMap, VecDeque};

use berth_actors::model::balancer::Outcome;
use berth_actors::model::{Batch, Entry, Meta, Seq, Stream, World};
use berth_actors::{Call, Commit, Core, Desired, Mail, Outbox, Outside, Router, State};
use berth_store::Record;

use crate::checks;
use crate::cloud::DriverAnswers;
use crate::run::Run;

#[derive(Default)]
pub struct Process {
    pub router: Router,
    pub to_router: VecDeque<ToRouter>,
    pub workers: BTreeMap<Stream, Worker>,
    /// The state after every entry, on disk or not.
    pub tip: World,
    pub next: Seq,
    pub unsynced: VecDeque<(Vec<Entry>, Vec<Record>)>,
    /// The state on disk.
    pub durable: World,
    /// The state that actors have heard to be on disk.
    pub view: World,
    /// Driver calls, with their outcomes once they have been carried out.
    pub calls: Vec<(Call, Option<Outcome>)>,
    /// It has lost its Lease, and reaches neither the cluster nor the driver.
    pub is_fenced: bool,
}

pub enum ToRouter {
    Desired(Desired),
    Forward(Stream, Mail),
    Committed(Commit),
    Rebuilt(State),
}

pub struct Worker {
    pub core: Core,
    pub wants_turn: bool,
    pub committing: Option<Vec<Entry>>,
    pub is_rebuilding: bool,
}

impl Process {
    pub fn append(&mut self, batch: Batch) {
        let mut records: Vec<_> = batch.entries.iter().map(Entry::to_record).collect();
        records[0].skipped = records[0].seq - self.tip.seq - 1;
        batch.entries.iter().for_each(|entry| self.tip.left_cooldowns.apply(&entry.event, entry.meta));
        self.next = batch.meta.seq;
        (self.tip.seq, self.tip.epoch, self.tip.time) = (self.next - 1, batch.meta.epoch, batch.meta.time);
        self.unsynced.push_back((batch.entries, records));
    }

    fn worker(&mut self, stream: &Stream) -> &mut Worker {
        self.workers.get_mut(stream).unwrap()
    }
}

impl Run {
    pub fn batch(&mut self) -> Batch {
        let time = self.clock.wall(self.now);
        Batch::new(Meta { epoch: self.cluster.epoch, seq: self.process.next, time, nonce: self.rng.u64(..) })
    }

    pub fn route(&mut self) {
        let Process { router, to_router, workers, tip, .. } = &mut self.process;
        let mut out = Outbox::default();
        match to_router.pop_front().unwrap() {
            ToRouter::Desired(desired) => router.set_desired(desired, &mut out),
            ToRouter::Forward(stream, mail) => drop(out.0.insert(stream, vec![mail])),
            ToRouter::Committed(commit) => router.committed(&commit, &mut out),
            ToRouter::Rebuilt(state) => router.rebuilt(&state, &mut out),
        }
        for (stream, mail) in out.0 {
            let core = Core::new(State::of(&stream, tip).unwrap(), self.rng.u64(..));
            let new = Worker { core, wants_turn: false, committing: None, is_rebuilding: false };
            let worker = workers.entry(stream).or_insert(new);
            mail.into_iter().for_each(|mail| worker.core.receive(mail));
            worker.wants_turn = true;
        }
    }

    pub fn take_turn(&mut self, stream: &Stream) {
        let (mut batch, panics) = (self.batch(), self.happens(self.odds.panic));
        let Process { workers, view, tip, .. } = &mut self.process;
        let worker = workers.get_mut(stream).unwrap();
        worker.wants_turn = false;
        let was_committing = worker.committing.is_some();
        let answers =
            DriverAnswers { knows_addresses: self.knows_addresses, addresses_in_use: self.cloud.addresses_in_use() };
        worker.core.decide(&mut batch, &Outside { steady: self.now, driver: &answers, recorded: view, tip });
        if panics && !was_committing {
            return self.panic(stream);
        }
        worker.core.state().store_in(tip);
        if !batch.entries.is_empty() {
            checks::rules::decided(&batch.entries, self.edge.has_listed);
            worker.committing = Some(batch.entries.clone());
            self.process.append(batch);
        }
        // Also while it is committing, since it is for the core to hold its calls back.
        self.act(stream);
    }

    pub fn sync(&mut self) {
        let (entries, records) = self.process.unsynced.pop_front().unwrap();
        for entry in &entries {
            trace!("{:>7} #{} {:?}", self.now, entry.meta.seq, entry.event);
            self.ledger.hear(&self.process.durable, entry, &mut self.cloud);
            self.process.durable.apply(&entry.event, entry.meta);
        }
        self.volume.append(records);
        if let Stream::Balancer(name) = entries[0].event.stream() {
            self.process.durable.balancers.get(&name).into_iter().for_each(|state| checks::rules::ports(state));
        }
        self.pins.check(&self.process.durable, &self.cloud);
    }

    pub fn finish_commit(&mut self, stream: &Stream) {
        let worker = self.process.worker(stream);
        let commit = worker.core.committed(worker.committing.take().unwrap());
        worker.wants_turn |= worker.core.has_mail();
        commit.state.store_in(&mut self.process.view);
        if self.happens(self.odds.panic) {
            return self.panic(stream);
        }
        self.edge.hear(&commit);
        self.process.to_router.push_back(ToRouter::Committed(commit));
        self.act(stream);
    }

    fn act(&mut self, stream: &Stream) {
        let core = &mut self.process.worker(stream).core;
        let (calls, is_finished) = (core.calls(|_| self.pacing, self.now), core.is_finished());
        for call in calls {
            checks::rules::call_started(self, &call);
            self.process.calls.push((call, None));
        }
        if is_finished {
            self.process.workers.remove(stream);
        }
    }

    fn panic(&mut self, stream: &Stream) {
        trace!("{stream:?} panics");
        self.process.worker(stream).is_rebuilding = true;
    }

    pub fn rebuild(&mut self, stream: &Stream) {
        let state = State::of(stream, &self.process.durable).unwrap();
        let worker = self.process.worker(stream);
        worker.core.reset(state.clone());
        (worker.is_rebuilding, worker.wants_turn) = (false, true);
        state.store_in(&mut self.process.view);
        self.edge.hear(&Commit { state: state.clone(), entries: Vec::new() });
        self.process.to_router.push_back(ToRouter::Rebuilt(state));
    }

    /// Carries a call out, or else delivers its outcome.
    pub fn advance_call(&mut self, index: usize) {
        let (call, outcome) = self.process.calls.remove(index);
        if let Some(outcome) = outcome {
            let worker = self.process.worker(&Stream::Balancer(call.balancer.name.clone()));
            worker.core.answer(call, outcome);
            worker.wants_turn = true;
            return;
        }
        let is_failing = self.happens(self.odds.driver_failure);
        let outcome = (!is_failing || self.rng.bool()).then(|| self.execute(&call));
        let outcome = outcome.filter(|_| !is_failing).unwrap_or_else(|| match self.rng.bool() {
            true => Outcome::failed("the reply was lost"),
            false => Outcome::Running { message: "working".into(), retry_after: self.rng.bool().then_some(700) },
        });
        self.process.calls.push((call, Some(outcome)));
    }

    pub fn execute(&mut self, call: &Call) -> Outcome {
        checks::rules::call_arrived(self, call);
        let outcome = self.cloud.execute(call, self.now);
        trace!("{:>7} driver: {} as of #{}: {}: {outcome:?}", self.now, call.balancer.name, call.balancer.seq, call.op);
        outcome
    }
}

//! A balancer's turn.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Outside;
use super::cooldowns::Cooldowns;
use super::gathering::Gathering;
use super::inbox::Inbox;
use super::inventories::Inventories;
use super::schedule::Schedule;
use crate::model::balancer::{Attempt, BackendKey, Command, Op, Outcome, Work};
use crate::model::review::held_back;
use crate::model::{Alike, Balancer, BalancerEvent, Batch, ListenerKey, Millis, Name, Seq, Stamp};
use crate::{Call, Driver, Pacing};

/// A turn takes no more mail once it has changed this many backends. That bounds its memory, and the others' wait.
const MAX_BACKENDS_PER_TURN: usize = 2000;

pub(super) struct BalancerCore {
    pub state: Arc<Balancer>,
    pub inbox: Inbox<(Command, Option<Seq>)>,
    pub answers: Vec<(Call, Outcome)>,
    gathering: Gathering,
    /// The calls whose answers the present turn has in hand. A panic would lose them.
    being_answered: Vec<Op>,
    pub schedule: Schedule,
    /// The stamp that its object in the cluster has.
    pub published: Stamp,
    /// Listeners that are not created yet, each with those of its claim's pools that lack the number.
    pub held_back: BTreeMap<ListenerKey, Vec<Name>>,
    cooldowns: Cooldowns,
    inventories: Inventories,
}

impl BalancerCore {
    pub(super) fn new(state: Arc<Balancer>, seed: u64) -> Self {
        Self {
            state,
            inbox: Inbox::new(),
            answers: Vec::new(),
            gathering: Gathering::default(),
            being_answered: Vec::new(),
            schedule: Schedule::new(seed),
            published: Stamp::default(),
            held_back: BTreeMap::new(),
            cooldowns: Cooldowns::default(),
            inventories: Inventories::default(),
        }
    }

    /// After a panic. The calls whose answers were lost are made again.
    pub(super) fn reset(&mut self, state: Arc<Balancer>) {
        self.state = state;
        for op in std::mem::take(&mut self.being_answered) {
            self.schedule.forget(&op);
            if op == Op::TakeInventory {
                self.inventories.ask();
            }
        }
    }

    pub(super) fn ask_for_inventory(&mut self) {
        self.inventories.ask();
        self.schedule.hurry(&Op::TakeInventory);
    }

    pub(super) fn decide(&mut self, batch: &mut Batch, outside: &Outside, was_woken: bool) {
        if let Some(inherited) = self.state.observe_cooldowns(outside.tip, batch.meta.time) {
            self.record(batch, inherited, None);
        }
        let answers =
            self.gathering.due(std::mem::take(&mut self.answers), &self.state, &self.schedule, outside.steady);
        self.being_answered = answers.iter().map(|(call, _)| call.op.clone()).collect();
        let (inventories, others): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|(it, _)| it.op == Op::TakeInventory);
        let (of_backends, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|(it, _)| it.op.backend().is_some());
        for (call, outcome) in others {
            self.take_answer(batch, outside, call, outcome);
        }
        // Each is about another backend, so none depends on what another records.
        let inputs = of_backends.into_iter().flat_map(|(call, outcome)| self.observe_answer(outside, call, outcome));
        let inputs = inputs.collect();
        self.record_together(batch, inputs);

        self.take_commands(batch, outside);
        let unresolved = if was_woken { unfinished_backends(&self.state) } else { joined_backends(batch) };
        self.record_known_addresses(batch, outside.driver, unresolved);
        // These come after the mail, which may name a backend that would otherwise look like a stray.
        for (call, outcome) in inventories {
            if self.inbox.is_empty() {
                self.take_answer(batch, outside, call, outcome);
            } else {
                self.answers.push((call, outcome));
            }
        }
        self.being_answered.clear();
        self.end_cooldowns(batch, outside.steady);
        self.hold_back(batch, outside);
    }

    fn take_commands(&mut self, batch: &mut Batch, outside: &Outside) {
        let mut unread = VecDeque::from(self.inbox.take());
        let mut room = MAX_BACKENDS_PER_TURN;
        while room > 0 && !unread.is_empty() {
            let Some((command, cause)) = unread.pop_front_if(|(command, _)| !fills_listener(command)) else {
                self.fill_listeners(batch, &mut unread, &mut room);
                continue;
            };
            for input in self.state.observe(command) {
                self.record_after_cooldowns(batch, outside, input, cause);
            }
        }
        unread.into_iter().for_each(|command| self.inbox.put(command));
    }

    /// Takes the first commands that set a listener's backends. Each is for another listener, so none depends on what
    /// another records.
    fn fill_listeners(&mut self, batch: &mut Batch, unread: &mut VecDeque<(Command, Option<Seq>)>, room: &mut usize) {
        let (mut inputs, mut asked) = (Vec::new(), Vec::new());
        while *room > 0
            && let Some((command, cause)) = unread.pop_front_if(|(command, _)| fills_listener(command))
        {
            if let Command::SetBackends { listener: Some(key), wanted, .. } = &command {
                asked.push((key.clone(), wanted.clone()));
            }
            for input in self.state.observe(command) {
                *room = room.saturating_sub(input.targets().count());
                inputs.push((input, cause));
            }
        }
        self.record_together(batch, inputs);
        asked.into_iter().for_each(|(key, wanted)| self.state.note_asked(&key, wanted));
    }

    fn hold_back(&mut self, batch: &mut Batch, outside: &Outside) {
        let known = std::mem::replace(&mut self.held_back, held_back(&self.state, outside.recorded));
        for (key, pools) in self.held_back.clone() {
            let Some(listener) = self.state.listeners.get(&key).filter(|it| it.is_live() && !it.was_held_back) else {
                continue;
            };
            let (claim, cause) = (listener.grant.owner.claim.clone(), listener.revised.seq);
            self.record(batch, BalancerEvent::ListenerHeldBack { claim, listener: key, pools }, Some(cause));
        }
        let mut new = self.held_back.keys().filter(|key| !known.contains_key(key));
        if new.any(|key| self.state.listeners.get(key).is_some_and(|it| it.may_be_held_back_in_vain())) {
            self.inventories.ask();
        }
    }

    fn record(&mut self, batch: &mut Batch, input: BalancerEvent, cause: Option<Seq>) {
        batch.run(Arc::make_mut(&mut self.state), input, cause);
    }

    fn record_together(&mut self, batch: &mut Batch, inputs: Vec<(BalancerEvent, Option<Seq>)>) {
        for (alike, cause) in Alike::gather(inputs) {
            batch.run_alike(Arc::make_mut(&mut self.state), alike, cause);
        }
    }

    fn record_after_cooldowns(
        &mut self,
        batch: &mut Batch,
        outside: &Outside,
        input: BalancerEvent,
        cause: Option<Seq>,
    ) {
        if let Some(inherited) = self.state.observe_cooldowns_before(&input, outside.tip, batch.meta.time) {
            self.record(batch, inherited, cause);
        }
        self.record(batch, input, cause);
    }

    fn take_answer(&mut self, batch: &mut Batch, outside: &Outside, call: Call, outcome: Outcome) {
        for (input, cause) in self.observe_answer(outside, call, outcome) {
            self.record_after_cooldowns(batch, outside, input, cause);
        }
    }

    /// Ends the call, and returns the inputs that its outcome amounts to, with their cause.
    fn observe_answer(
        &mut self,
        outside: &Outside,
        call: Call,
        mut outcome: Outcome,
    ) -> Vec<(BalancerEvent, Option<Seq>)> {
        let Call { op, balancer: before, attempt } = call;
        if let (Op::CreateBalancer, Outcome::Done(answer)) = (&op, &outcome)
            && let Some(owner) = outside.owner_of(&self.state, &answer.handle)
        {
            outcome = Outcome::failed(format!("the driver answered with a balancer that is already {owner}"));
        }
        self.schedule.finish(&op, &outcome, outside.steady);
        let is_inventory = op == Op::TakeInventory;
        let has_answer = matches!(outcome, Outcome::Done(_));
        let cause = before.cause_of(&op);
        let attempt = Attempt { op, before: &before, number: attempt };
        let inputs = self.state.observe_outcome(attempt, outcome);
        if is_inventory {
            self.inventories.ended(has_answer, &before, &self.state);
        }
        inputs.into_iter().map(|input| (input, cause)).collect()
    }

    fn record_known_addresses(
        &mut self,
        batch: &mut Batch,
        driver: &dyn Driver,
        backends: Vec<(Option<ListenerKey>, BackendKey)>,
    ) {
        let resolve = |(listener, backend): (Option<ListenerKey>, BackendKey)| {
            let known = self.state.backends(listener.as_ref())?.wanted.get(&backend)?;
            let cause = known.address.is_none().then_some(known.revised)?;
            let address = driver.known_address(&self.state.spec, &backend.target)?.into();
            Some((BalancerEvent::BackendResolved { listener, backend, address }, Some(cause)))
        };
        let inputs = backends.into_iter().filter_map(resolve).collect();
        self.record_together(batch, inputs);
    }

    fn end_cooldowns(&mut self, batch: &mut Batch, steady: Millis) {
        // One that is gone only waits to be closed, which may happen before the watches have listed.
        while !self.state.gone {
            self.cooldowns.follow(&self.state, batch.meta.time, steady);
            let Some(input) = self.cooldowns.ended(&self.state, steady) else { break };
            self.record(batch, input, None);
        }
    }

    pub(super) fn calls(&mut self, pacing: Pacing, now: Millis) -> Vec<Call> {
        if !self.schedule.has_room(pacing) {
            return Vec::new();
        }
        let mut pending = self.state.pending_but_for_backends();
        pending.retain(|work| !matches!(&work.op, Op::CreateListener(key) if self.held_back.contains_key(key)));
        if self.state.can_be_listed() && pending.iter().all(|work| work.op != Op::TakeInventory) {
            if self.inventories.is_due() {
                pending.insert(0, Work::new(Op::TakeInventory, None));
            } else if pacing.inventory_every.is_some() {
                pending.insert(0, Work::new(Op::TakeInventory, pacing.inventory_every));
            }
        }
        let calls = self.schedule.start(&self.state, &pending, self.published, now);
        if calls.iter().any(|call| call.op == Op::TakeInventory) {
            self.inventories.started();
        }
        calls
    }

    pub(super) fn next_due(&self, now: Millis) -> Option<Millis> {
        let cooldown_end = if self.state.gone { None } else { self.cooldowns.next_end() };
        cooldown_end.into_iter().chain(self.gathering.end()).chain(self.schedule.next_due(now)).min()
    }
}

fn fills_listener(command: &Command) -> bool {
    matches!(command, Command::SetBackends { listener: Some(_), .. })
}

fn unfinished_backends(balancer: &Balancer) -> Vec<(Option<ListenerKey>, BackendKey)> {
    let mut found = Vec::new();
    for (listener, backends) in balancer.all_backends() {
        found.extend(backends.unfinished().map(|(key, _)| (listener.cloned(), key.clone())));
    }
    found
}

fn joined_backends(batch: &Batch) -> Vec<(Option<ListenerKey>, BackendKey)> {
    let mut found = Vec::new();
    for event in batch.entries.iter().flat_map(|entry| entry.event.of_balancer()) {
        if let BalancerEvent::BackendsChanged { claim, listener, joined, .. } = event {
            for (target, _) in joined {
                found.push((listener.clone(), BackendKey { claim: claim.clone(), target: target.clone() }));
            }
        }
    }
    found
}

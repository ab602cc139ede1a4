//! A balancer's turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Outside;
use super::cooldowns::Cooldowns;
use super::inbox::Inbox;
use super::inventories::Inventories;
use super::schedule::Schedule;
use crate::model::balancer::{Attempt, BackendKey, Command, Op, Outcome, Work};
use crate::model::review::held_back;
use crate::model::{Balancer, BalancerEvent, Batch, Event, ListenerKey, Millis, Name, Seq, Stamp};
use crate::{Call, Driver, Pacing};

pub(super) struct BalancerCore {
    pub state: Arc<Balancer>,
    pub inbox: Inbox<(Command, Option<Seq>)>,
    pub answers: Vec<(Call, Outcome)>,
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
        let answers = std::mem::take(&mut self.answers);
        self.being_answered = answers.iter().map(|(call, _)| call.op.clone()).collect();
        let (inventories, others): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|(it, _)| it.op == Op::TakeInventory);
        for (call, outcome) in others {
            self.take_answer(batch, outside, call, outcome);
        }
        for (command, cause) in self.inbox.take() {
            for input in self.state.observe(command) {
                self.record_after_cooldowns(batch, outside, input, cause);
            }
        }
        let unresolved = if was_woken { unfinished_backends(&self.state) } else { joined_backends(batch) };
        self.record_known_addresses(batch, outside.driver, unresolved);
        // These come after the mail, which may name a backend that would otherwise look like a stray.
        for (call, outcome) in inventories {
            self.take_answer(batch, outside, call, outcome);
        }
        self.being_answered.clear();
        self.end_cooldowns(batch, outside.steady);
        self.hold_back(batch, outside);
    }

    fn hold_back(&mut self, batch: &mut Batch, outside: &Outside) {
        self.held_back = held_back(&self.state, outside.recorded);
        for (key, pools) in self.held_back.clone() {
            let Some(listener) = self.state.listeners.get(&key).filter(|it| it.is_live() && !it.was_held_back) else {
                continue;
            };
            let (claim, cause) = (listener.grant.owner.claim.clone(), listener.revised.seq);
            self.record(batch, BalancerEvent::ListenerHeldBack { claim, listener: key, pools }, Some(cause));
        }
    }

    fn record(&mut self, batch: &mut Batch, input: BalancerEvent, cause: Option<Seq>) {
        batch.run(Arc::make_mut(&mut self.state), input, cause);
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

    fn take_answer(&mut self, batch: &mut Batch, outside: &Outside, call: Call, mut outcome: Outcome) {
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
        for input in inputs {
            self.record_after_cooldowns(batch, outside, input, cause);
        }
    }

    fn record_known_addresses(
        &mut self,
        batch: &mut Batch,
        driver: &dyn Driver,
        backends: Vec<(Option<ListenerKey>, BackendKey)>,
    ) {
        for (listener, backend) in backends {
            let known = self.state.backends(listener.as_ref()).and_then(|backends| backends.wanted.get(&backend));
            let Some(cause) = known.filter(|known| known.address.is_none()).map(|known| known.revised) else {
                continue;
            };
            if let Some(address) = driver.known_address(&self.state.spec, &backend.target) {
                self.record(
                    batch,
                    BalancerEvent::BackendResolved { listener, backend, address: address.into() },
                    Some(cause),
                );
            }
        }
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
        let mut pending = self.state.pending();
        pending.retain(|work| !matches!(&work.op, Op::CreateListener(key) if self.held_back.contains_key(key)));
        if self.state.can_be_listed() && pending.iter().all(|work| work.op != Op::TakeInventory) {
            if self.inventories.is_due() {
                pending.insert(0, Work::new(Op::TakeInventory, None));
            } else if pacing.inventory_every.is_some() {
                pending.insert(0, Work::new(Op::TakeInventory, pacing.inventory_every));
            }
        }
        let calls = self.schedule.start(&self.state, pending, self.published, now);
        if calls.iter().any(|call| call.op == Op::TakeInventory) {
            self.inventories.started();
        }
        calls
    }

    pub(super) fn next_due(&self, now: Millis) -> Option<Millis> {
        let cooldown_end = if self.state.gone { None } else { self.cooldowns.next_end() };
        cooldown_end.into_iter().chain(self.schedule.next_due(now)).min()
    }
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
    for entry in &batch.entries {
        if let Event::Balancer(_, BalancerEvent::BackendsChanged { claim, listener, joined, .. }) = &entry.event {
            for (target, _) in joined {
                found.push((listener.clone(), BackendKey { claim: claim.clone(), target: target.clone() }));
            }
        }
    }
    found
}

//! One actor's work, without its I/O: take mail, decide a batch, and act once that is on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cooldowns::Cooldowns;
use crate::model::balancer::{Command, HolderKey, Inventory, Op, Outcome, Suspects};
use crate::model::pool::{Outlook, Recall};
use crate::model::{Attributes, BalancerEvent, Event, World, pool};
use crate::model::{Balancer, Batch, Entry, ListenerKey, Machine, Millis, Name, ObjectRef, Pool, Seq, Stamp, Stream};
use crate::schedule::Schedule;
use crate::{Call, Driver, Pacing, Retry};

/// How long claims wait for room that is being freed, before their pool buys a balancer instead.
const WAIT_FOR_ROOM: Millis = 10_000;

#[derive(Clone, Debug)]
pub enum Mail {
    Pool(pool::Command),
    /// With the record that led to it.
    Balancer(Command, Option<Seq>),
    /// The balancer's object in the cluster now has this stamp.
    Published(Stamp),
    /// Something that the actor looks at has changed. The first one lets it start.
    Wake,
}

#[derive(Clone, Debug)]
pub enum State {
    Pool(Arc<Pool>),
    Balancer(Arc<Balancer>),
}

/// Entries that are on disk, and the state after them.
#[derive(Clone, Debug)]
pub struct Commit {
    pub state: State,
    pub entries: Vec<Entry>,
}

impl State {
    /// A stream's state in `world`. The system stream has none.
    pub fn of(stream: &Stream, world: &World) -> Option<Self> {
        fn or_new<M: Machine>(states: &BTreeMap<Name, Arc<M>>, name: &Name) -> Arc<M> {
            states.get(name).cloned().unwrap_or_else(|| Arc::new(M::new(name.clone())))
        }
        match stream {
            Stream::System => None,
            Stream::Pool(name) => Some(Self::Pool(or_new(&world.pools, name))),
            Stream::Balancer(name) => Some(Self::Balancer(or_new(&world.balancers, name))),
        }
    }

    pub fn store_in(&self, world: &mut World) {
        match self {
            Self::Pool(pool) if pool.exists() => drop(world.pools.insert(pool.name.clone(), pool.clone())),
            Self::Pool(pool) => drop(world.pools.remove(&pool.name)),
            Self::Balancer(state) if state.exists() => drop(world.balancers.insert(state.name.clone(), state.clone())),
            Self::Balancer(state) => drop(world.balancers.remove(&state.name)),
        }
    }
}

/// What a mail is about. A later mail replaces an unread one on the same subject, which bounds the
/// inbox while the disk is slow.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Spec,
    Orders,
    Claim(ObjectRef),
    Move(ObjectRef),
    Offer(ObjectRef),
    Members(ObjectRef, ListenerKey),
}

impl Mail {
    fn subject(&self) -> Option<Subject> {
        use pool::Command as ToPool;
        Some(match self {
            Self::Pool(ToPool::Configure(..)) | Self::Balancer(Command::Configure(_), _) => Subject::Spec,
            Self::Balancer(Command::Order(..), _) => Subject::Orders,
            Self::Pool(ToPool::Ask(request, _)) | Self::Balancer(Command::Assign { request, .. }, _) => {
                Subject::Claim(request.owner.claim.clone())
            }
            Self::Pool(ToPool::Withdraw(claim, _)) | Self::Balancer(Command::Release(claim), _) => {
                Subject::Claim(claim.clone())
            }
            Self::Balancer(Command::Offer(claim, _), _) => Subject::Offer(claim.clone()),
            Self::Pool(ToPool::FinishMove(claim, _)) => Subject::Move(claim.clone()),
            Self::Balancer(Command::Members { claim, listener, .. }, _) => {
                Subject::Members(claim.clone(), listener.clone())
            }
            _ => return None,
        })
    }
}

/// What a turn needs to know besides its mail.
#[doc(hidden)]
#[non_exhaustive]
pub struct Outside<'a> {
    /// The time by a clock that is never set. [`Core::calls`] and [`Core::next_due`] use the same one.
    pub steady: Millis,
    pub driver: Option<&'a dyn Driver>,
    /// The state after every entry so far, on disk or not.
    pub world: Option<&'a World>,
}

impl Outside<'_> {
    pub fn at(steady: Millis) -> Self {
        Self { steady, driver: None, world: None }
    }

    /// Another pooled balancer that `handle` really is.
    fn owner_of(&self, created: &Balancer, handle: &Attributes) -> Option<&Name> {
        let (driver, world) = (self.driver?, self.world?);
        created.spec.pool.as_ref()?;
        let identity = Some(driver.identify(&created.spec, handle)?);
        let others = world.balancers.values().filter(|other| other.name != created.name);
        let mut others = others.filter(|other| other.spec.pool.is_some() && !other.gone);
        let owner =
            others.find(|other| other.handle.as_ref().and_then(|its| driver.identify(&other.spec, its)) == identity);
        owner.map(|owner| &owner.name)
    }
}

#[doc(hidden)]
pub struct Core {
    state: State,
    inbox: Vec<Mail>,
    subjects: BTreeMap<Subject, usize>,
    answers: Vec<(Call, Outcome)>,
    schedule: Schedule,
    cooldowns: Cooldowns,
    /// Set while a pool's claims wait for room that is being freed.
    waits_for_room_until: Option<Millis>,
    recall: Recall,
    suspects: Suspects,
    published: Stamp,
    is_started: bool,
    must_review: bool,
    /// Set while the state is ahead of the disk.
    is_committing: bool,
}

impl Core {
    pub fn new(state: State, seed: u64) -> Self {
        Self {
            state,
            inbox: Vec::new(),
            subjects: BTreeMap::new(),
            answers: Vec::new(),
            schedule: Schedule::new(seed),
            cooldowns: Cooldowns::default(),
            waits_for_room_until: None,
            recall: Recall::default(),
            suspects: Suspects::default(),
            published: Stamp::default(),
            is_started: false,
            must_review: false,
            is_committing: false,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Replaces the state. Calls in flight stay known, so that none is started twice.
    pub fn reset(&mut self, state: State) {
        (self.state, self.is_committing, self.must_review, self.recall) = (state, false, true, Recall::default());
    }

    pub fn receive(&mut self, mail: Mail) {
        match (mail.subject(), mail) {
            (_, Mail::Published(stamp)) => self.published = self.published.max(stamp),
            (_, Mail::Wake) => (self.is_started, self.must_review) = (true, true),
            (subject, mail) => {
                self.is_started = true;
                let end = self.inbox.len();
                match self.inbox.get_mut(subject.map_or(end, |subject| *self.subjects.entry(subject).or_insert(end))) {
                    Some(unread) => *unread = mail,
                    None => self.inbox.push(mail),
                }
            }
        }
    }

    pub fn answer(&mut self, call: Call, outcome: Outcome) {
        self.answers.push((call, outcome));
    }

    /// Makes a listing of the balancer due, whether or not the driver's pacing has any.
    pub fn survey_now(&mut self) {
        self.schedule.survey_now();
    }

    /// Like [`Self::survey_now`], and also has the backends removed that the log does not know.
    pub fn sweep_now(&mut self) {
        if let State::Balancer(balancer) = &self.state {
            self.suspects = Suspects::all_of(balancer);
        }
        self.survey_now();
    }

    /// Turns all unread mail into entries. If there are any, call [`Self::committed`] once they
    /// are on disk; until then the core does nothing more. `recorded` gives a balancer as it is there.
    pub fn decide(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
        self.decide_with(batch, recorded, &Outside::at(batch.meta.time));
    }

    /// Like [`Self::decide`], with a steady clock and what the driver knows.
    pub fn decide_with(
        &mut self,
        batch: &mut Batch,
        recorded: impl Fn(&Name) -> Option<Arc<Balancer>>,
        outside: &Outside,
    ) {
        if self.is_committing || !self.is_started {
            return;
        }
        // The spec goes first, since what does not exist yet ignores all other mail.
        if let Some(&spec) = std::mem::take(&mut self.subjects).get(&Subject::Spec) {
            self.inbox[..=spec].rotate_right(1);
        }
        let no_pools = BTreeMap::new();
        let outlook = Outlook {
            recorded: &recorded,
            pools: outside.world.map_or(&no_pools, |world| &world.pools),
            can_get_address: &|spec, address| {
                outside.driver.is_some_and(|driver| driver.can_get_address(spec, address))
            },
            is_patient: self.waits_for_room_until.is_none_or(|until| until > outside.steady),
        };
        self.decide_for_pool(batch, &outlook, outside.steady);
        let list = self.answers.iter().find_map(|(call, outcome)| match outcome {
            Outcome::Done(answer) if call.op == Op::Survey => Some((call.balancer.clone(), answer.inventory.clone())),
            _ => None,
        });
        self.take_answers(batch, outside);
        self.decide_for_balancer(batch, outside);
        self.sweep(batch, list);
        if let State::Balancer(balancer) = &self.state {
            self.schedule.held_back = pool::held_back(balancer, &outlook);
        }
        self.is_committing = !batch.entries.is_empty();
    }

    fn decide_for_pool(&mut self, batch: &mut Batch, outlook: &Outlook, now: Millis) {
        let State::Pool(pool) = &mut self.state else { return };
        for mail in std::mem::take(&mut self.inbox) {
            if let Mail::Pool(command) = mail
                && let Some(input) = pool.observe(command)
            {
                self.recall.note(&input, pool);
                batch.run(Arc::make_mut(pool), input, None);
            }
        }
        if pool.exists() && (self.must_review || !outlook.is_patient || !batch.entries.is_empty()) {
            self.must_review = false;
            let is_waiting = Arc::make_mut(pool).review_with(batch, outlook, &mut self.recall);
            self.waits_for_room_until = is_waiting.then(|| self.waits_for_room_until.unwrap_or(now + WAIT_FOR_ROOM));
        } else if !pool.exists() {
            self.waits_for_room_until = None;
        }
    }

    fn take_answers(&mut self, batch: &mut Batch, outside: &Outside) {
        let State::Balancer(balancer) = &mut self.state else { return };
        for (Call { op, balancer: known, attempt }, mut outcome) in std::mem::take(&mut self.answers) {
            if let (Op::CreateBalancer, Outcome::Done(answer)) = (&op, &outcome)
                && let Some(owner) = outside.owner_of(balancer, &answer.handle)
            {
                outcome = Outcome::failed(format!("the driver answered with a balancer that is already {owner}"));
            }
            if op == Op::Survey {
                let is_stale = balancer.stamp.seq > known.seq;
                self.schedule.survey_ended(matches!(outcome, Outcome::Done(_)) && !is_stale);
            }
            self.schedule.finish(&op, &outcome, outside.steady);
            let (cause, is_current) = (known.cause_of(&op), balancer.has_same_subject(&known, &op));
            let report = Command::Report { op, as_of: known.seq, attempts: attempt, outcome };
            if let Some(input) = balancer.observe(report).filter(|_| is_current) {
                batch.run(Arc::make_mut(balancer), input, cause);
            }
        }
    }

    fn decide_for_balancer(&mut self, batch: &mut Batch, outside: &Outside) {
        let State::Balancer(balancer) = &mut self.state else { return };
        for mail in std::mem::take(&mut self.inbox) {
            if let Mail::Balancer(command, cause) = mail
                && let Some(input) = balancer.observe(command)
            {
                for part in input.split() {
                    batch.run(Arc::make_mut(balancer), part, cause);
                }
            }
        }

        let has_woken = std::mem::take(&mut self.must_review);
        if let Some(driver) = outside.driver {
            let holders = if has_woken { all_holders(balancer) } else { joined_holders(batch) };
            record_known_addresses(balancer, batch, driver, holders);
        }

        // One that is gone only waits to be closed, which may happen before the watches have listed.
        while !balancer.gone {
            self.cooldowns.follow(balancer, batch.meta.time, outside.steady);
            let Some(input) = self.cooldowns.ended(balancer, outside.steady) else { break };
            batch.run(Arc::make_mut(balancer), input, None);
        }
    }

    /// It comes after the mail, which may name a backend that the list has. `list` is with the state at its call.
    fn sweep(&mut self, batch: &mut Batch, list: Option<(Arc<Balancer>, Option<Inventory>)>) {
        let State::Balancer(balancer) = &mut self.state else { return };
        if let Some(input) = list.and_then(|(before, list)| self.suspects.check(list.as_ref(), &before, balancer)) {
            batch.run(Arc::make_mut(balancer), input, None);
        }
        if self.suspects.wants_list(balancer) {
            self.schedule.survey_now();
        }
    }

    pub fn committed(&mut self, entries: Vec<Entry>) -> Commit {
        self.is_committing = false;
        Commit { state: self.state.clone(), entries }
    }

    /// The driver calls to start now. Each must be given to [`Self::answer`] when it ends.
    pub fn calls(&mut self, pacing: impl FnOnce(&Balancer) -> Pacing, now: Millis) -> Vec<Call> {
        match &self.state {
            // Durable first: no driver hears of a decision that a crash could take back.
            State::Balancer(state) if self.is_started && !self.is_committing && state.exists() => {
                self.schedule.start(state, self.published, pacing(state), now)
            }
            _ => Vec::new(),
        }
    }

    /// When there will next be work without any mail.
    pub fn next_due(&self, now: Millis) -> Option<Millis> {
        let is_gone = matches!(&self.state, State::Balancer(balancer) if balancer.gone);
        let cooldown_end = self.cooldowns.next_end().filter(|_| !is_gone);
        [self.waits_for_room_until, cooldown_end, self.schedule.next_due(now)].into_iter().flatten().min()
    }

    pub fn retries(&self) -> impl Iterator<Item = (&Op, &Retry)> {
        self.schedule.retries()
    }

    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    pub fn has_mail(&self) -> bool {
        let looks_outside = match &self.state {
            State::Pool(pool) => pool.exists(),
            State::Balancer(_) => !self.schedule.held_back.is_empty(),
        };
        !self.inbox.is_empty() || !self.answers.is_empty() || self.must_review && looks_outside
    }

    /// Whether its pool or balancer is gone and nothing is under way, so the actor can end.
    pub fn is_finished(&self) -> bool {
        let exists = match &self.state {
            State::Pool(pool) => pool.exists(),
            State::Balancer(balancer) => balancer.exists(),
        };
        !exists && !self.is_committing && !self.has_mail() && self.schedule.is_idle()
    }
}

fn all_holders(balancer: &Balancer) -> Vec<(ListenerKey, HolderKey)> {
    let mut holders = Vec::new();
    for (key, listener) in &balancer.listeners {
        holders.extend(listener.holders.keys().map(|holder| (key.clone(), holder.clone())));
    }
    holders
}

fn joined_holders(batch: &Batch) -> Vec<(ListenerKey, HolderKey)> {
    let mut holders = Vec::new();
    for entry in &batch.entries {
        if let Event::Balancer(_, BalancerEvent::MembersChanged { claim, listener, joined, .. }) = &entry.event {
            for (target, _) in joined {
                holders.push((listener.clone(), HolderKey { claim: claim.clone(), target: target.clone() }));
            }
        }
    }
    holders
}

fn record_known_addresses(
    balancer: &mut Arc<Balancer>,
    batch: &mut Batch,
    driver: &dyn Driver,
    holders: Vec<(ListenerKey, HolderKey)>,
) {
    for (listener, holder) in holders {
        let known = balancer.listeners.get(&listener).and_then(|held| held.holders.get(&holder));
        let Some(cause) = known.filter(|known| known.address.is_none()).map(|known| known.revised) else { continue };
        if let Some(address) = driver.known_address(&balancer.spec, &holder.target) {
            let input = BalancerEvent::BackendResolved { listener, holder, address: address.into() };
            batch.run(Arc::make_mut(balancer), input, Some(cause));
        }
    }
}

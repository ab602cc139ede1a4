//! One actor's work, without its I/O: take mail, decide a batch, and act once that is on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::balancer::{Command, Op, Outcome};
use crate::model::{Balancer, Batch, Entry, ListenerKey, Machine, Millis, Name, ObjectRef, Pool, Seq, Stamp, Stream};
use crate::model::{World, pool};
use crate::schedule::Schedule;
use crate::{Call, Pacing, Retry};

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

pub struct Core {
    state: State,
    inbox: Vec<Mail>,
    subjects: BTreeMap<Subject, usize>,
    answers: Vec<(Call, Outcome)>,
    schedule: Schedule,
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
        (self.state, self.is_committing, self.must_review) = (state, false, true);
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

    /// Turns all unread mail into entries. If there are any, call [`Self::committed`] once they
    /// are on disk; until then the core does nothing more. `recorded` gives a balancer as it is there.
    pub fn decide(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
        if self.is_committing || !self.is_started {
            return;
        }
        // The spec goes first, since what does not exist yet ignores all other mail.
        if let Some(&spec) = std::mem::take(&mut self.subjects).get(&Subject::Spec) {
            self.inbox[..=spec].rotate_right(1);
        }
        let (inbox, now) = (std::mem::take(&mut self.inbox), batch.meta.time);
        match &mut self.state {
            State::Pool(pool) => {
                for command in
                    inbox.into_iter().filter_map(|mail| if let Mail::Pool(c) = mail { Some(c) } else { None })
                {
                    if let Some(input) = pool.observe(command) {
                        batch.run(Arc::make_mut(pool), input, None);
                    }
                }
                if pool.exists() && (std::mem::take(&mut self.must_review) || !batch.entries.is_empty()) {
                    Arc::make_mut(pool).review(batch, recorded);
                }
            }
            State::Balancer(balancer) => {
                let answers = std::mem::take(&mut self.answers);
                answers.iter().for_each(|(call, outcome)| self.schedule.finish(&call.op, outcome, now));
                for (Call { op, balancer: known, attempt }, outcome) in answers {
                    let (cause, is_current) = (known.cause_of(&op), balancer.has_same_subject(&known, &op));
                    let report = Command::Report { op, as_of: known.seq, attempts: attempt, outcome };
                    if let Some(input) = balancer.observe(report).filter(|_| is_current) {
                        batch.run(Arc::make_mut(balancer), input, cause);
                    }
                }
                for mail in inbox {
                    if let Mail::Balancer(command, cause) = mail
                        && let Some(input) = balancer.observe(command)
                    {
                        batch.run(Arc::make_mut(balancer), input, cause);
                    }
                }
                while let Some(input) = balancer.observe_time(now) {
                    batch.run(Arc::make_mut(balancer), input, None);
                }
            }
        }
        self.is_committing = !batch.entries.is_empty();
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
        let State::Balancer(state) = &self.state else { return None };
        state.cooling.values().map(|cooling| cooling.until).chain(self.schedule.next_due(now)).min()
    }

    pub fn retries(&self) -> impl Iterator<Item = (&Op, &Retry)> {
        self.schedule.retries()
    }

    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    pub fn has_mail(&self) -> bool {
        let must_review = self.must_review && matches!(&self.state, State::Pool(pool) if pool.exists());
        !self.inbox.is_empty() || !self.answers.is_empty() || must_review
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

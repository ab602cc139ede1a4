//! The shape that pools and balancers share: an input is applied, then the rules decide.

use super::{Entry, Event, Meta, Name, Seq, SystemEvent};

pub trait Machine: Clone {
    type Event: Clone;

    /// The state before the first event.
    fn new(name: Name) -> Self;

    /// False before the first event and after the last.
    fn exists(&self) -> bool;

    /// Never fails and decides nothing: an event about something unknown changes nothing.
    fn apply(&mut self, event: &Self::Event, meta: Meta);

    /// Emits what follows from `input`, which has been applied.
    fn decide(step: &mut Step<Self>, input: &Self::Event);

    /// What the event is about. The state is the one before it.
    fn tags(&self, event: &Self::Event) -> Vec<String>;

    fn wrap(&self, event: Self::Event) -> Event;
}

/// Entries that go to the log in one append.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Batch {
    /// What the next entry gets.
    pub meta: Meta,
    pub entries: Vec<Entry>,
}

impl Batch {
    pub fn new(meta: Meta) -> Self {
        Self { meta, entries: Vec::new() }
    }

    /// Records `input` and the decisions that follow from it, and applies them all to `state`.
    pub fn run<M: Machine>(&mut self, state: &mut M, input: M::Event, cause: Option<Seq>) {
        let seq = self.meta.seq;
        let mut step = Step { state, batch: self, cause };
        step.emit(input.clone());
        step.cause = Some(seq);
        M::decide(&mut step, &input);
    }

    pub fn note(&mut self, event: SystemEvent) -> Seq {
        self.push(Event::System(event), None, Vec::new())
    }

    fn push(&mut self, event: Event, cause: Option<Seq>, tags: Vec<String>) -> Seq {
        self.entries.push(Entry { meta: self.meta, cause, tags, event });
        self.meta.seq += 1;
        self.meta.seq - 1
    }
}

/// The rules' view: they read the state, and change it only by emitting events.
#[doc(hidden)]
pub struct Step<'a, M> {
    state: &'a mut M,
    batch: &'a mut Batch,
    cause: Option<Seq>,
}

impl<M: Machine> Step<'_, M> {
    pub fn state(&self) -> &M {
        self.state
    }

    /// What the next event gets.
    pub fn meta(&self) -> Meta {
        self.batch.meta
    }

    pub fn emit(&mut self, event: M::Event) {
        let tags = self.state.tags(&event);
        self.state.apply(&event, self.batch.meta);
        self.batch.push(self.state.wrap(event), self.cause, tags);
    }
}

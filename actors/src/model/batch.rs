//! Entries that go to the log in one append.

use super::machine::Emitted;
use super::{Alike, Balancer, BalancerEvent, Entry, Event, Machine, Meta, Name, PoolEvent, Seq, Step, SystemEvent};

#[derive(Debug, Default)]
pub struct Batch {
    /// What the next entry gets.
    pub meta: Meta,
    pub entries: Vec<Entry>,
}

/// Where a batch ended at one moment.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    meta: Meta,
    place: usize,
}

impl Batch {
    pub fn new(meta: Meta) -> Self {
        Self { meta, entries: Vec::new() }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { meta: self.meta, place: self.entries.len() }
    }

    pub(super) fn since(&mut self, mark: Mark) -> &mut [Entry] {
        &mut self.entries[mark.place..]
    }

    /// Drops the entries since `mark`. The caller undoes what they did to its state.
    pub(super) fn rewind(&mut self, mark: Mark) {
        self.entries.truncate(mark.place);
        self.meta = mark.meta;
    }

    /// Records `input` and the decisions that follow from it, and applies them all to `state`.
    pub fn run<M: Machine>(&mut self, state: &mut M, input: M::Event, cause: Option<Seq>)
    where
        Event: From<(Name, M::Event)>,
    {
        let emitted = Step::run(state, input, self.meta, cause);
        self.add(state.name(), emitted);
    }

    /// Likewise, for inputs that share a record.
    pub fn run_alike(&mut self, state: &mut Balancer, alike: Alike, cause: Option<Seq>) {
        if let [only] = alike.events() {
            return self.run(state, only.clone(), cause);
        }
        let (meta, tags) = (self.meta, alike.tags(state));
        alike.each(meta).for_each(|(event, meta)| state.apply(event, meta));
        let decisions = Step::follow(state, alike.events(), meta);
        self.entries.push(Entry { meta, cause, tags, event: Event::Alike(state.name.clone(), alike) });
        self.meta.seq += 1;
        self.add(&state.name, decisions);
    }

    fn add<E>(&mut self, name: &Name, emitted: Vec<Emitted<E>>)
    where
        Event: From<(Name, E)>,
    {
        for Emitted { meta, cause, tags, event } in emitted {
            self.entries.push(Entry { meta, cause, tags, event: (name.clone(), event).into() });
            self.meta.seq += 1;
        }
    }

    /// Records an event of the controller itself, and returns its number.
    pub fn note(&mut self, event: SystemEvent) -> Seq {
        let meta = self.meta;
        self.entries.push(Entry { meta, cause: None, tags: event.tags(), event: Event::System(event) });
        self.meta.seq += 1;
        meta.seq
    }
}

impl From<(Name, PoolEvent)> for Event {
    fn from((name, event): (Name, PoolEvent)) -> Self {
        Self::Pool(name, event)
    }
}

impl From<(Name, BalancerEvent)> for Event {
    fn from((name, event): (Name, BalancerEvent)) -> Self {
        Self::Balancer(name, event)
    }
}

//! The shape that pools and balancers share: an input is applied, then the rules decide.

use super::{Meta, Name, Seq};

pub trait Machine: Clone {
    type Event: Clone;

    /// The state before the first event.
    fn new(name: Name) -> Self;

    fn name(&self) -> &Name;

    /// False before the first event and after the last.
    fn exists(&self) -> bool;

    /// Never fails and decides nothing: an event about something unknown changes nothing.
    fn apply(&mut self, event: &Self::Event, meta: Meta);

    /// Emits what follows from `input`, which has been applied.
    fn decide(step: &mut Step<Self>, input: &Self::Event);

    /// What the event is about. The state is the one before it.
    fn tags(&self, event: &Self::Event) -> Vec<String>;
}

/// An event that a step has applied, and that has yet to reach the log.
pub(super) struct Emitted<E> {
    pub meta: Meta,
    pub cause: Option<Seq>,
    pub tags: Vec<String>,
    pub event: E,
}

/// The rules' view: they read the state, and change it only by emitting events.
pub struct Step<'a, M: Machine> {
    state: &'a mut M,
    meta: Meta,
    cause: Option<Seq>,
    emitted: Vec<Emitted<M::Event>>,
}

impl<'a, M: Machine> Step<'a, M> {
    /// Applies `input` and the decisions that follow from it, and returns them all.
    pub(super) fn run(state: &'a mut M, input: M::Event, meta: Meta, cause: Option<Seq>) -> Vec<Emitted<M::Event>> {
        let mut step = Self { state, meta, cause, emitted: Vec::new() };
        step.emit(input.clone());
        step.cause = Some(meta.seq);
        M::decide(&mut step, &input);
        step.emitted
    }

    /// Applies and returns the decisions that follow from `inputs`, which the record `meta` has applied.
    pub(super) fn follow(state: &'a mut M, inputs: &[M::Event], meta: Meta) -> Vec<Emitted<M::Event>> {
        let mut step =
            Self { state, meta: Meta { seq: meta.seq + 1, ..meta }, cause: Some(meta.seq), emitted: Vec::new() };
        inputs.iter().for_each(|input| M::decide(&mut step, input));
        step.emitted
    }

    pub(super) fn state(&self) -> &M {
        self.state
    }

    /// What the next event gets.
    pub(super) fn meta(&self) -> Meta {
        self.meta
    }

    pub(super) fn emit(&mut self, event: M::Event) {
        let tags = self.state.tags(&event);
        self.state.apply(&event, self.meta);
        self.emitted.push(Emitted { meta: self.meta, cause: self.cause, tags, event });
        self.meta.seq += 1;
    }
}

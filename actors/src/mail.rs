//! What an actor is told.

use std::collections::BTreeMap;

use crate::model::{Name, Seq, Stamp, Stream, balancer, pool};

#[derive(Clone, Debug)]
pub enum Mail {
    Pool(pool::Command),
    /// With the record that led to it.
    Balancer(balancer::Command, Option<Seq>),
    /// The balancer's object in the cluster now has this stamp.
    Published(Stamp),
    /// Has the driver list the balancer now, and again until that gives an inventory which can be used.
    TakeInventory,
    /// Something that the actor looks at has changed. The first one lets it start.
    Wake,
}

/// Mail for each actor, in order.
#[derive(Debug, Default)]
pub struct Outbox(pub BTreeMap<Stream, Vec<Mail>>);

impl Outbox {
    pub fn send(&mut self, stream: Stream, mail: Mail) {
        self.0.entry(stream).or_default().push(mail);
    }

    pub(crate) fn pool(&mut self, name: &Name, command: pool::Command) {
        self.send(Stream::Pool(name.clone()), Mail::Pool(command));
    }

    pub(crate) fn balancer(&mut self, name: &Name, command: balancer::Command, cause: Option<Seq>) {
        self.send(Stream::Balancer(name.clone()), Mail::Balancer(command, cause));
    }

    pub(crate) fn wake_pool(&mut self, name: &Name) {
        self.send(Stream::Pool(name.clone()), Mail::Wake);
    }

    pub(crate) fn wake_balancer(&mut self, name: &Name) {
        self.send(Stream::Balancer(name.clone()), Mail::Wake);
    }
}

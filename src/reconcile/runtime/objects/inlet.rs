//! The way into the reactor, for watches and for news of the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use berth_actors::model::{Balancer, BalancerEvent, Entry, Event, ObjectRef, Pool, PoolEvent};
use berth_actors::{Commit, State};
use tokio::sync::mpsc;

use crate::cluster::{Change, Cluster, POOLS, Resource};
use crate::reconcile::dependencies::Key;

pub(super) type Apply = Box<dyn FnOnce(&mut Cluster) -> Vec<Change> + Send>;

pub(super) enum Message {
    Update {
        resource: &'static Resource,
        version: u64,
        is_list: bool,
        apply: Apply,
    },
    /// The watch of this kind has started again, and will list.
    Restarted(&'static str),
    /// Objects that are still missing will not come from a backup.
    RestoreEnded,
    /// Something that a subject reads outside the cache has changed.
    Reconsider(ObjectRef),
    /// Something in the log has changed, which subjects may have read.
    Recorded(Key),
}

#[derive(Clone)]
pub struct Inlet {
    messages: mpsc::UnboundedSender<Message>,
    unread: Arc<AtomicUsize>,
}

impl Inlet {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (messages, receiver) = mpsc::unbounded_channel();
        (Self { messages, unread: Arc::default() }, receiver)
    }

    pub fn reconsider(&self, subject: ObjectRef) {
        self.send(Message::Reconsider(subject));
    }

    /// Also has the subjects run again that read this one.
    pub fn reconsider_with_readers(&self, subject: ObjectRef) {
        self.send(Message::Recorded(Key::Object(subject)));
    }

    /// Has the subjects run again that read what `commit` changed.
    pub fn recorded(&self, commit: &Commit) {
        match &commit.state {
            State::Pool(pool) => self.pool_recorded(pool, &commit.entries),
            State::Balancer(balancer) => self.balancer_recorded(balancer, &commit.entries),
        }
    }

    fn pool_recorded(&self, pool: &Pool, entries: &[Entry]) {
        let events = entries.iter().filter_map(|entry| match &entry.event {
            Event::Pool(_, event) => Some(event),
            _ => None,
        });
        let events: Vec<_> = events.collect();
        for claim in events.iter().filter(|event| changes_requests(event)).filter_map(|event| event.claim()) {
            self.reconsider(claim.object());
        }
        if changes_pool(&events, pool.balancers.len()) {
            self.send(Message::Recorded(Key::Object(POOLS.object("", &pool.name))));
        }
    }

    fn balancer_recorded(&self, balancer: &Balancer, entries: &[Entry]) {
        if entries.iter().any(|entry| changes_balancer(&entry.event)) {
            self.send(Message::Recorded(Key::Balancer(balancer.name.clone())));
        }
        if !balancer.spec.is_pooled() {
            return;
        }
        let registered = entries.iter().flat_map(|entry| entry.event.of_balancer()).filter_map(|event| match event {
            BalancerEvent::BackendRegistered { backend, .. } | BalancerEvent::BackendDraining { backend, .. } => {
                Some(&backend.claim)
            }
            _ => None,
        });
        for claim in registered.collect::<BTreeSet<_>>() {
            self.send(Message::Recorded(Key::Registered(claim.clone())));
        }
    }

    pub(super) fn send(&self, message: Message) {
        self.unread.fetch_add(1, Ordering::Relaxed);
        // The reactor only ends with the process.
        let _ = self.messages.send(message);
    }

    pub(super) fn mark_read(&self, count: usize) {
        self.unread.fetch_sub(count, Ordering::Relaxed);
    }

    /// Ask while holding the cache's lock: the reactor holds it until it has acted on what it read.
    pub fn unread(&self) -> usize {
        self.unread.load(Ordering::Relaxed)
    }
}

/// Whether [`super::Reader::held`] may now give something else.
fn changes_requests(event: &PoolEvent) -> bool {
    use PoolEvent::*;
    !matches!(
        event,
        PoolsCompared { .. }
            | NumbersChosen { .. }
            | MoveNeeded { .. }
            | PutOff { .. }
            | CapacitySeen { .. }
            | Reserved { .. }
            | Waiting { .. }
            | Answered { refusal: None, .. }
    )
}

/// Every claim reads its pool, so only the pool's first and last balancer count as a change.
fn changes_pool(events: &[&PoolEvent], balancers: usize) -> bool {
    let added = events.iter().filter(|event| matches!(event, PoolEvent::Added { .. })).count();
    events.iter().any(|event| match event {
        PoolEvent::Configured { .. } | PoolEvent::PortsReserved { .. } | PoolEvent::Closed {} => true,
        PoolEvent::Recovered { .. } | PoolEvent::TakenOver { .. } => true,
        PoolEvent::Added { .. } | PoolEvent::Removed { .. } => balancers == added,
        _ => false,
    })
}

fn changes_balancer(event: &Event) -> bool {
    match event {
        Event::Balancer(_, BalancerEvent::DriverFailed { op, .. }) => op.is_about_balancer(),
        Event::Balancer(_, event) => !event.is_about_backends(),
        _ => false,
    }
}

//! The actor that runs the router, and starts and ends the other actors.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};

use super::Shared;
use super::worker::{Delivery, Worker};
use crate::model::{Stream, World};
use crate::{Commit, Mail, Outbox, Router, State, Wish};

pub(super) struct Post {
    router: Router,
    shared: Arc<Shared>,
    /// Each worker, with the number of deliveries made to it.
    workers: HashMap<Stream, (Addr<Worker>, u64)>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Wishes(pub Vec<Wish>);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Forward(pub Stream, pub Mail);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Report {
    Committed(Commit),
    Rebuilt(State),
    /// The worker has nothing left to do, after this many deliveries.
    Finished(Stream, u64),
}

impl Actor for Post {
    type Context = Context<Self>;
}

impl Post {
    pub fn new(world: &World, shared: Arc<Shared>) -> Self {
        Self { router: Router::new(world), shared, workers: HashMap::new() }
    }

    fn deliver(&mut self, outbox: Outbox, ctx: &mut Context<Self>) {
        for (stream, mail) in outbox.0 {
            if !self.workers.contains_key(&stream) {
                let Some(state) = self.shared.journal.state_of(&stream) else { continue };
                let worker = Worker::new(stream.clone(), state, self.shared.clone(), ctx.address());
                self.workers.insert(stream.clone(), (worker.start(), 0));
            }
            if let Some((worker, deliveries)) = self.workers.get_mut(&stream) {
                *deliveries += 1;
                worker.do_send(Delivery(mail));
            }
        }
    }
}

impl Handler<Wishes> for Post {
    type Result = ();

    fn handle(&mut self, Wishes(wishes): Wishes, ctx: &mut Context<Self>) {
        let mut outbox = Outbox::default();
        wishes.into_iter().for_each(|wish| self.router.wish(wish, &mut outbox));
        self.deliver(outbox, ctx);
    }
}

impl Handler<Forward> for Post {
    type Result = ();

    fn handle(&mut self, Forward(stream, mail): Forward, ctx: &mut Context<Self>) {
        self.deliver(Outbox([(stream, vec![mail])].into()), ctx);
    }
}

impl Handler<Report> for Post {
    type Result = ();

    fn handle(&mut self, report: Report, ctx: &mut Context<Self>) {
        let mut outbox = Outbox::default();
        match report {
            Report::Committed(commit) => self.router.committed(&commit, &mut outbox),
            Report::Rebuilt(state) => self.router.rebuilt(&state, &mut outbox),
            Report::Finished(stream, seen) => {
                // With mail still on its way, a second worker could start beside the first.
                if self.workers.get(&stream).is_some_and(|(_, deliveries)| *deliveries == seen) {
                    self.workers.remove(&stream);
                }
            }
        }
        self.deliver(outbox, ctx);
    }
}

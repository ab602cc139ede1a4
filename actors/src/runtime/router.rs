//! The actor that runs the router, and starts and ends the other actors.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};

use super::busy::Busy;
use super::shared::Shared;
use super::worker::{Delivery, Worker};
use crate::model::{Stream, World};
use crate::{Commit, Desired, Mail, Outbox, Router, State};

pub(super) struct RouterActor {
    router: Router,
    shared: Arc<Shared>,
    /// Each worker, with the number of deliveries made to it.
    workers: HashMap<Stream, (Addr<Worker>, u64)>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct SetDesired(pub Vec<Desired>, pub Busy);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Forward(pub Stream, pub Mail, pub Busy);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Reported(pub Report, pub Busy);

pub(super) enum Report {
    Committed(Commit),
    Rebuilt(State),
    /// The worker has nothing left to do, after this many deliveries.
    Finished(Stream, u64),
}

impl Actor for RouterActor {
    type Context = Context<Self>;
}

impl RouterActor {
    pub(super) fn new(world: &World, shared: Arc<Shared>) -> Self {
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
                worker.do_send(Delivery(mail, self.shared.unfinished.begin()));
            }
        }
    }
}

impl Handler<SetDesired> for RouterActor {
    type Result = ();

    fn handle(&mut self, SetDesired(all, _busy): SetDesired, ctx: &mut Context<Self>) {
        let mut outbox = Outbox::default();
        for desired in all {
            self.router.set_desired(desired, &mut outbox);
        }
        self.deliver(outbox, ctx);
    }
}

impl Handler<Forward> for RouterActor {
    type Result = ();

    fn handle(&mut self, Forward(stream, mail, _busy): Forward, ctx: &mut Context<Self>) {
        self.deliver(Outbox([(stream, vec![mail])].into()), ctx);
    }
}

impl Handler<Reported> for RouterActor {
    type Result = ();

    fn handle(&mut self, Reported(report, _busy): Reported, ctx: &mut Context<Self>) {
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

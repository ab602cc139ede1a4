//! The actor that runs the router, and starts and ends the other actors.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};

use super::Shared;
use super::busy::Busy;
use super::worker::{Delivery, Survey, Worker};
use crate::model::{Name, Stream, World};
use crate::{Commit, Mail, Outbox, Router, State, Wish};

pub(super) struct Post {
    router: Router,
    shared: Arc<Shared>,
    /// Each worker, with the number of deliveries made to it.
    workers: HashMap<Stream, (Addr<Worker>, u64)>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Wishes(pub Vec<Wish>, pub Busy);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Forward(pub Stream, pub Mail, pub Busy);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct SurveyNow(pub Name, pub Survey);

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Reported(pub Report, pub Busy);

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

impl Handler<Wishes> for Post {
    type Result = ();

    fn handle(&mut self, Wishes(wishes, _busy): Wishes, ctx: &mut Context<Self>) {
        let mut outbox = Outbox::default();
        wishes.into_iter().for_each(|wish| self.router.wish(wish, &mut outbox));
        self.deliver(outbox, ctx);
    }
}

impl Handler<Forward> for Post {
    type Result = ();

    fn handle(&mut self, Forward(stream, mail, _busy): Forward, ctx: &mut Context<Self>) {
        self.deliver(Outbox([(stream, vec![mail])].into()), ctx);
    }
}

impl Handler<SurveyNow> for Post {
    type Result = ();

    fn handle(&mut self, SurveyNow(name, survey): SurveyNow, ctx: &mut Context<Self>) {
        // An empty delivery starts the worker, if there is none yet.
        let stream = Stream::Balancer(name);
        self.deliver(Outbox([(stream.clone(), Vec::new())].into()), ctx);
        if let Some((worker, _)) = self.workers.get(&stream) {
            worker.do_send(survey);
        }
    }
}

impl Handler<Reported> for Post {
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::BoxFuture;

    use super::*;
    use crate::model::balancer::{Outcome, Spec};
    use crate::runtime::{Engine, Journal, Observer};
    use crate::{Call, Driver, Pacing};

    struct Idle;

    impl Driver for Idle {
        fn pacing(&self, _: &Spec) -> Pacing {
            Pacing::default()
        }

        fn execute(&self, _: Call) -> BoxFuture<'static, Outcome> {
            Box::pin(std::future::pending())
        }
    }

    impl Observer for Idle {
        fn committed(&self, _: &Commit) {}
    }

    /// No real message is known to make the router panic.
    #[derive(Message)]
    #[rtype(result = "()")]
    struct Bug;

    impl Handler<Bug> for Post {
        type Result = ();

        fn handle(&mut self, _: Bug, _: &mut Context<Self>) {
            panic!("a bug in the router");
        }
    }

    #[test]
    fn an_engine_whose_router_has_panicked_says_so() {
        let folder = tempfile::tempdir().unwrap();
        let log = berth_store::Log::open(folder.path(), "cluster").unwrap().log;
        actix::System::new().block_on(async {
            let journal = Journal::new(log, World::default(), 1, 0);
            let engine = Engine::start(journal, Arc::default(), Arc::new(Idle), Arc::new(Idle));
            engine.post.send(Wishes(Vec::new(), engine.unfinished.begin())).await.unwrap();
            assert!(engine.is_running());

            engine.post.do_send(Bug);
            let noticed = async {
                while engine.is_running() {
                    tokio::task::yield_now().await;
                }
            };
            tokio::time::timeout(Duration::from_secs(60), noticed).await.unwrap();
        });
    }
}

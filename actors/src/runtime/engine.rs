use std::sync::Arc;

use actix::{Actor, Addr};
use berth_store::Durable;
use tokio::time::Instant;

use super::busy::Unfinished;
use super::router::{Forward, RouterActor, SetDesired};
use super::shared::Shared;
use super::{Journal, Observer, View};
use crate::model::{Name, Stream, SystemEvent, World};
use crate::{Desired, Driver, Mail};

/// The way to the actors, for doors and status jobs.
#[derive(Clone)]
pub struct Engine {
    router: Addr<RouterActor>,
    shared: Arc<Shared>,
}

impl Engine {
    /// Call this inside an actix system. Nothing happens until the first [`Desired::Listed`].
    pub fn start(journal: Journal, view: Arc<View>, driver: Arc<dyn Driver>, observer: Arc<dyn Observer>) -> Self {
        let world = journal.world();
        view.load(&world);
        let unfinished = Unfinished::default();
        let shared = Arc::new(Shared { journal, view, driver, observer, unfinished, started: Instant::now() });
        Self { router: RouterActor::new(&world, shared.clone()).start(), shared }
    }

    /// The state after every entry so far, on disk or not.
    pub fn world(&self) -> World {
        self.shared.journal.world()
    }

    /// Records events that belong to no pool or balancer. The result also waits for all earlier entries.
    pub fn note(&self, events: impl IntoIterator<Item = SystemEvent>) -> Durable {
        let journal = &self.shared.journal;
        let Some((entries, durable)) = journal.note(events) else { return journal.log().append(Vec::new()) };
        self.shared.observer.noted(&entries);
        durable
    }

    /// They take effect together.
    pub fn set_desired(&self, desired: Vec<Desired>) {
        self.router.do_send(SetDesired(desired, self.shared.unfinished.begin()));
    }

    pub fn tell(&self, balancer: Name, mail: Mail) {
        self.router.do_send(Forward(Stream::Balancer(balancer), mail, self.shared.unfinished.begin()));
    }

    /// False once the router has panicked. It cannot be rebuilt, since only it knows the desired state.
    pub fn is_running(&self) -> bool {
        self.router.connected()
    }

    /// How many messages, commits and driver calls are under way. At 0, only a new message or a
    /// timer makes anything happen.
    pub fn unfinished(&self) -> usize {
        self.shared.unfinished.count()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix::{Context, Handler, Message};
    use futures::future::BoxFuture;

    use super::*;
    use crate::model::balancer::{Outcome, Spec};
    use crate::{Call, Commit, Pacing};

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

    impl Handler<Bug> for RouterActor {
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
            engine.router.send(SetDesired(Vec::new(), engine.shared.unfinished.begin())).await.unwrap();
            assert!(engine.is_running());

            engine.router.do_send(Bug);
            let noticed = async {
                while engine.is_running() {
                    tokio::task::yield_now().await;
                }
            };
            tokio::time::timeout(Duration::from_secs(60), noticed).await.unwrap();
        });
    }
}

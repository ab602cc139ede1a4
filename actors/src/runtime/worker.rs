//! The actor of one pool or one balancer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
use futures::FutureExt;

use super::busy::Busy;
use super::clock::now;
use super::router::{Report, Reported, RouterActor};
use super::shared::Shared;
use crate::backoff::backoff;
use crate::model::balancer::Outcome;
use crate::model::{Entry, Millis, Seq, Stream};
use crate::{Call, Commit, Core, Mail, Outside, State, replay};

const FIRST_REBUILD_DELAY: Millis = 100;
const MAX_REBUILD_DELAY: Millis = 30_000;
/// A deadline can be further off than a timer can count.
const MAX_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Worker {
    stream: Stream,
    core: Core,
    shared: Arc<Shared>,
    router: Addr<RouterActor>,
    deliveries: u64,
    timer: Option<SpawnHandle>,
    is_turn_queued: bool,
    is_rebuilding: bool,
    /// Panics since the last turn that recorded something.
    panics: u32,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Delivery(pub Vec<Mail>, pub Busy);

#[derive(Message)]
#[rtype(result = "()")]
enum Own {
    Answer(Box<(Call, Outcome)>, Busy),
    Turn(Busy),
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Delivery> for Worker {
    type Result = ();

    fn handle(&mut self, Delivery(mail, _busy): Delivery, ctx: &mut Context<Self>) {
        self.deliveries += 1;
        self.catching(ctx, |worker, _| mail.into_iter().for_each(|mail| worker.core.receive(mail)));
        self.queue_turn(ctx);
    }
}

impl Handler<Own> for Worker {
    type Result = ();

    fn handle(&mut self, message: Own, ctx: &mut Context<Self>) {
        match message {
            Own::Answer(answer, _busy) => {
                self.catching(ctx, |worker, _| worker.core.answer(answer.0, answer.1));
                self.queue_turn(ctx);
            }
            Own::Turn(_busy) => {
                self.is_turn_queued = false;
                self.guarded(ctx, Self::take_turn);
            }
        }
    }
}

impl Worker {
    pub(super) fn new(stream: Stream, state: State, shared: Arc<Shared>, router: Addr<RouterActor>) -> Self {
        let core = Core::new(state, fastrand::u64(..));
        Self {
            stream,
            core,
            shared,
            router,
            deliveries: 0,
            timer: None,
            is_turn_queued: false,
            is_rebuilding: false,
            panics: 0,
        }
    }

    /// Through the mailbox, so that one turn takes in everything that is already there.
    fn queue_turn(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_turn_queued, true) {
            ctx.address().do_send(Own::Turn(self.shared.unfinished.begin()));
        }
    }

    fn report(&self, report: Report) {
        self.router.do_send(Reported(report, self.shared.unfinished.begin()));
    }

    /// For work on the state, which must wait while that is being rebuilt.
    fn guarded(&mut self, ctx: &mut Context<Self>, work: impl FnOnce(&mut Self, &mut Context<Self>)) {
        if !self.is_rebuilding {
            self.catching(ctx, work);
        }
    }

    /// actix does not restart an actor that panics, and its calls in flight would be forgotten.
    fn catching(&mut self, ctx: &mut Context<Self>, work: impl FnOnce(&mut Self, &mut Context<Self>)) {
        if catch_unwind(AssertUnwindSafe(|| work(self, ctx))).is_err() {
            self.shared.observer.panicked(&self.stream);
            if !self.is_rebuilding {
                self.rebuild(ctx);
            }
        }
    }

    fn take_turn(&mut self, ctx: &mut Context<Self>) {
        if self.core.is_committing() {
            return;
        }
        let Shared { journal, view, driver, .. } = &*self.shared;
        let appended = journal.append(|batch, tip| {
            self.core.decide(
                batch,
                &Outside { steady: self.shared.steady_now(), driver: &**driver, recorded: &**view, tip },
            );
            self.core.state().store_in(tip);
        });
        let Some((entries, durable)) = appended else { return self.act(ctx) };
        let busy = self.shared.unfinished.begin();
        ctx.spawn(durable.wait().into_actor(self).map(move |written, worker, ctx| {
            let _busy = busy;
            // A closed log means that the process is ending.
            if written.is_ok() {
                worker.guarded(ctx, |worker, ctx| worker.committed(entries, ctx));
            }
        }));
    }

    fn committed(&mut self, entries: Vec<Entry>, ctx: &mut Context<Self>) {
        let commit = self.core.committed(entries);
        self.shared.view.store(&commit.state);
        self.act(ctx);
        self.shared.observer.committed(&commit);
        self.report(Report::Committed(commit));
        self.panics = 0;
        if self.core.has_mail() {
            self.queue_turn(ctx);
        }
    }

    fn act(&mut self, ctx: &mut Context<Self>) {
        let driver = &self.shared.driver;
        let steady = self.shared.steady_now();
        for call in self.core.calls(|balancer| driver.pacing(&balancer.spec), steady) {
            let driver = driver.clone();
            let address = ctx.address();
            let busy = self.shared.unfinished.begin();
            tokio::spawn(async move {
                let outcome = AssertUnwindSafe(async { driver.execute(call.clone()).await }).catch_unwind().await;
                let outcome = outcome.unwrap_or_else(|_| Outcome::failed("the driver panicked"));
                address.do_send(Own::Answer(Box::new((call, outcome)), busy));
            });
        }
        if let Stream::Balancer(name) = &self.stream {
            let wall_is_ahead_by = now() - steady;
            let retries = self.core.retries().into_iter().map(|(op, retry)| {
                let mut retry = retry.clone();
                retry.at = retry.at.max(0).saturating_add(wall_is_ahead_by);
                (op.clone(), retry)
            });
            self.shared.view.store_retries(name, retries.collect());
        }
        if let Some(timer) = self.timer.take() {
            ctx.cancel_future(timer);
        }
        if self.core.is_finished() {
            self.report(Report::Finished(self.stream.clone(), self.deliveries));
        } else if let Some(due) = self.core.next_due(steady) {
            let sleep = Duration::from_millis(due.saturating_sub(steady).max(1) as u64).min(MAX_SLEEP);
            self.timer = Some(ctx.run_later(sleep, Self::queue_turn));
        }
    }

    fn rebuild(&mut self, ctx: &mut Context<Self>) {
        self.is_rebuilding = true;
        self.panics += 1;
        let delay = Duration::from_millis(backoff(FIRST_REBUILD_DELAY, MAX_REBUILD_DELAY, self.panics) as u64);
        tracing::error!(actor = ?self.stream, ?delay, "an actor panicked; rebuilding it from the log");
        let log = self.shared.journal.log().clone();
        let replayed = async move {
            tokio::time::sleep(delay).await;
            log.append(Vec::new()).wait().await.ok()?;
            let world = tokio::task::spawn_blocking(move || replay::world_at(&log.archive(), Seq::MAX)).await.ok()?;
            world.inspect_err(|error| tracing::error!(%error, "cannot rebuild an actor")).ok()
        };
        let busy = self.shared.unfinished.begin();
        ctx.spawn(replayed.into_actor(self).map(move |world, worker, ctx| {
            let _busy = busy;
            let Some(state) = world.and_then(|world| State::of(&worker.stream, &world)) else {
                return worker.rebuild(ctx);
            };
            worker.is_rebuilding = false;
            worker.shared.view.store(&state);
            worker.core.reset(state.clone());
            worker.report(Report::Rebuilt(state.clone()));
            worker.guarded(ctx, |worker, _| worker.shared.observer.committed(&Commit { state, entries: Vec::new() }));
            worker.queue_turn(ctx);
        }));
    }
}

//! The real actors on a real log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use berth_actors::model::balancer::{Op, Outcome, Spec};
use berth_actors::model::{Attributes, BackendSpec, Seq, Stream, Target, World};
use berth_actors::recovery::{self, Start};
use berth_actors::runtime::{Engine, Journal, Observer, View};
use berth_actors::{Call, Commit, Desired, Driver, Mail, Pacing, State, replay};
use berth_store::Log;
use futures::FutureExt;
use futures::future::{BoxFuture, pending, ready};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::fixture::*;

const DEADLINE: Duration = Duration::from_secs(60);

/// Succeeds at once, except on the balancer that it is told to hang or to panic on.
#[derive(Default)]
struct Stub {
    hangs_on: Option<&'static str>,
    panics_on: Option<&'static str>,
    knows_addresses: bool,
    /// Its balancers all have one handle, so telling them apart by that makes them one.
    identifies: bool,
    /// It is asked that while an actor takes an answer.
    panics_at_next_identity: AtomicBool,
    calls: Mutex<Vec<(String, Op)>>,
}

impl Driver for Stub {
    fn pacing(&self, _: &Spec) -> Pacing {
        Pacing::default()
    }

    fn execute(&self, call: Call) -> BoxFuture<'static, Outcome> {
        let name = &*call.balancer.name;
        self.calls.lock().push((name.to_owned(), call.op.clone()));
        assert!(self.panics_on != Some(name) || call.attempt > 1, "a planned panic");
        if self.hangs_on == Some(name) { pending().boxed() } else { ready(success(&call)).boxed() }
    }

    fn known_address(&self, _: &Spec, target: &Target) -> Option<String> {
        self.knows_addresses.then(|| target.to_string())
    }

    fn identify(&self, _: &Spec, handle: &Attributes) -> Option<String> {
        assert!(!self.panics_at_next_identity.swap(false, SeqCst), "a planned panic");
        self.identifies.then(|| handle["id"].clone())
    }
}

/// It runs inside the actors, so its panic is theirs.
struct Publisher {
    commits: mpsc::UnboundedSender<State>,
    breaks_first_balancer: AtomicBool,
    panics: Mutex<Vec<(Stream, Instant)>>,
}

impl Observer for Publisher {
    fn committed(&self, commit: &Commit) {
        let is_first = matches!(&commit.state, State::Balancer(balancer) if &*balancer.name == "games-1");
        assert!(!(is_first && self.breaks_first_balancer.load(SeqCst)), "a planned panic");
        let _ = self.commits.send(commit.state.clone());
    }

    fn panicked(&self, stream: &Stream) {
        self.panics.lock().push((stream.clone(), Instant::now()));
    }
}

struct Berth {
    engine: Engine,
    journal: Journal,
    view: Arc<View>,
    driver: Arc<Stub>,
    publisher: Arc<Publisher>,
}

impl Berth {
    /// Runs `test` with a pool whose balancers hold one listener each, and then checks the log.
    fn run(driver: Stub, test: impl AsyncFnOnce(&Self)) {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::new(Log::open(folder.path(), "cluster").unwrap().log, World::default(), 1, 0);
        journal.append(|batch, world| drop(recovery::begin(world, batch, Start::default())));
        let ((commits, mut unpublished), view, driver) = (mpsc::unbounded_channel(), Arc::default(), Arc::new(driver));
        let publisher = Arc::new(Publisher { commits, breaks_first_balancer: false.into(), panics: Mutex::default() });
        actix::System::new().block_on(async {
            let engine = Engine::start(journal.clone(), Arc::clone(&view), driver.clone(), publisher.clone());
            let berth = Self { engine: engine.clone(), journal: journal.clone(), view, driver, publisher };
            actix::spawn(async move {
                while let Some(state) = unpublished.recv().await {
                    if let State::Balancer(balancer) = state {
                        engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
                    }
                }
            });
            berth.engine.set_desired(vec![desired_pool(pool_of(10, 1)), listed()]);
            test(&berth).await;
        });
        journal.log().close().wait_blocking().unwrap();
        let opened = Log::open(folder.path(), "cluster").unwrap();
        assert_eq!(replay::world_at(&opened.log.archive(), Seq::MAX).unwrap(), journal.world());
    }

    fn take_call_names(&self) -> Vec<&'static str> {
        self.driver.calls.lock().drain(..).map(|(_, op)| op.name()).collect()
    }

    /// It looks at every chance, so a dip to 0 between two steps would end the wait early.
    async fn finish(&self) {
        while self.engine.unfinished() > 0 {
            tokio::task::yield_now().await;
        }
    }

    async fn serve(&self, name: &str) {
        self.engine.set_desired(vec![claim(name, &[tcp(80)])]);
        until("it serve", || self.serves(name)).await;
        self.finish().await;
        self.take_call_names();
    }

    fn serves(&self, name: &str) -> bool {
        self.view.balancers().iter().any(|balancer| balancer.is_serving(&service(name)))
    }
}

async fn until(what: &str, is_true: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < DEADLINE, "never saw {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[test]
fn a_panicking_actor_is_rebuilt_with_back_off_while_the_others_carry_on() {
    Berth::run(Stub::default(), async |berth| {
        let Publisher { breaks_first_balancer, panics, .. } = &*berth.publisher;
        breaks_first_balancer.store(true, SeqCst);
        berth.engine.set_desired(vec![claim("a", &[tcp(80)]), claim("b", &[tcp(80)])]);
        until("the sound actor serve", || berth.serves("b")).await;
        until("four panics", || panics.lock().len() >= 4).await;
        assert!(!berth.serves("a"));

        breaks_first_balancer.store(false, SeqCst);
        until("the rebuilt actor serve", || berth.serves("a")).await;
        let panics = panics.lock();
        assert!(panics.iter().all(|(stream, _)| *stream == Stream::Balancer("games-1".into())));
        for (pair, least) in panics.windows(2).zip([100, 200, 400]) {
            assert!(pair[1].1 - pair[0].1 >= Duration::from_millis(least));
        }
        assert_eq!(berth.driver.calls.lock().len(), 4, "each balancer and listener is created once");
    });
}

#[test]
fn a_call_whose_answer_is_lost_in_a_panic_is_made_again() {
    Berth::run(Stub { panics_at_next_identity: true.into(), ..Stub::default() }, async |berth| {
        berth.engine.set_desired(vec![claim("a", &[tcp(80)])]);
        until("it serve", || berth.serves("a")).await;
        assert_eq!((berth.driver.calls.lock().len(), berth.publisher.panics.lock().len()), (3, 1));
    });
}

#[test]
fn a_hanging_driver_stalls_no_other_balancer_and_no_decision() {
    Berth::run(Stub { hangs_on: Some("games-1"), ..Stub::default() }, async |berth| {
        berth.engine.set_desired(["a", "b", "c"].map(|name| claim(name, &[tcp(80)])).into());
        until("the others serve", || berth.serves("b") && berth.serves("c")).await;
        let stalled_calls = || berth.driver.calls.lock().iter().filter(|(name, _)| name == "games-1").count();
        until("the call that hangs", || stalled_calls() == 1).await;
        berth.engine.set_desired(vec![deleted("a")]);
        until("the release", || berth.view.balancer("games-1").unwrap().is_empty()).await;
        assert_eq!(stalled_calls(), 1);
    });
}

#[test]
fn a_driver_that_panics_has_failed_and_is_tried_again() {
    Berth::run(Stub { panics_on: Some("games-1"), ..Stub::default() }, async |berth| {
        berth.engine.set_desired(vec![claim("a", &[tcp(80)])]);
        until("it serve", || berth.serves("a")).await;
        assert_eq!((berth.driver.calls.lock().len(), berth.publisher.panics.lock().len()), (4, 0));
    });
}

#[test]
fn a_snapshot_taken_while_actors_write_gives_the_same_state() {
    Berth::run(Stub::default(), async |berth| {
        for name in ["a", "b", "c", "d"] {
            berth.engine.set_desired(vec![claim_with_backends(request(name, &[tcp(80)]), &["10.0.0.1"])]);
            let journal = berth.journal.clone();
            tokio::task::spawn_blocking(move || journal.snapshot()).await.unwrap().unwrap();
        }
        until("all serve", || ["a", "b", "c", "d"].iter().all(|name| berth.serves(name))).await;
        assert!(berth.journal.log().newest_snapshot().is_some());
    });
}

#[test]
fn work_is_unfinished_from_a_desired_state_until_its_last_answer_is_on_disk() {
    Berth::run(Stub::default(), async |berth| {
        berth.serve("a").await;
        for address in (1..20).map(|host| format!("10.0.0.{host}")) {
            berth.engine.set_desired(vec![claim_with_backends(request("a", &[tcp(80)]), &[&address])]);
            berth.finish().await;
            let balancer = berth.view.balancer("games-1").unwrap();
            let holders: Vec<_> = balancer.listeners[&tcp(80).wanted].backends.wanted.values().collect();
            assert!(matches!(holders[..], [only] if only.registered && only.address.as_deref() == Some(&address)));
            assert_eq!(balancer.pending(), []);
        }
    });
}

#[test]
fn an_address_that_the_driver_knows_takes_no_call() {
    Berth::run(Stub { knows_addresses: true, ..Stub::default() }, async |berth| {
        berth.serve("a").await;
        let mut desired = claim("a", &[tcp(80)]);
        let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
        let target = Target::Host { ip: "10.0.0.1".into(), port: 80, protocol: tcp(80).wanted.protocol };
        claim.backends[0].wanted = Arc::new([(Arc::new(target), BackendSpec::default())].into_iter().collect());
        berth.engine.set_desired(vec![desired]);
        berth.finish().await;
        assert_eq!(berth.take_call_names(), ["register"]);
    });
}

#[test]
fn an_inventory_that_is_asked_for_happens_at_once_and_once() {
    Berth::run(Stub::default(), async |berth| {
        berth.serve("a").await;
        berth.engine.tell("games-1".into(), Mail::TakeInventory);
        berth.engine.tell("unknown-1".into(), Mail::TakeInventory);
        berth.finish().await;
        assert_eq!(berth.take_call_names(), ["survey"]);
    });
}

#[test]
fn a_new_balancer_that_is_really_an_old_one_is_not_accepted() {
    Berth::run(Stub { identifies: true, ..Stub::default() }, async |berth| {
        berth.serve("a").await;
        berth.engine.set_desired(vec![claim("b", &[tcp(80)])]);
        let failure = || berth.view.balancer("games-2")?.failure.clone();
        until("the refusal", || failure().is_some()).await;
        assert_eq!(failure().unwrap().message, "the driver answered with a balancer that is already games-1");
        assert!(!berth.serves("b") && !berth.take_call_names().contains(&"create_listener"));
    });
}

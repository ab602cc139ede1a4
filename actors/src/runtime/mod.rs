//! The actix actors that give the model a clock, a disk and drivers.
//!
//! They all live on one arbiter, since a handler only computes: the log has its own thread, and
//! driver calls are tasks outside any mailbox.

mod busy;
mod journal;
mod post;
mod view;
mod worker;

use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use actix::{Actor, Addr};
use busy::Unfinished;
pub use journal::Journal;
use post::Post;
pub use view::View;

use crate::model::{Millis, Name, Stream};
use crate::{Commit, Core, Driver, Mail, Wish};

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
}

/// The time by a clock that is never set, for waits.
fn steady_now() -> Millis {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as Millis
}

/// Hears of what is on disk. It runs inside the actor, so it must not block.
pub trait Observer: Send + Sync + 'static {
    /// A commit without entries follows a rebuild: commits may have been missed, and mail lost.
    fn committed(&self, commit: &Commit);

    /// An actor panicked and is being rebuilt from the log.
    fn panicked(&self, _stream: &Stream) {}
}

struct Shared {
    journal: Journal,
    view: Arc<View>,
    driver: Arc<dyn Driver>,
    observer: Arc<dyn Observer>,
    unfinished: Unfinished,
}

/// The handle that sources and status writers use.
#[derive(Clone)]
pub struct Engine {
    post: Addr<Post>,
    unfinished: Unfinished,
}

impl Engine {
    /// Call this inside an actix system. Nothing happens until the first [`Wish::Listed`].
    pub fn start(journal: Journal, view: Arc<View>, driver: Arc<dyn Driver>, observer: Arc<dyn Observer>) -> Self {
        let world = journal.world();
        view.load(&world);
        let unfinished = Unfinished::default();
        let shared = Shared { journal, view, driver, observer, unfinished: unfinished.clone() };
        Self { post: Post::new(&world, Arc::new(shared)).start(), unfinished }
    }

    /// The wishes take effect together.
    pub fn wish(&self, wishes: Vec<Wish>) {
        self.post.do_send(post::Wishes(wishes, self.unfinished.begin()));
    }

    pub fn tell(&self, balancer: Name, mail: Mail) {
        self.post.do_send(post::Forward(Stream::Balancer(balancer), mail, self.unfinished.begin()));
    }

    /// Has the driver list a pool's balancer at once, to look for drift. If that listing fails, or
    /// is out of date when it arrives, it is repeated.
    pub fn survey_now(&self, balancer: Name) {
        self.post.do_send(post::SurveyNow(balancer, worker::Survey(Core::survey_now, self.unfinished.begin())));
    }

    /// Like [`Self::survey_now`], for a log that may lack its last records: backends that it does not
    /// know are removed from the listeners that Berth made.
    pub fn sweep_now(&self, balancer: Name) {
        self.post.do_send(post::SurveyNow(balancer, worker::Survey(Core::sweep_now, self.unfinished.begin())));
    }

    /// False once the router has panicked. It cannot be rebuilt, since only it knows the wishes.
    pub fn is_running(&self) -> bool {
        self.post.connected()
    }

    /// How many messages, commits and driver calls are under way. At 0, only a new message or a
    /// timer makes anything happen.
    pub fn unfinished(&self) -> usize {
        self.unfinished.count()
    }
}

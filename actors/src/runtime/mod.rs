//! The actix actors that give the model a clock, a disk and drivers.
//!
//! They all live on one arbiter, since a handler only computes: the log has its own thread, and
//! driver calls are tasks outside any mailbox.

mod journal;
mod post;
mod view;
mod worker;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use actix::{Actor, Addr};
pub use journal::Journal;
use post::Post;
pub use view::View;

use crate::model::{Millis, Name, Stream};
use crate::{Commit, Driver, Mail, Wish};

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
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
}

/// The handle that sources and status writers use.
#[derive(Clone)]
pub struct Engine(Addr<Post>);

impl Engine {
    /// Call this inside an actix system. Nothing happens until the first [`Wish::Listed`].
    pub fn start(journal: Journal, view: Arc<View>, driver: Arc<dyn Driver>, observer: Arc<dyn Observer>) -> Self {
        let world = journal.world();
        view.load(&world);
        Self(Post::new(&world, Arc::new(Shared { journal, view, driver, observer })).start())
    }

    /// The wishes take effect together.
    pub fn wish(&self, wishes: Vec<Wish>) {
        self.0.do_send(post::Wishes(wishes));
    }

    pub fn tell(&self, balancer: Name, mail: Mail) {
        self.0.do_send(post::Forward(Stream::Balancer(balancer), mail));
    }
}

//! The machinery that turns objects into wishes.
//!
//! A source is a function of one object, its subject, and of whatever else it reads through a
//! [`Reader`]. It is run again when any of that changes. Each [`Door`] brings its own.

pub mod members;
mod reactor;
mod reader;

pub use reactor::{Cache, Inlet, Reactor, Shared};
pub use reader::Reader;

use crate::controller::Api;
use crate::reconcile::door::Door;

/// How Berth was started.
#[derive(Clone)]
pub struct Settings {
    /// Berth's own namespace.
    pub namespace: String,
    pub args: crate::controller::Args,
    apis: Vec<Api>,
    /// The kinds of subject, each with its door. Whatever the log holds of other kinds is frozen.
    kinds: Vec<(&'static str, &'static dyn Door)>,
}

impl Settings {
    pub fn new(namespace: String, apis: Vec<Api>, args: crate::controller::Args) -> Self {
        let kinds = apis.iter().flat_map(|api| api.door().kinds().into_iter().map(|kind| (kind, api.door()))).collect();
        Self { namespace, args, apis, kinds }
    }

    pub fn serves(&self, api: Api) -> bool {
        self.apis.contains(&api)
    }

    pub fn doors(&self) -> impl Iterator<Item = &'static dyn Door> {
        self.apis.iter().map(|api| api.door())
    }

    pub fn door_of(&self, kind: &str) -> Option<&'static dyn Door> {
        self.kinds.iter().find(|(known, _)| *known == kind).map(|(_, door)| *door)
    }

    fn kinds(&self) -> Vec<&'static str> {
        self.kinds.iter().map(|(kind, _)| *kind).collect()
    }
}

//! The questions that the log answers. Each is also a route of the HTTP API: its fields are the
//! query string, and its answer is the body.

mod by_name;
pub mod diff;
pub mod drain;
pub mod history;
pub mod holder;
mod known_problems;
pub mod moment;
pub mod periods;
pub mod problem;
mod reader;
pub mod replay;
pub mod search;
mod served;
mod standalone;
pub mod state;
mod story;
pub mod subject;
pub mod tenure;
pub mod timeline;
pub mod who;
pub mod why;

pub use reader::{Extent, Live, Point, Reader};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Question: Serialize + DeserializeOwned + Send + 'static {
    /// The last part of its route.
    const NAME: &str;
    /// Whether it reads the whole log.
    const IS_LONG: bool = false;
    /// Whether a team's token may ask it. It must then learn of tenants only through its [`Reader`].
    const IS_FOR_TEAMS: bool = false;
    type Answer: Serialize + DeserializeOwned;

    /// It blocks.
    fn answer(&self, reader: &Reader) -> anyhow::Result<Self::Answer>;
}

/// A question that has no answer, as opposed to a log that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unanswerable(pub String);

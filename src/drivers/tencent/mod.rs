//! Tencent Cloud Load Balancer (CLB), on the 2018-03-17 API.
//!
//! Changes wait in an instance's `queue`, which applies them in rounds: `listeners` and `targets`
//! as a `batch`, `rules` one by one. The controller's `driver` and the webhook server both feed it.

mod api;
mod batch;
mod driver;
mod instances;
mod job;
mod listeners;
mod listing;
mod machines;
mod place;
mod queue;
mod rules;
pub mod server;
mod settings;
mod targets;

use api::Clb;
pub use driver::Tencent;
pub(crate) use driver::find_by_name;
use listing::{Backend, Handle};
use machines::Lookup;
use place::{Owner, Place, RecordId};
use queue::{Change, Queues};
use settings::{Settings, weight};
use targets::NewTarget;

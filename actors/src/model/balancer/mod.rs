//! One balancer: the only authority on its ports, listeners and backends.
//!
//! [`Balancer::observe`] turns a [`Command`] into inputs, of which there are none if it changes nothing.
//! The rules answer the input with decisions, and [`Balancer::pending`] says what a driver still
//! has to do. [`Balancer::observe_outcome`] turns the driver's answer into the next inputs.

mod access;
mod adoption;
mod apply;
mod asked;
mod backend_id;
mod backends;
mod change;
mod command;
mod cooling;
mod copy;
mod decide;
mod events;
mod failure;
mod grounds;
mod index;
mod inheritance;
mod inventory;
mod list;
mod listener;
mod machine;
mod op;
mod outcome;
mod pending;
mod plan;
mod rank;
mod released;
mod reservation;
mod spec;
mod split;
mod state;
mod succession;

pub use backend_id::BackendId;
pub use backends::{AdoptedBackend, Backend, BackendKey, Backends};
pub use command::Command;
pub(super) use cooling::merge as merge_cooldowns;
pub use cooling::{Cooling, CoolingPorts};
pub use copy::BalancerCopy;
pub use events::BalancerEvent;
pub use failure::{Failure, FailureKind, Refusal};
pub use grounds::{Grounds, TenureEnd, Terms};
pub(crate) use inheritance::Neighbours;
pub use inventory::{Inventory, InventoryReport, Listed};
pub use listener::{AdoptedListener, AdoptedListeners, Grant, Listener, StrayCheck, Tenure};
pub use op::Op;
pub use outcome::{Answer, Attempt, Outcome};
pub use pending::Work;
pub use rank::Rank;
pub use released::{Release, Released};
pub use reservation::{Decision, Reservation};
pub use spec::{Controls, Kind, Origin, Retire, Spec};
pub use state::{Balancer, Standalone};

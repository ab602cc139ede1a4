//! One pool: it only chooses. A claim gets a reservation on a balancer, which ends with that
//! balancer's recorded grant or refusal, so a crash in between leaves one grant.

mod apply;
mod claim;
mod command;
mod decide;
mod events;
mod machine;
mod spec;
mod state;

pub use claim::{Agreement, MoveCause, PoolClaim, PutOff, Reservation};
pub use command::Command;
pub(super) use decide::Choice;
pub use events::{Offer, PoolEvent};
pub use spec::{PoolBalancer, PoolSpec, Retained};
pub use state::Pool;
pub(super) use state::QueueKey;

//! Where a run takes place: on the rig, or on a real API server with real processes.

mod interface;
mod real;
mod rig;

pub use interface::Stage;
pub use real::RealStage;
pub use rig::RigStage;

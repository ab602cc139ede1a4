//! What a run needs of a cluster with two Berths.

use std::time::Duration;

use crate::outside::{Driver, Observation};
use crate::script::{LeaderFault, MachineFault, Role};
use crate::support::*;

pub const APIS: [&str; 3] = ["pools", "gateway", "lbcf"];
/// Short waits, so that a round does not sit through the defaults.
pub const FLAGS: [&str; 6] = [
    "--lease-duration=6s",
    "--move-grace=1s",
    "--drift-interval=4s",
    "--min-retry-delay=250ms",
    "--retry-delay-step=500ms",
    "--max-retry-delay=4s",
];

pub trait Stage {
    /// How long to wait between two looks at whether everything is at rest.
    const LOOK_EVERY: Duration;

    fn objects(&self) -> &Objects;

    /// `kind` is a plural, after its group and version if it has a group.
    async fn list(&self, kind: &str) -> Result<Vec<Value>>;

    fn driver(&self) -> &Driver;

    fn driver_url(&self) -> String;

    /// Lets the time between two steps of a round pass.
    async fn wait(&self, time: Duration);

    async fn strike_leader(&mut self, fault: LeaderFault) -> Result<()>;

    /// Returns whether this stage can.
    fn strike_machine(&mut self, role: Role, fault: MachineFault) -> bool;

    /// For a later [`LeaderFault::RestoreVolume`].
    fn snapshot_leaders_volume(&self) -> Result<()>;

    /// Returns what puts the cluster back to its present state, if this stage can.
    fn snapshot(&self) -> Option<Box<dyn FnOnce()>>;

    /// Ends all faults, and waits until one Berth leads and the other is fit to take over.
    async fn heal(&mut self) -> Result<()>;

    /// The leader's.
    async fn metrics(&self) -> Result<String>;

    /// A Berth's answer at `/api/v1/QUESTION`.
    async fn ask(&self, role: Role, question: &str) -> Result<Value>;

    /// The bytes of the leader's log.
    async fn recorded(&self) -> Result<Vec<u8>>;

    /// What both Berths have printed.
    fn output(&self) -> String;

    /// Fails if a request has broken a rule at the moment when it was sent. Only the rig sees that moment.
    fn check_requests(&self) -> Result<()>;

    async fn observe(&self) -> Result<Observation> {
        let metrics = self.metrics().await?;
        Ok(Observation { metrics, ..self.observe_without_berth().await? })
    }

    async fn observe_without_berth(&self) -> Result<Observation> {
        let balancers = self.driver().balancers().clone();
        Observation::of(async |kind| self.list(kind).await, balancers).await
    }
}

//! What a running controller knows beyond what its log says.

use berth_actors::model::KnownProblem;
use serde::{Deserialize, Serialize};

pub trait Diagnosis: Send + Sync {
    /// Everything that is wrong now, of which the log has what has lasted a few seconds. `None` unless this Berth
    /// acts. It is asked on a thread of its own, for each question about the present.
    fn live_problems(&self) -> Option<Vec<KnownProblem>>;

    /// Why the end of the log may not be how things are now.
    fn doubt(&self) -> Option<String>;

    /// `None` if this Berth runs without peers.
    fn peers(&self) -> Option<Peers>;

    /// Runs `berth doctor` with this Berth's own flags and account. It blocks.
    fn examine(&self) -> std::io::Result<Examination>;
}

#[derive(Serialize, Deserialize)]
pub struct Examination {
    /// What `berth doctor` printed.
    pub report: String,
    pub is_sound: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peers {
    pub is_standby: bool,
    /// Whether this standby, or one of this leader's, had every record a moment ago.
    pub is_in_step: bool,
    pub summary: String,
}

//! What can go wrong. Each fault lasts until its round ends.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DriverFault {
    /// Every other call fails.
    Fails,
    /// Every other call does its work, and then answers with an error.
    LosesReplies,
    /// Each call takes up to two seconds.
    IsSlow,
    /// It forgets one listener, which this number chooses.
    ForgetsListener(usize),
    ForgetsBackends(usize),
    /// One balancer gets an address that none has had.
    ChangesAddress(usize),
}

/// It strikes whichever Berth led when the round began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaderFault {
    Kill,
    /// It is killed, and starts again at once on its own volume.
    Restart,
    Stop,
    Pause,
    /// It reaches neither the API server nor its standby.
    CutLinks,
    /// Both Berths are killed, and come back on empty volumes.
    LoseVolumes,
    /// The same, but its own volume is put back to the start of the round. Only the rig can do that.
    RestoreVolume,
}

impl LeaderFault {
    pub const ALL: [Self; 7] =
        [Self::Kill, Self::Restart, Self::Stop, Self::Pause, Self::CutLinks, Self::LoseVolumes, Self::RestoreVolume];
}

/// What a Berth was when the round began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Leader,
    Standby,
}

/// Only the rig can make these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachineFault {
    /// Lists and watches of this plural deliver nothing, so changes of other kinds overtake its own.
    LateWatch(&'static str),
    /// Every watch of every Berth has to list again.
    ExpiredWatches,
    SlowNetwork,
    SlowDisk,
    CutFromPeer,
    CutFromApiServer,
    StuckDisk,
    FullDisk,
    /// Three requests of ten get a 429.
    Throttled,
    /// Writes whose path has this get no answer.
    HangingWrites(&'static str),
    RefusedWrites(&'static str),
}

impl MachineFault {
    pub fn can_unseat_leader(self) -> bool {
        matches!(self, Self::CutFromApiServer | Self::StuckDisk | Self::FullDisk | Self::Throttled)
    }
}

/// A tenant comes while the API server refuses some writes of both Berths, and that lasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    /// What the paths of those writes have.
    pub path: &'static str,
    /// Whether they get no answer at all.
    pub hangs: bool,
    /// Whether the tenant's pool has the `service` driver, or else a webhook.
    pub has_service_driver: bool,
    /// How many the tenant has.
    pub services: usize,
}

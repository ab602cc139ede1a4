//! Mixes moves, faults and waits into rounds.

use std::time::Duration;

use fastrand::Rng;

use super::faults::{DriverFault, LeaderFault, MachineFault, Refusal, Role};
use super::moves::Move;
use super::users::{Users, change_pool, pick};
use super::{gateways, lbcf};

const OPENING_MOVES: usize = 12;
const MOVES_A_ROUND: usize = 16;
const CLOSING_MOVES: usize = 4;
const LOST_MOVES: usize = 8;
const MOMENTS_A_ROUND: usize = 2;
/// Around the Lease's duration, so that some faults end before a takeover and some after it.
const LONGEST_LAST_WAIT_MILLIS: u64 = 12_000;
const WATCHED: [&str; 8] =
    ["pods", "pods", "services", "portclaims", "balancers", "balancerpools", "endpointslices", "gateways"];
const WRITTEN: [&str; 6] =
    ["/namespaces/default/", "/portclaims", "/services", "/endpointslices", "/balancers", "/events"];

const REFUSED: [&str; 7] = [
    "/namespaces/slow/",
    "/namespaces/slow/",
    "/namespaces/slow/services",
    "/portclaims",
    "/balancers",
    "/endpointslices",
    "/namespaces/berth-system/services",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Move(Move),
    Wait(Duration),
    /// The history will be asked about this moment.
    Remember,
    Driver(DriverFault),
    Leader(LeaderFault),
    Machine(Role, MachineFault),
}

/// What a few runs end with, since it costs as much as a round.
pub enum Ending {
    /// The cluster goes back to before these moves.
    Rollback(Vec<Step>),
    Refusal(Refusal),
}

pub struct Generator {
    random: Rng,
    all_leader_faults: &'static [LeaderFault],
    /// Those that have yet to come, before any comes again.
    leader_faults: Vec<LeaderFault>,
    users: Users,
}

impl Generator {
    pub fn new(seed: u64, all_leader_faults: &'static [LeaderFault]) -> Self {
        Self { random: Rng::with_seed(seed), all_leader_faults, leader_faults: Vec::new(), users: Users::default() }
    }

    /// Moves without faults, so that the first round has ports to lose.
    pub fn opening(&mut self) -> Vec<Step> {
        (0..OPENING_MOVES).map(|_| Step::Move(self.next_move())).collect()
    }

    /// Moves without faults, so that the end of the last round is in the past.
    pub fn closing(&mut self) -> Vec<Step> {
        (0..CLOSING_MOVES).map(|_| Step::Move(self.next_move())).collect()
    }

    /// It costs as much as a round, so few short runs end with one.
    pub fn wants_quiet_restart(&mut self) -> bool {
        self.random.u8(..4) == 0
    }

    pub fn ending(&mut self) -> Option<Ending> {
        match self.random.u8(..16) {
            0 => Some(Ending::Rollback(self.lost_moves())),
            1 => Some(Ending::Refusal(Refusal {
                path: pick(&mut self.random, REFUSED),
                hangs: self.random.u8(..3) == 0,
                has_service_driver: self.random.bool(),
                services: pick(&mut self.random, [1, 3, 10]),
            })),
            _ => None,
        }
    }

    /// A restore could not bring back LBCF's balancers, so none of these concerns them.
    fn lost_moves(&mut self) -> Vec<Step> {
        let moves = std::iter::repeat_with(|| self.next_move()).filter(|step| !step.story.contains("LoadBalancer"));
        moves.take(LOST_MOVES).map(Step::Move).collect()
    }

    pub fn round(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..MOVES_A_ROUND {
            steps.push(Step::Move(self.next_move()));
            let longest = pick(&mut self.random, [0, 0, 60, 60, 300, 1000]);
            steps.push(Step::Wait(Duration::from_millis(self.random.u64(..=longest))));
        }
        for fault in self.faults() {
            steps.insert(self.random.usize(..=steps.len()), fault);
        }
        steps.push(Step::Wait(Duration::from_millis(self.random.u64(..LONGEST_LAST_WAIT_MILLIS))));
        for _ in 0..MOMENTS_A_ROUND {
            steps.insert(self.random.usize(..=steps.len()), Step::Remember);
        }
        steps
    }

    fn next_move(&mut self) -> Move {
        let random = &mut self.random;
        match random.u8(..24) {
            0..7 => self.users.change_pod(random),
            7..13 => self.users.change_service(random),
            13..16 => self.users.change_claim(random),
            16..18 => change_pool(random),
            18..21 => gateways::change(random),
            _ => lbcf::change(random),
        }
    }

    fn faults(&mut self) -> Vec<Step> {
        if self.leader_faults.is_empty() {
            self.leader_faults = self.all_leader_faults.into();
            self.random.shuffle(&mut self.leader_faults);
        }
        let mut faults = vec![Step::Leader(self.leader_faults.remove(0))];
        for _ in 0..self.random.u8(..3) {
            faults.push(Step::Driver(self.driver_fault()));
        }
        for _ in 0..self.random.u8(..3) {
            let role = pick(&mut self.random, [Role::Leader, Role::Standby]);
            faults.push(Step::Machine(role, self.machine_fault()));
        }
        faults
    }

    fn driver_fault(&mut self) -> DriverFault {
        use DriverFault::*;
        let which = self.random.usize(..8);
        let all = [Fails, LosesReplies, IsSlow, ForgetsListener(which), ForgetsBackends(which), ChangesAddress(which)];
        pick(&mut self.random, all)
    }

    fn machine_fault(&mut self) -> MachineFault {
        use MachineFault::*;
        let late = LateWatch(pick(&mut self.random, WATCHED));
        let written = pick(&mut self.random, WRITTEN);
        let of_links = [late, late, late, ExpiredWatches, SlowNetwork, CutFromPeer, CutFromApiServer];
        let of_writes = [SlowDisk, StuckDisk, FullDisk, Throttled, HangingWrites(written), RefusedWrites(written)];
        let all = [&of_links[..], &of_writes].concat();
        all[self.random.usize(..all.len())]
    }
}

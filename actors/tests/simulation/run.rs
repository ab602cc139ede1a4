//! One seed's run: faults, then healing, then a quiet restart.

use berth_actors::Pacing;
use berth_actors::model::{Millis, Name, ObjectRef, Stream};
use fastrand::Rng;

use crate::checks::ledger::Ledger;
use crate::checks::pins::Pins;
use crate::checks::{convergence, log};
use crate::cloud::{Cloud, Sight};
use crate::cluster::{Cluster, Object};
use crate::disk::Volume;
use crate::edge::Edge;
use crate::faults::{Clock, Odds};
use crate::process::Process;

const FAULTY_STEPS: u32 = 1500;
const MAX_STEPS_TO_SETTLE: u32 = 20_000;
/// Longer than any back-off, cooldown or time between listings.
const LONG_WAIT: Millis = 100_000;
const MAX_LONG_WAITS: u32 = 30;

pub struct Run {
    pub rng: Rng,
    /// The time that has really passed.
    pub now: Millis,
    pub clock: Clock,
    pub knows_addresses: bool,
    /// Whether claims name addresses and second pools, and ask to stay.
    pub has_placements: bool,
    pub odds: Odds,
    pub pacing: Pacing,
    /// No pool has a shorter one.
    pub cooldown: Millis,
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub volume: Volume,
    /// That of a second Berth, to fail over to.
    pub spare_volume: Volume,
    pub process: Process,
    pub edge: Edge,
    pub ledger: Ledger,
    pub pins: Pins,
    last_number: u32,
    /// A kind of step that is seldom taken for now, so that work piles up behind it.
    slow: u8,
}

/// Something that Berth or the driver could do next.
enum Step {
    Route,
    Sync,
    Turn(Stream),
    FinishCommit(Stream),
    Rebuild(Stream),
    Call(usize),
    Watch(Object),
    FinishListing,
    Publish(Name),
    Announce(ObjectRef),
}

impl Step {
    fn kind(&self) -> u8 {
        match self {
            Self::Route => 0,
            Self::Sync => 1,
            Self::Turn(Stream::Pool(_)) | Self::FinishCommit(Stream::Pool(_)) => 2,
            Self::Turn(_) | Self::FinishCommit(_) | Self::Rebuild(_) => 3,
            Self::Call(_) => 4,
            Self::Watch(_) | Self::FinishListing => 5,
            Self::Publish(_) => 6,
            Self::Announce(_) => 7,
        }
    }
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sight = [Sight::Nothing, Sight::Listeners, Sight::Backends, Sight::Backends][rng.usize(..4)];
        let (concurrency, inventory_every) = ([1, 4, 32][rng.usize(..3)], Some([5_000, 60_000][rng.usize(..2)]));
        Self {
            now: 1,
            clock: Clock::default(),
            knows_addresses: rng.u8(..3) == 0,
            has_placements: rng.u8(..3) != 0,
            odds: Odds::new(&mut rng),
            pacing: Pacing { concurrency, first_delay: 100, max_delay: 2000, inventory_every },
            cooldown: [0, 2000, 20_000][rng.usize(..3)],
            cluster: Cluster::default(),
            cloud: Cloud { sight, devices: Default::default(), given_up: Default::default(), mutations: 0 },
            volume: Volume::default(),
            spare_volume: Volume::default(),
            process: Process::default(),
            edge: Edge::default(),
            ledger: Ledger::default(),
            pins: Pins::default(),
            last_number: 0,
            slow: u8::MAX,
            rng,
        }
    }

    pub fn happens(&mut self, per_thousand: u32) -> bool {
        self.rng.u32(..1000) < per_thousand
    }

    pub fn fresh_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn play(mut self) -> Self {
        trace!("{:?}, the driver lists {:?}, {:?}", self.odds, self.cloud.sight, self.pacing);
        self.populate();
        self.start(false);
        (0..FAULTY_STEPS).for_each(|_| self.faulty_step());

        trace!("healing");
        self.heal();
        self.converge();
        self.restart_quietly();
        if self.rng.bool() {
            trace!("deleting everything");
            self.delete_everything();
            self.converge();
            convergence::nothing_is_left(&self);
        }
        assert!(log::replays(&self.volume) == self.process.tip, "folding the log does not give the live state");
        self
    }

    fn faulty_step(&mut self) {
        if self.happens(self.odds.crash) {
            self.crash();
        } else if self.happens(self.odds.clock_step) {
            self.step_clock();
        } else if self.happens(self.odds.pause) {
            self.pause_and_catch_up();
        } else if self.happens(self.odds.amnesia) {
            self.driver_forgets();
        } else if self.happens(self.odds.lost_lease) {
            self.lose_lease();
        } else if self.happens(self.odds.meddling) {
            self.meddle();
        } else if self.happens(self.odds.change) {
            self.change_something();
        } else if self.happens(20) {
            self.keep_house();
        } else if self.happens(20) || !self.step() {
            let pause = self.rng.i64(..).rem_euclid(1500);
            self.wait(pause);
        }
    }

    fn keep_house(&mut self) {
        match self.rng.u8(..8) {
            0 if self.process.unsynced.is_empty() => {
                assert!(self.process.durable == self.process.tip, "applying the entries does not give the live state");
                self.volume.snapshot = Some((self.volume.records.len(), self.process.tip.to_snapshot()));
            }
            1 => self.list_the_rest(),
            2 | 3 => self.slow = self.rng.u8(..16),
            _ => {
                self.note_head();
                self.pins.add(&self.cluster, &self.process, &self.edge, &self.cloud);
            }
        }
    }

    pub fn wait(&mut self, time: Millis) {
        let before = self.now;
        self.now += time;
        for worker in self.process.workers.values_mut() {
            worker.wants_turn |= worker.core.next_due(before).is_some_and(|due| due <= self.now);
        }
    }

    fn possible_steps(&mut self) -> Vec<Step> {
        let (Self { process, edge, rng, .. }, mut steps) = (self, Vec::new());
        // One router serves all the actors, so it gets more turns.
        steps.extend((0..process.to_router.len().min(3)).map(|_| Step::Route));
        steps.extend(process.unsynced.front().map(|_| Step::Sync));
        for (stream, worker) in &process.workers {
            if worker.is_rebuilding {
                steps.extend(process.unsynced.is_empty().then(|| Step::Rebuild(stream.clone())));
            } else if worker.committing.as_ref().is_some_and(|entries| entries[0].meta.seq <= process.durable.seq) {
                steps.push(Step::FinishCommit(stream.clone()));
            } else if worker.wants_turn {
                steps.push(Step::Turn(stream.clone()));
            }
        }
        if process.is_fenced {
            return steps;
        }
        steps.extend((0..process.calls.len()).map(Step::Call));
        let unseen: Vec<_> = edge.unseen.iter().filter(|object| edge.can_see(object)).collect();
        steps.extend((unseen.is_empty() && !edge.has_listed).then_some(Step::FinishListing));
        steps.extend(rng.choice(unseen).cloned().map(Step::Watch));
        steps.extend(rng.choice(&edge.unpublished).cloned().map(Step::Publish));
        steps.extend(rng.choice(&edge.unannounced).cloned().map(Step::Announce));
        steps
    }

    /// Takes one of the possible steps. Returns false if there is none.
    pub fn step(&mut self) -> bool {
        let mut steps = self.possible_steps();
        if self.rng.u8(..10) != 0 && steps.iter().any(|step| step.kind() != self.slow) {
            steps.retain(|step| step.kind() != self.slow);
        }
        let Some(step) = self.rng.choice(steps) else { return false };
        match step {
            Step::Route => self.route(),
            Step::Sync => self.sync(),
            Step::Turn(stream) => self.take_turn(&stream),
            Step::FinishCommit(stream) => self.finish_commit(&stream),
            Step::Rebuild(stream) => self.rebuild(&stream),
            Step::Call(index) => self.advance_call(index),
            Step::Watch(object) => self.watch(&object),
            Step::FinishListing => self.finish_listing(),
            Step::Publish(name) => self.publish(&name),
            Step::Announce(claim) => self.announce(&claim),
        }
        true
    }

    fn settle(&mut self) {
        assert!((0..MAX_STEPS_TO_SETTLE).any(|_| !self.step()), "Berth stays busy although nothing changes");
    }

    /// Lets time pass until it makes no more difference.
    fn converge(&mut self) {
        let mut quiet_waits = 0;
        for _ in 0..MAX_LONG_WAITS {
            let before = (self.process.next, self.cloud.mutations);
            self.settle();
            self.clear_squatters();
            quiet_waits = if before == (self.process.next, self.cloud.mutations) { quiet_waits + 1 } else { 0 };
            if quiet_waits == 3 {
                return convergence::check(self);
            }
            self.wait(LONG_WAIT);
        }
        convergence::check(self);
        panic!("Berth never comes to rest");
    }

    fn restart_quietly(&mut self) {
        let (records, mutations) = (self.volume.records.len(), self.cloud.mutations);
        self.crash();
        self.settle();
        assert!(self.cloud.mutations == mutations, "rule 7: a quiet restart changed something at the driver");
        let kinds: Vec<_> = self.volume.records[records..].iter().map(|record| record.kind.as_str()).collect();
        assert!(kinds == ["started"], "rule 7: a quiet restart recorded {kinds:?}");
    }
}

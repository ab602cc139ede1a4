//! What goes wrong: crashes, lost logs and Leases, clocks, pauses, drivers that forget, and people
//! who change balancers by hand.

use std::mem::{swap, take};

use berth_actors::Mail;
use berth_actors::model::{ListenerKey, Millis, Protocol, Stream};
use fastrand::Rng;

use crate::checks;
use crate::cloud::{FOREIGN_BACKEND, Port, Sight, WHOLE, collide};
use crate::cluster::Object;
use crate::run::Run;

#[derive(Default)]
pub struct Clock {
    /// How far the wall clock is ahead.
    pub error: Millis,
    pub last_start: Millis,
    last_step_forward: Millis,
}

impl Clock {
    /// However often it is set back, it stays after 1970, as a real one does.
    pub fn wall(&self, now: Millis) -> Millis {
        const FIRST_MOMENT: Millis = 1_900_000_000_000;
        FIRST_MOMENT + now + self.error
    }

    /// Across a restart only the wall clock tells how long ago `moment` was, and it may say too long.
    pub fn has_hidden(&self, moment: Millis) -> bool {
        moment <= self.last_start && moment <= self.last_step_forward
    }
}

/// Chances in 1,000. Each seed turns some faults off, so that the others can go deep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Odds {
    pub crash: u32,
    /// Of each crash.
    pub log_loss: u32,
    /// Of each start.
    pub unlisted_kind: u32,
    /// Of each turn.
    pub panic: u32,
    /// Of each call.
    pub driver_failure: u32,
    pub clock_step: u32,
    pub pause: u32,
    pub amnesia: u32,
    pub lost_lease: u32,
    pub meddling: u32,
    pub change: u32,
}

impl Odds {
    pub fn new(rng: &mut Rng) -> Self {
        let mut one_of = |odds: [u32; 3]| odds[rng.usize(..3)];
        Self {
            crash: one_of([0, 3, 10]),
            log_loss: one_of([0, 400, 800]),
            unlisted_kind: one_of([0, 0, 400]),
            panic: one_of([0, 0, 30]),
            driver_failure: one_of([0, 100, 400]),
            clock_step: one_of([0, 0, 5]),
            pause: one_of([0, 0, 2]),
            amnesia: one_of([0, 0, 2]),
            lost_lease: one_of([0, 0, 2]),
            meddling: one_of([0, 3, 10]),
            change: one_of([30, 60, 120]),
        }
    }
}

impl Run {
    pub fn crash(&mut self) {
        trace!("{:>7} crash", self.now);
        for _ in 0..self.rng.usize(..=self.process.unsynced.len()) {
            self.sync();
        }
        // A request that was sent can still arrive, though not after the next process has started.
        for (call, outcome) in take(&mut self.process.calls) {
            if outcome.is_none() && self.rng.bool() {
                self.execute(&call);
            }
        }
        let head = self.volume.head();
        let store_noticed = self.happens(self.odds.log_loss) && self.lose_log();
        let has_lost = !self.volume.contains(head);
        let has_recovered = self.start(store_noticed);
        assert!(has_lost || store_noticed || !has_recovered, "rule 8: a sound log was taken for a stale one");
        if has_lost {
            self.excuse_what_no_copy_holds(has_recovered);
        }
    }

    pub fn step_clock(&mut self) {
        let step = [-7_200_000, -3000, 3000, 7_200_000][self.rng.usize(..4)];
        trace!("{:>7} the wall clock is set by {step} ms", self.now);
        self.clock.error += step;
        if step > 0 {
            self.clock.last_step_forward = self.now;
        }
    }

    /// Berth stands still while claims change, and then hears of every state that they went through.
    pub fn pause_and_catch_up(&mut self) {
        trace!("{:>7} pause", self.now);
        for _ in 0..self.rng.u8(5..20) {
            self.change_claim();
            self.wait(1000);
            let is_watched = |object: &&Object| matches!(object, Object::Claim(_)) && self.edge.can_see(object);
            let changed: Vec<_> = self.edge.unseen.iter().filter(is_watched).cloned().collect();
            changed.iter().for_each(|object| self.watch(object));
        }
    }

    /// The driver loses every listener of the pools. Only one that can list gives Berth a way to know.
    pub fn driver_forgets(&mut self) {
        if self.cloud.sight == Sight::Nothing {
            return;
        }
        trace!("{:>7} the driver forgets its listeners", self.now);
        for device in self.cloud.devices.values_mut() {
            for (_, port) in device.ports.extract_if(.., |key, _| *key != WHOLE) {
                port.owner.inspect(|owner| self.pins.forget(owner));
            }
        }
        if self.rng.bool() {
            for (_, worker) in
                self.process.workers.iter_mut().filter(|(stream, _)| matches!(stream, Stream::Balancer(_)))
            {
                worker.core.receive(Mail::TakeInventory);
                worker.wants_turn = true;
            }
        }
    }

    /// Cut off from the cluster, Berth goes on deciding. Its queued calls never leave, and another takes over.
    pub fn lose_lease(&mut self) {
        trace!("{:>7} the Lease is lost", self.now);
        self.process.is_fenced = true;
        for _ in 0..self.rng.u8(..40) {
            if !self.step() {
                self.wait(1000);
            }
        }
        self.process.calls.clear();
        self.crash();
    }

    /// Returns whether the store itself notices.
    fn lose_log(&mut self) -> bool {
        checks::log::replays(&self.volume);
        let (appends, way) = (self.volume.ends.len(), self.rng.u8(..5));
        trace!("{:>7} the log is {}", self.now, ["lost", "failed over", "restored", "cut", "cut"][way as usize]);
        match way {
            0 => self.volume.roll_back(0),
            1 => swap(&mut self.volume, &mut self.spare_volume),
            2 => self.volume.roll_back(self.rng.usize(..=appends)),
            _ => self.volume.roll_back(appends.saturating_sub(self.rng.usize(1..12))),
        }
        way == 4
    }

    fn excuse_what_no_copy_holds(&mut self, has_recovered: bool) {
        if !has_recovered {
            self.cloud.ports_mut().for_each(|(_, port)| port.is_beyond_help = true);
        }
        for object in self.cluster.standalones.values() {
            let Some(device) = self.cloud.devices.get_mut(&object.uid) else { continue };
            device.attributes.take_if(|_| !has_recovered || object.handle.is_none());
            let port = device.ports.get_mut(&WHOLE).unwrap();
            let has_record = |address: &String| object.records.iter().any(|record| *record.address == **address);
            port.stranded.extend(port.backends.iter().filter(|address| !has_record(address)).cloned());
        }
    }

    /// Someone changes a balancer by hand. They remove only what the driver could show to be missing.
    pub fn meddle(&mut self) {
        let (sight, id) = (self.cloud.sight, self.fresh_number());
        let Some((name, device)) = self.rng.choice(&mut self.cloud.devices) else { return };
        let key = self.rng.choice(device.ports.keys()).cloned();
        let is_pooled = key.as_ref().is_none_or(|key| *key != WHOLE);
        match (self.rng.u8(..4), key) {
            (0, _) if is_pooled => {
                let key = ListenerKey::new(self.rng.u16(80..90), Protocol::Tcp);
                if !device.ports.keys().any(|other| collide(&key, other)) {
                    device.ports.insert(key, Port { id: format!("foreign-{id}"), ..Port::default() });
                }
            }
            (1, Some(key)) if is_pooled && sight != Sight::Nothing => {
                device.ports.remove(&key).and_then(|port| port.owner).inspect(|owner| self.pins.forget(owner));
            }
            (2, Some(key)) if is_pooled && sight == Sight::Backends => {
                device.ports.entry(key).or_default().backends.pop_first();
            }
            (_, Some(key)) => drop(device.ports.entry(key).or_default().backends.insert(FOREIGN_BACKEND.into())),
            _ => {}
        }
        trace!("{:>7} someone meddles with {name}: {:?}", self.now, device.ports);
    }

    pub fn heal(&mut self) {
        self.edge.unseen.extend(take(&mut self.cluster.unreadable));
        self.list_the_rest();
        self.odds = Odds::default();
    }

    /// A granted port never moves, so only a person can clear a listener that has got in its way.
    pub fn clear_squatters(&mut self) {
        for balancer in self.process.durable.balancers.values() {
            let Some(device) = self.cloud.devices.get_mut(crate::cloud::device_id(balancer)) else { continue };
            device.ports.retain(|key, port| {
                let is_berths = *key == WHOLE || port.owner.is_some() && !self.cloud.given_up.contains(&port.id);
                is_berths
                    || balancer.listeners.get(key).is_some_and(|held| held.grant.adopted)
                    || !balancer.listeners.iter().any(|(ours, held)| collide(key, ours) && held.grant.id != port.id)
            });
        }
    }
}

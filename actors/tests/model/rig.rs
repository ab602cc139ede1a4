//! The router and its actors in lockstep, with a disk and a driver that answer at once.

use std::collections::BTreeMap;
use std::mem::take;

use berth_actors::model::balancer::{Command, Op, Outcome};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Batch, Entry, Meta, Millis, Reason, Stream, World};
use berth_actors::recovery::{self, Start};
use berth_actors::{Call, Core, Desired, Mail, Outbox, Outside, Pacing, Router, State};

use crate::fixture::{NeverCalled, POOL, desired_pool, listed, service, success};

pub struct Rig {
    pub world: World,
    pub appends: Vec<Vec<Entry>>,
    pub calls: Vec<Op>,
    pub pacing: Pacing,
    /// `None` leaves the call in `hanging`.
    pub driver: fn(&Call) -> Option<Outcome>,
    pub hanging: Vec<Call>,
    /// An actor that takes no turn.
    pub held_up: Option<Stream>,
    router: Router,
    cores: BTreeMap<Stream, Core>,
    meta: Meta,
    steady: Millis,
}

impl Rig {
    pub fn new(pool: PoolSpec) -> Self {
        let (world, appends, calls, hanging, router, cores) = Default::default();
        let (pacing, meta) =
            (Pacing { inventory_every: None, ..Pacing::default() }, Meta { seq: 1, ..Meta::default() });
        let driver = |call: &Call| Some(success(call));
        let mut rig =
            Self { world, appends, calls, pacing, driver, hanging, held_up: None, router, cores, meta, steady: 0 };
        rig.restart();
        rig.desire([desired_pool(pool), listed()]);
        rig
    }

    /// Forgets all desired state, and all calls so far.
    pub fn restart(&mut self) {
        self.begin(Start::default());
    }

    /// As a standby does that may lack the lost leader's last records.
    pub fn fail_over(&mut self) {
        self.begin(Start { may_lack_last_records: true, ..Start::default() });
    }

    /// As a Berth does whose log is stale.
    pub fn recover(&mut self) {
        self.begin(Start { doubt: Some("the log is stale".into()), ..Start::default() });
    }

    /// As a Berth does whose volume was put back to `stale`, while the cluster has the copies of now.
    pub fn recover_from(&mut self, stale: World) {
        let copies = self.world.balancers.iter().map(|(name, balancer)| (name.clone(), balancer.copy())).collect();
        self.world = stale;
        self.begin(Start { copies: Some(copies), ..Start::default() });
    }

    fn begin(&mut self, start: Start) {
        self.meta.epoch += 1;
        let mut batch = Batch::new(self.meta);
        recovery::begin(&mut self.world.clone(), &mut batch, start);
        self.record(batch);
        (self.router, self.cores, self.calls) = (Router::new(&self.world), BTreeMap::new(), Vec::new());
    }

    fn record(&mut self, batch: Batch) {
        batch.entries.iter().for_each(|entry| self.world.apply(&entry.event, entry.meta));
        self.meta = batch.meta;
        self.appends.push(batch.entries);
    }

    pub fn desire(&mut self, desired: impl IntoIterator<Item = Desired>) {
        let mut out = Outbox::default();
        desired.into_iter().for_each(|desired| self.router.set_desired(desired, &mut out));
        self.run(out);
    }

    /// Lets the actor that was held up go on. In its first turn it sees the others as they are in `view`.
    pub fn release_with_view(&mut self, view: World) {
        let stream = self.held_up.take().unwrap();
        let mut core = self.cores.remove(&stream).unwrap();
        let mut out = Outbox::default();
        self.take_turn(&mut core, &view, &mut out);
        core.receive(Mail::Wake);
        self.cores.insert(stream, core);
        self.run(out);
    }

    fn run(&mut self, mut out: Outbox) {
        loop {
            for (stream, mail) in take(&mut out.0) {
                let state = State::of(&stream, &self.world).unwrap();
                let core = self.cores.entry(stream).or_insert_with(|| Core::new(state, 0));
                mail.into_iter().for_each(|mail| core.receive(mail));
            }
            let (before, mut cores) = ((self.meta.seq, self.calls.len()), take(&mut self.cores));
            for (stream, core) in &mut cores {
                if self.held_up.as_ref() != Some(stream) {
                    self.take_turn(core, &self.world.clone(), &mut out);
                }
            }
            self.cores = cores;
            if before == (self.meta.seq, self.calls.len()) {
                return;
            }
        }
    }

    fn take_turn(&mut self, core: &mut Core, world: &World, out: &mut Outbox) {
        let mut batch = Batch::new(self.meta);
        core.decide(&mut batch, &Outside { steady: self.steady, driver: &NeverCalled, recorded: world, tip: world });
        if !batch.entries.is_empty() {
            self.router.committed(&core.committed(batch.entries.clone()), out);
            self.record(batch);
        }
        if let State::Balancer(balancer) = core.state() {
            let close = balancer.gone.then_some(Mail::Balancer(Command::Close, None));
            core.receive(close.unwrap_or(Mail::Published(balancer.stamp)));
        }
        for call in core.calls(|_| self.pacing, self.steady) {
            self.calls.push(call.op.clone());
            match (self.driver)(&call) {
                Some(outcome) => core.answer(call, outcome),
                None => self.hanging.push(call),
            }
        }
    }

    /// Lets the calls that hang succeed.
    pub fn unhang(&mut self) {
        for call in take(&mut self.hanging) {
            let outcome = success(&call);
            self.cores.get_mut(&Stream::Balancer(call.balancer.name.clone())).unwrap().answer(call, outcome);
        }
        self.desire([]);
    }

    pub fn wait(&mut self, time: Millis) {
        self.steady += time;
        self.step_clock(time);
    }

    /// Sets the wall clock, while no time passes.
    pub fn step_clock(&mut self, by: Millis) {
        self.meta.time += by;
        self.desire([]);
    }

    pub fn take_inventory(&mut self, balancer: &str) {
        self.cores.get_mut(&Stream::Balancer(balancer.into())).unwrap().receive(Mail::TakeInventory);
        self.desire([]);
    }

    /// The claim's confirmed listeners, such as "games-1 80/TCP".
    pub fn endpoints(&self, name: &str) -> Vec<String> {
        let (claim, mut endpoints) = (service(name), Vec::new());
        for balancer in self.world.balancers.values() {
            let confirmed = balancer.listeners_of(&claim).filter(|(_, held)| held.grant.handle.is_some());
            endpoints.extend(confirmed.map(|(key, _)| format!("{} {key}", balancer.name)));
        }
        endpoints
    }

    pub fn waiting(&self, name: &str) -> Option<Reason> {
        self.world.pools[POOL].claims[&service(name)].waiting.clone()
    }

    /// How many records of this kind the log has.
    pub fn count(&self, kind: &str) -> usize {
        self.appends.iter().flatten().filter(|entry| entry.event.describe().0 == kind).count()
    }

    pub fn take_call_names(&mut self) -> Vec<&'static str> {
        take(&mut self.calls).iter().map(Op::name).collect()
    }
}

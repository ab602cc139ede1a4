//! One balancer, given its commands by hand.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Attempt, Command, Decision, Kind, Op, Outcome, Spec};
use berth_actors::model::{Balancer, Batch, DesiredPort, Machine, Meta, Millis, Numbers, PortRules, Reason, World};
use berth_actors::{Core, Mail, Outside, State};

use crate::fixture::{NeverCalled, POOL, request, service};

pub struct Desk {
    pub balancer: Balancer,
    batch: Batch,
}

impl Desk {
    pub fn new(rules: PortRules) -> Self {
        let batch = Batch::new(Meta { seq: 1, ..Meta::default() });
        let mut desk = Self { balancer: Balancer::new("games-1".into()), batch };
        desk.configure(rules);
        desk.confirm();
        desk
    }

    pub fn tell(&mut self, command: Command) {
        for input in self.balancer.observe(command) {
            self.batch.run(&mut self.balancer, input, None);
        }
    }

    pub fn configure(&mut self, rules: PortRules) {
        self.tell(Command::Configure(Arc::new(Spec { kind: Kind::Pooled(POOL.into()), rules, ..Spec::default() })));
    }

    /// The numbers that the claim gets, in the order of its asks.
    pub fn ask(&mut self, name: &str, ports: &[DesiredPort]) -> Result<Vec<u16>, Reason> {
        let request = Arc::new(request(name, ports));
        self.tell(Command::Assign { request, numbers: Numbers::Any, reservation: self.batch.meta.seq });
        self.numbers(name)
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<u16>, Reason> {
        let claim = service(name);
        let reservation = &self.balancer.reservations[&claim];
        if let Decision::Waiting { reason, .. } | Decision::Refused(reason) = &reservation.decision {
            return Err(reason.clone());
        }
        let number = |ask: &DesiredPort| {
            self.balancer.listeners_of(&claim).find(|(_, held)| held.grant.desired == *ask).unwrap().0.port
        };
        Ok(reservation.request.ports.iter().map(number).collect())
    }

    pub fn release(&mut self, name: &str) {
        self.tell(Command::Release(service(name)));
    }

    /// The driver does all that is pending.
    pub fn confirm(&mut self) {
        while let Some(work) = self.balancer.pending().pop() {
            self.report(work.op, Answer::default());
        }
    }

    pub fn report(&mut self, op: Op, answer: Answer) {
        let attempt = Attempt { op, before: &self.balancer, number: 1 };
        for input in self.balancer.observe_outcome(attempt, Outcome::Done(answer)) {
            self.batch.run(&mut self.balancer, input, None);
        }
    }

    pub fn now(&self) -> Millis {
        self.batch.meta.time
    }

    /// An actor that starts after that time ends the cooldowns that are over.
    pub fn wait(&mut self, time: Millis) {
        self.batch.meta.time += time;
        let mut core = Core::new(State::Balancer(Arc::new(self.balancer.clone())), 0);
        core.receive(Mail::Wake);
        let world = World::default();
        core.decide(&mut self.batch, &Outside { steady: 0, driver: &NeverCalled, recorded: &world, tip: &world });
        let State::Balancer(balancer) = core.state() else { unreachable!() };
        self.balancer = Arc::unwrap_or_clone(balancer);
    }
}

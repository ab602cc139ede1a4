//! One balancer, given its commands by hand.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Command, Op, Outcome, Spec, Standing};
use berth_actors::model::{Balancer, Batch, Machine, Meta, Millis, PortAsk, PortRules, Reason};

use crate::fixture::{POOL, request, service};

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
        if let Some(input) = self.balancer.observe(command) {
            self.batch.run(&mut self.balancer, input, None);
        }
    }

    pub fn configure(&mut self, rules: PortRules) {
        self.tell(Command::Configure(Arc::new(Spec { pool: Some(POOL.into()), rules, ..Spec::default() })));
    }

    /// The numbers that the claim gets, in the order of its asks.
    pub fn ask(&mut self, name: &str, ports: &[PortAsk]) -> Result<Vec<u16>, Reason> {
        self.tell(Command::Assign { request: Arc::new(request(name, ports)), ticket: self.batch.meta.seq });
        self.numbers(name)
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<u16>, Reason> {
        let claim = service(name);
        let tenancy = &self.balancer.tenancies[&claim];
        if let Standing::Waiting { reason, .. } | Standing::Refused(reason) = &tenancy.standing {
            return Err(reason.clone());
        }
        let number =
            |ask: &PortAsk| self.balancer.listeners_of(&claim).find(|(_, held)| held.grant.ask == *ask).unwrap().0.port;
        Ok(tenancy.request.ports.iter().map(number).collect())
    }

    pub fn release(&mut self, name: &str) {
        self.tell(Command::Release(service(name)));
    }

    /// The driver does all that is pending.
    pub fn confirm(&mut self) {
        while let Some(work) = self.balancer.pending(None).pop() {
            self.report(work.op, Answer::default());
        }
    }

    pub fn report(&mut self, op: Op, answer: Answer) {
        self.tell(Command::Report { op, as_of: self.balancer.seq, attempts: 1, outcome: Outcome::Done(answer) });
    }

    pub fn now(&self) -> Millis {
        self.batch.meta.time
    }

    pub fn wait(&mut self, time: Millis) {
        self.batch.meta.time += time;
        while let Some(input) = self.balancer.observe_time(self.now()) {
            self.batch.run(&mut self.balancer, input, None);
        }
    }
}

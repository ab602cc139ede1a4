//! What pools and balancers have in common: no turn starts before the last is on disk.

use super::balancer::BalancerCore;
use super::pool::PoolCore;
use super::{Outside, Retry};
use crate::model::balancer::{Op, Outcome};
use crate::model::{Balancer, Batch, Entry, Machine, Millis};
use crate::{Call, Commit, Mail, Pacing, State};

pub struct Core {
    role: Role,
    /// It decides nothing until the router has spoken to it.
    is_started: bool,
    was_woken: bool,
    /// Set while the state is ahead of the disk.
    is_committing: bool,
}

enum Role {
    Pool(Box<PoolCore>),
    Balancer(Box<BalancerCore>),
}

impl Core {
    pub fn new(state: State, seed: u64) -> Self {
        let role = match state {
            State::Pool(pool) => Role::Pool(Box::new(PoolCore::new(pool))),
            State::Balancer(balancer) => Role::Balancer(Box::new(BalancerCore::new(balancer, seed))),
        };
        Self { role, is_started: false, was_woken: false, is_committing: false }
    }

    pub fn state(&self) -> State {
        match &self.role {
            Role::Pool(pool) => State::Pool(pool.state.clone()),
            Role::Balancer(balancer) => State::Balancer(balancer.state.clone()),
        }
    }

    /// Replaces the state. Calls in flight stay known, so that none is started twice.
    pub fn reset(&mut self, state: State) {
        match (&mut self.role, state) {
            (Role::Pool(pool), State::Pool(state)) => pool.reset(state),
            (Role::Balancer(balancer), State::Balancer(state)) => balancer.reset(state),
            _ => {}
        }
        self.is_committing = false;
        self.was_woken = true;
    }

    pub fn receive(&mut self, mail: Mail) {
        self.is_started |= matches!(mail, Mail::Wake | Mail::Pool(_) | Mail::Balancer(..));
        match (&mut self.role, mail) {
            (_, Mail::Wake) => self.was_woken = true,
            (Role::Pool(pool), Mail::Pool(command)) => pool.inbox.put(command),
            (Role::Balancer(balancer), Mail::Balancer(command, cause)) => balancer.inbox.put((command, cause)),
            (Role::Balancer(balancer), Mail::Published(stamp)) => balancer.published = balancer.published.max(stamp),
            (Role::Balancer(balancer), Mail::TakeInventory) => balancer.ask_for_inventory(),
            // Mail for the other role.
            _ => {}
        }
    }

    pub fn answer(&mut self, call: Call, outcome: Outcome) {
        if let Role::Balancer(balancer) = &mut self.role {
            balancer.answers.push((call, outcome));
        }
    }

    /// Turns all unread mail into entries. If there are any, call [`Self::committed`] once they
    /// are on disk; until then the core does nothing more.
    pub fn decide(&mut self, batch: &mut Batch, outside: &Outside) {
        if self.is_committing || !self.is_started {
            return;
        }
        let was_woken = std::mem::take(&mut self.was_woken);
        match &mut self.role {
            Role::Pool(pool) => pool.decide(batch, outside, was_woken),
            Role::Balancer(balancer) => balancer.decide(batch, outside, was_woken),
        }
        self.is_committing = !batch.entries.is_empty();
    }

    pub fn committed(&mut self, entries: Vec<Entry>) -> Commit {
        self.is_committing = false;
        Commit { state: self.state(), entries }
    }

    /// The driver calls to start now. Each must be given to [`Self::answer`] when it ends.
    pub fn calls(&mut self, pacing: impl FnOnce(&Balancer) -> Pacing, now: Millis) -> Vec<Call> {
        match &mut self.role {
            // Durable first: no driver hears of a decision that a crash could take back.
            Role::Balancer(balancer) if self.is_started && !self.is_committing && balancer.state.exists() => {
                let pacing = pacing(&balancer.state);
                balancer.calls(pacing, now)
            }
            _ => Vec::new(),
        }
    }

    /// When there will next be work without any mail.
    pub fn next_due(&self, now: Millis) -> Option<Millis> {
        match &self.role {
            Role::Pool(pool) => pool.waits_for_room_until,
            Role::Balancer(balancer) => balancer.next_due(now),
        }
    }

    /// The operations that wait to be tried again.
    pub fn retries(&self) -> Vec<(&Op, &Retry)> {
        match &self.role {
            Role::Pool(_) => Vec::new(),
            Role::Balancer(balancer) => balancer.schedule.retries().collect(),
        }
    }

    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    pub fn has_mail(&self) -> bool {
        match &self.role {
            Role::Pool(pool) => !pool.inbox.is_empty() || self.was_woken && pool.state.exists(),
            Role::Balancer(balancer) => {
                let may_be_let_through = self.was_woken && !balancer.held_back.is_empty();
                !balancer.inbox.is_empty() || !balancer.answers.is_empty() || may_be_let_through
            }
        }
    }

    /// Whether its pool or balancer is gone and nothing is under way, so the actor can end.
    pub fn is_finished(&self) -> bool {
        let is_gone = match &self.role {
            Role::Pool(pool) => !pool.state.exists(),
            Role::Balancer(balancer) => !balancer.state.exists() && balancer.schedule.is_idle(),
        };
        is_gone && !self.is_committing && !self.has_mail()
    }
}

//! A pool's turn.

use std::sync::Arc;

use super::Outside;
use super::inbox::Inbox;
use crate::model::pool::Command;
use crate::model::review::{Context, Memory, review};
use crate::model::{Batch, Machine, Millis, Pool};

/// How long claims wait for room that is being freed, before their pool buys a balancer instead.
const WAIT_FOR_ROOM: Millis = 10_000;

pub(super) struct PoolCore {
    pub state: Arc<Pool>,
    pub inbox: Inbox<Command>,
    /// Set while its claims wait for room that is being freed.
    pub waits_for_room_until: Option<Millis>,
    memory: Memory,
}

impl PoolCore {
    pub(super) fn new(state: Arc<Pool>) -> Self {
        Self { state, inbox: Inbox::new(), waits_for_room_until: None, memory: Memory::default() }
    }

    pub(super) fn reset(&mut self, state: Arc<Pool>) {
        self.state = state;
        self.memory = Memory::default();
    }

    pub(super) fn decide(&mut self, batch: &mut Batch, outside: &Outside, was_woken: bool) {
        for command in self.inbox.take() {
            for input in self.state.observe(command) {
                self.memory.note(&input, &self.state);
                batch.run(Arc::make_mut(&mut self.state), input, None);
            }
        }
        if !self.state.exists() {
            self.waits_for_room_until = None;
            return;
        }
        let is_patient = self.waits_for_room_until.is_none_or(|until| until > outside.steady);
        if was_woken || !is_patient || !batch.entries.is_empty() {
            let can_get_address = &|spec: &_, address: &str| outside.driver.can_get_address(spec, address);
            // What it decides comes later in the log than all that it reads, so it is on disk only once that is.
            let context = Context { recorded: outside.tip, can_get_address, is_patient };
            if review(Arc::make_mut(&mut self.state), batch, &context, &mut self.memory) {
                self.waits_for_room_until.get_or_insert(outside.steady + WAIT_FOR_ROOM);
            } else {
                self.waits_for_room_until = None;
            }
        }
    }
}

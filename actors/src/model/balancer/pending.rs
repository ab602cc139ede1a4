//! The difference between what is wanted and what may exist. After a restart, this alone resumes
//! unfinished work.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Balancer, Holder, HolderKey, Listener, Retire};
use crate::model::{ListenerKey, Machine, Millis, Stamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    CreateBalancer,
    UpdateBalancer,
    DeleteBalancer,
    /// List what the balancer holds.
    Survey,
    CreateListener(ListenerKey),
    UpdateListener(ListenerKey),
    DeleteListener(ListenerKey),
    /// Ask for a target's address.
    Resolve(ListenerKey, HolderKey),
    Register(ListenerKey, HolderKey),
    Deregister(ListenerKey, HolderKey),
}

impl Op {
    pub fn listener(&self) -> Option<&ListenerKey> {
        match self {
            Self::CreateBalancer | Self::UpdateBalancer | Self::DeleteBalancer | Self::Survey => None,
            Self::CreateListener(key) | Self::UpdateListener(key) | Self::DeleteListener(key) => Some(key),
            Self::Resolve(key, _) | Self::Register(key, _) | Self::Deregister(key, _) => Some(key),
        }
    }

    pub fn holder(&self) -> Option<&HolderKey> {
        match self {
            Self::Resolve(_, holder) | Self::Register(_, holder) | Self::Deregister(_, holder) => Some(holder),
            _ => None,
        }
    }

    pub fn name(&self) -> &'static str {
        self.into()
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateBalancer => f.write_str("creating the balancer"),
            Self::UpdateBalancer => f.write_str("updating the balancer"),
            Self::DeleteBalancer => f.write_str("deleting the balancer"),
            Self::Survey => f.write_str("listing the balancer"),
            Self::CreateListener(key) => write!(f, "creating listener {key}"),
            Self::UpdateListener(key) => write!(f, "updating listener {key}"),
            Self::DeleteListener(key) => write!(f, "deleting listener {key}"),
            Self::Resolve(key, holder) => write!(f, "finding the address of {} for {key}", holder.target),
            Self::Register(key, holder) => write!(f, "registering {} on {key}", holder.target),
            Self::Deregister(key, holder) => write!(f, "removing {} from {key}", holder.target),
        }
    }
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub op: Op,
    /// It waits until the balancer's object in the cluster has this stamp, so that a lost log
    /// cannot forget what the driver made.
    pub needs: Stamp,
    /// `Some` for a recheck of something that is already confirmed.
    pub every: Option<Millis>,
}

impl Work {
    /// Removals go first, then registrations, creations and rechecks.
    pub fn rank(&self) -> u8 {
        match self.op {
            _ if self.every.is_some() => 5,
            Op::Deregister(..) => 0,
            Op::DeleteListener(_) | Op::DeleteBalancer => 1,
            Op::Register(..) => 2,
            Op::Resolve(..) => 3,
            _ => 4,
        }
    }
}

impl Balancer {
    /// What the driver has yet to do. `survey_every` is how often to look for drift.
    pub fn pending(&self, survey_every: Option<Millis>) -> Vec<Work> {
        self.ranked_work(self.listeners.iter(), survey_every).into_iter().map(|(_, work)| work).collect()
    }

    /// [`Self::pending`], each with its rank. What a removal waits for ranks as a removal.
    /// `listeners` must include all that [have work](Listener::has_work).
    pub(crate) fn ranked_work<'a>(
        &self,
        listeners: impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)> + Clone,
        survey_every: Option<Millis>,
    ) -> Vec<(u8, Work)> {
        let mut pending = Vec::new();
        let mut backend_work = Vec::new();
        // A balancer that stands alone has no object of Berth's to wait for.
        let is_pooled = self.spec.pool.is_some();
        let mut add = |op, needs, every| {
            let work = Work { op, needs: if is_pooled { needs } else { Stamp::default() }, every };
            pending.push((work.rank(), work));
        };
        if !self.exists() || self.gone {
            return Vec::new();
        }
        let has_no_backends = |held: &Listener| held.leaving.is_empty() || self.handle.is_none();
        let is_cleared = || self.listeners.iter().all(|(key, held)| key.is_implicit() && has_no_backends(held));
        match (self.spec.retire, &self.handle) {
            (Some(Retire::Delete), _) if is_cleared() => add(Op::DeleteBalancer, self.revised, None),
            (Some(_), None) => {}
            (None, None) => add(Op::CreateBalancer, self.revised, None),
            (retire, Some(_)) => {
                if retire.is_none() && (self.outdated.is_some() || self.spec.resync.is_some()) {
                    add(Op::UpdateBalancer, self.revised, self.spec.resync.filter(|_| self.outdated.is_none()));
                }
                let is_due = !self.surveyed || listeners.clone().any(|(_, held)| held.is_ready_for_sweep());
                // A recovery can find claims on a balancer that was about to be retired.
                let is_in_use = retire.is_none() || !self.listeners.is_empty();
                if is_pooled && is_in_use && (is_due || survey_every.is_some()) {
                    add(Op::Survey, Stamp::default(), survey_every.filter(|_| !is_due));
                }
                for (key, listener) in listeners {
                    if let Some(op) = listener_op(key, listener) {
                        add(op, listener.revised.max(self.revised), None);
                    }
                    backend_ops(key, listener, &mut backend_work);
                }
            }
        }
        pending.append(&mut backend_work);
        pending
    }
}

impl Listener {
    pub(crate) fn has_work(&self, key: &ListenerKey) -> bool {
        listener_op(key, self).is_some()
            || self.is_ready_for_sweep()
            || !self.leaving.is_empty()
            || self.holders.values().any(|holder| holder.has_work())
    }
}

impl Holder {
    fn has_work(&self) -> bool {
        self.address.is_none() || !self.registered || self.member.resync.is_some()
    }
}

fn listener_op(key: &ListenerKey, listener: &Listener) -> Option<Op> {
    let op: fn(ListenerKey) -> Op = match &listener.grant.handle {
        _ if key.is_implicit() => return None,
        // Without a handle the listener may still exist, and the driver has to find out.
        None if !listener.is_live() => Op::DeleteListener,
        Some(_) if !listener.is_live() => listener.leaving.is_empty().then_some(Op::DeleteListener)?,
        None => Op::CreateListener,
        Some(_) => listener.grant.outdated.then_some(Op::UpdateListener)?,
    };
    Some(op(key.clone()))
}

fn backend_ops(key: &ListenerKey, listener: &Listener, pending: &mut Vec<(u8, Work)>) {
    let mut add = |op, every: Option<Millis>, is_urgent: bool| {
        let work = Work { op, needs: Stamp::default(), every };
        pending.push((if is_urgent && every.is_none() { 0 } else { work.rank() }, work));
    };
    if listener.grant.handle.is_none() {
        return;
    }
    for holder in listener.leaving.keys() {
        add(Op::Deregister(key.clone(), holder.clone()), None, true);
    }
    for (holder, state) in listener.holders.iter().filter(|(_, state)| state.has_work()) {
        if state.address.is_none() {
            add(Op::Resolve(key.clone(), holder.clone()), None, state.member.is_urgent());
        } else {
            let every = state.member.resync.filter(|_| state.registered);
            add(Op::Register(key.clone(), holder.clone()), every, state.member.is_urgent());
        }
    }
}

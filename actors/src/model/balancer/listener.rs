//! A granted port: its listener, and what is left of it when it is released.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AdoptedBackend, Backends, Failure, Refusal};
use crate::model::{Attributes, DesiredPort, ListenerKey, Millis, Owner, Placement, Safeguards, SourceRanges, Stamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub grant: Arc<Grant>,
    /// The last change that the cluster must have a copy of before the driver acts on it.
    pub revised: Stamp,
    pub failure: Option<Failure>,
    pub stray_check: StrayCheck,
    /// A snapshot has them apart.
    #[serde(skip)]
    pub backends: Backends,
    /// The addresses that the driver has listed and Berth did not register. No sweep removes them.
    pub foreign_backends: BTreeSet<String>,
    /// While the driver has yet to confirm its settings: the safeguards that hold whichever of them it has.
    pub assured: Option<Safeguards>,
    /// While the driver has yet to confirm its settings: the ranges that a lost leader may have had it confirm, and
    /// registered backends behind.
    pub lost_ranges: Option<SourceRanges>,
    /// The driver's answer to its present settings, if that was no.
    pub refusal: Option<Refusal>,
    /// Whether it has lost its backends, for want of a safeguard.
    pub is_emptied: bool,
    /// Whether the log says that it gets no backends for now.
    pub is_withholding: bool,
    /// Whether its wait for its claim's other pools has been recorded.
    pub was_held_back: bool,
}

/// The part of a listener that is copied to the cluster. It has all that a recovery needs of the claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub owner: Owner,
    pub desired: DesiredPort,
    pub placement: Placement,
    /// Its part of the reservation's [`Numbers`](crate::model::Numbers).
    pub chosen: Option<u16>,
    /// The same on every attempt to create it.
    pub id: String,
    /// When it was granted. Of two balancers that both claim an owner, the later one is right.
    pub stamp: Stamp,
    /// What the driver knows it by, once it exists.
    pub handle: Option<Arc<Attributes>>,
    /// Whether the driver may have other settings than the desired ones.
    pub outdated: bool,
    /// Settings that the driver cannot enforce.
    pub unenforced: Vec<String>,
    /// Whether another tool made it.
    pub adopted: bool,
    /// Whether a cloud's own controller is to make it, and the cloud has yet to show it for the first time.
    pub awaited: bool,
    /// Only in a copy: the narrower ranges that the driver may still have, and that its old backends must stay behind.
    pub widens_from: Option<SourceRanges>,
    pub granted: Millis,
    pub serving: Option<Millis>,
    pub released: Option<Millis>,
}

/// After a recovery, a listener may have backends that the log has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StrayCheck {
    #[default]
    NotNeeded,
    /// Until the wanted backends are known, every backend would look forgotten.
    AwaitingBackends,
    Due,
    /// The log may lack its last records, and so some backends. Unlike a recovery, that is no cause for a warning.
    Doubted,
}

/// A listener, as the tool that made it recorded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdoptedListener {
    pub handle: Attributes,
    /// Those that the claim does not want are removed. Backends that are not named here stay.
    pub backends: Vec<AdoptedBackend>,
}

pub type AdoptedListeners = BTreeMap<ListenerKey, Arc<AdoptedListener>>;

/// Who held a port, and when. It is complete in itself, since it outlives the records around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenure {
    pub owner: Owner,
    pub listener: ListenerKey,
    pub address: Option<String>,
    pub handle: Attributes,
    pub granted: Millis,
    pub serving: Option<Millis>,
    /// When the owner gave it up.
    pub released: Option<Millis>,
    /// When the listener was confirmed gone.
    pub ended: Option<Millis>,
}

impl Grant {
    /// Whether a Service may ask a cloud's own controller for its listener.
    pub fn is_handed_over(&self) -> bool {
        self.awaited || self.serving.is_some()
    }
}

impl Listener {
    pub fn new(mut grant: Arc<Grant>, revised: Stamp) -> Self {
        let mut assured = Safeguards::inherent_in(&grant.desired.settings);
        if grant.widens_from.is_some() {
            assured.ranges = Arc::make_mut(&mut grant).widens_from.take().unwrap_or_default();
        }
        Self {
            assured: grant.outdated.then_some(assured),
            grant,
            revised,
            failure: None,
            stray_check: StrayCheck::NotNeeded,
            backends: Backends::default(),
            foreign_backends: BTreeSet::new(),
            lost_ranges: None,
            refusal: None,
            is_emptied: false,
            is_withholding: false,
            was_held_back: false,
        }
    }

    /// Whether its owner still wants it.
    pub fn is_live(&self) -> bool {
        self.grant.released.is_none()
    }

    /// Whether its owner still wants it, and the driver has it.
    pub fn is_open(&self) -> bool {
        self.is_live() && self.grant.handle.is_some()
    }

    /// Notes that the driver may have done more for it than the log knows.
    pub(super) fn suspect_strays(&mut self, check: StrayCheck) {
        self.stray_check = check;
        if self.grant.outdated {
            let asked = &self.grant.desired.settings.source_ranges;
            self.lost_ranges = Some(self.lost_ranges.as_ref().map_or(asked.clone(), |lost| lost.within(asked)));
        }
    }

    /// A stale log's backends may have left, and their addresses may be a stranger's now.
    pub(super) fn has_stale_backends(&self) -> bool {
        self.stray_check == StrayCheck::AwaitingBackends
    }

    pub(super) fn is_being_recovered(&self) -> bool {
        matches!(self.stray_check, StrayCheck::AwaitingBackends | StrayCheck::Due)
    }

    /// Whether it waits for its claim's other pools, though a lost leader may have seen them all grant it.
    pub(crate) fn may_be_held_back_in_vain(&self) -> bool {
        self.was_held_back
            && self.is_live()
            && self.grant.serving.is_none()
            && self.stray_check != StrayCheck::NotNeeded
    }

    /// Whether an inventory could now show which of its backends the log does not know.
    pub(super) fn can_be_checked(&self) -> bool {
        // An unknown address may be that of a backend which has none yet.
        self.is_open() && self.backends.are_resolved()
    }

    pub(super) fn awaits_inventory(&self) -> bool {
        self.is_to_be_swept() && self.can_be_checked()
    }

    pub(super) fn is_to_be_swept(&self) -> bool {
        matches!(self.stray_check, StrayCheck::Due | StrayCheck::Doubted)
    }

    /// Whether the driver has anything to do for it, besides its backends.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.is_usable() || self.grant.outdated || self.is_to_be_swept()
    }
}

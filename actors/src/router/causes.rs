//! Which change in the cluster a claim's mail names as its cause.

use crate::DesiredClaim;
use crate::model::Seen;

/// A claim's requests and its backends change apart, and a pod's change is no cause of a port.
#[derive(Clone, Default)]
pub(super) struct Causes {
    pub requests: Seen,
    pub backends: Seen,
}

impl Causes {
    pub(super) fn of_both(seen: Seen) -> Self {
        Self { requests: seen.clone(), backends: seen }
    }

    /// `seen`, for each part that differs. The others are empty.
    pub(super) fn of_change(old: &DesiredClaim, new: &DesiredClaim, seen: &Seen) -> Self {
        let cause_if = |differs: bool| if differs { seen.clone() } else { Seen::default() };
        let has_same_backends =
            old.backends == new.backends && old.old_backends == new.old_backends && old.groups == new.groups;
        let asks_the_same = old.requests == new.requests && old.ranges == new.ranges && old.target == new.target;
        Self { requests: cause_if(!asks_the_same), backends: cause_if(!has_same_backends) }
    }

    /// Each part's latest cause.
    pub(super) fn after(&self, earlier: &Self) -> Self {
        let latest = |later: &Seen, earlier: &Seen| if later.is_empty() { earlier.clone() } else { later.clone() };
        Self {
            requests: latest(&self.requests, &earlier.requests),
            backends: latest(&self.backends, &earlier.backends),
        }
    }
}

/// Why a claim's mail is written now.
pub(super) enum Occasion {
    /// Its desired state has changed.
    Desired(Causes),
    /// This record has changed what it should have.
    Recorded(crate::model::Seq),
    /// Mail for its last change may have been lost, or could not be acted on.
    Repeat,
}

use crate::Driver;
use crate::model::{Attributes, Balancer, Millis, Name, Recorded, World};

/// What a turn needs to know besides its mail.
pub struct Outside<'a> {
    /// The time by a clock that is never set. All of a core's waits use it.
    pub steady: Millis,
    pub driver: &'a dyn Driver,
    /// What is on disk. A driver call may rest only on this.
    pub recorded: &'a dyn Recorded,
    /// The state after every entry so far, on disk or not.
    pub tip: &'a World,
}

impl Outside<'_> {
    /// Another pooled balancer that `handle` really is. Two answers can arrive before either is on disk.
    pub(super) fn owner_of(&self, created: &Balancer, handle: &Attributes) -> Option<&Name> {
        if !created.spec.is_pooled() {
            return None;
        }
        let identity = self.driver.identify(&created.spec, handle)?;
        let has_identity = |other: &Balancer| {
            other.handle.as_ref().and_then(|its| self.driver.identify(&other.spec, its)).as_ref() == Some(&identity)
        };
        let mut others = self.tip.balancers.values().filter(|other| other.name != created.name);
        others.find(|other| other.spec.is_pooled() && !other.gone && has_identity(other)).map(|other| &other.name)
    }
}

//! A listener, and the holders of its backends.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Trouble;
use crate::model::{Attributes, Member, Meta, Millis, ObjectRef, Owner, PortAsk, Seq, Stamp, Target};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub grant: Arc<Grant>,
    /// The last change that the cluster must have a copy of before the driver acts on it.
    pub revised: Stamp,
    pub trouble: Option<Trouble>,
    pub sweep: Sweep,
    pub holders: OrdMap<HolderKey, Arc<Holder>>,
    /// Holders that are no longer wanted, but whose address may still be registered.
    pub leaving: OrdMap<HolderKey, Arc<Holder>>,
}

/// The part of a listener that is copied to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub owner: Owner,
    pub ask: PortAsk,
    /// The same on every attempt to create it.
    pub id: String,
    /// When it was granted. Of two balancers that both claim an owner, the later one is right.
    pub stamp: Stamp,
    /// What the driver knows it by, once it exists.
    pub handle: Option<Arc<Attributes>>,
    /// Whether the driver may have other settings than the ask's.
    pub outdated: bool,
    /// Settings that the driver cannot enforce.
    pub unenforced: Vec<String>,
    /// Whether another tool made it.
    pub adopted: bool,
    pub granted: Millis,
    pub serving: Option<Millis>,
    pub released: Option<Millis>,
}

/// After a recovery, a listener may have backends that the log has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sweep {
    #[default]
    NotNeeded,
    /// Until the wanted backends are known, every backend would look forgotten.
    AwaitingMembers,
    Due,
}

/// A target, on behalf of one claim or group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HolderKey {
    pub claim: ObjectRef,
    pub target: Arc<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub member: Member,
    pub id: String,
    /// The driver's, and possibly opaque. Holders with one address share a backend.
    pub address: Option<Arc<str>>,
    pub injected: Attributes,
    pub registered: bool,
    /// The record that last changed what the driver should have.
    pub revised: Seq,
    /// The record that last confirmed it. An earlier listing need not show it.
    pub confirmed: Seq,
    pub trouble: Option<Box<Trouble>>,
}

/// A backend that another tool, or a lost log, had registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoptee {
    pub holder: HolderKey,
    pub member: Member,
    pub id: String,
    pub address: Arc<str>,
    pub injected: Attributes,
    pub registered: bool,
}

impl Grant {
    pub(super) fn new(owner: Owner, ask: PortAsk, meta: Meta) -> Self {
        Self {
            owner,
            ask,
            id: meta.id(0),
            stamp: meta.stamp(),
            handle: None,
            outdated: false,
            unenforced: Vec::new(),
            adopted: false,
            granted: meta.time,
            serving: None,
            released: None,
        }
    }
}

impl Holder {
    pub(super) fn new(target: &Target, id: String) -> Self {
        let address = if let Target::Address(address) = target { Some(address.clone()) } else { None };
        let (member, injected) = Default::default();
        Self { member, id, address, injected, registered: false, revised: 0, confirmed: 0, trouble: None }
    }

    /// The driver has to hear of it again.
    pub(super) fn revise(&mut self, seq: Seq) {
        (self.registered, self.revised, self.trouble) = (false, seq, None);
    }
}

impl Listener {
    pub(super) fn new(grant: Arc<Grant>, revised: Stamp) -> Self {
        let (trouble, sweep, holders, leaving) = Default::default();
        Self { grant, revised, trouble, sweep, holders, leaving }
    }

    /// Whether its owner still wants it.
    pub fn is_live(&self) -> bool {
        self.grant.released.is_none()
    }

    /// An open port that leads nowhere gets no backends until the driver has the source ranges that
    /// `ask` wants. Otherwise a Service that came later than its claim would start out open to all.
    pub(crate) fn may_fill(&self, ask: &PortAsk) -> bool {
        let Some(wanted) = ask.settings.get("sourceRanges").filter(|_| self.holders.is_empty()) else { return true };
        let is_enforced = self.grant.ask.settings.get("sourceRanges") == Some(wanted) && !self.grant.outdated;
        // After a recovery, an empty listener may well have backends at the driver.
        is_enforced || self.sweep != Sweep::NotNeeded
    }

    pub fn holder(&self, key: &HolderKey) -> Option<&Arc<Holder>> {
        self.holders.get(key).or_else(|| self.leaving.get(key))
    }

    pub(super) fn holder_mut(&mut self, key: &HolderKey) -> Option<&mut Holder> {
        let holders = if self.holders.contains_key(key) { &mut self.holders } else { &mut self.leaving };
        holders.get_mut(key).map(Arc::make_mut)
    }

    /// The wanted holders of one claim.
    pub fn holders_of<'a>(&'a self, claim: &'a ObjectRef) -> impl Iterator<Item = (&'a HolderKey, &'a Arc<Holder>)> {
        self.holders.iter().filter(move |(key, _)| key.claim == *claim)
    }

    /// The addresses that wanted holders have.
    pub(super) fn addresses(&self) -> BTreeSet<&str> {
        self.holders.values().filter_map(|holder| holder.address.as_deref()).collect()
    }

    pub(super) fn join(&mut self, key: HolderKey, member: &Member, id: String, seq: Seq) {
        let is_unchanged = self.holders.get(&key).is_some_and(|known| known.member.registers_like(member));
        let known = self.holders.remove(&key).or_else(|| self.leaving.remove(&key));
        let mut holder = known.map_or_else(|| Holder::new(&key.target, id), Arc::unwrap_or_clone);
        holder.member = member.clone();
        if !is_unchanged {
            holder.revise(seq);
        }
        self.holders.insert(key, Arc::new(holder));
    }

    pub(super) fn adopt(&mut self, adoptees: &[Adoptee], seq: Seq) {
        for Adoptee { holder, member, id, address, injected, registered } in adoptees.iter().cloned() {
            let (address, registered) = (Some(address), registered && self.is_live());
            let adopted =
                Holder { member, id, address, injected, registered, revised: seq, confirmed: seq, trouble: None };
            let holders = if self.is_live() { &mut self.holders } else { &mut self.leaving };
            holders.insert(holder, Arc::new(adopted));
        }
    }

    /// A holder without an address was never registered, so it just goes.
    pub(super) fn leave(&mut self, key: &HolderKey, seq: Seq) {
        if let Some(mut holder) = self.holders.remove(key).filter(|holder| holder.address.is_some()) {
            Arc::make_mut(&mut holder).revise(seq);
            self.leaving.insert(key.clone(), holder);
        }
    }

    /// Has every wanted backend registered again.
    pub(super) fn revise_holders(&mut self, seq: Seq) {
        for key in self.holders.keys().cloned().collect::<Vec<_>>() {
            self.holder_mut(&key).into_iter().for_each(|holder| holder.revise(seq));
        }
    }
}

use std::sync::Arc;

use super::{Adoptee, Findings, HolderKey, Legacies, Legacy, Op, Orders, Outline, Spec, Tenure};
use crate::model::codec::events;
use crate::model::{
    Attributes, ListenerKey, Member, Millis, ObjectRef, Owner, PortAsk, Reason, Request, Seen, Seq, Target,
};

events! {
    /// `as_of` is the last record that a driver call knew of. It confirms nothing after that.
    BalancerEvent {
        Observed "balancer-configured" 1 Configured { spec: Arc<Spec> }
        Observed "balancer-ordered" 1 Ordered { orders: Orders, seen: Seen }
        /// Its object is gone from the cluster, or it never had one.
        Observed "balancer-closed" 1 Closed {}
        /// The log may be behind. `outline` is the cluster's copy, if that is newer.
        Observed "balancer-recovered" 1 Recovered { outline: Option<Arc<Outline>> }
        /// The tenure ended at some time before this record, in a part of the log that is lost.
        Observed "tenure-lost" 1 TenureLost { tenure: Arc<Tenure> }
        /// Another tool made it.
        Observed "balancer-adopted" 1 Adopted { handle: Attributes, outdated: bool }
        /// All the listeners of another tool that the claim may take over.
        Observed "listeners-offered" 1 LegaciesOffered { claim: ObjectRef, legacies: Legacies }
        Observed "claim-assigned" 1 Assigned { request: Arc<Request>, ticket: Seq }
        Observed "claim-released" 1 Released { claim: ObjectRef }
        Observed "members-changed" 1 MembersChanged {
            claim: ObjectRef,
            listener: ListenerKey,
            joined: Vec<(Arc<Target>, Member)>,
            left: Vec<Arc<Target>>,
            seen: Seen,
        }
        Observed "backends-adopted" 1 BackendsAdopted { listener: ListenerKey, adoptees: Vec<Adoptee> }
        /// A user gave up on a backend, so the driver is not asked to remove it.
        Observed "backend-abandoned" 1 BackendAbandoned { listener: ListenerKey, holder: HolderKey, seen: Seen }
        Observed "cooldown-ended" 1 CooldownEnded { claim: ObjectRef, listener: ListenerKey }

        Outcome "balancer-created" 1 Created { handle: Attributes, address: Option<String> }
        Outcome "balancer-updated" 1 Updated { as_of: Seq }
        Outcome "balancer-deleted" 1 Deleted {}
        Outcome "balancer-surveyed" 1 Surveyed { findings: Arc<Findings> }
        Outcome "listener-created" 1 ListenerCreated {
            claim: ObjectRef,
            listener: ListenerKey,
            handle: Attributes,
            unenforced: Vec<String>,
        }
        Outcome "listener-updated" 1 ListenerUpdated {
            claim: ObjectRef,
            listener: ListenerKey,
            unenforced: Vec<String>,
            as_of: Seq,
        }
        Outcome "listener-deleted" 1 ListenerDeleted { claim: ObjectRef, listener: ListenerKey }
        Outcome "backend-resolved" 1 BackendResolved { listener: ListenerKey, holder: HolderKey, address: Arc<str> }
        Outcome "backend-registered" 1 BackendRegistered {
            listener: ListenerKey,
            holder: HolderKey,
            address: Arc<str>,
            injected: Attributes,
            as_of: Seq,
        }
        Outcome "backend-deregistered" 1 BackendDeregistered {
            listener: ListenerKey,
            holder: HolderKey,
            address: Arc<str>,
        }
        /// Recorded when it starts or changes, and then ever more rarely.
        Outcome "driver-setback" 1 Setback {
            op: Op,
            claim: Option<ObjectRef>,
            running: bool,
            message: String,
            attempts: u32,
        }

        /// `displaced_by` says why it did not get the number that it wanted.
        Decided "port-granted" 1 PortGranted {
            owner: Owner,
            listener: ListenerKey,
            ask: PortAsk,
            displaced_by: Option<Reason>,
        }
        /// The port just granted already has a listener.
        Decided "listener-adopted" 1 ListenerAdopted { claim: ObjectRef, listener: ListenerKey, legacy: Arc<Legacy> }
        /// The same port, with a new name, settings or owner UID.
        Decided "port-amended" 1 PortAmended { owner: Owner, listener: ListenerKey, ask: PortAsk }
        Decided "port-releasing" 1 PortReleasing { claim: ObjectRef, listener: ListenerKey }
        /// `abandoned`: on an operator's word, and not the driver's.
        Decided "port-freed" 1 PortFreed {
            claim: ObjectRef,
            listener: ListenerKey,
            cooling_until: Option<Millis>,
            abandoned: bool,
        }
        Decided "tenure-ended" 1 TenureEnded { tenure: Arc<Tenure> }
        Decided "claim-granted" 1 ClaimGranted { claim: ObjectRef }
        Decided "claim-delayed" 1 ClaimDelayed { claim: ObjectRef, reason: Reason, movable: bool }
        Decided "claim-refused" 1 ClaimRefused { claim: ObjectRef, reason: Reason }
        /// Another holder keeps the backend, so the driver is not called.
        Decided "holder-dropped" 1 HolderDropped { listener: ListenerKey, holder: HolderKey }
        /// Berth stops managing it without deleting it.
        Decided "balancer-let-go" 1 LetGo { handle: Option<Attributes>, abandoned: bool }
    }
}

impl BalancerEvent {
    pub fn listener(&self) -> Option<&ListenerKey> {
        match self {
            Self::MembersChanged { listener, .. }
            | Self::BackendsAdopted { listener, .. }
            | Self::BackendAbandoned { listener, .. }
            | Self::CooldownEnded { listener, .. }
            | Self::ListenerAdopted { listener, .. }
            | Self::ListenerCreated { listener, .. }
            | Self::ListenerUpdated { listener, .. }
            | Self::ListenerDeleted { listener, .. }
            | Self::BackendResolved { listener, .. }
            | Self::BackendRegistered { listener, .. }
            | Self::BackendDeregistered { listener, .. }
            | Self::PortGranted { listener, .. }
            | Self::PortAmended { listener, .. }
            | Self::PortReleasing { listener, .. }
            | Self::PortFreed { listener, .. }
            | Self::HolderDropped { listener, .. } => Some(listener),
            Self::TenureEnded { tenure } | Self::TenureLost { tenure } => Some(&tenure.listener),
            Self::Setback { op, .. } => op.listener(),
            _ => None,
        }
    }

    pub fn holder(&self) -> Option<&HolderKey> {
        match self {
            Self::BackendAbandoned { holder, .. }
            | Self::BackendResolved { holder, .. }
            | Self::BackendRegistered { holder, .. }
            | Self::BackendDeregistered { holder, .. }
            | Self::HolderDropped { holder, .. } => Some(holder),
            Self::Setback { op, .. } => op.holder(),
            _ => None,
        }
    }

    pub fn claim(&self) -> Option<&ObjectRef> {
        match self {
            Self::Released { claim }
            | Self::MembersChanged { claim, .. }
            | Self::CooldownEnded { claim, .. }
            | Self::LegaciesOffered { claim, .. }
            | Self::ListenerAdopted { claim, .. }
            | Self::ListenerCreated { claim, .. }
            | Self::ListenerUpdated { claim, .. }
            | Self::ListenerDeleted { claim, .. }
            | Self::PortReleasing { claim, .. }
            | Self::PortFreed { claim, .. }
            | Self::ClaimGranted { claim }
            | Self::ClaimDelayed { claim, .. }
            | Self::ClaimRefused { claim, .. } => Some(claim),
            Self::Setback { claim, .. } => claim.as_ref(),
            Self::BackendsAdopted { adoptees, .. } => adoptees.first().map(|adoptee| &adoptee.holder.claim),
            _ => self.owner().map(|owner| &owner.claim).or(self.holder().map(|holder| &holder.claim)),
        }
    }

    /// Whether it is about backends alone, so that no grant, pool or `Balancer` object changes.
    pub fn is_about_backends(&self) -> bool {
        matches!(self, Self::MembersChanged { .. } | Self::BackendsAdopted { .. }) || self.holder().is_some()
    }

    pub(super) fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Assigned { request, .. } => Some(&request.owner),
            Self::PortGranted { owner, .. } | Self::PortAmended { owner, .. } => Some(owner),
            Self::TenureEnded { tenure } | Self::TenureLost { tenure } => Some(&tenure.owner),
            _ => None,
        }
    }

    pub(super) fn spec(&self) -> Option<&Arc<Spec>> {
        match self {
            Self::Configured { spec } => Some(spec),
            Self::Recovered { outline } => outline.as_ref().map(|outline| &outline.spec),
            _ => None,
        }
    }

    /// The pods that it is about.
    pub fn pods(&self) -> impl Iterator<Item = &ObjectRef> {
        let (joined, left) = match self {
            Self::MembersChanged { joined, left, .. } => (&joined[..], &left[..]),
            _ => Default::default(),
        };
        let holder = self.holder().map(|holder| &holder.target);
        let targets = joined.iter().map(|(target, _)| target).chain(left).chain(holder);
        targets.filter_map(|target| if let Target::Pod { pod, .. } = &**target { Some(pod) } else { None })
    }
}

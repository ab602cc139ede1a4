use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    AdoptedBackend, AdoptedListener, AdoptedListeners, BackendKey, BalancerCopy, Controls, CoolingPorts, FailureKind,
    Grounds, InventoryReport, Op, Refusal, Spec, Tenure, TenureEnd, Terms,
};
use crate::model::codec::events;
use crate::model::{
    Attributes, BackendSpec, DesiredPort, ListenerKey, Millis, Name, Numbers, ObjectRef, Owner, Placement, Reason,
    Request, Seen, Seq, SourceRanges, Target,
};

events! {
    /// `as_of` is the last record that a driver call knew of. It confirms nothing after that.
    ///
    /// An event about backends has no `listener` if the balancer stands alone.
    BalancerEvent {
        Observed "balancer-configured" 2 Configured { spec: Arc<Spec> }
        Observed "balancer-ordered" 1 ControlsSet { controls: Controls, seen: Seen }
        /// Its object is gone from the cluster, or it never had one.
        Observed "balancer-closed" 1 Closed {}
        /// The log may be behind. `copy` is the cluster's, if that is newer.
        Observed "balancer-recovered" 2 Recovered { copy: Option<Arc<BalancerCopy>> }
        /// The tenure ended at some time before this record, in a part of the log that is lost.
        Observed "tenure-lost" 1 TenureLost { tenure: Arc<Tenure> }
        /// Another tool made it, and had placed these claims on it.
        Observed "balancer-taken-over" 1 TakenOver { copy: Arc<BalancerCopy> }
        /// The source ranges among the attributes of a balancer that stands alone, as its owner typed them.
        Observed "ranges-edited" 1 RangesEdited { from: Option<String>, to: Option<String> }
        /// A leader was lost, and may have registered backends in records that never reached this log.
        Observed "backends-doubted" 1 BackendsDoubted {}
        /// All the backends of a listener that Berth did not register.
        Outcome "foreign-backends-seen" 1 ForeignBackendsSeen { listener: ListenerKey, addresses: BTreeSet<String> }
        /// Another tool made it.
        Observed "balancer-adopted" 1 Adopted { handle: Attributes, outdated: bool }
        /// All the listeners of another tool that the claim may adopt.
        Observed "listeners-offered" 2 ListenersOffered { claim: ObjectRef, listeners: AdoptedListeners }
        Observed "claim-assigned" 2 Assigned { request: Arc<Request>, numbers: Numbers, reservation: Seq }
        /// Whom the claim's owner admits, whatever its pool does.
        Observed "ranges-asked" 1 RangesAsked { claim: ObjectRef, ranges: SourceRanges, seen: Seen }
        Observed "claim-retargeted" 1 Retargeted { claim: ObjectRef, target: ObjectRef, seen: Seen }
        Observed "claim-released" 1 Released { claim: ObjectRef }
        Observed "members-changed" 2 BackendsChanged {
            claim: ObjectRef,
            listener: Option<ListenerKey>,
            joined: Vec<(Arc<Target>, BackendSpec)>,
            left: Vec<Arc<Target>>,
            seen: Seen,
        }
        Observed "backends-adopted" 2 BackendsAdopted { listener: Option<ListenerKey>, backends: Vec<AdoptedBackend> }
        /// A user gave up on a backend, so the driver is not asked to remove it.
        Observed "backend-abandoned" 2 BackendAbandoned {
            listener: Option<ListenerKey>,
            backend: BackendKey,
            seen: Seen,
        }
        Observed "cooldown-ended" 1 CooldownEnded { claim: ObjectRef, listener: ListenerKey }
        /// Other balancers have released these ports at the address that it has, or is about to get.
        Observed "cooldowns-inherited" 1 CooldownsInherited { address: String, ports: CoolingPorts }

        Outcome "balancer-created" 1 Created { handle: Attributes, address: Option<String> }
        Outcome "balancer-updated" 1 Updated { as_of: Seq }
        Outcome "balancer-deleted" 1 Deleted {}
        Outcome "address-changed" 1 AddressChanged { from: String, to: String }
        Outcome "listener-refused" 1 ListenerRefused { claim: ObjectRef, listener: ListenerKey, refusal: Refusal }
        Outcome "balancer-surveyed" 1 InventoryTaken { report: Arc<InventoryReport> }
        Outcome "listener-created" 1 ListenerCreated {
            claim: ObjectRef,
            listener: ListenerKey,
            handle: Attributes,
            unenforced: Vec<String>,
        }
        /// The cloud's own controller is to make the listener, once Berth has written its Service.
        Outcome "listener-delegated" 1 ListenerDelegated { claim: ObjectRef, listener: ListenerKey, unenforced: Vec<String> }
        /// It was held back, but the driver has it: a lost leader opened it.
        Outcome "listener-found" 1 ListenerFound { claim: ObjectRef, listener: ListenerKey }
        Outcome "listener-updated" 1 ListenerUpdated {
            claim: ObjectRef,
            listener: ListenerKey,
            unenforced: Vec<String>,
            as_of: Seq,
        }
        Outcome "listener-deleted" 1 ListenerDeleted { claim: ObjectRef, listener: ListenerKey }
        Outcome "backend-resolved" 2 BackendResolved {
            listener: Option<ListenerKey>,
            backend: BackendKey,
            address: Arc<str>,
        }
        Outcome "backend-registered" 2 BackendRegistered {
            listener: Option<ListenerKey>,
            backend: BackendKey,
            address: Arc<str>,
            injected: Attributes,
            as_of: Seq,
        }
        /// A terminating backend keeps its open flows, and gets no new ones.
        Outcome "backend-draining" 1 BackendDraining {
            listener: Option<ListenerKey>,
            backend: BackendKey,
            address: Arc<str>,
            injected: Attributes,
            as_of: Seq,
        }
        Outcome "backend-deregistered" 2 BackendDeregistered {
            listener: Option<ListenerKey>,
            backend: BackendKey,
            address: Arc<str>,
        }
        /// Recorded when it starts or changes, and then ever more rarely.
        Outcome "driver-setback" 2 DriverFailed {
            op: Op,
            claim: Option<ObjectRef>,
            kind: FailureKind,
            message: String,
            attempts: u32,
        }

        /// The port gets no backends until the driver has confirmed these settings.
        Action "backends-withheld" 1 BackendsWithheld { claim: ObjectRef, listener: ListenerKey, settings: Vec<String> }
        /// They are no longer wanted, and stay until `successor` is registered.
        Action "backends-kept" 1 BackendsKept {
            claim: ObjectRef,
            listener: ListenerKey,
            kept: Vec<Arc<Target>>,
            successor: Arc<Target>,
        }
        /// It is not created until these other pools of its claim have granted the same number.
        Action "listener-held-back" 1 ListenerHeldBack { claim: ObjectRef, listener: ListenerKey, pools: Vec<Name> }

        Decided "port-granted" 2 PortGranted {
            owner: Owner,
            listener: ListenerKey,
            desired: DesiredPort,
            placement: Arc<Placement>,
            chosen: Option<u16>,
            grounds: Grounds,
        }
        /// The port just granted already has a listener.
        Decided "listener-adopted" 2 ListenerAdopted {
            claim: ObjectRef,
            listener: ListenerKey,
            adopted: Arc<AdoptedListener>,
        }
        /// Another list of clients may connect, once the driver has confirmed it.
        Decided "access-changed" 1 AccessChanged {
            claim: ObjectRef,
            listener: ListenerKey,
            from: SourceRanges,
            to: SourceRanges,
        }
        /// Its one list of source ranges follows its claims.
        Decided "list-changed" 1 ListChanged { from: SourceRanges, to: SourceRanges }
        /// It loses its backends, since the driver has not confirmed these settings.
        Decided "port-emptied" 1 PortEmptied { claim: ObjectRef, listener: ListenerKey, settings: Vec<String> }
        /// It may have backends again.
        Decided "port-restored" 1 PortRestored { claim: ObjectRef, listener: ListenerKey }
        /// The same port, on other terms. Format 1 does not say what they were `before`.
        Decided "port-amended" 2 PortAmended {
            owner: Owner,
            listener: ListenerKey,
            desired: DesiredPort,
            placement: Arc<Placement>,
            chosen: Option<u16>,
            before: Option<Arc<Terms>>,
        }
        Decided "port-releasing" 1 PortReleasing { claim: ObjectRef, listener: ListenerKey }
        /// `abandoned`: on an operator's word, and not the driver's. `is_remembered`: others get its number last.
        Decided "port-freed" 2 PortFreed {
            claim: ObjectRef,
            listener: ListenerKey,
            cooling_until: Option<Millis>,
            abandoned: bool,
            is_remembered: bool,
        }
        /// It gives up the address, and these ports go on cooling there.
        Decided "cooldowns-left" 1 CooldownsLeft { address: String, ports: CoolingPorts }
        Decided "tenure-ended" 2 TenureEnded { tenure: Arc<Tenure>, because: TenureEnd }
        Decided "claim-granted" 1 ClaimGranted { claim: ObjectRef }
        Decided "claim-delayed" 2 ClaimDelayed { claim: ObjectRef, reason: Reason, movable: bool }
        Decided "claim-refused" 2 ClaimRefused { claim: ObjectRef, reason: Reason }
        /// A wanted backend has the same address, so the driver is not called.
        Decided "holder-dropped" 2 BackendDropped { listener: Option<ListenerKey>, backend: BackendKey }
        /// It takes no new claims while it is out of service.
        Decided "balancer-cordoned" 1 Cordoned { why: String }
        Decided "balancer-uncordoned" 1 Uncordoned {}
        /// Berth stops managing it without deleting it.
        Decided "balancer-let-go" 1 LetGo { handle: Option<Attributes>, abandoned: bool }
    }
}

impl BalancerEvent {
    pub fn listener(&self) -> Option<&ListenerKey> {
        match self {
            Self::CooldownEnded { listener, .. }
            | Self::ListenerAdopted { listener, .. }
            | Self::ListenerCreated { listener, .. }
            | Self::ListenerDelegated { listener, .. }
            | Self::ListenerHeldBack { listener, .. }
            | Self::ListenerFound { listener, .. }
            | Self::ForeignBackendsSeen { listener, .. }
            | Self::AccessChanged { listener, .. }
            | Self::PortEmptied { listener, .. }
            | Self::PortRestored { listener, .. }
            | Self::ListenerRefused { listener, .. }
            | Self::BackendsWithheld { listener, .. }
            | Self::BackendsKept { listener, .. }
            | Self::ListenerUpdated { listener, .. }
            | Self::ListenerDeleted { listener, .. }
            | Self::PortGranted { listener, .. }
            | Self::PortAmended { listener, .. }
            | Self::PortReleasing { listener, .. }
            | Self::PortFreed { listener, .. } => Some(listener),
            Self::BackendsChanged { listener, .. }
            | Self::BackendsAdopted { listener, .. }
            | Self::BackendAbandoned { listener, .. }
            | Self::BackendResolved { listener, .. }
            | Self::BackendRegistered { listener, .. }
            | Self::BackendDraining { listener, .. }
            | Self::BackendDeregistered { listener, .. }
            | Self::BackendDropped { listener, .. } => listener.as_ref(),
            Self::TenureEnded { tenure, .. } | Self::TenureLost { tenure } => Some(&tenure.listener),
            Self::DriverFailed { op, .. } => op.listener(),
            _ => None,
        }
    }

    pub fn backend(&self) -> Option<&BackendKey> {
        match self {
            Self::BackendAbandoned { backend, .. }
            | Self::BackendResolved { backend, .. }
            | Self::BackendRegistered { backend, .. }
            | Self::BackendDraining { backend, .. }
            | Self::BackendDeregistered { backend, .. }
            | Self::BackendDropped { backend, .. } => Some(backend),
            Self::DriverFailed { op, .. } => op.backend(),
            _ => None,
        }
    }

    pub fn claim(&self) -> Option<&ObjectRef> {
        match self {
            Self::Released { claim }
            | Self::BackendsChanged { claim, .. }
            | Self::CooldownEnded { claim, .. }
            | Self::ListenersOffered { claim, .. }
            | Self::ListenerAdopted { claim, .. }
            | Self::ListenerCreated { claim, .. }
            | Self::ListenerDelegated { claim, .. }
            | Self::ListenerHeldBack { claim, .. }
            | Self::ListenerFound { claim, .. }
            | Self::AccessChanged { claim, .. }
            | Self::PortEmptied { claim, .. }
            | Self::PortRestored { claim, .. }
            | Self::ListenerRefused { claim, .. }
            | Self::RangesAsked { claim, .. }
            | Self::Retargeted { claim, .. }
            | Self::BackendsWithheld { claim, .. }
            | Self::BackendsKept { claim, .. }
            | Self::ListenerUpdated { claim, .. }
            | Self::ListenerDeleted { claim, .. }
            | Self::PortReleasing { claim, .. }
            | Self::PortFreed { claim, .. }
            | Self::ClaimGranted { claim }
            | Self::ClaimDelayed { claim, .. }
            | Self::ClaimRefused { claim, .. } => Some(claim),
            Self::DriverFailed { claim, .. } => claim.as_ref(),
            Self::BackendsAdopted { backends, .. } => backends.first().map(|backend| &backend.key.claim),
            _ => self.owner().map(|owner| &owner.claim).or(self.backend().map(|backend| &backend.claim)),
        }
    }

    /// Whether it is about backends alone, so that no grant, pool or `Balancer` object changes.
    pub fn is_about_backends(&self) -> bool {
        matches!(self, Self::BackendsChanged { .. } | Self::BackendsAdopted { .. } | Self::BackendsKept { .. })
            || self.backend().is_some()
    }

    /// Whether a port counts as open from here on.
    pub fn opens_listener(&self) -> bool {
        matches!(self, Self::ListenerCreated { .. })
    }

    pub(super) fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Assigned { request, .. } => Some(&request.owner),
            Self::PortGranted { owner, .. } | Self::PortAmended { owner, .. } => Some(owner),
            Self::TenureEnded { tenure, .. } | Self::TenureLost { tenure } => Some(&tenure.owner),
            _ => None,
        }
    }

    pub(super) fn spec(&self) -> Option<&Arc<Spec>> {
        match self {
            Self::Configured { spec } => Some(spec),
            Self::Recovered { copy } => copy.as_ref().map(|copy| &copy.spec),
            Self::TakenOver { copy } => Some(&copy.spec),
            _ => None,
        }
    }

    /// The pods that it is about.
    pub fn pods(&self) -> impl Iterator<Item = &ObjectRef> {
        self.targets().filter_map(|target| if let Target::Pod { pod, .. } = target { Some(pod) } else { None })
    }

    /// The backends that it changes.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        let mut targets = Vec::from_iter(self.backend().map(|backend| &backend.target));
        if let Self::BackendsChanged { joined, left, .. } = self {
            targets.extend(joined.iter().map(|(target, _)| target));
            targets.extend(left);
        } else if let Self::BackendsKept { kept, .. } = self {
            targets.extend(kept);
        }
        targets.into_iter().map(Arc::as_ref)
    }
}

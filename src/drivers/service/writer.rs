//! One round of writes for a balancer: every write that brings its Service and slices up to the log.
//!
//! A round compares states, as far as its scope goes. So calls that came together share their writes, a quiet restart
//! writes nothing, and whatever someone else has edited is put back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use berth_actors::Call;
use berth_actors::model::balancer::{Listener, Op};
use berth_actors::model::{EveryPort, ObjectRef, Protocol};
use futures::{FutureExt, StreamExt};

use super::dead_ends::{self, DeadEnds};
use super::desired::{self, DesiredService};
use super::handover::Handover;
use super::namespace::{Namespace, is_stale};
use super::port::Port;
use super::scope::{Scope, SliceVersions};
use super::slices::{Endpoints, Slices, unusable};
use super::trials::Trials;
use super::view::{BalancerView, ForeignPort};
use super::{merged, terms};
use crate::capabilities::service::AddressRequest;
use crate::cluster::{ApiError, ENDPOINT_SLICES, Meta, SERVICES, Write};

const WRITES_AT_ONCE: usize = 8;

/// What the waiting calls allow. Nothing is made or removed before its call, which itself waits
/// until the `Balancer` object knows of the change.
#[derive(Default)]
pub struct Allowed {
    creates: bool,
    deletes: bool,
    pub opens: BTreeSet<Port>,
    closes: BTreeSet<Port>,
    /// The ports whose backends they change.
    fills: BTreeSet<Port>,
}

impl Allowed {
    pub fn by<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        let mut allowed = Self::default();
        for call in calls {
            match &call.op {
                Op::CreateBalancer => allowed.creates = true,
                Op::DeleteBalancer => allowed.deletes = true,
                Op::CreateListener(key) => allowed.opens.extend(Port::of(key)),
                Op::DeleteListener(key) => allowed.closes.extend(Port::of(key)),
                Op::Register(Some(key), _) | Op::Deregister(Some(key), _) => allowed.fills.extend(Port::of(key)),
                _ => {}
            }
        }
        allowed
    }
}

/// What came of a round.
#[derive(Default)]
pub struct Written {
    pub writes: usize,
    /// Whether another round is needed at once.
    pub is_unfinished: bool,
    /// Why the Service could not be written.
    pub service_error: Option<String>,
    /// Why the Service did not take the new ports.
    pub opening_error: Option<String>,
    pub slice_errors: BTreeMap<Port, String>,
    /// What keeps undoing these writes.
    pub complaint: Option<String>,
    /// Whether the Service was rewritten although no call asked for that.
    pub has_repaired_service: bool,
    /// Whether the address was written into its status again.
    pub has_repaired_status: bool,
    /// The ports whose slices were rewritten so.
    pub repaired_ports: BTreeSet<Port>,
    pub slice_versions: SliceVersions,
}

impl Written {
    /// Whether it has left nothing to do.
    pub fn is_complete(&self) -> bool {
        !self.is_unfinished && self.service_error.is_none() && self.slice_errors.is_empty()
    }

    /// Counts a write. Returns its error, unless the next round will mend that.
    fn note(&mut self, outcome: Result<Option<u64>, ApiError>) -> Option<String> {
        self.writes += 1;
        let error = outcome.err()?;
        if is_stale(&error) {
            self.is_unfinished = true;
            return None;
        }
        Some(error.to_string())
    }
}

struct SliceOutcome {
    port: Port,
    slice: ObjectRef,
    /// Its new version, or `None` if it was deleted.
    outcome: Result<Option<u64>, ApiError>,
}

pub struct Writer<'a> {
    pub namespace: &'a Namespace,
    pub view: &'a BalancerView,
    pub scope: &'a Scope,
    pub allowed: Allowed,
    pub dead_ends: &'a DeadEnds,
    pub trials: &'a Trials,
    pub handover: &'a Handover,
    /// Those of the allowed new ports whose turn it is.
    pub admitted: &'a BTreeSet<Port>,
    /// The same for every port, and worked out when one first needs it.
    pub dead_end: OnceLock<Endpoints>,
}

impl Writer<'_> {
    pub async fn run(&self) -> Written {
        // Slices go first: a removal waits for nothing, and a port closes only once it leads nowhere.
        // Those that a call waits for do not wait for the others to be compared. Nor do the others wait for their
        // answers, since kube-proxy takes only what arrives together into one sync.
        let silence = OnceLock::new();
        let (awaited, others) = tokio::join!(
            biased;
            self.write_slices(|port| self.allowed.fills.contains(&port), &silence),
            async {
                tokio::task::yield_now().await;
                self.write_slices(|port| !self.allowed.fills.contains(&port), &silence).await
            }
        );
        let mut written = Written::default();
        for outcome in awaited.into_iter().chain(others) {
            self.note_slice(outcome, &mut written);
        }

        match self.view.service() {
            _ if !self.scope.is_everything() => {}
            Some((meta, _)) if meta.terminating => {}
            Some(_) if self.allowed.deletes => self.delete(&mut written).await,
            Some(_) => self.update(&mut written).await,
            None if self.may_create() => self.create(&mut written).await,
            None => {}
        }
        written
    }

    fn may_create(&self) -> bool {
        self.view.has_lost_service() || self.view.found.service.is_none() && self.allowed.creates
    }

    /// Once a write has met `silence`, the rest fail with it, or no call would hear of it until all had waited.
    async fn write_slices(
        &self,
        is_picked: impl Fn(Port) -> bool + Send,
        silence: &OnceLock<ApiError>,
    ) -> Vec<SliceOutcome> {
        let writes = self.slice_writes(is_picked).map(|(port, write)| async move {
            let outcome = match silence.get() {
                Some(error) => Err(error.clone()),
                None => self.namespace.write(&write).await,
            };
            if let Some(error) = outcome.as_ref().err().filter(|error| error.is_silence()) {
                silence.get_or_init(|| error.clone());
            }
            SliceOutcome { port, slice: write.object, outcome }
        });
        futures::stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect::<Vec<_>>().boxed().await
    }

    fn note_slice(&self, SliceOutcome { port, slice, outcome }: SliceOutcome, written: &mut Written) {
        written.slice_versions.entry(port).or_default().extend(outcome.as_ref().ok().map(|version| (slice, *version)));
        if outcome.is_ok() && self.should_be_at_rest(port) {
            written.repaired_ports.insert(port);
        }
        let existing = self.view.found.slices_of(port);
        written.is_unfinished |= outcome.is_ok() && unusable(existing, self.view.family()).next().is_some();
        let error = written.note(outcome);
        written.slice_errors.extend(error.map(|error| (port, error)));
    }

    /// Whether the log has backends for the port, and has all of them as registered.
    fn should_be_at_rest(&self, port: Port) -> bool {
        let may_hold_others = self.view.spec.preset().merges_slices && !self.allowed.fills.is_empty();
        !may_hold_others
            && self.view.balancer.listeners.get(&port.key()).is_some_and(|listener| {
                let backends = &listener.backends;
                let is_settled =
                    !listener.grant.outdated && backends.leaving.is_empty() && backends.unfinished().next().is_none();
                listener.is_usable() && self.may_lead_anywhere(listener) && is_settled && !backends.wanted.is_empty()
            })
    }

    /// Those of one port after another, since a large balancer's would not fit in memory together.
    fn slice_writes(&self, is_picked: impl Fn(Port) -> bool) -> Box<dyn Iterator<Item = (Port, Write)> + Send + '_> {
        let view = self.view;
        let service = match view.service() {
            Some((service, _)) if !self.allowed.deletes => service,
            // They lead from nowhere, or from a stranger's Service.
            _ => return Box::new(self.slice_deletions(is_picked).into_iter()),
        };
        let preset = view.spec.preset();
        let mut ports = self.scope.ports(view);
        let mut merged = preset.merges_slices.then(|| {
            let mut all = ports.iter().filter_map(|port| Some((*port, self.desired_endpoints(*port)?))).collect();
            merged::merge(&view.found, view.cluster_ip(), &mut all);
            all
        });
        let placeholder = (preset.keeps_slices && view.found.slices.is_empty()).then(|| view.placeholder());
        ports.extend(placeholder);
        ports.retain(|port| is_picked(*port));
        Box::new(ports.into_iter().flat_map(move |port| {
            let desired = merged.as_mut().map_or_else(|| self.desired_endpoints(port), |all| all.remove(&port));
            let desired = desired.or((placeholder == Some(port)).then(Endpoints::new));
            let writes = desired.map(|desired| self.writes_of_port(service, port, desired));
            writes.into_iter().flatten().map(move |write| (port, write))
        }))
    }

    fn writes_of_port(&self, service: &Meta, port: Port, desired: Endpoints) -> Vec<Write> {
        let view = self.view;
        let preset = view.spec.preset();
        let live = view.balancer.listeners.get(&port.key()).filter(|listener| listener.is_live());
        let kept_empty = if preset.keeps_slices { usize::MAX } else { live.is_some().into() };
        let terms = live.filter(|_| self.handover.is_for_agents(view, port)).map(|it| terms::of_port(view, port, it));
        // A port is known to have flows by its own slice.
        let needs_one = preset.keeps_slices && view.found.slices.is_empty() || preset.merges_slices;
        let slices = Slices { service, family: view.family(), port, kept_empty, needs_one, terms };
        slices.writes(view.found.slices_of(port), desired, self.scope.addresses(view, port))
    }

    fn slice_deletions(&self, is_picked: impl Fn(Port) -> bool) -> Vec<(Port, Write)> {
        let picked = self.view.found.slices.iter().filter(|(port, _)| is_picked(**port));
        let slices = picked.flat_map(|(port, slices)| slices.iter().map(move |slice| (*port, slice)));
        slices.map(|(port, slice)| (port, Write::delete(&ENDPOINT_SLICES, &slice.meta))).collect()
    }

    /// A port that has slices and should lead nowhere gets no endpoints. An orphan gets `None`, and so stays as it is.
    fn desired_endpoints(&self, port: Port) -> Option<Endpoints> {
        let view = self.view;
        let only = self.scope.addresses(view, port);
        let mut endpoints = match view.balancer.listeners.get(&port.key()) {
            Some(listener) if self.may_lead_anywhere(listener) => {
                view.endpoints(port, listener, only, &self.namespace.context.objects())
            }
            _ if view.found.slices.contains_key(&port) && !view.is_orphan(port) => Endpoints::new(),
            _ => return None,
        };
        // New backends wait for the new list.
        if view.admits_too_many() {
            let listed = view.listed(port);
            endpoints.retain(|socket, _| listed.contains_key(socket));
        }
        if endpoints.is_empty() && only.is_none() && self.may_have_flows(port) {
            endpoints = self.dead_end.get_or_init(|| dead_ends::endpoints(view)).clone();
        }
        Some(endpoints)
    }

    /// Whether kube-proxy may still have flows from the port to a backend.
    fn may_have_flows(&self, port: Port) -> bool {
        // The agents end flows themselves.
        let is_kube_proxys = port.protocol == Protocol::Udp && !self.handover.is_for_agents(self.view, port);
        self.dead_ends.end_of(port).is_some() || is_kube_proxys && !self.view.listed(port).is_empty()
    }

    /// A port whose pool has widened the Service's list is emptied first, without waiting for the log to say so.
    fn may_lead_anywhere(&self, listener: &Listener) -> bool {
        listener.grant.handle.is_some() && self.view.refusal(listener).is_none()
    }

    /// Whether a wider list could let clients reach backends that are not meant for them.
    fn may_have_old_backends(&self, written: &Written) -> bool {
        let mut unfinished = self.view.balancer.unfinished_listeners();
        written.is_unfinished
            || self.handover.holds_list(self.view)
            || !written.slice_errors.is_empty()
            || unfinished.any(|(_, listener)| listener.would_expose_old_backends())
    }

    /// With `keeps_out`, it admits nobody whom it does not admit now.
    fn desired_service(&self, opens: &BTreeSet<Port>, keeps_out: bool) -> DesiredService<'_> {
        let view = self.view;
        let mut source_ranges = view.balancer.shared_ranges();
        if keeps_out && !view.listed_ranges().covers(&source_ranges) {
            source_ranges = view.listed_ranges().within(&source_ranges);
        }
        let mut ports = view.spec.declared(&view.balancer.spec.rules);
        for (port, kind) in view.foreign() {
            match kind {
                ForeignPort::Orphan => ports.insert(port),
                ForeignPort::SomeoneElses => ports.remove(&port),
            };
        }
        for (port, listener) in view.listeners() {
            if self.must_list(port, listener, opens) {
                ports.insert(port);
            }
        }
        // kube-proxy drops no flow of a port that has left its Service.
        for &port in view.found.slices.keys() {
            if !ports.contains(&port) && self.may_have_flows(port) && view.has_port(port) {
                ports.insert(port);
            }
        }
        DesiredService {
            spec: &view.spec,
            every_port: EveryPort { source_ranges, ..view.balancer.spec.every_port },
            record_id: view.balancer.record_id(),
            address: view.requested_address(),
            ports,
            placeholder: view.placeholder(),
        }
    }

    /// Whether a listener's port belongs on the Service.
    fn must_list(&self, port: Port, listener: &Listener, opens: &BTreeSet<Port>) -> bool {
        let view = self.view;
        if !listener.is_live() {
            return view.has_port(port) && !self.allowed.closes.contains(&port);
        }
        if listener.grant.handle.is_some() {
            return true;
        }
        let can_open = view.spec.serves(port.protocol) && view.refusal(listener).is_none();
        can_open && (opens.contains(&port) || self.trials.is_running(port))
    }

    async fn create(&self, written: &mut Written) {
        let _only_one = self.namespace.creating.lock().await;
        let mut desired = self.desired_service(&BTreeSet::new(), false);
        if self.allowed.creates {
            desired.address = self.unused_address();
            written.service_error = self.obstacle_to_creation(&desired);
        }
        if written.service_error.is_none() {
            let creation = desired.creation(&SERVICES.object(self.namespace.name(), &self.view.name));
            written.service_error = written.note(self.namespace.write(&creation).await);
            // Its status and its slices can follow only now.
            written.is_unfinished |= written.service_error.is_none();
        }
    }

    fn unused_address(&self) -> Option<String> {
        let balancer = &self.view.balancer;
        let unused = self.namespace.unused_addresses(&self.view.spec, Some(&balancer.name));
        let expected = unused.iter().find(|address| balancer.expected_address() == Some(address));
        expected.or(unused.first()).cloned()
    }

    fn obstacle_to_creation(&self, desired: &DesiredService) -> Option<String> {
        let preset = self.view.spec.preset();
        let rules = &self.view.balancer.spec.rules;
        if preset.address == AddressRequest::Status && desired.address.is_none() {
            return Some("every one of the pool's addresses is in use by another Service in Berth's namespace".into());
        }
        self.namespace.neighbours(&self.view.balancer).iter().find_map(|(other, spec)| {
            let shares_nodes = preset.uses_host_ports && spec.preset().uses_host_ports;
            let has_service = self.namespace.observed.read().made_for(other).is_some() || other.handle.is_some();
            if !shares_nodes || !has_service {
                return None;
            }
            let shared = spec.declared(&other.spec.rules);
            let port = self.view.spec.declared(rules).intersection(&shared).next().copied()?;
            Some(format!(
                "the balancer {} already has port {} on the nodes; keep the pools' ranges apart",
                other.name,
                port.key()
            ))
        })
    }

    async fn update(&self, written: &mut Written) {
        let view = self.view;
        let Some((meta, service)) = view.service() else { return };
        let is_adopted = view.balancer.record_id().is_none();
        let is_unfit = view.balancer.listeners.is_empty() && view.obstacle(self.namespace.name()).is_some();
        if is_adopted && is_unfit || view.has_unnamed_port() {
            return;
        }
        // The ranges of an adopted Service may be its owner's, and must not come to count as Berth's.
        let keeps_out = (!is_adopted || desired::has_set_ranges(meta)) && self.may_have_old_backends(written);
        let mut desired = self.desired_service(self.admitted, keeps_out);
        if is_adopted && desired.address.is_none() && view.spec.preset().address == AddressRequest::Status {
            desired.address = self.unused_address();
        }
        let Some(patch) = desired.patch(meta, service) else {
            if let Some(status) = desired.status_patch(meta, service) {
                written.service_error = written.note(self.namespace.write(&status).await);
                written.has_repaired_status = view.balancer.address.is_some() && written.service_error.is_none();
            }
            return;
        };
        let new: BTreeSet<_> = self.admitted.iter().copied().filter(|port| !view.has_port(*port)).collect();
        let outcome = self.namespace.write(&patch).await;
        let Allowed { creates, opens, closes, .. } = &self.allowed;
        let is_asked_for = *creates || !opens.is_empty() || !closes.is_empty() || self.trials.has_suspects();
        written.has_repaired_service = outcome.is_ok() && !is_asked_for && !self.follows_new_list();
        let error = written.note(outcome);
        if error.is_none() {
            // New backends, the second half of a pair or the status may be left.
            written.is_unfinished |=
                view.admits_too_many() || desired.splits_pair(service) || desired.status_patch(meta, service).is_some();
        } else if new.is_empty() {
            written.service_error = error;
        } else {
            // New ports that are refused, such as for want of node ports, must not hold up the rest.
            written.opening_error = error;
            if let Some(patch) = self.desired_service(&BTreeSet::new(), keeps_out).patch(meta, service) {
                written.service_error = written.note(self.namespace.write(&patch).await);
            }
        }
    }

    /// Whether a port waits to hear that the Service has its new source ranges.
    fn follows_new_list(&self) -> bool {
        self.view.balancer.unfinished_listeners().any(|(_, listener)| listener.is_live() && listener.grant.outdated)
    }

    async fn delete(&self, written: &mut Written) {
        let Some((meta, _)) = self.view.service() else { return };
        written.service_error =
            match self.view.foreign().into_iter().find(|(_, kind)| *kind == ForeignPort::SomeoneElses) {
                Some((port, _)) => {
                    Some(format!("it is kept while it has port {}, which Berth did not make", port.key()))
                }
                None => written.note(self.namespace.write(&Write::delete(&SERVICES, meta)).await),
            };
    }
}

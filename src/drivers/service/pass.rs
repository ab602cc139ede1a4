//! One pass over a balancer: every write that brings its Service and slices up to the log.
//!
//! A pass compares whole states. So calls that came together share their writes, a quiet restart
//! writes nothing, and whatever someone else has edited is put back.

use std::collections::{BTreeMap, BTreeSet};

use berth_actors::Call;
use berth_actors::model::balancer::{Listener, Op};
use futures::StreamExt;

use super::port::Port;
use super::shape::Wanted;
use super::site::{Site, is_stale};
use super::situation::Situation;
use super::slices::{Endpoints, Slices};
use crate::capabilities::service::AddressRequest;
use crate::cluster::{ApiError, ENDPOINT_SLICES, SERVICES, Write};

const WRITES_AT_ONCE: usize = 8;

/// What the waiting calls allow. Nothing is made or removed before its call, which itself waits
/// until the `Balancer` object knows of the change.
#[derive(Default)]
pub struct Asked {
    creates: bool,
    deletes: bool,
    opens: BTreeSet<Port>,
    closes: BTreeSet<Port>,
    /// The ports whose backends they change.
    fills: BTreeSet<Port>,
}

impl Asked {
    pub fn by<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        let mut asked = Self::default();
        for call in calls {
            match &call.op {
                Op::CreateBalancer => asked.creates = true,
                Op::DeleteBalancer => asked.deletes = true,
                Op::CreateListener(key) => asked.opens.extend(Port::of(key)),
                Op::DeleteListener(key) => asked.closes.extend(Port::of(key)),
                Op::Register(Some(key), _) | Op::Deregister(Some(key), _) => asked.fills.extend(Port::of(key)),
                _ => {}
            }
        }
        asked
    }
}

#[derive(Default)]
pub struct Results {
    pub writes: usize,
    /// Whether another pass is needed at once.
    pub is_unfinished: bool,
    pub added: BTreeSet<Port>,
    /// Why the Service could not be written.
    pub service_error: Option<String>,
    /// Why the Service did not take the new ports.
    pub opening_error: Option<String>,
    pub slice_errors: BTreeMap<Port, String>,
}

impl Results {
    /// Counts a write. Returns its error, unless the next pass will mend that.
    fn note(&mut self, outcome: Result<(), ApiError>) -> Option<String> {
        self.writes += 1;
        let error = outcome.err()?;
        self.is_unfinished |= is_stale(&error);
        (!is_stale(&error)).then(|| error.to_string())
    }
}

pub struct Pass<'a> {
    pub site: &'a Site,
    pub now: &'a Situation,
    pub asked: Asked,
    /// Whether the pool's new source ranges must wait for its claims to follow.
    pub keeps_source_ranges: bool,
}

impl Pass<'_> {
    pub async fn run(&self) -> Results {
        let mut results = Results::default();
        // Slices go first: a removal waits for nothing, and a port closes only once it leads nowhere.
        // Those that a call waits for do not wait for the others to be compared.
        self.write_slices(|port| self.asked.fills.contains(&port), &mut results).await;
        self.write_slices(|port| !self.asked.fills.contains(&port), &mut results).await;

        match self.now.service() {
            Some((meta, _)) if meta.terminating => {}
            Some(_) if self.asked.deletes => self.delete(&mut results).await,
            Some(_) => self.update(&mut results).await,
            None if self.may_create() => self.create(&mut results).await,
            None => {}
        }
        results
    }

    /// A Service that someone has deleted is made again, but only if Berth had made it.
    fn may_create(&self) -> bool {
        let balancer = &self.now.balancer;
        let is_lost = balancer.handle.is_some() && balancer.record_id().is_some() && balancer.spec.retire.is_none();
        self.now.found.service.is_none() && (self.asked.creates || is_lost)
    }

    async fn write_slices(&self, is_picked: impl Fn(Port) -> bool, results: &mut Results) {
        let writes = self.slice_writes(is_picked).into_iter();
        let writes = writes.map(|(port, write)| async move { (port, self.site.write(&write).await) });
        let outcomes: Vec<_> =
            futures::stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(WRITES_AT_ONCE).collect().await;
        for (port, outcome) in outcomes {
            let error = results.note(outcome);
            results.slice_errors.extend(error.map(|error| (port, error)));
        }
    }

    fn slice_writes(&self, is_picked: impl Fn(Port) -> bool) -> Vec<(Port, Write)> {
        let (now, preset) = (self.now, self.now.spec.preset());
        let Some((service, _)) = now.service().filter(|_| !self.asked.deletes) else {
            // They lead from nowhere, or from a stranger's Service.
            let picked = now.found.slices.iter().filter(|(port, _)| is_picked(**port));
            let slices = picked.flat_map(|(port, slices)| slices.iter().map(move |slice| (*port, slice)));
            return slices.map(|(port, slice)| (port, Write::delete(&ENDPOINT_SLICES, &slice.meta))).collect();
        };
        let mut wanted: BTreeMap<_, _> = now.found.slices.keys().map(|port| (*port, Endpoints::new())).collect();
        wanted.retain(|port, _| is_picked(*port) && !now.is_orphan(*port));
        let cluster = self.site.context.objects();
        for (port, listener) in now.listeners().filter(|(port, it)| is_picked(*port) && self.may_lead_anywhere(it)) {
            wanted.insert(port, now.endpoints(port, listener, &cluster));
        }
        // The watches wait while it is held.
        drop(cluster);
        let needs_one = preset.keeps_slices && now.found.slices.is_empty();
        if needs_one && is_picked(now.placeholder()) {
            wanted.entry(now.placeholder()).or_default();
        }

        let mut writes = Vec::new();
        for (port, endpoints) in wanted {
            let is_live = now.balancer.listeners.get(&port.key()).is_some_and(|listener| listener.is_live());
            let kept_empty = if preset.keeps_slices { usize::MAX } else { is_live.into() };
            let slices = Slices { service, family: now.family(), port, kept_empty, needs_one };
            let existing = now.found.slices.get(&port).map_or(&[][..], Vec::as_slice);
            writes.extend(slices.writes(existing, endpoints).into_iter().map(|write| (port, write)));
        }
        writes
    }

    /// A port that cannot be restricted as its owner asks is closed.
    fn may_lead_anywhere(&self, listener: &Listener) -> bool {
        let is_still_restricted = self.keeps_source_ranges && !listener.grant.outdated;
        listener.grant.handle.is_some() && (self.now.honours(listener) || is_still_restricted)
    }

    fn wanted(&self, opens: &BTreeSet<Port>) -> Wanted<'_> {
        let now = self.now;
        let mut ports = now.spec.declared(&now.balancer.spec.rules);
        for (port, is_orphan) in now.foreign() {
            match is_orphan {
                true => ports.insert(port),
                false => ports.remove(&port),
            };
        }
        for (port, listener) in now.listeners() {
            let is_wanted = match (listener.is_live(), &listener.grant.handle) {
                (true, Some(_)) => true,
                (true, None) => {
                    now.spec.serves(port.protocol)
                        && now.honours(listener)
                        && (opens.contains(&port) || now.has_port(port))
                }
                (false, _) => now.has_port(port) && !self.asked.closes.contains(&port),
            };
            if is_wanted {
                ports.insert(port);
            }
        }
        Wanted {
            spec: &now.spec,
            every_port: &now.balancer.spec.every_port,
            record_id: now.balancer.record_id(),
            address: now.asked_address(),
            ports,
            placeholder: now.placeholder(),
            keeps_source_ranges: self.keeps_source_ranges,
        }
    }

    async fn create(&self, results: &mut Results) {
        let _only_one = self.site.creating.lock().await;
        let mut wanted = self.wanted(&BTreeSet::new());
        if self.asked.creates {
            wanted.address = self.unused_address();
            results.service_error = self.obstacle_to_creation(&wanted);
        }
        if results.service_error.is_none() {
            let creation = wanted.creation(&SERVICES.object(self.site.namespace(), &self.now.name));
            results.service_error = results.note(self.site.write(&creation).await);
            // Its status and its slices can follow only now.
            results.is_unfinished |= results.service_error.is_none();
        }
    }

    fn unused_address(&self) -> Option<String> {
        let balancer = &self.now.balancer;
        let unused = self.site.unused_addresses(&self.now.spec, &balancer.name);
        let asked_for = unused.iter().find(|address| balancer.expected_address() == Some(address));
        asked_for.or(unused.first()).cloned()
    }

    fn obstacle_to_creation(&self, wanted: &Wanted) -> Option<String> {
        let (preset, rules) = (self.now.spec.preset(), &self.now.balancer.spec.rules);
        if preset.address == AddressRequest::Status && wanted.address.is_none() {
            return Some("every one of the pool's addresses is in use by another Service in Berth's namespace".into());
        }
        self.site.neighbours(&self.now.balancer).iter().find_map(|(other, spec)| {
            let shares_nodes = preset.uses_host_ports && spec.preset().uses_host_ports;
            let has_service = self.site.observed.read().made_for(other).is_some() || other.handle.is_some();
            let shared = (shares_nodes && has_service).then(|| spec.declared(&other.spec.rules))?;
            let port = self.now.spec.declared(rules).intersection(&shared).next().copied()?;
            Some(format!(
                "the balancer {} already has port {} on the nodes; keep the pools' ranges apart",
                other.name,
                port.key()
            ))
        })
    }

    async fn update(&self, results: &mut Results) {
        let now = self.now;
        let Some((meta, service)) = now.service() else { return };
        let is_adopted = now.balancer.record_id().is_none();
        if is_adopted && now.balancer.listeners.is_empty() && now.obstacle(self.site.namespace()).is_some() {
            return;
        }
        let mut wanted = self.wanted(&self.asked.opens);
        if is_adopted && wanted.address.is_none() && now.spec.preset().address == AddressRequest::Status {
            wanted.address = self.unused_address();
        }
        let Some(patch) = wanted.patch(meta, service) else {
            if let Some(status) = wanted.status_patch(meta, service) {
                results.service_error = results.note(self.site.write(&status).await);
            }
            return;
        };
        let new: BTreeSet<_> = self.asked.opens.iter().copied().filter(|port| !now.has_port(*port)).collect();
        let error = results.note(self.site.write(&patch).await);
        if error.is_none() {
            results.added = new;
            // The status, or the second half of a pair, may be left.
            let is_pair_split = now.spec.preset().merges_pairs && !results.added.is_empty();
            results.is_unfinished |= is_pair_split || wanted.status_patch(meta, service).is_some();
        } else if new.is_empty() {
            results.service_error = error;
        } else {
            // New ports that are refused, such as for want of node ports, must not hold up the rest.
            results.opening_error = error;
            if let Some(patch) = self.wanted(&BTreeSet::new()).patch(meta, service) {
                results.service_error = results.note(self.site.write(&patch).await);
            }
        }
    }

    async fn delete(&self, results: &mut Results) {
        let Some((meta, _)) = self.now.service() else { return };
        results.service_error = match self.now.foreign().into_iter().find(|(_, is_orphan)| !is_orphan) {
            Some((port, _)) => Some(format!("it is kept while it has port {}, which Berth did not make", port.key())),
            None => results.note(self.site.write(&Write::delete(&SERVICES, meta)).await),
        };
    }
}

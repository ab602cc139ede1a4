//! How much of a balancer a round of writes has to compare.
//!
//! A round that leaves nothing to do is remembered. If only backends change after that, the next round looks at just
//! their addresses. Any other change, in the log or in the cluster, has it compare everything.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use berth_actors::Call;
use berth_actors::model::balancer::{Listener, Op, StrayCheck};
use berth_actors::model::{Balancer, ObjectRef};
use imbl::ordmap::DiffItem;

use super::observed::SlicesByPort;
use super::port::Port;
use super::slices;
use super::view::BalancerView;

/// The version that a round gave each slice that it wrote, or `None` for one that it deleted.
pub type SliceVersions = BTreeMap<Port, Vec<(ObjectRef, Option<u64>)>>;

pub enum Scope {
    Everything,
    /// Only the slices of these ports, and there only these addresses. The Service is as it should be.
    Backends(BTreeMap<Port, BTreeSet<SocketAddr>>),
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        matches!(self, Self::Everything)
    }

    /// Its ports that have slices or a listener.
    pub fn ports(&self, view: &BalancerView) -> BTreeSet<Port> {
        match self {
            Self::Everything => view.found.slices.keys().copied().chain(view.listeners().map(|(it, _)| it)).collect(),
            Self::Backends(ports) => ports.keys().copied().collect(),
        }
    }

    /// The only addresses to compare behind a port. `None` for all, as when the port could be left without any.
    pub fn addresses(&self, view: &BalancerView, port: Port) -> Option<&BTreeSet<SocketAddr>> {
        let Self::Backends(ports) = self else { return None };
        let listed: usize = view.slices_of(port).map(|slice| slice.endpoints.len()).sum();
        ports.get(&port).filter(|changed| listed > changed.len() && !view.has_dead_end(port))
    }
}

/// A balancer whose Service and slices were as they should be.
pub struct AtRest {
    balancer: Arc<Balancer>,
    service_version: u64,
    slices: SlicesByPort,
}

impl AtRest {
    /// After a round that compared `before`, and met no error. `None` if others have written meanwhile.
    pub fn after(before: &BalancerView, written: &SliceVersions, now: &BalancerView) -> Option<Self> {
        let is_own_write = |port: Port| {
            let mut expected = versions(&before.found.slices, port);
            for (slice, version) in written.get(&port).into_iter().flatten() {
                match version {
                    Some(version) => expected.insert(slice, *version),
                    None => expected.remove(slice),
                };
            }
            expected == versions(&now.found.slices, port)
        };
        let service_version = version_at_ease(now).filter(|version| Some(*version) == version_at_ease(before))?;
        let mut changed = before.found.slices.diff(&now.found.slices).map(|item| *key_of(&item));
        changed.all(is_own_write).then(|| Self {
            balancer: now.balancer.clone(),
            service_version,
            slices: now.found.slices.clone(),
        })
    }

    /// What has to be compared now, for these calls and for the ports that have `dead_ends`.
    pub fn scope<'a>(
        &self,
        view: &BalancerView,
        calls: impl Iterator<Item = &'a Call>,
        dead_ends: impl Iterator<Item = Port>,
    ) -> Option<Scope> {
        let (old, new) = (&self.balancer, &view.balancer);
        let is_as_it_was = old.stamp == new.stamp && version_at_ease(view) == Some(self.service_version);
        if !is_as_it_was || self.slices != view.found.slices {
            return None;
        }
        let mut ports: BTreeMap<_, _> = dead_ends.map(|port| (port, BTreeSet::new())).collect();
        for item in old.listeners.diff(&new.listeners) {
            let DiffItem::Update { old: (key, old), new: (_, new) } = item else { return None };
            let changed = changed_addresses(old, new)?;
            if !changed.is_empty() {
                ports.entry(Port::of(key)?).or_default().extend(changed);
            }
        }
        for call in calls {
            let (Op::Register(Some(key), backend) | Op::Deregister(Some(key), backend)) = &call.op else { return None };
            ports.entry(Port::of(key)?).or_default().extend(slices::address(&backend.target));
        }
        let is_plain = |port: &Port| new.listeners.get(&port.key()).is_some_and(|listener| is_plain(listener));
        ports.keys().all(is_plain).then_some(Scope::Backends(ports))
    }
}

/// That of its Service, unless something about it makes one port's slices depend on more than that port's backends.
fn version_at_ease(view: &BalancerView) -> Option<u64> {
    let is_at_ease = view.provider_error.is_none()
        && view.found.foreign_slices.is_empty()
        && !view.spec.preset().merges_slices
        && view.listed_ranges().admit_the_same(&view.balancer.shared_ranges());
    view.service().filter(|_| is_at_ease).map(|(meta, _)| meta.version)
}

/// Whether its slices follow from its backends alone.
fn is_plain(listener: &Listener) -> bool {
    listener.is_usable() && !listener.grant.outdated && listener.stray_check == StrayCheck::NotNeeded
}

/// `None` if more than its backends has changed.
fn changed_addresses(old: &Listener, new: &Listener) -> Option<BTreeSet<SocketAddr>> {
    if (Listener { backends: new.backends.clone(), ..old.clone() }) != *new {
        return None;
    }
    let changes = old.backends.wanted.diff(&new.backends.wanted);
    let changes = changes.filter(|it| !matches!(it, DiffItem::Update { old, new } if old.1.spec == new.1.spec));
    Some(changes.filter_map(|item| slices::address(&key_of(&item).target)).collect())
}

fn key_of<'a, K, V>(item: &DiffItem<'a, 'a, K, V>) -> &'a K {
    match *item {
        DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _) => key,
    }
}

fn versions(slices: &SlicesByPort, port: Port) -> BTreeMap<&ObjectRef, u64> {
    slices.get(&port).into_iter().flatten().map(|slice| (&slice.meta.object, slice.meta.version)).collect()
}

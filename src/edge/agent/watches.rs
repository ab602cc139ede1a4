//! The four watches, and which ports each change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};

use super::objects::{Kept, Node, Objects, Pod, PortName, Service, Slice};
use crate::support::Backoff;

/// How long one watch request lasts, and so how long a dead connection can go unnoticed.
const WATCH_SECONDS: u32 = 30;
const PAGE_SIZE: u32 = 100;
pub const KINDS: usize = 4;

pub enum Change {
    Nodes(Update<Node>),
    Pods(Update<Pod>),
    Services(Update<Service>),
    Slices(Update<Slice>),
}

pub enum Update<T> {
    Listed(BTreeMap<String, T>),
    /// `None` for an object that has gone.
    One(String, Option<T>),
    Failed,
}

/// What has to be worked out again.
#[derive(Default)]
pub struct Stale {
    pub nodes: bool,
    /// Whether a pod of this node has lost its addresses.
    pub flows: bool,
    pub ports: BTreeSet<PortName>,
}

pub fn follow(client: &Client, namespace: &str, node: &str) -> BoxStream<'static, Change> {
    let config = || watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let everywhere = |resource| Api::all_with(client.clone(), &resource);
    let berths = |resource| Api::namespaced_with(client.clone(), namespace, &resource);
    let own_pods = config().fields(&format!("spec.nodeName={node}"));
    let own_slices = config().labels("endpointslice.kubernetes.io/managed-by=berth.dev");
    let watches: [_; KINDS] = [
        watch(everywhere(ApiResource::erase::<core::Node>(&())), config(), Change::Nodes),
        watch(everywhere(ApiResource::erase::<core::Pod>(&())), own_pods, Change::Pods),
        watch(berths(ApiResource::erase::<core::Service>(&())), config(), Change::Services),
        watch(berths(ApiResource::erase::<discovery::EndpointSlice>(&())), own_slices, Change::Slices),
    ];
    futures::stream::select_all(watches).boxed()
}

fn watch<T: Kept + Send + 'static>(
    api: Api<DynamicObject>,
    config: watcher::Config,
    wrap: fn(Update<T>) -> Change,
) -> BoxStream<'static, Change> {
    let mut listed = BTreeMap::new();
    let events =
        watcher(api, config).backoff(Retries(Backoff::new(Duration::from_millis(500), Duration::from_secs(5))));
    let updates = events.filter_map(move |event| {
        let update = match event {
            Ok(watcher::Event::Init) => {
                listed.clear();
                None
            }
            Ok(watcher::Event::InitApply(object)) => {
                listed.extend(read(&object).and_then(|(key, kept)| Some((key, kept?))));
                None
            }
            Ok(watcher::Event::InitDone) => Some(Update::Listed(std::mem::take(&mut listed))),
            Ok(watcher::Event::Apply(object)) => read(&object).map(|(key, kept)| Update::One(key, kept)),
            Ok(watcher::Event::Delete(object)) => read::<T>(&object).map(|(key, _)| Update::One(key, None)),
            Err(error) => {
                tracing::warn!(%error, "a watch failed; retrying");
                Some(Update::Failed)
            }
        };
        std::future::ready(update.map(wrap))
    });
    updates.boxed()
}

fn read<T: Kept>(object: &DynamicObject) -> Option<(String, Option<T>)> {
    let object = serde_json::to_value(object).ok()?;
    Some((T::key(&object)?.to_owned(), T::read(&object)))
}

struct Retries(Backoff);

impl Iterator for Retries {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.0.next_pause())
    }
}

impl kube::runtime::utils::Backoff for Retries {
    fn reset(&mut self) {
        self.0.reset();
    }
}

impl<T: PartialEq> Update<T> {
    /// Calls `note` for each object that this changes, with what it was and what it is.
    fn apply(self, table: &mut BTreeMap<String, T>, mut note: impl FnMut(&str, Option<&T>, Option<&T>)) {
        let changes = match self {
            Self::Listed(all) => {
                let gone = table.keys().filter(|key| !all.contains_key(*key));
                let mut changes: Vec<_> = gone.map(|key| (key.clone(), None)).collect();
                changes.extend(all.into_iter().map(|(key, object)| (key, Some(object))));
                changes
            }
            Self::One(key, object) => vec![(key, object)],
            Self::Failed => Vec::new(),
        };
        for (key, new) in changes {
            let old = table.remove(&key);
            if old != new {
                note(&key, old.as_ref(), new.as_ref());
            }
            table.extend(new.map(|new| (key, new)));
        }
    }

    fn is_listed(&self) -> Option<bool> {
        match self {
            Self::Listed(_) => Some(true),
            Self::One(..) => Some(false),
            Self::Failed => None,
        }
    }
}

impl Change {
    /// Its watch's place among the [`KINDS`], and whether it is a whole list. `None` for a failure.
    pub fn origin(&self) -> Option<(usize, bool)> {
        match self {
            Self::Nodes(update) => Some((0, update.is_listed()?)),
            Self::Pods(update) => Some((1, update.is_listed()?)),
            Self::Services(update) => Some((2, update.is_listed()?)),
            Self::Slices(update) => Some((3, update.is_listed()?)),
        }
    }

    pub fn apply(self, objects: &mut Objects, stale: &mut Stale) {
        let Objects { nodes, pods, services, slices } = objects;
        match self {
            Self::Nodes(update) => update.apply(nodes, |_, _, _| stale.nodes = true),
            Self::Pods(update) => update.apply(pods, |uid, old, new| {
                if old.map(|pod| &pod.ips) == new.map(|pod| &pod.ips) {
                    return;
                }
                stale.flows |= old.is_some();
                let has_it = |slice: &&Slice| slice.endpoints.iter().flat_map(|it| &it.pod).any(|pod| *pod.1 == *uid);
                stale.ports.extend(slices.values().filter(has_it).map(|slice| slice.of.clone()));
            }),
            Self::Services(update) => update.apply(services, |name, old, new| {
                stale.ports.extend(changed_ports(name, old, new));
            }),
            Self::Slices(update) => update.apply(slices, |_, old, new| {
                stale.ports.extend(old.into_iter().chain(new).map(|slice| slice.of.clone()));
            }),
        }
    }
}

fn changed_ports(name: &str, old: Option<&Service>, new: Option<&Service>) -> Vec<PortName> {
    let alike = old.zip(new).filter(|(old, new)| (&old.addresses, &old.ranges) == (&new.addresses, &new.ranges));
    let all = old.into_iter().chain(new).flat_map(|service| service.ports.keys());
    let changed = all.filter(|port| alike.is_none_or(|(old, new)| old.ports.get(*port) != new.ports.get(*port)));
    let service: std::sync::Arc<str> = name.into();
    changed.map(|port| PortName { service: service.clone(), port: port.clone() }).collect()
}

//! Ties each IP of this node's pods to the pod's device, so that the kernel sees a pod go while the agent cannot.
//!
//! The agent's flows for a pod look its IP up in a routing table of the agent's. That has a route through the pod's
//! device, and a barrier behind it. The first is only a witness: a packet that finds it goes on to the network plugin's
//! own routes. But the kernel removes it with the device, and from then on packets find the barrier.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::objects::Pod;
use super::wiring::Wiring;
use crate::support::Backoff;

/// How often the routes are compared with what they should be.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A pod that the cluster still has this long after its device went must have got another.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the routing table has for one IP.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub device: Option<String>,
    pub has_barrier: bool,
}

impl Routes {
    pub const CLOSED: Self = Self { device: None, has_barrier: true };

    pub fn through(device: &str) -> Self {
        Self { device: Some(device.to_owned()), has_barrier: true }
    }
}

/// A change of one IP's routes.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub ip: IpAddr,
    pub found: Routes,
    pub wanted: Routes,
    /// It opens the IP for another sandbox, which the flows of the last one must not reach.
    pub ends_flows: bool,
}

#[derive(Default)]
pub struct Ties {
    by_ip: BTreeMap<IpAddr, Tie>,
    /// `None` when the pods have changed since.
    checked: Option<Instant>,
    /// When a watch last brought anything.
    last_news: Option<Instant>,
}

struct Tie {
    /// The UID and the containers of each pod that has the IP. For a moment there can be two.
    holders: Vec<(String, Vec<String>)>,
    state: State,
    pauses: Backoff,
}

#[derive(Clone, Copy)]
enum State {
    /// The next search for the device is due then.
    Sought(Instant),
    /// The device has this index. Its name may pass to the next pod's.
    Tied(u32),
    /// The device was found missing then.
    Gone(Instant),
}

impl Ties {
    /// Only news of a pod starts a search for its device. Otherwise an agent that is cut off would find a stranger's.
    pub fn follow(&mut self, pods: &BTreeMap<String, Pod>, now: Instant) {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (uid, pod) in pods {
            for ip in pod.own_ips() {
                holders.entry(*ip).or_default().push((uid.clone(), pod.containers.clone()));
            }
        }
        let count = self.by_ip.len();
        self.by_ip.retain(|ip, tie| holders.get(ip) == Some(&tie.holders));
        if self.by_ip.len() != count || holders.len() != count {
            self.checked = None;
        }
        for (ip, holders) in holders {
            let pauses = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
            self.by_ip.entry(ip).or_insert(Tie { holders, state: State::Sought(now), pauses });
        }
    }

    pub fn note_news(&mut self, now: Instant) {
        self.last_news = Some(now);
    }

    pub fn is_check_due(&self, now: Instant) -> bool {
        self.checked.is_none_or(|checked| now >= checked + CHECK_INTERVAL) || !self.sought(now).is_empty()
    }

    /// The IPs whose devices the next plan searches for.
    pub fn sought(&self, now: Instant) -> BTreeSet<IpAddr> {
        self.by_ip.iter().filter(|(_, tie)| tie.is_search_due(now, self.last_news)).map(|(ip, _)| *ip).collect()
    }

    /// Most plans can do without it.
    pub fn needs_wiring(&self, found: &BTreeMap<IpAddr, Routes>, now: Instant) -> bool {
        self.by_ip.iter().any(|(ip, tie)| {
            let has_route = found.get(ip).is_some_and(|routes| routes.device.is_some());
            tie.is_search_due(now, self.last_news) || matches!(tie.state, State::Tied(_)) && !has_route
        })
    }

    /// The steps from the routes that the kernel has to those that it should have.
    pub fn plan(&mut self, found: &BTreeMap<IpAddr, Routes>, wiring: &Wiring, now: Instant) -> Vec<Step> {
        self.checked = Some(now);
        let ips: BTreeSet<_> = found.keys().chain(self.by_ip.keys()).copied().collect();
        let step = |ip| {
            let found = found.get(&ip).cloned().unwrap_or_default();
            let (wanted, ends_flows) = match self.by_ip.get_mut(&ip) {
                Some(tie) if tie.is_search_due(now, self.last_news) => {
                    (tie.search(ip, &found, wiring, now), found == Routes::CLOSED)
                }
                Some(tie) => (tie.keep(&found, wiring, now), false),
                None => (Routes::default(), false),
            };
            Step { ip, found, wanted, ends_flows }
        };
        ips.into_iter().map(step).filter(|step| step.found != step.wanted).collect()
    }

    /// A device that takes no route must not leave its pod behind the barrier.
    pub fn note_failure(&mut self, step: &Step, now: Instant) {
        if let Some(tie) = self.by_ip.get_mut(&step.ip).filter(|_| step.wanted.device.is_some()) {
            tie.state = State::Sought(now + tie.pauses.next_pause());
            self.checked = None;
        }
    }
}

impl Tie {
    fn is_search_due(&self, now: Instant, last_news: Option<Instant>) -> bool {
        match self.state {
            State::Sought(due) => now >= due,
            State::Tied(_) => false,
            State::Gone(since) => last_news > Some(since + PATIENCE),
        }
    }

    /// A pod without a device of its own gets no routes, and so no barrier.
    fn search(&mut self, ip: IpAddr, found: &Routes, wiring: &Wiring, now: Instant) -> Routes {
        let name = wiring.device_of(ip).or(found.device.as_deref());
        match name.and_then(|name| wiring.devices.get_key_value(name)) {
            Some((name, index)) => {
                self.state = State::Tied(*index);
                Routes::through(name)
            }
            None => {
                self.state = State::Sought(now + self.pauses.next_pause());
                Routes::default()
            }
        }
    }

    fn keep(&mut self, found: &Routes, wiring: &Wiring, now: Instant) -> Routes {
        match self.state {
            State::Sought(_) => Routes::default(),
            // If the device is still there, something else has removed its route.
            State::Tied(index) => match found.device.as_deref().or_else(|| wiring.name_of(index)) {
                Some(name) => Routes::through(name),
                None => {
                    self.state = State::Gone(now);
                    Routes::CLOSED
                }
            },
            State::Gone(_) => Routes::CLOSED,
        }
    }
}

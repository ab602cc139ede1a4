//! The ports, by the addresses that they have to do with.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::Protocol;

use crate::edge::agent::marks::HERE;
use crate::edge::agent::objects::PortName;
use crate::edge::agent::ports::Port;

/// What elements are about. Several ports can have one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Door(Protocol, SocketAddr),
    /// A backend's IP address.
    Host(IpAddr),
    /// A backend on this node.
    Backend(Protocol, SocketAddr),
}

#[derive(Default)]
pub struct Index {
    by_name: BTreeMap<PortName, Arc<Port>>,
    /// Each list is in the order of the ports' names.
    by_subject: BTreeMap<Subject, Vec<Arc<Port>>>,
}

impl Port {
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        let doors = self.doors.iter().map(|door| Subject::Door(self.protocol, *door));
        let hosts = self.backends.iter().map(|backend| Subject::Host(backend.address.ip()));
        let own = self.backends.iter().filter(|backend| backend.place == HERE);
        doors.chain(hosts).chain(own.map(|backend| Subject::Backend(self.protocol, backend.address)))
    }
}

impl Index {
    pub fn get(&self, name: &PortName) -> Option<&Arc<Port>> {
        self.by_name.get(name)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Arc<Port>> {
        self.by_name.values()
    }

    pub fn ports_of(&self, subject: Subject) -> impl Iterator<Item = &Arc<Port>> {
        self.by_subject.get(&subject).into_iter().flatten()
    }

    pub(super) fn set(&mut self, name: &PortName, port: Option<Arc<Port>>) {
        let place = |ports: &[Arc<Port>]| ports.binary_search_by(|port| port.name.cmp(name));
        for subject in self.by_name.remove(name).iter().flat_map(|old| old.subjects()) {
            let Some(ports) = self.by_subject.get_mut(&subject) else { continue };
            if let Ok(place) = place(ports) {
                ports.remove(place);
            }
            if ports.is_empty() {
                self.by_subject.remove(&subject);
            }
        }
        let Some(port) = port else { return };
        for subject in port.subjects() {
            let ports = self.by_subject.entry(subject).or_insert_with(|| Vec::with_capacity(1));
            if let Err(place) = place(ports) {
                ports.insert(place, port.clone());
            }
        }
        self.by_name.insert(port.name.clone(), port);
    }
}

//! Which device of this node leads to a pod.

use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Default)]
pub struct Wiring {
    /// The index of each device that can be a pod's own, by its name.
    pub devices: BTreeMap<String, u32>,
    pub neighbours: Vec<Station<IpAddr>>,
    /// What each bridge has learnt, with the name of the port.
    pub bridged: Vec<Station<String>>,
}

/// A hardware address as a device knows it, and what goes with it there.
pub struct Station<T> {
    pub device: String,
    pub mac: String,
    pub value: T,
}

impl Wiring {
    /// A plugin either routes to the pod's device, or makes that a port of a bridge.
    ///
    /// An entry that an earlier pod has left leads nowhere, since a bridge forgets what was behind a port that goes.
    pub fn device_of(&self, ip: IpAddr) -> Option<&str> {
        let neighbours = self.neighbours.iter().filter(|neighbour| neighbour.value == ip);
        let mut names = neighbours.map(|neighbour| self.port_of(neighbour).unwrap_or(&neighbour.device));
        names.find(|name| self.devices.contains_key(*name))
    }

    pub fn name_of(&self, index: u32) -> Option<&str> {
        self.devices.iter().find(|(_, other)| **other == index).map(|(name, _)| name.as_str())
    }

    fn port_of(&self, neighbour: &Station<IpAddr>) -> Option<&str> {
        let is_it = |entry: &&Station<String>| entry.device == neighbour.device && entry.mac == neighbour.mac;
        self.bridged.iter().find(is_it).map(|entry| entry.value.as_str())
    }
}

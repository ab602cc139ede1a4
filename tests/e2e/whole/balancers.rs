//! Simulated load balancers behind the webhook protocol. They can say what they would do with a packet.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;

use crate::support::manifests::With;
use crate::support::*;

/// The balancer that was there before Berth. A balancer's id is its address.
pub const EXISTING: &str = "192.0.2.1";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    pub address: String,
    pub port: u16,
    pub protocol: String,
}

impl Socket {
    /// Someone else listens here, on the first number to which a second claim for 8000 would shift.
    pub fn foreign() -> Self {
        Self { address: EXISTING.into(), port: 8001, protocol: "TCP".into() }
    }

    /// From a listener's `lbSpec` or `lbInfo`. `None` for a balancer's.
    fn of(info: &Value) -> Option<Self> {
        Some(Self {
            address: info["id"].as_str()?.into(),
            port: info["listenerPort"].as_str()?.parse().ok()?,
            protocol: info["listenerProtocol"].as_str()?.into(),
        })
    }

    fn info(&self) -> Value {
        json!({"id": self.address, "listenerPort": self.port.to_string(), "listenerProtocol": self.protocol})
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.address, self.port, self.protocol)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Listener {
    /// Null for the foreign one.
    pub record_id: Value,
    owner: Value,
    source_ranges: Vec<IpNet>,
    pub backends: BTreeSet<String>,
    /// The listener that had its socket last, and for how long the socket was closed in between.
    pub predecessor: Option<(Value, Duration)>,
}

#[derive(Clone, Default)]
pub struct Balancers {
    pub addresses: BTreeSet<String>,
    pub listeners: BTreeMap<Socket, Listener>,
    /// The sockets on which a listener was asked for while another was there.
    pub collisions: Vec<Socket>,
    /// The address that each `recordID` got. No address is used twice.
    created: BTreeMap<String, String>,
    closed: BTreeMap<Socket, (Value, Instant)>,
}

impl Balancers {
    pub fn new() -> Self {
        let listeners = [(Socket::foreign(), Listener::default())].into();
        Self { addresses: [EXISTING.into()].into(), listeners, ..Self::default() }
    }

    /// The backends that a packet from `client` could reach. `None` if it would be refused.
    pub fn deliver(&self, client: IpAddr, socket: &Socket) -> Option<&BTreeSet<String>> {
        let Listener { source_ranges, backends, .. } = self.listeners.get(socket)?;
        let is_admitted = source_ranges.is_empty() || source_ranges.iter().any(|range| range.contains(&client));
        is_admitted.then_some(backends)
    }

    /// The sockets of the listeners that Berth made.
    pub fn own_sockets(&self) -> BTreeSet<Socket> {
        self.listeners.iter().filter(|(_, it)| !it.record_id.is_null()).map(|(socket, _)| socket.clone()).collect()
    }

    /// `None` for a hook that needs no balancer.
    pub fn answer(&mut self, hook: &str, request: &Value) -> Option<Value> {
        let info = &request["lbInfo"];
        let backend = request["backendAddr"].as_str().unwrap_or_default();
        let outcome = match hook {
            "describeDriver" => Ok(json!({"settings": {"TCP": ["sourceRanges"], "UDP": ["sourceRanges"]}})),
            "listLoadBalancer" => self.list(info["id"].as_str()?),
            "createLoadBalancer" => match Socket::of(&request["lbSpec"]) {
                Some(socket) => self.open(socket, request),
                None => Ok(self.create(&request["recordID"])),
            },
            "deleteLoadBalancer" => {
                self.delete(info);
                Ok(json!({}))
            }
            "ensureLoadBalancer" => self.change(info, |listener| listener.source_ranges = source_ranges(request)),
            "ensureBackend" => self.change(info, |listener| listener.backends.extend([backend.to_owned()])),
            // Removing what is absent succeeds.
            "deregisterBackend" => self.change(info, |it| it.backends.retain(|it| it != backend)).or(Ok(json!({}))),
            _ => return None,
        };
        Some(match outcome {
            Ok(reply) => reply.with(json!({"status": "Succ"})),
            Err(message) => json!({"status": "Fail", "msg": message}),
        })
    }

    fn create(&mut self, record_id: &Value) -> Value {
        let next = format!("203.0.113.{}", self.created.len() + 1);
        let address = self.created.entry(record_id.to_string()).or_insert(next);
        self.addresses.insert(address.clone());
        json!({"lbInfo": {"id": address, "address": address}})
    }

    fn open(&mut self, socket: Socket, request: &Value) -> Result<Value, &'static str> {
        if !self.addresses.contains(&socket.address) {
            return Err("there is no such balancer");
        }
        let listener = self.listeners.entry(socket.clone()).or_insert_with(|| Listener {
            record_id: request["recordID"].clone(),
            owner: request["owner"].clone(),
            predecessor: self.closed.get(&socket).map(|(id, since)| (id.clone(), since.elapsed())),
            ..Listener::default()
        });
        if listener.record_id != request["recordID"] {
            self.collisions.push(socket);
            return Err("the port is taken");
        }
        listener.source_ranges = source_ranges(request);
        Ok(json!({"lbInfo": socket.info()}))
    }

    fn delete(&mut self, info: &Value) {
        let Some(socket) = Socket::of(info) else {
            self.addresses.retain(|address| info["id"] != **address);
            return self.listeners.retain(|socket, _| info["id"] != socket.address);
        };
        if let Some(listener) = self.listeners.remove(&socket) {
            self.closed.insert(socket, (listener.record_id, Instant::now()));
        }
    }

    fn change(&mut self, info: &Value, change: impl FnOnce(&mut Listener)) -> Result<Value, &'static str> {
        let listener = Socket::of(info).and_then(|socket| self.listeners.get_mut(&socket));
        change(listener.ok_or("there is no such listener")?);
        Ok(json!({}))
    }

    fn list(&self, address: &str) -> Result<Value, &'static str> {
        if !self.addresses.contains(address) {
            return Err("there is no such balancer");
        }
        let mut listeners = Vec::new();
        for (socket, listener) in self.listeners.iter().filter(|(socket, _)| socket.address == address) {
            let Listener { record_id, owner, backends, .. } = listener;
            let mut listed = json!({"protocol": socket.protocol, "port": socket.port});
            if !record_id.is_null() {
                let own = json!({"recordID": record_id, "owner": owner, "lbInfo": socket.info(), "backends": backends});
                listed = listed.with(own);
            }
            listeners.push(listed);
        }
        Ok(json!({"address": address, "listeners": listeners}))
    }
}

fn source_ranges(request: &Value) -> Vec<IpNet> {
    let list = request["attributes"]["sourceRanges"].as_str();
    list.into_iter().flat_map(|list| list.split(',')).map(|range| range.parse().unwrap()).collect()
}

//! Simulated load balancers behind the webhook protocol, for pools and for LBCF's objects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_actors::runtime::now;
use ipnet::IpNet;

use super::socket::{Listener, Socket};
use crate::script::objects::EXISTING;
use crate::support::manifests::With;
use crate::support::*;

type Answer = Result<Value, &'static str>;

/// Something that Berth took away.
#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    /// The listener's.
    pub record_id: Value,
    /// `None` for the listener itself.
    pub backend: Option<String>,
}

#[derive(Clone, Default)]
pub struct Balancers {
    /// Those of pools, by id.
    pub addresses: BTreeMap<String, String>,
    pub listeners: BTreeMap<Socket, Listener>,
    /// Those of LBCF's objects, by id, each with its object's name and its backends.
    pub standalone: BTreeMap<String, (String, BTreeSet<String>)>,
    /// The id and the backend of those that no `BackendRecord` has been seen to name since they were registered.
    pub unrecorded: BTreeSet<(String, String)>,
    /// The sockets on which a listener was asked for while another was there.
    pub collisions: Vec<Socket>,
    /// Since the round began.
    pub removals: Vec<Removal>,
    /// The addresses that a balancer has got or given up since the round began. Berth may not know yet.
    pub changed_addresses: BTreeSet<String>,
    /// The id that each `recordID` got.
    created: BTreeMap<String, String>,
    addresses_given: u8,
    /// The address that a balancer gave up last. The next new balancer gets it.
    given_up: Option<String>,
    /// The last listener on each socket, and when it closed.
    closed: BTreeMap<Socket, (Value, i64)>,
}

impl Balancers {
    pub fn new() -> Self {
        let listeners = [(Socket::foreign(), Listener::default())].into();
        Self { addresses: [(EXISTING.into(), EXISTING.into())].into(), listeners, ..Self::default() }
    }

    /// The sockets of the listeners that Berth made.
    pub fn own_sockets(&self) -> BTreeSet<Socket> {
        self.listeners.iter().filter(|(_, it)| !it.record_id.is_null()).map(|(socket, _)| socket.clone()).collect()
    }

    pub fn change_address(&mut self, which: usize) {
        let Some(id) = self.addresses.keys().filter(|id| *id != EXISTING).cycle().nth(which).cloned() else { return };
        let new = self.new_address();
        let old = self.addresses.insert(id, new.clone()).unwrap();
        self.given_up = Some(old.clone());
        self.changed_addresses.extend([old.clone(), new.clone()]);
        let moved: Vec<_> = self.listeners.extract_if(.., |socket, _| socket.address == old).collect();
        self.listeners.extend(moved.into_iter().map(|(socket, it)| (Socket { address: new.clone(), ..socket }, it)));
    }

    /// Drops the listeners and backends that are gone in `later`, and those whose address Berth may not know.
    pub fn keep_what_lasts(&mut self, later: &Self) {
        self.listeners.retain(|socket, listener| {
            let Some(same) = later.listeners.get(socket).filter(|it| it.record_id == listener.record_id) else {
                return false;
            };
            listener.backends.retain(|backend| same.backends.contains(backend));
            !later.changed_addresses.contains(&socket.address)
        });
    }

    pub fn has_made_standalone(&self, request: &Value) -> bool {
        self.created.get(&request["recordID"].to_string()).is_some_and(|id| self.standalone.contains_key(id))
    }

    pub fn note_records(&mut self, records: &[Value]) {
        let names = |record: &Value, (id, backend): &(String, String)| {
            record["spec"]["lbInfo"]["id"] == **id && record["status"]["backendAddr"] == **backend
        };
        // One that is being deleted is of an earlier registration, and has to go before the next can be written.
        let staying: Vec<_> =
            records.iter().filter(|record| record["metadata"]["deletionTimestamp"].is_null()).collect();
        self.unrecorded.retain(|backend| !staying.iter().any(|record| names(record, backend)));
    }

    fn new_address(&mut self) -> String {
        self.addresses_given += 1;
        format!("203.0.113.{}", self.addresses_given)
    }

    /// `None` for a hook that it lacks.
    pub fn answer(&mut self, hook: &str, request: &Value) -> Option<Value> {
        let info = &request["lbInfo"];
        let backend = request["backendAddr"].as_str().unwrap_or_default();
        let outcome = match hook {
            "describeDriver" => Ok(json!({"settings": {"TCP": ["sourceRanges"], "UDP": ["sourceRanges"]}})),
            "validateLoadBalancer" | "validateBackend" => Ok(json!({"succ": true})),
            "listLoadBalancer" => self.list(info),
            "createLoadBalancer" if request["lbSpec"]["listenerPort"].is_string() => self.open(request),
            "createLoadBalancer" => Ok(self.create(request)),
            "ensureLoadBalancer" => self.update(request),
            "deleteLoadBalancer" => Ok(self.delete(info)),
            "generateBackendAddr" => {
                let pod = &request["podBackend"];
                let ip = pod["pod"]["status"]["podIP"].as_str().ok_or("the pod has no IP");
                ip.map(|ip| json!({"backendAddr": format!("{ip}:{}", pod["port"]["port"])}))
            }
            "ensureBackend" => self.register(info, backend),
            "deregisterBackend" => Ok(self.deregister(info, backend)),
            _ => return None,
        };
        Some(match outcome {
            Ok(reply) => reply.with(json!({"status": "Succ"})),
            Err(message) => json!({"status": "Fail", "msg": message}),
        })
    }

    /// The listener that a request is about, as it is now.
    pub fn listener_in(&self, request: &Value) -> Option<(Socket, Listener)> {
        let socket = self.socket_of(&request["lbInfo"]).or_else(|| self.socket_of(&request["lbSpec"]))?;
        self.listeners.get(&socket).cloned().map(|listener| (socket, listener))
    }

    /// From a listener's `lbSpec` or `lbInfo`. `None` for a balancer's, and if its balancer is gone.
    fn socket_of(&self, info: &Value) -> Option<Socket> {
        Some(Socket {
            address: self.addresses.get(info["id"].as_str()?)?.clone(),
            port: info["listenerPort"].as_str()?.parse().ok()?,
            protocol: info["listenerProtocol"].as_str()?.into(),
        })
    }

    fn create(&mut self, request: &Value) -> Value {
        let next = format!("lb-{}", self.created.len() + 1);
        let id = self.created.entry(request["recordID"].to_string()).or_insert(next).clone();
        if let Some(name) = request["lbSpec"]["name"].as_str() {
            self.standalone.entry(id.clone()).or_insert((name.into(), BTreeSet::new()));
            return json!({"lbInfo": {"id": id}});
        }
        if !self.addresses.contains_key(&id) {
            let address = self.given_up.take().unwrap_or_else(|| self.new_address());
            self.addresses.insert(id.clone(), address);
        }
        json!({"lbInfo": {"id": id, "address": self.addresses[&id]}})
    }

    fn open(&mut self, request: &Value) -> Answer {
        let socket = self.socket_of(&request["lbSpec"]).ok_or("there is no such balancer")?;
        let since = |closed_at: i64| Duration::from_millis((now() - closed_at).max(0) as u64);
        let listener = self.listeners.entry(socket.clone()).or_insert_with(|| Listener {
            record_id: request["recordID"].clone(),
            owner: request["owner"].clone(),
            predecessor: self.closed.get(&socket).map(|(id, closed_at)| (id.clone(), since(*closed_at))),
            ..Listener::default()
        });
        if listener.record_id != request["recordID"] {
            self.collisions.push(socket);
            return Err("the port is taken");
        }
        listener.source_ranges = source_ranges(request);
        Ok(json!({"lbInfo": listener_info(&request["lbSpec"]["id"], &socket)}))
    }

    fn update(&mut self, request: &Value) -> Answer {
        if request["lbInfo"]["listenerPort"].is_string() {
            self.listener(&request["lbInfo"]).ok_or("there is no such listener")?.source_ranges =
                source_ranges(request);
        }
        Ok(json!({}))
    }

    fn delete(&mut self, info: &Value) -> Value {
        let id = info["id"].as_str().unwrap_or_default();
        let sockets = if info["listenerPort"].is_string() {
            Vec::from_iter(self.socket_of(info))
        } else {
            self.standalone.remove(id);
            let address = self.addresses.remove(id);
            self.listeners.keys().filter(|socket| Some(&socket.address) == address.as_ref()).cloned().collect()
        };
        for socket in sockets {
            let Some(Listener { record_id, .. }) = self.listeners.remove(&socket) else { continue };
            self.removals.push(Removal { record_id: record_id.clone(), backend: None });
            self.closed.insert(socket, (record_id, now()));
        }
        json!({})
    }

    fn listener(&mut self, info: &Value) -> Option<&mut Listener> {
        let socket = self.socket_of(info)?;
        self.listeners.get_mut(&socket)
    }

    fn backends(&mut self, info: &Value) -> Option<&mut BTreeSet<String>> {
        if info["listenerPort"].is_string() {
            return Some(&mut self.listener(info)?.backends);
        }
        Some(&mut self.standalone.get_mut(info["id"].as_str()?)?.1)
    }

    fn register(&mut self, info: &Value, backend: &str) -> Answer {
        self.backends(info).ok_or("there is no such listener")?.insert(backend.into());
        if let Some(id) = info["id"].as_str().filter(|id| self.standalone.contains_key(*id)) {
            self.unrecorded.insert((id.into(), backend.into()));
        }
        Ok(json!({}))
    }

    /// Removing what is absent succeeds.
    fn deregister(&mut self, info: &Value, backend: &str) -> Value {
        let was_there = self.backends(info).is_some_and(|backends| backends.remove(backend));
        if was_there && let Some(listener) = self.listener(info) {
            let record_id = listener.record_id.clone();
            self.removals.push(Removal { record_id, backend: Some(backend.into()) });
        }
        json!({})
    }

    fn list(&self, info: &Value) -> Answer {
        let id = &info["id"];
        let address = self.addresses.get(id.as_str().unwrap_or_default()).ok_or("there is no such balancer")?;
        let mut listeners = Vec::new();
        for (socket, listener) in self.listeners.iter().filter(|(socket, _)| socket.address == *address) {
            let Listener { record_id, owner, backends, .. } = listener;
            let mut listed = json!({"protocol": socket.protocol, "port": socket.port});
            if !record_id.is_null() {
                let info = listener_info(id, socket);
                listed =
                    listed.with(json!({"recordID": record_id, "owner": owner, "lbInfo": info, "backends": backends}));
            }
            listeners.push(listed);
        }
        Ok(json!({"address": address, "listeners": listeners}))
    }
}

fn listener_info(id: &Value, socket: &Socket) -> Value {
    json!({"id": id, "listenerPort": socket.port.to_string(), "listenerProtocol": socket.protocol})
}

fn source_ranges(request: &Value) -> Vec<IpNet> {
    let list = request["attributes"]["sourceRanges"].as_str();
    list.into_iter().flat_map(|list| list.split(',')).map(|range| range.parse().unwrap()).collect()
}

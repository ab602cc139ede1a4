//! The ports that owners have, whichever API they asked by.

use super::observation::*;
use super::socket::Socket;
use crate::script::objects::{APP_PORT, GATEWAY_PORT};
use crate::support::*;

pub struct Port<'a> {
    /// As `berth who` names it.
    pub owner: String,
    /// The `PortClaim` or Gateway.
    pub object: &'a Value,
    pub socket: Socket,
    pub balancer: &'a str,
    /// Whether its owner is told that it works.
    pub is_ready: bool,
    /// Whether its owner asks for it in every edit.
    pub is_constant: bool,
    /// The Service or Pod that it should lead to, if that exists.
    pub target: Option<&'a Value>,
    /// The pod's own number.
    pub target_port: u16,
}

impl Observation {
    pub fn ports(&self) -> Vec<Port<'_>> {
        let of_claims = self.claims.iter().flat_map(|claim| self.ports_of_claim(claim));
        of_claims.chain(self.gateways.iter().flat_map(|gateway| self.ports_of_gateway(gateway))).collect()
    }

    /// Every granted port with its owner, as the copies have them.
    pub fn grants(&self) -> Vec<(Socket, String)> {
        self.copies.iter().flat_map(grants_of).collect()
    }

    /// The owner of each listener that carries traffic, or that a webhook was asked to make for it.
    pub fn owners_of_listeners(&self) -> Vec<(Socket, String)> {
        let mut owners = Vec::new();
        for copy in &self.copies {
            for (grant, (socket, owner)) in items(&copy["status"]["grants"]).zip(grants_of(copy)) {
                let Some(listener) = self.balancers.listeners.get(&socket) else { continue };
                let is_its = if listener.owner.is_null() {
                    !listener.backends.is_empty()
                } else {
                    listener.record_id == format!("createLoadBalancer({})", grant["recordID"].as_str().unwrap())
                };
                owners.extend(is_its.then_some((socket, owner)));
            }
        }
        owners
    }

    fn ports_of_claim<'a>(&'a self, claim: &'a Value) -> impl Iterator<Item = Port<'a>> {
        items(&claim["status"]["endpoints"]).map(move |endpoint| Port {
            owner: owner_of(claim),
            object: claim,
            socket: Socket::new(&endpoint["address"], &endpoint["externalPort"], &endpoint["protocol"]),
            balancer: endpoint["balancer"].as_str().unwrap(),
            is_ready: is_ready(claim),
            is_constant: endpoint["port"] == APP_PORT && endpoint["protocol"] == "TCP",
            target: self.target_of(claim),
            target_port: endpoint["port"].as_u64().unwrap() as u16,
        })
    }

    /// From the copies, since a Gateway's status does not show a port that it is waiting to give up.
    fn ports_of_gateway<'a>(&'a self, gateway: &'a Value) -> Vec<Port<'a>> {
        let owner = format!("gateway/default/{}", name(gateway));
        let route = named(&self.routes, name(gateway));
        let service = route.and_then(|route| route["spec"]["rules"][0]["backendRefs"][0]["name"].as_str());
        let mut ports = Vec::new();
        for copy in &self.copies {
            for grant in items(&copy["status"]["grants"]).filter(|grant| grant["claim"] == owner) {
                let socket = Socket::new(&copy["status"]["address"], &grant["externalPort"], &grant["protocol"]);
                ports.push(Port {
                    owner: owner.clone(),
                    object: gateway,
                    is_ready: programmed_sockets(gateway).contains(&socket),
                    is_constant: socket.port == GATEWAY_PORT,
                    socket,
                    balancer: name(copy),
                    target: service.and_then(|service| named(&self.services, service)),
                    target_port: APP_PORT,
                });
            }
        }
        ports
    }
}

pub fn grants_of(copy: &Value) -> impl Iterator<Item = (Socket, String)> {
    items(&copy["status"]["grants"]).map(|grant| {
        let socket = Socket::new(&copy["status"]["address"], &grant["externalPort"], &grant["protocol"]);
        (socket, grant["claim"].as_str().unwrap().to_owned())
    })
}

/// As `berth who` names it.
pub fn owner_of(claim: &Value) -> String {
    match name(claim).split_once('-') {
        Some((kind @ ("service" | "pod"), target)) => format!("{kind}/default/{target}"),
        _ => format!("portclaim/default/{}", name(claim)),
    }
}

/// Where a Gateway's status says that it works.
pub fn programmed_sockets(gateway: &Value) -> Vec<Socket> {
    let is_programmed = |listener: &&Value| {
        let status = items(&gateway["status"]["listeners"]).find(|status| status["name"] == listener["name"]);
        condition(&json!({"status": status}), "Programmed")["status"] == "True"
    };
    let address = &gateway["status"]["addresses"][0]["value"];
    let listeners = items(&gateway["spec"]["listeners"]).filter(is_programmed);
    listeners.map(|listener| Socket::new(address, &listener["port"], &listener["protocol"])).collect()
}

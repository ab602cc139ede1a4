//! Chooses what users do and what goes wrong. It never looks at the cluster, so a seed alone gives the moves.

use std::collections::{BTreeMap, BTreeSet};

use super::balancers::EXISTING;
use super::faults::{BerthFault, DriverFault};
use super::moves::*;
use crate::support::manifests::*;
use crate::support::*;

const APPS: u8 = 5;
const MOVES_A_ROUND: usize = 24;
const POOL_CHOICES: [&str; 4] = ["east", "east", "west", "east,west"];
/// Each has 8000/TCP, so that one port of a Service is always there.
const PORT_CHOICES: [&[&str]; 3] = [&["8000"], &["8000", "8000/UDP"], &["8000", "9000"]];

#[derive(Debug, PartialEq)]
pub struct Round {
    pub driver_fault: DriverFault,
    pub berth_fault: BerthFault,
    /// How many of the moves come before Berth's fault.
    pub strikes_after: usize,
    pub moves: Vec<Move>,
}

#[derive(Clone)]
struct Service {
    pools: &'static str,
    ports: &'static [&'static str],
    names_address: bool,
    /// The annotation that is misspelt.
    typo: Option<&'static str>,
}

pub struct Generator {
    random: fastrand::Rng,
    /// The faults that have yet to come, before any comes again.
    berth_faults: Vec<BerthFault>,
    services: BTreeMap<String, Service>,
    claims: BTreeSet<String>,
    /// With the last byte of each one's IP.
    pods: BTreeMap<String, u8>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, berth_faults: Vec::new(), services: [].into(), claims: [].into(), pods: [].into() }
    }

    pub fn round(&mut self) -> Round {
        if self.berth_faults.is_empty() {
            self.berth_faults = BerthFault::ALL.into();
            self.random.shuffle(&mut self.berth_faults);
        }
        Round {
            driver_fault: self.pick(DriverFault::ALL),
            berth_fault: self.berth_faults.remove(0),
            strikes_after: self.random.usize(..MOVES_A_ROUND),
            moves: (0..MOVES_A_ROUND).map(|_| self.next_move()).collect(),
        }
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    fn next_move(&mut self) -> Move {
        let app = format!("app{}", self.random.u8(..APPS));
        match self.random.u8(..20) {
            0..8 => self.change_pod(&app),
            8..15 => self.change_service(app),
            15..18 => self.change_claim(app),
            18 => self.edit_pool(),
            _ if self.random.bool() => harmless("drain a balancer".into(), Action::Drain(self.random.usize(..8))),
            _ => harmless("cancel all drains".into(), Action::CancelDrains),
        }
    }

    fn change_pod(&mut self, app: &str) -> Move {
        let name = format!("{app}-{}", self.random.u8(..2));
        if !self.pods.contains_key(&name) {
            return self.start_pod(name, app);
        }
        if self.random.bool() {
            let is_ready = self.random.bool();
            return harmless(format!("set pod {name} ready: {is_ready}"), Action::SetReady(name, is_ready));
        }
        self.pods.remove(&name);
        Move { story: format!("end pod {name}"), frees: Some(format!("pod-{name}")), action: Action::EndPod(name) }
    }

    /// It gets the lowest free IP, which another app's pod has often just had.
    fn start_pod(&mut self, name: String, app: &str) -> Move {
        let host = (1..=u8::MAX).find(|host| !self.pods.values().any(|taken| taken == host)).unwrap();
        self.pods.insert(name.clone(), host);
        let ip = format!("10.0.0.{host}");
        let mut pod = pod_of(&name, app);
        let mut story = format!("start pod {name} at {ip}");
        if self.random.u8(..4) == 0 {
            let pool = self.pick(POOLS);
            pod = pod.with(annotated(json!({"berth.dev/pool": pool})));
            story += &format!(", with a port of its own in {pool}");
        }
        harmless(story, Action::StartPod { pod, ip })
    }

    fn change_service(&mut self, app: String) -> Move {
        let claim = format!("service-{app}");
        let Some(mut service) = self.services.remove(&app) else {
            let (pools, ports) = (self.pick(POOL_CHOICES), self.pick(PORT_CHOICES));
            return self.apply_service(app, Service { pools, ports, names_address: false, typo: None }, Some(claim));
        };
        let mut frees = None;
        match self.random.u8(..8) {
            _ if service.typo.is_some() && self.random.bool() => service.typo = None,
            0 => {
                let story = format!("delete Service {app}");
                return Move { story, action: Action::Delete("services", app), frees: Some(claim) };
            }
            1 | 2 => {
                service = Service { pools: self.pick(POOL_CHOICES), names_address: false, ..service };
                frees = Some(claim);
            }
            3 => {
                service = Service { pools: POOLS[0], names_address: true, ..service };
                frees = Some(claim);
            }
            4 | 5 => service.typo = Some(self.pick(["berth.dev/pool", "berth.dev/exact-ports"])),
            _ => service.ports = self.pick(PORT_CHOICES),
        }
        self.apply_service(app, service, frees)
    }

    fn apply_service(&mut self, app: String, service: Service, frees: Option<String>) -> Move {
        let mut annotations = json!({"berth.dev/pool": service.pools});
        if service.names_address {
            annotations["berth.dev/address"] = EXISTING.into();
        }
        if let Some(misspelt) = service.typo {
            annotations[misspelt] = TYPO.into();
        }
        let story = format!("apply Service {app} with {:?} and {annotations}", service.ports);
        let object = plain_service(&app, service.ports).with(annotated(annotations));
        self.services.insert(app, service);
        Move { story, action: Action::Apply(object), frees }
    }

    fn change_claim(&mut self, app: String) -> Move {
        let name = format!("written-{app}");
        let frees = Some(name.clone());
        if self.claims.contains(&name) && self.random.u8(..3) == 0 {
            self.claims.remove(&name);
            return Move {
                story: format!("delete PortClaim {name}"),
                action: Action::Delete("portclaims", name),
                frees,
            };
        }
        let mut more = json!({"ports": [{"port": 8000}]});
        if self.random.bool() {
            more["ports"][0]["externalPort"] = self.random.u16(8000..8004).into();
        }
        if self.random.bool() {
            more["listener"] = json!({"sourceRanges": [CLAIM_RANGE]});
        }
        let object = claim(&name, self.pick(POOLS), &app, more);
        let story = format!("apply PortClaim {name} with {}", object["spec"]);
        self.claims.insert(name);
        Move { story, action: Action::Apply(object), frees }
    }

    fn edit_pool(&mut self) -> Move {
        let name = self.pick(POOLS);
        let is_restricted = self.random.bool();
        let max_listeners = self.random.u32(3..8);
        let story = format!("give pool {name} {max_listeners} listeners a balancer, and ranges: {is_restricted}");
        harmless(story, Action::Apply(pool_with(name, is_restricted, max_listeners)))
    }
}

/// A move by which no owner gives up a port.
fn harmless(story: String, action: Action) -> Move {
    Move { story, action, frees: None }
}

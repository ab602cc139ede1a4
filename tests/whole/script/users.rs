//! The moves on Services, pods, written claims and pools.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::moves::{Action, Move};
use super::objects::*;
use crate::support::manifests::*;
use crate::support::*;

const APPS: u8 = 4;
const POOL_CHOICES: [&str; 7] = ["east", "east", "west", "north", "north", "east,west", "west,north"];
const PORT_CHOICES: [&[&str]; 3] = [&["8000"], &["8000", "8000/UDP"], &["8000", "9000"]];
const RANGE_CHOICES: [Option<&str>; 3] = [None, Some(CLAIM_RANGE), Some(POOL_RANGE)];
const MISSPELT: [&str; 2] = ["berth.dev/pool", "berth.dev/exact-ports"];

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

pub fn some_app(random: &mut Rng) -> String {
    format!("app{}", random.u8(..APPS))
}

#[derive(Clone)]
struct Service {
    pools: &'static str,
    ports: &'static [&'static str],
    names_address: bool,
    ranges: Option<&'static str>,
    /// The annotation that is misspelt.
    typo: Option<&'static str>,
}

/// What users have made so far.
#[derive(Default)]
pub struct Users {
    services: BTreeMap<String, Service>,
    claims: BTreeSet<String>,
    /// With the last byte of each one's IP.
    pods: BTreeMap<String, u8>,
}

impl Users {
    pub fn change_pod(&mut self, random: &mut Rng) -> Move {
        let app = some_app(random);
        let name = format!("{app}-{}", random.u8(..2));
        if !self.pods.contains_key(&name) {
            return self.start_pod(random, &name, &app);
        }
        let step = match random.u8(..5) {
            0 => Move::new(format!("make pod {name} ready"), Action::SetReady(name.clone(), true)),
            1 => Move::new(format!("make pod {name} unready"), Action::SetReady(name.clone(), false)),
            2 => Move::new(format!("have pod {name} terminate"), Action::Delete("pods", name.clone())),
            _ => {
                self.pods.remove(&name);
                Move::new(format!("end pod {name}"), Action::EndPod(name.clone())).freeing("pod", &name)
            }
        };
        step.withdrawing(&name)
    }

    /// It gets the lowest free IP, which another app's pod has often just had.
    fn start_pod(&mut self, random: &mut Rng, name: &str, app: &str) -> Move {
        let host = (1..=u8::MAX).find(|host| !self.pods.values().any(|taken| taken == host)).unwrap();
        self.pods.insert(name.into(), host);
        let ip = format!("10.0.0.{host}");
        let mut pod = pod_of(name, app);
        let mut story = format!("start pod {name} at {ip}");
        if random.u8(..4) == 0 {
            let pool = pick(random, POOLS);
            let gate = json!({"spec": {"readinessGates": [{"conditionType": READINESS_GATE}]}});
            pod = pod.with(annotated(json!({"berth.dev/pool": pool}))).with(gate);
            story += &format!(", with a port of its own in {pool}");
        }
        Move::new(story, Action::StartPod { pod, ip })
    }

    pub fn change_service(&mut self, random: &mut Rng) -> Move {
        let app = some_app(random);
        let Some(mut service) = self.services.remove(&app) else {
            let pools = pick(random, POOL_CHOICES);
            let ranges = if pools != POOLS[1] { pick(random, RANGE_CHOICES) } else { None };
            let service =
                Service { pools, ports: pick(random, PORT_CHOICES), names_address: false, ranges, typo: None };
            return self.apply_service(&app, service).freeing("service", &app);
        };
        match random.u8(..10) {
            // What its owner asked for meanwhile takes effect now.
            _ if service.typo.is_some() && random.bool() => service.typo = None,
            0 => {
                let deletion = Move::new(format!("delete Service {app}"), Action::Delete("services", app.clone()));
                return deletion.freeing("service", &app).withdrawing(&app);
            }
            1 | 2 => {
                let service = Service { pools: pick(random, POOL_CHOICES), names_address: false, ..service };
                return self.apply_service(&app, service).freeing("service", &app);
            }
            3 => {
                let service = Service { pools: POOLS[0], names_address: true, ..service };
                return self.apply_service(&app, service).freeing("service", &app);
            }
            4 => service.typo = Some(pick(random, MISSPELT)),
            edit @ 5..8 => {
                if edit == 5 {
                    service.typo = Some(pick(random, MISSPELT));
                }
                service.ranges = pick(random, RANGE_CHOICES);
                return self.apply_service(&app, service).withdrawing(&app).listing(&app);
            }
            _ => service.ports = pick(random, PORT_CHOICES),
        }
        self.apply_service(&app, service)
    }

    fn apply_service(&mut self, app: &str, service: Service) -> Move {
        let mut annotations = json!({"berth.dev/pool": service.pools});
        if service.names_address {
            annotations["berth.dev/address"] = EXISTING.into();
        }
        if let Some(ranges) = service.ranges {
            annotations["berth.dev/source-ranges"] = ranges.into();
        }
        if let Some(misspelt) = service.typo {
            annotations[misspelt] = TYPO.into();
        }
        let story = format!("apply Service {app} with {:?} and {annotations}", service.ports);
        let object = plain_service(app, service.ports).with(annotated(annotations));
        self.services.insert(app.into(), service);
        Move::new(story, Action::Apply(object))
    }

    pub fn change_claim(&mut self, random: &mut Rng) -> Move {
        let app = some_app(random);
        let name = format!("written-{app}");
        if self.claims.contains(&name) && random.u8(..3) == 0 {
            self.claims.remove(&name);
            let deletion = Move::new(format!("delete PortClaim {name}"), Action::Delete("portclaims", name.clone()));
            return deletion.freeing("portclaim", &name);
        }
        let pool = pick(random, POOLS);
        let mut more = json!({"ports": [{"port": APP_PORT}]});
        if random.bool() {
            more["ports"][0]["externalPort"] = random.u16(APP_PORT..APP_PORT + 4).into();
        }
        if is_restricted_in(random, pool) {
            more["listener"] = json!({"sourceRanges": [CLAIM_RANGE]});
        }
        let target = if random.u8(..3) == 0 { some_app(random) } else { app };
        let object = claim(&name, pool, &target, more);
        let story = format!("apply PortClaim {name} with {}", object["spec"]);
        self.claims.insert(name.clone());
        Move::new(story, Action::Apply(object)).freeing("portclaim", &name)
    }
}

/// Less often where that closes ports, or a run would carry little traffic.
fn is_restricted_in(random: &mut Rng, pool: &str) -> bool {
    random.u8(..if pool == POOLS[0] { 2 } else { 4 }) == 0
}

pub fn change_pool(random: &mut Rng) -> Move {
    match random.u8(..5) {
        0 | 1 => Move::new("drain a balancer".into(), Action::Drain(random.usize(..8))),
        2 => Move::new("cancel all drains".into(), Action::CancelDrains),
        _ => {
            let name = pick(random, POOLS);
            let is_restricted = is_restricted_in(random, name) || name == SERVICE_POOL && random.bool();
            let max_listeners = random.u32(2..8);
            let story = format!("give pool {name} {max_listeners} listeners a balancer, and ranges: {is_restricted}");
            let edit = Move::new(story, Action::Apply(pool_with(name, is_restricted, max_listeners)));
            // A port loses its backends if its driver does not take new ranges, or its Service's list widens.
            if is_restricted || name == SERVICE_POOL { edit.withdrawing(name) } else { edit }
        }
    }
}

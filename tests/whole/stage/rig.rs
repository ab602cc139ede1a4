//! Two simulated machines.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use berth_rig::{ApiServer, Faults, HEALTH_PORT, HISTORY_PORT, HttpServer, Machine, Process, elapsed, serve_http};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::interface::{APIS, FLAGS, Stage};
use crate::checks::{self, Sending};
use crate::outside::Driver;
use crate::script::{LeaderFault, MachineFault, Role};
use crate::support::rig::Installation;
use crate::support::*;

const LONGEST_TAKEOVER: Duration = Duration::from_secs(180);
const LOOK_FOR_LEADER: Duration = Duration::from_millis(500);
const SLICES: &str = "endpointslices.discovery.k8s.io";
const SHOWN_KINDS: [&str; 7] = [
    "balancers.berth.dev",
    "portclaims.berth.dev",
    "services",
    SLICES,
    "gateways.gateway.networking.k8s.io",
    "loadbalancers.lbcf.tkestack.io",
    "backendrecords.lbcf.tkestack.io",
];

/// What the machines' requests have shown.
#[derive(Default)]
struct Tapped {
    requests: Vec<String>,
    first_breach: Option<String>,
}

pub struct RigStage {
    api_server: ApiServer,
    objects: Objects,
    args: Vec<String>,
    /// The first led when the last round ended.
    berths: [Process; 2],
    driver: Driver,
    driver_server: HttpServer,
    tapped: Arc<Mutex<Tapped>>,
}

impl RigStage {
    pub async fn start(flags: &[&str]) -> Result<Self> {
        let installation = Installation::of(&APIS)?;
        let mut args = installation.args.clone();
        args.retain(|arg| !flags.iter().any(|flag| flag.split('=').next() == arg.split('=').next()));
        args.extend(FLAGS.iter().chain(flags).map(ToString::to_string));
        let tapped = Arc::<Mutex<Tapped>>::default();
        let driver = Driver::new();
        follow_ports(&installation.api_server, driver.clone());
        let start = |name| {
            let machine = installation.machine(name)?;
            tap(&machine, &installation.api_server, driver.clone(), tapped.clone());
            spawn(&machine, &args)
        };
        let berths = [start("a")?, start("b")?];
        let mut stage = Self {
            objects: Objects::new(installation.api_server.client()),
            api_server: installation.api_server,
            args,
            berths,
            driver_server: serve_http(driver.routes())?,
            driver,
            tapped,
        };
        stage.heal().await?;
        Ok(stage)
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.tapped.lock().requests)
    }

    /// The objects, the history of each Berth that answers, and what each has printed.
    pub async fn evidence(&self) -> String {
        let mut text = "The objects:\n".to_owned();
        for mut object in SHOWN_KINDS.iter().flat_map(|kind| self.api_server.objects(kind)) {
            object["metadata"]["managedFields"].take();
            text += &format!("{} {} {object}\n", object["kind"], object["metadata"]["name"]);
        }
        for Process { machine, .. } in &self.berths {
            text += &format!("The history on {}:\n", machine.name);
            let answer = machine.get(HISTORY_PORT, "/api/v1/history?last=10000").await.unwrap_or_default();
            for line in items(&serde_json::from_str::<Value>(&answer.1).unwrap_or_default()["records"]) {
                let field = |name: &str| line[name].as_str().unwrap_or_default();
                text += &format!("{:>5} {} {} {}\n", line["seq"], field("time"), field("kind"), field("message"));
            }
            text += &format!("\nThe output on {}:\n{}\n", machine.name, machine.log());
        }
        text
    }

    fn berth(&self, role: Role) -> &Process {
        &self.berths[usize::from(role == Role::Standby)]
    }

    /// As the kubelet does. Only a Berth that could not reach the API server may have ended by itself.
    fn restart_ended(&mut self) -> Result<()> {
        for berth in &mut self.berths {
            let Some(exit) = berth.exited() else { continue };
            if let Err(why) = exit {
                let is_expected = why.contains("it was killed") || why.contains("no answer from the API server");
                ensure!(is_expected, "Berth on {} ended: {why}", berth.machine.name);
            }
            *berth = spawn(&berth.machine, &self.args)?;
        }
        Ok(())
    }

    async fn probe(&self, role: Role, path: &str) -> Result<String> {
        let (status, body) = self.berth(role).machine.get(HEALTH_PORT, path).await?;
        if status == 200 { Ok(body) } else { Err(anyhow!("{path} of the {role:?} says: {body}")) }
    }

    /// Puts the leader first.
    async fn check_roles(&mut self) -> Result<()> {
        if self.probe(Role::Leader, "/readyz").await.is_err() {
            self.probe(Role::Standby, "/readyz").await?;
            self.berths.swap(0, 1);
        }
        self.probe(Role::Standby, "/availablez").await?;
        ensure!(self.probe(Role::Standby, "/readyz").await.is_err(), "both Berths say that they lead");
        Ok(())
    }
}

fn spawn(machine: &Machine, args: &[String]) -> Result<Process> {
    Process::spawn(machine, &[args, &machine.peer_flags()].concat())
}

/// Keeps the driver's trail up with the copies, and with the ports of the `service` driver.
fn follow_ports(api_server: &ApiServer, driver: Driver) {
    api_server.after_each_write(move |written, state| {
        if written["kind"] == "Balancer" {
            driver.trail().note_grants(written);
        } else if written["metadata"]["namespace"] == NAMESPACE && written["kind"] != "Lease" {
            let [copies, services, slices] = ["balancers.berth.dev", "services", SLICES].map(|kind| state.values(kind));
            driver.trail().note_services(&copies, &services, &slices);
        }
    });
}

fn tap(machine: &Machine, api_server: &ApiServer, driver: Driver, tapped: Arc<Mutex<Tapped>>) {
    let name = machine.name.clone();
    let data_dir = machine.data_dir();
    let api_server = api_server.clone();
    machine.tap(move |sent| {
        let request = format!("{:.3?} {name} {} {}", elapsed(), sent.method, sent.path);
        let verdict =
            checks::on_sending(&Sending { sent, data_dir: &data_dir, api_server: &api_server, trail: &driver.trail() });
        let mut tapped = tapped.lock();
        if let Err(breach) = verdict {
            tapped.first_breach.get_or_insert(format!("{breach:#}, at {request}"));
        }
        tapped.requests.push(request);
    });
}

/// The bytes of every file in a folder.
fn bytes_in(folder: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        bytes.extend(if entry.file_type()?.is_dir() { bytes_in(&entry.path())? } else { std::fs::read(entry.path())? });
    }
    Ok(bytes)
}

impl Stage for RigStage {
    const LOOK_EVERY: Duration = Duration::from_secs(2);

    fn objects(&self) -> &Objects {
        &self.objects
    }

    async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(match kind.split('/').collect::<Vec<_>>()[..] {
            [group, _, plural] => self.api_server.objects(&format!("{plural}.{group}")),
            _ => self.api_server.objects(kind),
        })
    }

    fn driver(&self) -> &Driver {
        &self.driver
    }

    fn driver_url(&self) -> String {
        self.driver_server.url()
    }

    async fn wait(&self, time: Duration) {
        sleep(time).await;
    }

    async fn strike_leader(&mut self, fault: LeaderFault) -> Result<()> {
        let [leader, standby] = &mut self.berths;
        match fault {
            LeaderFault::Kill => leader.kill().await,
            LeaderFault::Restart => {
                leader.kill().await;
                *leader = spawn(&leader.machine, &self.args)?;
            }
            LeaderFault::Stop => leader.terminate(),
            LeaderFault::Pause => leader.set_paused(true),
            LeaderFault::CutLinks => leader.machine.change_faults(|faults| {
                faults.is_cut_from_api_server = true;
                faults.is_cut_from_peers = true;
            }),
            LeaderFault::LoseVolumes | LeaderFault::RestoreVolume => {
                standby.kill().await;
                standby.machine.lose_volume()?;
                leader.kill().await;
                if fault == LeaderFault::LoseVolumes {
                    leader.machine.lose_volume()?;
                } else {
                    leader.machine.restore_volume()?;
                }
            }
        }
        Ok(())
    }

    fn strike_machine(&mut self, role: Role, fault: MachineFault) -> bool {
        self.berth(role).machine.change_faults(|faults| match fault {
            MachineFault::LateWatch(plural) => faults.late_kinds.extend([plural]),
            MachineFault::ExpiredWatches => self.api_server.expire_watches(),
            MachineFault::SlowNetwork => faults.network_delay = Duration::from_millis(300),
            MachineFault::SlowDisk => faults.disk_delay = Duration::from_millis(800),
            MachineFault::StuckDisk => faults.is_disk_stuck = true,
            MachineFault::FullDisk => faults.is_disk_full = true,
            MachineFault::Throttled => (faults.throttled_percent, faults.retry_after) = (30, Some(1)),
            MachineFault::HangingWrites(path) => faults.hanging_writes.extend([path]),
            MachineFault::RefusedWrites(path) => faults.refused_writes.extend([path]),
            MachineFault::CutFromPeer => faults.is_cut_from_peers = true,
            MachineFault::CutFromApiServer => faults.is_cut_from_api_server = true,
        });
        true
    }

    fn snapshot_leaders_volume(&self) -> Result<()> {
        self.berth(Role::Leader).machine.snapshot_volume()
    }

    fn snapshot(&self) -> Option<Box<dyn FnOnce()>> {
        let (api_server, snapshot) = (self.api_server.clone(), self.api_server.fork());
        Some(Box::new(move || api_server.go_back_to(&snapshot)))
    }

    async fn heal(&mut self) -> Result<()> {
        for berth in &self.berths {
            berth.machine.change_faults(|faults| *faults = Faults::default());
            berth.set_paused(false);
        }
        let deadline = elapsed() + LONGEST_TAKEOVER;
        loop {
            self.restart_ended()?;
            sleep(LOOK_FOR_LEADER).await;
            match self.check_roles().await {
                Ok(()) => return Ok(()),
                Err(error) if elapsed() > deadline => bail!("there is no leader with a standby: {error:#}"),
                Err(_) => {}
            }
        }
    }

    async fn metrics(&self) -> Result<String> {
        self.probe(Role::Leader, "/metrics").await
    }

    async fn ask(&self, role: Role, question: &str) -> Result<Value> {
        let (status, body) = self.berth(role).machine.get(HISTORY_PORT, &format!("/api/v1/{question}")).await?;
        ensure!(status == 200, "{question}: {body}");
        Ok(serde_json::from_str(&body)?)
    }

    async fn recorded(&self) -> Result<Vec<u8>> {
        bytes_in(&self.berth(Role::Leader).machine.data_dir())
    }

    fn output(&self) -> String {
        self.berths.iter().map(|berth| berth.machine.log()).collect()
    }

    fn check_requests(&self) -> Result<()> {
        self.tapped.lock().first_breach.clone().map_or(Ok(()), |breach| Err(anyhow!(breach)))
    }
}

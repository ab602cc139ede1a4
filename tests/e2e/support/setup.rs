//! What a test asks of its cluster, and how each part starts.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_rig::is_simulating;
use berth_sandbox::{Kubelet, NginxDriver, Options, Subnet, Tools, free_port};
use serde_json::json;

use super::admission::WEBHOOKS_FLAG;
use super::chart::Rendered;
use super::manifests::object;
use super::objects::Objects;
use super::on_the_rig::is_rig_test;
use super::plane::Plane;
use super::rig::Installation;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const NODES: u8 = 3;
/// Short waits, so that a test does not sit through the defaults.
const QUICK: [&str; 2] = ["--lease-duration=6s", "--move-grace=1s"];

#[derive(Default)]
pub struct Setup {
    /// With a real nginx behind the driver, instead of its memory.
    pub nginx: bool,
    /// With kube-controller-manager, for workloads, garbage collection and namespace deletion.
    pub controllers: bool,
    pub without_kubelet: bool,
    /// The test starts Berth itself.
    pub without_berth: bool,
    /// Without Berth's webhooks, for a test of what the controller does with objects that they would refuse.
    pub without_admission: bool,
    /// The chart's switches, which decide what Berth may do; `pools` unless given.
    pub apis: &'static [&'static str],
    /// Another release, on a control plane of the test's own and without Berth's CRDs.
    pub kubernetes: Option<&'static str>,
    /// With any, the test gets a control plane of its own.
    pub api_server_flags: &'static [&'static str],
    pub args: &'static [&'static str],
}

impl Setup {
    pub(super) fn apis(&self) -> &'static [&'static str] {
        if self.apis.is_empty() { &["pools"] } else { self.apis }
    }

    pub(super) async fn start_plane(&self, tools: &Tools) -> Result<Plane> {
        let mut plane = if self.kubernetes.is_some() {
            Plane::private(tools, self.api_server_flags).await?
        } else if self.api_server_flags.is_empty() {
            Plane::reused(tools, BERTH).await?
        } else {
            Plane::with_flags(tools, BERTH, self.api_server_flags).await?
        };
        if self.controllers {
            plane.start_controllers(tools, &Options::default().controllers).await?;
        }
        Ok(plane)
    }

    pub(super) async fn install_on_the_rig(&self) -> Result<Installation> {
        let needs_programs = self.nginx || self.controllers || self.kubernetes.is_some();
        ensure!(!needs_programs, "the rig runs no other program, so this test needs a real API server");
        let installation = Installation::of(self.apis())?;
        for flag in self.api_server_flags {
            let range = flag.strip_prefix("--service-node-port-range=").and_then(|range| range.split_once('-'));
            let (first, last) = range.with_context(|| format!("the simulated API server lacks {flag}"))?;
            installation.api_server.set_node_ports(first.parse()?..=last.parse()?);
        }
        // A real API server makes this for itself.
        let own = object("v1", "Service", "kubernetes", json!({"ports": [{"name": "https", "port": 443}]}));
        Objects::new(installation.api_server.client()).apply([own]).await?;
        Ok(installation)
    }

    pub(super) async fn start_kubelet(&self, plane: &Plane, subnet: &Subnet) -> Result<Option<Kubelet>> {
        if self.without_kubelet {
            Ok(None)
        } else if is_simulating() {
            Kubelet::start_without_sockets(plane.client(), subnet, NODES).await.map(Some)
        } else {
            Kubelet::start(plane.client(), subnet, NODES).await.map(Some)
        }
    }

    pub(super) async fn start_nginx(&self, tools: &Tools, dir: &Path, subnet: &Subnet) -> Result<Option<NginxDriver>> {
        if !self.nginx {
            return Ok(None);
        }
        let addresses = [1, 2, 3].map(|index| subnet.balancer(index));
        NginxDriver::start(BERTH, tools, dir, (Ipv4Addr::LOCALHOST, free_port()?), &addresses, &[]).await.map(Some)
    }

    /// The chart's arguments, unless the test gives its own for the same flag.
    pub(super) fn berths_args(&self, chart: &Rendered) -> Result<Vec<String>> {
        let mut args = chart.args()?;
        if chart.has_webhooks()? && !self.without_admission && !is_rig_test() {
            args.push(WEBHOOKS_FLAG.to_owned());
        }
        args.extend(QUICK.map(str::to_owned));
        args.retain(|flag| self.args.iter().all(|own| own.split('=').next() != flag.split('=').next()));
        args.extend(self.args.iter().map(ToString::to_string));
        Ok(args)
    }
}

//! The one task that changes the kernel. It follows the objects and the probes, and puts back what others remove.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::{BoxFuture, FutureExt};
use futures::stream::{BoxStream, FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::args::Network;
use super::arrivals::Arrivals;
use super::flows::Judge;
use super::kernel::{conntrack, pods, table, tunnel};
use super::mesh::{Mesh, Peer};
use super::objects::{Objects, PortName};
use super::peers::{self, Peers, Reply};
use super::ports::{Facts, Port};
use super::rules::{Frame, Subject, Table};
use super::server::{self, Report};
use super::ties::Ties;
use super::watches::{Change, KINDS, Stale};
use super::wiring::Wiring;
use crate::support::Backoff;

/// How often it looks whether its rules are still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How often it writes all the tunnel's entries again, which that look would miss.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
/// This keeps the memory of `nft` small.
const PORTS_PER_SCRIPT: usize = 200;

pub struct Follower {
    node: String,
    network: Network,
    report: Arc<Report>,
    objects: Objects,
    /// The watches that have listed. Nothing is applied before all have.
    listed: BTreeSet<usize>,
    stale: Stale,
    peers: Peers,
    arrivals: Arrivals,
    ties: Ties,
    /// `None` until the kernel has the rules, and after a failure.
    installed: Option<Installed>,
    retry_at: Instant,
}

struct Installed {
    mesh: Mesh,
    unreachable: BTreeSet<u32>,
    table: Table,
    checked: Instant,
    renewed: Instant,
    /// The task that answers other nodes' probes.
    answering: AbortOnDropHandle<()>,
}

type Probe = BoxFuture<'static, (u32, Reply, Instant)>;

impl Follower {
    pub fn new(node: String, network: Network, report: Arc<Report>) -> Self {
        Self {
            node,
            network,
            report,
            objects: Objects::default(),
            listed: BTreeSet::new(),
            stale: Stale::default(),
            peers: Peers::default(),
            arrivals: Arrivals::default(),
            ties: Ties::default(),
            installed: None,
            retry_at: Instant::now(),
        }
    }

    pub async fn run(mut self, changes: BoxStream<'static, Change>) -> Result<()> {
        let mut changes = changes.ready_chunks(1000);
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        let mut probes = FuturesUnordered::new();
        let mut ticks = tokio::time::interval(peers::INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(changes) = changes.next() => changes.into_iter().for_each(|change| self.take(change)),
                Some((number, reply, asked)) = probes.next() => self.peers.note(number, reply, asked),
                _ = ticks.tick() => probes.extend(self.probes()),
            }
            if self.listed.len() < KINDS || Instant::now() < self.retry_at {
                continue;
            }
            if let Err(error) = self.bring_kernel_up_to_date().await {
                tracing::warn!("cannot apply the rules; retrying: {error:#}");
                self.report.fail(format!("{error:#}"));
                self.installed = None;
                self.retry_at = Instant::now() + backoff.next_pause();
            } else {
                backoff.reset();
            }
        }
    }

    fn take(&mut self, change: Change) {
        let now = Instant::now();
        match change.origin() {
            Some((kind, is_list)) => {
                self.listed.extend(is_list.then_some(kind));
                self.ties.note_news(now);
            }
            None => self.report.note_failed_watch(),
        }
        let concerns_pods = matches!(change, Change::Pods(_));
        change.apply(&mut self.objects, &mut self.stale);
        if concerns_pods {
            self.arrivals.follow(&self.objects.pods, now);
            self.ties.follow(&self.objects.pods, now);
        }
    }

    /// They run as tasks, so that a long change of the kernel does not pass for their silence.
    fn probes(&self) -> Vec<Probe> {
        let Some(Installed { mesh, .. }) = &self.installed else { return Vec::new() };
        let (from, network, now) = (SocketAddr::new(mesh.address, 0), self.network, Instant::now());
        let start = |peer: Peer| {
            let number = peer.number;
            let task = tokio::spawn(async move { peers::probe(from, &peer, network).await });
            task.map(move |reply| (number, reply.unwrap_or(Reply::None), now)).boxed()
        };
        self.peers.due(mesh).into_iter().map(start).collect()
    }

    async fn bring_kernel_up_to_date(&mut self) -> Result<()> {
        let mut installed = self.kept_or_installed().await?;
        let Installed { mesh, unreachable, table, .. } = &mut installed;
        let now_unreachable = self.peers.unreachable();
        if std::mem::take(&mut self.stale.nodes) || *unreachable != now_unreachable {
            *unreachable = now_unreachable;
            self.stale.ports.extend(self.objects.slices.values().map(|slice| slice.of.clone()));
        }
        table::apply(&table.set_mesh(mesh, &self.arrivals.doubts(&self.peers, Instant::now()))).await?;
        let stale = std::mem::take(&mut self.stale.ports);
        let changed = changed_ports(&Facts { objects: &self.objects, mesh, unreachable }, table, stale);
        self.change_ports(table, mesh, &changed).await?;
        self.tie_pods(table, mesh).await?;
        let lost = mesh.peers.values().filter(|peer| peer.is_live && unreachable.contains(&peer.number));
        self.report.succeed(table.frame.table, &changed, self.peers.does_tunnel_work(mesh), lost.count());
        self.installed = Some(installed);
        Ok(())
    }

    async fn kept_or_installed(&mut self) -> Result<Installed> {
        if let Some(mut installed) = self.installed.take() {
            if self.still_holds(&mut installed).await? {
                return Ok(installed);
            }
            // Its port has to be free again.
            installed.answering.abort();
            let _ended = installed.answering.await;
        }
        self.install().await
    }

    /// Follows the nodes, and mends the tunnel. Returns false if the table has to be made again.
    async fn still_holds(&mut self, installed: &mut Installed) -> Result<bool> {
        let Installed { mesh, table, checked, renewed, .. } = installed;
        let is_renewal_due = renewed.elapsed() >= RENEWAL_INTERVAL;
        if self.stale.nodes || is_renewal_due {
            *mesh = Mesh::of(&self.node, &self.objects.nodes, &mesh.numbers(), &self.network)?;
            if (mesh.address, tunnel::mtu_at(mesh.address).await?) != (table.frame.address, table.frame.mtu) {
                return Ok(false);
            }
            self.peers.follow(mesh);
            tunnel::set_up(mesh, table.frame.mtu, &self.network).await?;
            *renewed = Instant::now();
        }
        if checked.elapsed() >= CHECK_INTERVAL {
            if !table::is_in_force(table.frame.table)? {
                tracing::warn!("something has removed the agent's table; putting it back");
                return Ok(false);
            }
            tunnel::mend(mesh, table.frame.mtu, &self.network).await?;
            *checked = Instant::now();
        }
        Ok(true)
    }

    /// Replaces whatever an earlier agent has left, without a gap.
    async fn install(&mut self) -> Result<Installed> {
        let mesh = Mesh::of(&self.node, &self.objects.nodes, &tunnel::numbers().await, &self.network)?;
        self.peers.follow(&mesh);
        if !self.report.has_applied() {
            self.inherit_arrivals(&mesh).await?;
        }
        let (address, mtu) = (mesh.address, tunnel::mtu_at(mesh.address).await?);
        let mut table = Table::new(Frame { table: table::unused_name()?, network: self.network, address, mtu });
        table::create(&table.frame).await?;
        table::apply(&table.set_mesh(&mesh, &self.arrivals.doubts(&self.peers, Instant::now()))).await?;

        self.stale = Stale::default();
        let unreachable = self.peers.unreachable();
        let all = self.objects.slices.values().map(|slice| slice.of.clone()).collect();
        let ports =
            changed_ports(&Facts { objects: &self.objects, mesh: &mesh, unreachable: &unreachable }, &table, all);
        for part in ports.chunks(PORTS_PER_SCRIPT) {
            table::apply(&table.set_ports(part)).await?;
        }
        // The table guards the tunnel, so it comes first.
        table::put_in_force(&table.frame).await?;
        tunnel::set_up(&mesh, mtu, &self.network).await?;
        self.end_flows(&table, &mesh, &BTreeSet::new(), &BTreeSet::new()).await?;

        let answering =
            server::answer_probes(SocketAddr::new(address, self.network.tunnel_port), self.report.clone()).await?;
        self.report.replace_ports(table.index.ports());
        tracing::info!(ports = ports.len(), peers = mesh.peers.len(), "the rules are in place");
        let now = Instant::now();
        Ok(Installed { mesh, unreachable, table, checked: now, renewed: now, answering })
    }

    async fn change_ports(
        &mut self,
        table: &mut Table,
        mesh: &Mesh,
        changed: &[(PortName, Option<Arc<Port>>)],
    ) -> Result<()> {
        let narrowed = changed
            .iter()
            .filter_map(|(name, new)| table.index.get(name).filter(|old| old.ends_flows_for(new.as_deref())));
        let narrowed: Vec<_> = narrowed.cloned().collect();
        for part in changed.chunks(PORTS_PER_SCRIPT) {
            table::apply(&table.set_ports(part)).await?;
        }
        if !std::mem::take(&mut self.stale.flows) && narrowed.is_empty() {
            return Ok(());
        }
        let gone = narrowed.iter().filter(|old| old.is_carried() && table.index.get(&old.name).is_none());
        self.end_flows(table, mesh, &gone.flat_map(|old| old.subjects()).collect(), &BTreeSet::new()).await
    }

    /// It follows the ports, so that no rule for an IP's last pod is left when the IP opens for the next.
    async fn tie_pods(&mut self, table: &Table, mesh: &Mesh) -> Result<()> {
        let now = Instant::now();
        if !self.ties.is_check_due(now) {
            return Ok(());
        }
        pods::resolve(&self.ties.sought(now));
        let found = pods::routes(&self.network).await?;
        let wiring = if self.ties.needs_wiring(&found, now) { pods::wiring().await? } else { Wiring::default() };
        let steps = self.ties.plan(&found, &wiring, now);
        let vacated: BTreeSet<_> = steps.iter().filter(|step| step.ends_flows).map(|step| step.ip).collect();
        if !vacated.is_empty() {
            self.end_flows(table, mesh, &BTreeSet::new(), &vacated).await?;
        }
        for step in steps {
            // A device can go at any moment, which is no reason to make the table again.
            if let Err(error) = pods::take(&step, &self.network).await {
                tracing::warn!(ip = %step.ip, "cannot change the routes of a pod; retrying: {error:#}");
                self.ties.note_failure(&step, now);
            }
        }
        Ok(())
    }

    async fn end_flows(
        &self,
        table: &Table,
        mesh: &Mesh,
        closed: &BTreeSet<Subject>,
        vacated: &BTreeSet<IpAddr>,
    ) -> Result<()> {
        let pods = &self.objects.pods.values().flat_map(|pod| &pod.ips).copied().collect();
        let judge = Judge { index: &table.index, mesh, network: &self.network, pods, vacated, closed };
        conntrack::end(|flow| judge.must_end(flow)).await
    }

    /// Learns which pods the peers know: from the last agent's table, and by asking through its tunnel.
    async fn inherit_arrivals(&mut self, mesh: &Mesh) -> Result<()> {
        let settled = table::settled().await?;
        self.arrivals.begin(settled.as_ref().unwrap_or(&BTreeSet::new()));
        if settled.is_some() && self.arrivals.has_early_ones() {
            let asked = Instant::now();
            for number in peers::call_roll(mesh, self.network).await {
                self.peers.note(number, Reply::OfAgent, asked);
            }
        }
        Ok(())
    }
}

/// Those of the `stale` ports that differ from what the table has.
fn changed_ports(facts: &Facts, table: &Table, stale: BTreeSet<PortName>) -> Vec<(PortName, Option<Arc<Port>>)> {
    let ports = stale.into_iter().map(|name| (facts.port(&name), name));
    ports.filter(|(port, name)| port.as_ref() != table.index.get(name)).map(|(port, name)| (name, port)).collect()
}

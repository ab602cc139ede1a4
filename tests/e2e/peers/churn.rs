//! A seeded run of joins, edits, drains and leaves, which is the same for every provider.

use std::collections::BTreeMap;

use super::cloud::{Cloud, Ports, balancer_of};
use crate::support::manifests::*;
use crate::support::*;

const SHAPES: [&[&str]; 4] = [&["7010"], &["7010", "7010/UDP"], &["7010", "7011/UDP", "7012"], &["7013/UDP"]];
const APPS: u8 = 5;
const ROUNDS: usize = 2;
const MAX_LISTENERS: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Move {
    Join,
    /// The second comes while the provider works on the first.
    JoinTwo,
    Edit,
    EditPool,
    Drain,
    Leave,
}

/// Where a balancer sends a port's traffic.
#[derive(Clone, Copy, PartialEq)]
pub enum Targets {
    Unseen,
    Nodes,
    Pods,
}

struct Run<'a> {
    cloud: &'a Cloud,
    random: fastrand::Rng,
    /// The ports of each app that has joined.
    held: BTreeMap<u8, Ports>,
}

/// After each move the cloud has exactly the wanted ports, and has cut none that the move did not concern.
pub async fn run(cloud: &Cloud, targets: Targets) -> Result<()> {
    let seed = std::env::var("BERTH_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut run = Run { cloud, random: fastrand::Rng::with_seed(seed), held: BTreeMap::new() };
    for app in 0..APPS {
        cloud.cluster.run(pod(&name(app), &name(app), &[]), &pod_ip(app)).await?;
    }
    let mut round =
        [Move::Join, Move::JoinTwo, Move::Edit, Move::Edit, Move::EditPool, Move::Drain, Move::Leave, Move::Leave];
    for _ in 0..ROUNDS {
        for step in round {
            run.play(step, targets).await.with_context(|| format!("BERTH_SEED={seed}, at {step:?}"))?;
        }
        run.random.shuffle(&mut round);
    }
    Ok(())
}

fn name(app: u8) -> String {
    format!("app{app}")
}

fn pod_ip(app: u8) -> String {
    format!("198.18.1.{}", app + 1)
}

impl Run<'_> {
    async fn play(&mut self, step: Move, targets: Targets) -> Result<()> {
        let before = self.held.clone();
        let mut absent: Vec<_> = (0..APPS).filter(|app| !self.held.contains_key(app)).collect();
        self.random.shuffle(&mut absent);
        let concerned = match (step, self.random.choice(before.keys().copied()), &absent[..]) {
            (Move::JoinTwo, _, &[first, second, ..]) => self.join_two(first, second).await?,
            (Move::Join | Move::JoinTwo, _, &[app, ..]) | (_, None, &[app, ..]) => self.join(app).await?,
            (Move::Edit, Some(app), _) => self.edit(app).await?,
            (Move::EditPool, ..) => self.edit_pool().await?,
            (Move::Drain, Some(app), _) => self.drain_balancer_of(app).await?,
            (_, app, _) => self.leave(app.unwrap()).await?,
        };
        self.cloud.has_exactly(&self.held.values().flatten().cloned().collect()).await?;
        self.leads_to(targets).await?;
        let cut = self.cloud.take_cut().await?;
        for (app, ports) in before.iter().filter(|(app, _)| !concerned.contains(app)) {
            ensure!(ports.is_disjoint(&cut), "{cut:?} were cut, and {} has {ports:?}", name(*app));
        }
        Ok(())
    }

    // Each of these returns the apps whose ports it may cut.

    async fn join(&mut self, app: u8) -> Result<Vec<u8>> {
        let shape = self.random.choice(SHAPES).unwrap();
        self.held.insert(app, self.cloud.serves(&name(app), shape).await?);
        Ok(Vec::new())
    }

    async fn join_two(&mut self, first: u8, second: u8) -> Result<Vec<u8>> {
        let cloud = self.cloud;
        let shapes = [(); 2].map(|()| self.random.choice(SHAPES).unwrap());
        let ports_asked = async || {
            let services = cloud.cluster.list("services").await?;
            let own = services.iter().filter(|service| service["metadata"]["namespace"] == NAMESPACE);
            Ok::<_, anyhow::Error>(own.map(|service| service["spec"]["ports"].clone()).collect::<Vec<_>>())
        };
        let before = ports_asked().await?;
        let follow = async {
            wait_for("the first to be asked for", async || Ok(ensure!(ports_asked().await? != before))).await?;
            cloud.serves(&name(second), shapes[1]).await
        };
        let first_name = name(first);
        let ports = tokio::try_join!(cloud.serves(&first_name, shapes[0]), follow)?;
        self.held.extend([(first, ports.0), (second, ports.1)]);
        Ok(Vec::new())
    }

    async fn edit(&mut self, app: u8) -> Result<Vec<u8>> {
        let own = self.held.remove(&app).unwrap();
        let balancer = balancer_of(own.first().unwrap());
        let taken = self.held.values().flatten().chain(&own).filter(|port| balancer_of(port) == balancer).count();
        // Its first port stays, so that an edit only adds or only removes, and never outgrows its balancer.
        let was_udp = own.iter().all(|port| port.contains("/udp-"));
        let fits = |shape: &&[&str]| shape.len() <= own.len() || taken + shape.len() - own.len() < MAX_LISTENERS;
        let shapes = SHAPES.into_iter().filter(|shape| shape.len() != own.len() && !was_udp && !shape[0].contains('/'));
        let ports = match self.random.choice(shapes.filter(fits).collect::<Vec<_>>()) {
            Some(shape) => self.cloud.serves(&name(app), shape).await?,
            None => own.clone(),
        };
        self.held.insert(app, ports);
        Ok(vec![app])
    }

    async fn edit_pool(&mut self) -> Result<Vec<u8>> {
        let cluster = &self.cloud.cluster;
        let value = self.random.u32(..).to_string();
        let annotations = json!({"annotations": {"example.com/edit": value}});
        cluster.patch("balancerpools", "edge", json!({"spec": {"driver": {"service": annotations}}})).await?;
        for port in self.held.values().flatten() {
            let has_it = |service: &Value| service["metadata"]["annotations"]["example.com/edit"] == value;
            cluster.when("services", &format!("{NAMESPACE}/{}", balancer_of(port)), has_it).await?;
        }
        Ok(Vec::new())
    }

    async fn drain_balancer_of(&mut self, app: u8) -> Result<Vec<u8>> {
        let balancer = balancer_of(self.held[&app].first().unwrap()).to_owned();
        self.cloud.cluster.patch("balancers", &balancer, json!({"spec": {"drain": true}})).await?;
        self.cloud.cluster.gone("balancers", &balancer).await?;
        let mut moved = Vec::new();
        for (app, ports) in self.held.iter_mut().filter(|(_, ports)| balancer_of(ports.first().unwrap()) == balancer) {
            *ports = self.cloud.is_ready(&name(*app), ports.len()).await?;
            moved.push(*app);
        }
        Ok(moved)
    }

    async fn leave(&mut self, app: u8) -> Result<Vec<u8>> {
        self.held.remove(&app);
        self.cloud.cluster.delete("services", &name(app)).await?;
        self.cloud.cluster.gone("portclaims", &format!("service-{}", name(app))).await?;
        Ok(vec![app])
    }

    async fn leads_to(&self, targets: Targets) -> Result<()> {
        wait_for("each port's targets", async || {
            let listeners = self.cloud.ledger().await?.listeners;
            for (app, port) in self.held.iter().flat_map(|(app, ports)| ports.iter().map(move |port| (*app, port))) {
                let found = &listeners.get(port).with_context(|| format!("{port} has gone"))?.targets;
                let is_right = match (targets, &found[..]) {
                    (Targets::Unseen, _) => true,
                    (Targets::Nodes, [node]) => node.starts_with("i-"),
                    (Targets::Pods, [pod]) => pod.starts_with(&format!("{}:", pod_ip(app))),
                    _ => false,
                };
                ensure!(is_right, "{port} of {} leads to {found:?}", name(app));
            }
            Ok(())
        })
        .await
    }
}

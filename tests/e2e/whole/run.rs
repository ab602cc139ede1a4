//! Plays rounds on a real API server, and has the checkers judge each.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::balancers::Balancers;
use super::checks::{self, Change};
use super::faults::{BerthFault, DriverFault};
use super::generator::Round;
use super::moves::{Action, DRIVER_TOKEN, POOLS, pool_with};
use super::observation::{Observation, name};
use crate::support::manifests::secret;
use crate::support::pair::Pair;
use crate::support::*;

/// How many rounds a failure tells of.
const ROUNDS_TOLD: usize = 2;

pub struct Run {
    pair: Pair,
    balancers: Arc<Mutex<Balancers>>,
    /// The end of the last round.
    last: Observation,
    /// The lines of each round.
    story: Vec<Vec<String>>,
}

impl Run {
    pub async fn start() -> Result<Self> {
        let setup = Setup { without_kubelet: true, args: &["--drift-interval=2s"], ..Setup::default() };
        let pair = Pair::start(setup).await?;
        let last = Observation::of(&pair.cluster, Balancers::new()).await?;
        let run = Self { pair, balancers: Arc::new(Mutex::new(Balancers::new())), last, story: Vec::new() };
        DriverFault::None.begin(&run.pair.cluster.driver, &run.balancers);
        run.pair.cluster.apply([secret("driver", json!({"token": DRIVER_TOKEN}))]).await?;
        for pool in POOLS {
            run.perform(Action::Apply(pool_with(pool, false, 5))).await?;
        }
        Ok(run)
    }

    pub async fn play(&mut self, round: Round) -> Result<()> {
        self.story.push(vec![format!(
            "round {}, in which the driver has the fault {:?}",
            self.story.len() + 1,
            round.driver_fault
        )]);
        let mut freed = BTreeSet::new();
        let draining = self.last.copies.iter().filter(|copy| copy["spec"]["drain"] == true);
        let mut drained: BTreeSet<_> = draining.map(|copy| name(copy).to_owned()).collect();

        round.driver_fault.begin(&self.pair.cluster.driver, &self.balancers);
        for (index, step) in round.moves.into_iter().enumerate() {
            if index == round.strikes_after {
                self.tell(format!("Berth gets the fault {:?}", round.berth_fault));
                round.berth_fault.strike(&self.pair).await?;
            }
            self.tell(step.story);
            freed.extend(step.frees);
            drained.extend(self.perform(step.action).await?);
        }
        round.berth_fault.end(&mut self.pair).await?;
        DriverFault::None.begin(&self.pair.cluster.driver, &self.balancers);

        self.tell("the faults end".into());
        let now = self.come_to_rest().await?;
        checks::always(&Change { before: &self.last, after: &now, freed, drained }, &self.pair).await?;
        self.last = now;
        Ok(())
    }

    pub async fn finish(mut self) -> Result<()> {
        self.pair.in_step().await?;
        self.pair.cluster.driver.take_mutations();
        BerthFault::Stop.strike(&self.pair).await?;
        BerthFault::Stop.end(&mut self.pair).await?;
        self.all_listed_again().await?;
        let now = self.come_to_rest().await?;
        checks::quiet_restart(&self.last, &now, &self.pair.cluster.driver)?;
        self.pair.finish().await
    }

    pub fn story(&self) -> String {
        let told = &self.story[self.story.len().saturating_sub(ROUNDS_TOLD)..];
        told.iter().map(|lines| lines.join("\n  ")).collect::<Vec<_>>().join("\n")
    }

    fn tell(&mut self, line: String) {
        self.story.last_mut().unwrap().push(line);
    }

    async fn perform(&self, mut action: Action) -> Result<Option<String>> {
        let cluster = &self.pair.cluster;
        if let Action::Apply(object) = &mut action
            && let Some(url) = object.pointer_mut("/spec/driver/webhook/url")
        {
            *url = cluster.driver.url.as_str().into();
        }
        action.perform(cluster).await
    }

    /// A new leader may act on what it finds at its first inventory of a balancer.
    async fn all_listed_again(&self) -> Result<()> {
        let driver = &self.pair.cluster.driver;
        let earlier = driver.requests("listLoadBalancer").len();
        wait_for("an inventory of each balancer", async || {
            let requests = driver.requests("listLoadBalancer").split_off(earlier);
            for copy in &self.last.copies {
                let is_listed = requests.iter().any(|request| request["lbInfo"]["id"] == copy["status"]["address"]);
                ensure!(is_listed, "{} has had none", name(copy));
            }
            Ok(())
        })
        .await
    }

    /// Waits until all that must come about has, and nothing has changed while it was being looked at.
    async fn come_to_rest(&self) -> Result<Observation> {
        let cluster = &self.pair.cluster;
        wait_for("everything to come to rest", async || {
            cluster.settled().await?;
            let head = cluster.metric("berth_log_sequence").await?;
            let balancers = self.balancers.lock().clone();
            let now = Observation::of(cluster, balancers).await?;
            checks::in_the_end(&now)?;
            cluster.settled().await?;
            ensure!(cluster.metric("berth_log_sequence").await? == head, "the log still grows");
            Ok(now)
        })
        .await
    }
}

//! Plays rounds on a stage, and has the checkers judge each.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_actors::runtime::now;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::checks::{self, Change, Evidence};
use crate::memory::{Asked, Memory};
use crate::outside::provider::Provider;
use crate::outside::{Observation, name};
use crate::refused_tenant;
use crate::script::objects::{LBCF_RECORDS, first_objects};
use crate::script::{Action, Ending, Generator, LeaderFault, Role, Step};
use crate::stage::Stage;
use crate::support::*;

/// How many rounds a failure tells of.
const ROUNDS_TOLD: usize = 2;
const LONGEST_UNREST: Duration = Duration::from_secs(180);
/// A leader has renewed its Lease by then, and so has seen that it went back.
const LEASE: Duration = Duration::from_secs(6);
/// Many times what a round writes. A Berth that goes round in circles gets there in seconds.
const MOST_RECORDS_A_ROUND: u64 = 20_000;

pub struct Run<S> {
    pub stage: S,
    provider: Provider,
    /// The end of the last round.
    last: Observation,
    memory: Memory,
    /// The lines of each round.
    story: Vec<Vec<String>>,
}

impl<S: Stage> Run<S> {
    pub async fn start(stage: S) -> Result<Self> {
        for object in first_objects() {
            Action::Apply(object).perform(stage.objects(), &stage.driver_url()).await?;
        }
        let last = stage.observe().await?;
        Ok(Self { stage, provider: Provider::default(), last, memory: Memory::default(), story: Vec::new() })
    }

    pub async fn play(&mut self, mut generator: Generator, rounds: u64) -> Result<Asked> {
        self.story.push(vec!["before the first round".into()]);
        self.play_round(generator.opening()).await?;
        for round in 1..=rounds {
            self.remember_rest().await?;
            self.story.push(vec![format!("round {round}")]);
            self.play_round(generator.round()).await?;
        }
        self.remember_rest().await?;
        self.play_round(generator.closing()).await?;
        if rounds > 1 || generator.wants_quiet_restart() {
            self.restart_quietly().await?;
        }
        let asked = self.memory.recall(&self.stage).await?;
        self.check_logs().await.context("there is one log, and it replays")?;
        match generator.ending() {
            Some(Ending::Rollback(moves)) => self.lose(moves).await.context("the newest copy wins")?,
            Some(Ending::Refusal(refusal)) => {
                self.tell(format!("a tenant comes during a {refusal:?}"));
                let playing = refused_tenant::play(&mut self.stage, &mut self.provider, refusal);
                playing.await.context("every refusal shows, and holds up no other tenant")?;
            }
            None => {}
        }
        Ok(asked)
    }

    /// Plays these moves, and then puts the cluster back to where it was before them.
    async fn lose(&mut self, moves: Vec<Step>) -> Result<()> {
        let Some(go_back) = self.stage.snapshot() else { return Ok(()) };
        let snapshot = self.stage.observe().await?;
        self.story.push(vec!["after a snapshot of the cluster".into()]);
        self.play_round(moves).await?;
        self.tell("the cluster goes back to the snapshot".into());
        go_back();
        self.stage.wait(LEASE).await;
        self.stage.heal().await?;
        let now = self.come_to_rest().await?;
        checks::newest_wins(&snapshot, &self.last, &now)?;
        self.check_logs().await
    }

    /// Waits until the log has the problems that the conditions tell of, which takes some seconds.
    async fn remember_rest(&mut self) -> Result<()> {
        let recorded = self.wait_until(async |Self { stage, .. }| {
            let now = stage.observe_without_berth().await?;
            let head = stage.ask(Role::Leader, "head").await?["head"].take();
            checks::problems(&now, &stage.ask(Role::Leader, &format!("state?brief=true&at={head}")).await?)?;
            Ok(now)
        });
        let then = recorded.await.context("problems that last are recorded")?;
        self.memory.remember_rest(then).await
    }

    async fn check_logs(&mut self) -> Result<()> {
        let extent = self.stage.ask(Role::Leader, "extent").await?;
        let replayed = self.stage.ask(Role::Leader, "replay/verify?until=now").await?;
        checks::replay(&replayed, extent["complete_from"]["seq"] != 0)?;
        // A problem may be recorded between the two questions.
        self.wait_until(async |Self { stage, .. }| {
            let leaders = stage.ask(Role::Leader, "log/verify").await?;
            checks::one_log(&leaders, &stage.ask(Role::Standby, "log/verify").await?)
        })
        .await
    }

    pub fn story(&self) -> String {
        let told = &self.story[self.story.len().saturating_sub(ROUNDS_TOLD)..];
        told.iter().map(|lines| lines.join("\n  ")).collect::<Vec<_>>().join("\n")
    }

    fn tell(&mut self, line: String) {
        let time = Timestamp::from_millisecond(now()).unwrap();
        self.story.last_mut().unwrap().push(format!("{} {line}", time.strftime("%M:%S%.3f")));
    }

    async fn play_round(&mut self, steps: Vec<Step>) -> Result<()> {
        let mut freed = BTreeSet::new();
        let mut withdrawn = BTreeSet::new();
        let mut listed = BTreeSet::new();
        let mut applied = Vec::new();
        let mut has_lost_volumes = false;
        let draining = self.last.copies.iter().filter(|copy| copy["spec"]["drain"] == true);
        let mut drained: BTreeSet<_> = draining.map(|copy| name(copy).to_owned()).collect();
        self.stage.driver().balancers().removals.clear();
        self.stage.driver().balancers().changed_addresses.clear();
        if steps.contains(&Step::Leader(LeaderFault::RestoreVolume)) {
            self.stage.snapshot_leaders_volume()?;
        }

        for step in steps {
            match step {
                Step::Move(step) => {
                    self.tell(step.story);
                    freed.extend(step.frees);
                    withdrawn.extend(step.withdraws);
                    listed.extend(step.lists);
                    applied.extend(step.action.applied());
                    drained.extend(step.action.perform(self.stage.objects(), &self.stage.driver_url()).await?);
                }
                Step::Wait(time) => {
                    self.let_outside_act().await?;
                    self.stage.wait(time).await;
                }
                Step::Remember => {
                    self.tell("this moment is remembered".into());
                    self.memory.remember_unrest(&self.stage).await?;
                }
                Step::Driver(fault) => {
                    self.tell(format!("FAULT of the driver: {fault:?}"));
                    self.stage.driver().strike(fault);
                }
                Step::Leader(fault) => {
                    self.tell(format!("FAULT of the Leader: {fault:?}"));
                    self.stage.strike_leader(fault).await?;
                    self.memory.note_leader_struck();
                    has_lost_volumes |= matches!(fault, LeaderFault::LoseVolumes | LeaderFault::RestoreVolume);
                }
                Step::Machine(role, fault) => {
                    if self.stage.strike_machine(role, fault) {
                        self.tell(format!("FAULT of the {role:?}: {fault:?}"));
                        if fault.can_unseat_leader() {
                            self.memory.note_leader_struck();
                        }
                    }
                }
            }
        }

        if has_lost_volumes {
            self.memory.note_volumes_lost();
        }
        self.tell("the faults end".into());
        self.stage.driver().heal();
        self.stage.heal().await?;
        let now = self.come_to_rest().await?;
        self.tell("everything is at rest".into());
        self.stage.check_requests()?;
        let named_address = self.last.services.iter().chain(&applied).filter_map(owner_naming_address).collect();
        let states = self.stage.driver().trail().take_round();
        let before = &self.last;
        checks::always(&Change {
            before,
            after: &now,
            freed,
            withdrawn,
            listed,
            named_address,
            drained,
            applied,
            states,
        })?;
        checks::on_evidence(&now, &self.evidence(&now).await?)?;
        self.last = now;
        Ok(())
    }

    async fn restart_quietly(&mut self) -> Result<()> {
        self.tell("the leader stops in order".into());
        self.stage.driver().take_changes();
        self.stage.strike_leader(LeaderFault::Stop).await?;
        self.stage.heal().await?;
        // A new leader may act on what it finds at its first inventory of a balancer.
        self.stage.driver().forget_listings();
        self.wait_until(async |run| {
            Ok(ensure!(run.stage.driver().has_listed_all(), "a balancer has had no inventory"))
        })
        .await?;
        let now = self.come_to_rest().await?;
        checks::quiet_restart(&self.last, &now, &self.stage.driver().take_changes())?;
        self.stage.check_requests()
    }

    async fn let_outside_act(&mut self) -> Result<()> {
        if !self.stage.driver().balancers().unrecorded.is_empty() {
            let records = self.stage.list(LBCF_RECORDS).await?;
            self.stage.driver().balancers().note_records(&records);
        }
        let services = self.stage.list("services").await?;
        self.provider.act(self.stage.objects(), &services).await
    }

    async fn wait_until<T>(&mut self, check: impl AsyncFn(&Self) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + LONGEST_UNREST;
        let head = async |stage: &S| anyhow::Ok(stage.ask(Role::Leader, "head").await?["head"].as_u64().unwrap_or(0));
        let most = head(&self.stage).await? + MOST_RECORDS_A_ROUND;
        loop {
            self.let_outside_act().await?;
            sleep(S::LOOK_EVERY).await;
            match check(self).await {
                Err(_) if Instant::now() < deadline => {
                    self.stage.heal().await?;
                    ensure!(head(&self.stage).await? < most, "the log grows without end");
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits until all that must come about has, and nothing has changed while it was being looked at.
    async fn come_to_rest(&mut self) -> Result<Observation> {
        self.wait_until(async |Self { stage, .. }| {
            let head = stage.ask(Role::Leader, "head").await?["head"].take();
            let now = stage.observe().await?;
            checks::in_the_end(&now)?;
            stage.objects().check_settled(async || stage.metrics().await).await?;
            for role in [Role::Leader, Role::Standby] {
                ensure!(stage.ask(role, "head").await?["head"] == head, "the log of the {role:?} still grows");
            }
            Ok(now)
        })
        .await
    }

    async fn evidence(&self, now: &Observation) -> Result<Evidence> {
        let mut who = Vec::new();
        for port in now.ports() {
            who.push(self.stage.ask(Role::Leader, &format!("who?endpoint={}", port.socket)).await?);
        }
        let events = self.stage.list("events").await?;
        Ok(Evidence { who, events, recorded: self.stage.recorded().await?, output: self.stage.output() })
    }
}

fn owner_naming_address(service: &Value) -> Option<String> {
    let names_one = service["metadata"]["annotations"]["berth.dev/address"].is_string();
    names_one.then(|| format!("service/default/{}", name(service)))
}

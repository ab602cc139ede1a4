//! Moments that a run remembers, and asks the history about at its end.

use std::time::Duration;

use berth_actors::runtime::now;
use jiff::Timestamp;
use tokio::time::sleep;

use crate::checks::{self, Answers, Moment};
use crate::outside::Observation;
use crate::script::Role;
use crate::stage::Stage;
use crate::support::*;

/// On the rig, a process's clock can be a turn of 25 ms behind the test's.
const MARGIN: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Memory {
    moments: Vec<Moment>,
    /// Whether a leader has been struck since the last rest.
    is_leader_struck: bool,
}

/// How much was asked, so that a run of many seeds can show that it asked something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked {
    pub moments: usize,
    pub ports_at_rest: usize,
    pub ports_in_mid_round: usize,
    pub ports_of_pruned_moments: usize,
}

impl std::ops::AddAssign for Asked {
    fn add_assign(&mut self, other: Self) {
        self.moments += other.moments;
        self.ports_at_rest += other.ports_at_rest;
        self.ports_in_mid_round += other.ports_in_mid_round;
        self.ports_of_pruned_moments += other.ports_of_pruned_moments;
    }
}

impl Memory {
    pub async fn remember_rest(&mut self, then: Observation) -> Result<()> {
        self.is_leader_struck = false;
        let time = this_moment().await?;
        self.moments.push(Moment { time, then, is_at_rest: true, may_have_strays: false, is_log_lost: false });
        Ok(())
    }

    /// Remembers what stays the same from just before this moment until just after it.
    pub async fn remember_unrest(&mut self, stage: &impl Stage) -> Result<()> {
        stage.driver().trail().take_lasting();
        let mut then = stage.observe_without_berth().await?;
        let time = this_moment().await?;
        let later = stage.observe_without_berth().await?;
        then.balancers.keep_what_lasts(&later.balancers);
        // A backend can go and come back between two looks.
        for (socket, lasting) in stage.driver().trail().take_lasting() {
            if let Some(listener) = then.balancers.listeners.get_mut(&socket) {
                listener.backends.retain(|backend| lasting.contains(backend));
            }
        }
        then.claims.retain(|claim| later.claims.contains(claim));
        // Berth needs some seconds to record a condition, so only those of the last rest count.
        let last_rest = self.moments.iter().rfind(|moment| moment.is_at_rest);
        then.claims.retain(|claim| last_rest.is_some_and(|rest| rest.then.claims.contains(claim)));
        let may_have_strays = self.is_leader_struck;
        self.moments.push(Moment { time, then, is_at_rest: false, may_have_strays, is_log_lost: false });
        Ok(())
    }

    pub fn note_leader_struck(&mut self) {
        self.is_leader_struck = true;
    }

    /// No log knows any moment so far.
    pub fn note_volumes_lost(&mut self) {
        for moment in &mut self.moments {
            moment.is_log_lost = true;
            // Nothing shows that a restored volume lacks the backends since the last renewal of the Lease.
            moment.may_have_strays |= !moment.is_at_rest;
        }
    }

    pub async fn recall(&self, stage: &impl Stage) -> Result<Asked> {
        let mut asked = Asked::default();
        for moment in &self.moments {
            let time = moment.time;
            let ask = async |question: String| {
                stage.ask(Role::Leader, &format!("{question}at={time}")).await.map_err(|error| error.to_string())
            };
            let mut answers = Answers { state: ask("state?".into()).await, ports: Vec::new() };
            for port in moment.ports() {
                let who = ask(format!("who?endpoint={}&", port.socket)).await;
                let why = match answers.ports.iter().find(|(other, ..)| other.owner == port.owner) {
                    Some((_, _, why)) => why.clone(),
                    None => ask(format!("why?object={}&", port.owner)).await,
                };
                answers.ports.push((port, who, why));
            }
            // The moment may have been pruned between two questions.
            if answers.ports.iter().any(|(_, _, why)| why.is_err()) {
                answers.state = ask("state?".into()).await;
            }
            checks::past(moment, &answers).with_context(|| format!("the history knows how things stood at {time}"))?;

            asked.moments += 1;
            match &answers.state {
                Ok(_) if moment.is_at_rest => asked.ports_at_rest += answers.ports.len(),
                Ok(_) => asked.ports_in_mid_round += answers.ports.len(),
                Err(_) if moment.is_log_lost => {}
                Err(_) => asked.ports_of_pruned_moments += answers.ports.len(),
            }
        }
        Ok(asked)
    }
}

async fn this_moment() -> Result<Timestamp> {
    sleep(MARGIN).await;
    let time = Timestamp::from_millisecond(now())?;
    sleep(MARGIN).await;
    Ok(time)
}

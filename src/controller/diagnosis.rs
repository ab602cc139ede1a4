//! Tells the history what is wrong now, and whether this Berth can know.

use std::process::Command;
use std::sync::Arc;

use berth_actors::model::KnownProblem;

use super::go_flags;
use super::health::Health;
use crate::history::{Diagnosis, Examination, Peers};
use crate::reconcile::objects::Shared;

pub struct LiveDiagnosis {
    pub health: Arc<Health>,
    pub shared: Arc<Shared>,
}

impl Diagnosis for LiveDiagnosis {
    fn live_problems(&self) -> Option<Vec<KnownProblem>> {
        let own = self.health.known_problem().into_iter();
        self.health.is_acting().then(|| own.chain(self.shared.live_problems()).collect())
    }

    fn doubt(&self) -> Option<String> {
        if let Some(standby) = self.peers().filter(|peers| peers.is_standby) {
            return (!standby.is_in_step).then_some(standby.summary);
        }
        let cut_off = || Some(format!("Berth cannot watch {}", self.shared.failing_watches.first()?));
        self.health.why_idle().or_else(cut_off)
    }

    fn peers(&self) -> Option<Peers> {
        self.health.peer_status.get().map(|status| status.peers())
    }

    /// In a process of its own, since it fills a cache and connects the drivers as a start does.
    fn examine(&self) -> std::io::Result<Examination> {
        let mut words = go_flags::command_line().split_off(1);
        let command = words.iter_mut().find(|word| *word == "run" || *word == "server");
        *command.ok_or_else(|| std::io::Error::other("this Berth was not started by `berth run`"))? = "doctor".into();
        let output = Command::new(std::env::current_exe()?).args(words).output()?;
        let report = if output.stdout.is_empty() { &output.stderr } else { &output.stdout };
        Ok(Examination { report: String::from_utf8_lossy(report).into_owned(), is_sound: output.status.success() })
    }
}

//! Whether this Berth and its peers are in step, for `/availablez`, the metrics, `doctor` and the console.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use berth_actors::runtime::View;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::history::Peers;
use crate::reconcile::Metrics;
use crate::reconcile::metrics::{Section, add};

/// A standby is in step if it had all of the leader's records within this time.
const IN_STEP: Duration = Duration::from_secs(5);

pub struct PeerStatus(Mutex<Role>);

enum Role {
    Standby(Following),
    /// When each standby was last in step.
    Leader(BTreeMap<String, Instant>),
}

struct Following {
    leader: String,
    /// When it last had all of the leader's records, or else when it started.
    in_step_at: Instant,
    /// The epoch of that leader.
    in_step_with: Option<u64>,
    /// As of the leader's last message.
    records_behind: u64,
    problem: Option<String>,
    /// The leader runs without `--peer-listen`.
    leader_is_alone: bool,
}

impl PeerStatus {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Role::Standby(Following {
            leader: "the leader".into(),
            in_step_at: Instant::now(),
            in_step_with: None,
            records_behind: 0,
            problem: None,
            leader_is_alone: false,
        }))))
    }

    /// `None` on the leader.
    fn following(&self) -> Option<MappedMutexGuard<'_, Following>> {
        let following = MutexGuard::try_map(self.0.lock(), |role| match role {
            Role::Standby(following) => Some(following),
            Role::Leader(_) => None,
        });
        following.ok()
    }

    pub fn note_leader_is_alone(&self, leader_is_alone: bool) {
        if let Some(mut following) = self.following() {
            following.leader_is_alone = leader_is_alone;
        }
    }

    /// Returns whether it differs from the last one.
    pub fn note_problem(&self, problem: String) -> bool {
        let Some(mut following) = self.following() else { return false };
        let is_new = following.problem.as_ref() != Some(&problem);
        following.problem = Some(problem);
        is_new
    }

    pub fn note_progress(&self, leader: &str, epoch: u64, records_behind: u64, heard_at: Instant) {
        let Some(mut following) = self.following() else { return };
        let had_problem = following.problem.take().is_some();
        following.leader = leader.to_owned();
        following.records_behind = records_behind;
        if records_behind > 0 {
            return;
        }
        if had_problem || following.in_step_with != Some(epoch) {
            tracing::info!(leader, epoch, "standing by");
        }
        following.in_step_at = heard_at;
        following.in_step_with = Some(epoch);
    }

    pub fn was_in_step_in(&self, epoch: u64) -> bool {
        self.following().is_some_and(|following| following.in_step_with == Some(epoch))
    }

    pub fn lead(&self) {
        *self.0.lock() = Role::Leader(BTreeMap::new());
    }

    pub fn note_standby(&self, name: &str) {
        if let Role::Leader(standbys) = &mut *self.0.lock() {
            standbys.retain(|_, at| at.elapsed() < IN_STEP);
            standbys.insert(name.to_owned(), Instant::now());
        }
    }

    /// `None` on the leader. An upgrade from one replica must go on although nothing can be copied yet.
    pub fn availability(&self) -> Option<Result<(), String>> {
        let following = self.following()?;
        let is_available = following.is_in_step() || following.leader_is_alone;
        Some(if is_available { Ok(()) } else { Err(following.summary()) })
    }

    pub fn peers(&self) -> Peers {
        match &*self.0.lock() {
            Role::Standby(following) => {
                Peers { is_standby: true, is_in_step: following.is_in_step(), summary: following.summary() }
            }
            Role::Leader(standbys) => {
                let names = in_step(standbys);
                let summary = if names.is_empty() {
                    "this is the leader, and no standby is in step with it".to_owned()
                } else {
                    format!("this is the leader; in step with it: {}", names.join(", "))
                };
                Peers { is_standby: false, is_in_step: !names.is_empty(), summary }
            }
        }
    }

    pub fn sample(&self, metrics: &Metrics) {
        let gauges = metrics.section::<Gauges>();
        match &*self.0.lock() {
            Role::Standby(following) => {
                gauges.is_standby.set(1);
                gauges.lag_seconds.set(following.in_step_at.elapsed().as_secs_f64());
                gauges.lag_records.set(following.records_behind as i64);
                gauges.standbys.set(0);
            }
            Role::Leader(standbys) => {
                gauges.is_standby.set(0);
                gauges.lag_seconds.set(0.0);
                gauges.lag_records.set(0);
                gauges.standbys.set(in_step(standbys).len() as i64);
            }
        }
    }
}

fn in_step(standbys: &BTreeMap<String, Instant>) -> Vec<&str> {
    standbys.iter().filter(|(_, at)| at.elapsed() < IN_STEP).map(|(name, _)| name.as_str()).collect()
}

impl Following {
    fn is_in_step(&self) -> bool {
        self.in_step_with.is_some() && self.in_step_at.elapsed() < IN_STEP
    }

    fn summary(&self) -> String {
        let leader = &self.leader;
        let mut summary = match (self.in_step_with, self.in_step_at.elapsed().as_secs()) {
            (None, _) => format!("this is a standby that has not yet caught up with {leader}"),
            (_, 0) => format!("this is a standby, less than a second behind {leader}"),
            (_, seconds) => format!("this is a standby, {seconds} s behind {leader}"),
        };
        if self.records_behind > 0 {
            summary += &format!("; records to copy: {}", self.records_behind);
        }
        if self.leader_is_alone {
            summary += "; the leader runs without --peer-listen";
        } else if let Some(problem) = &self.problem {
            summary += &format!("; {problem}");
        }
        summary
    }
}

struct Gauges {
    is_standby: Gauge,
    lag_seconds: Gauge<f64, AtomicU64>,
    lag_records: Gauge,
    standbys: Gauge,
}

impl Section for Gauges {
    fn register(registry: &mut Registry) -> Self {
        let lag_help = "Time since this standby last had all of the leader's records";
        let lag_seconds = add(registry, "berth_standby_lag_seconds", lag_help, Gauge::default());
        let mut gauge = |name, help| add(registry, name, help, Gauge::default());
        Self {
            lag_seconds,
            is_standby: gauge("berth_standby", "1 on a standby, and 0 on its leader"),
            lag_records: gauge("berth_standby_lag_records", "Records that this standby knows that it lacks"),
            standbys: gauge("berth_standbys", "Standbys that are in step with this leader"),
        }
    }

    /// They do not follow from the log, so [`PeerStatus::sample`] sets them.
    fn sample(&self, _: &View) {}
}

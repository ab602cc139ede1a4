//! How this Berth stands with its peers, for `/availablez`, the metrics, `doctor` and the console.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use berth_actors::runtime::View;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::history::Peers;
use crate::reconcile::Metrics;
use crate::reconcile::metrics::{Section, add};

/// A standby is in step if it had all of the leader's records within this time.
const IN_STEP: Duration = Duration::from_secs(5);

pub struct Standing(Mutex<Role>);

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
    /// The Lease's holder runs without `--peer-listen`.
    is_unoffered: bool,
}

impl Standing {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Role::Standby(Following {
            leader: "the leader".into(),
            in_step_at: Instant::now(),
            in_step_with: None,
            records_behind: 0,
            problem: None,
            is_unoffered: false,
        }))))
    }

    fn following<T>(&self, visit: impl FnOnce(&mut Following) -> T) -> Option<T> {
        if let Role::Standby(following) = &mut *self.0.lock() { Some(visit(following)) } else { None }
    }

    pub fn note_unoffered(&self, is_unoffered: bool) {
        self.following(|it| it.is_unoffered = is_unoffered);
    }

    /// Returns whether that is news.
    pub fn note_problem(&self, problem: String) -> bool {
        self.following(|it| it.problem.replace(problem.clone()) != Some(problem)).unwrap_or(false)
    }

    pub fn note_progress(&self, leader: &str, epoch: u64, records_behind: u64, heard_at: Instant) {
        self.following(|it| {
            let had_problem = it.problem.take().is_some();
            (it.leader, it.records_behind) = (leader.to_owned(), records_behind);
            if records_behind == 0 {
                it.in_step_at = heard_at;
                if it.in_step_with.replace(epoch) != Some(epoch) || had_problem {
                    tracing::info!(leader, epoch, "standing by");
                }
            }
        });
    }

    pub fn was_in_step_in(&self, epoch: u64) -> bool {
        self.following(|it| it.in_step_with == Some(epoch)).unwrap_or(false)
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
        self.following(|it| if it.is_in_step() || it.is_unoffered { Ok(()) } else { Err(it.summary()) })
    }

    pub fn peers(&self) -> Peers {
        match &*self.0.lock() {
            Role::Standby(it) => Peers { is_standby: true, is_in_step: it.is_in_step(), summary: it.summary() },
            Role::Leader(standbys) => {
                let names = in_step(standbys);
                let summary = match names.is_empty() {
                    true => "this is the leader, and no standby is in step with it".to_owned(),
                    false => format!("this is the leader; in step with it: {}", names.join(", ")),
                };
                Peers { is_standby: false, is_in_step: !names.is_empty(), summary }
            }
        }
    }

    pub fn sample(&self, metrics: &Metrics) {
        let (is_standby, seconds, records, standbys) = match &*self.0.lock() {
            Role::Standby(it) => (true, it.in_step_at.elapsed().as_secs_f64(), it.records_behind, 0),
            Role::Leader(standbys) => (false, 0.0, 0, in_step(standbys).len()),
        };
        let gauges = metrics.section::<Gauges>();
        gauges.is_standby.set(is_standby.into());
        gauges.lag_seconds.set(seconds);
        gauges.lag_records.set(records as i64);
        gauges.standbys.set(standbys as i64);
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
        let unoffered = self.is_unoffered.then_some("the leader runs without --peer-listen");
        unoffered.or(self.problem.as_deref()).map_or(summary.clone(), |problem| format!("{summary}; {problem}"))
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

    /// They do not follow from the log, so [`Standing::sample`] sets them.
    fn sample(&self, _: &View) {}
}

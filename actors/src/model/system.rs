//! Events that belong to no pool's or balancer's rules.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::events;
use super::{KnownProblem, ListenerKey, Millis, Name, ObjectRef, Seq, tag};

events! {
    /// `noticed` is when the problem's change was first seen. Its record waits, in case that does not last.
    SystemEvent {
        /// `leader` is its pod or machine, and `build` the commit of its source. Format 1 has neither.
        Observed "started" 2 Started {
            version: String,
            rules: u32,
            cluster: String,
            leader: Option<String>,
            build: Option<String>,
        }
        /// The Lease passed to another Berth.
        Observed "failover" 1 Failover { leader: String, predecessor: Predecessor }
        /// The same Berth has the Lease again.
        Observed "restart" 1 Restart { leader: String, ending: Ending }
        /// The log was missing, stale or damaged, so the cluster's copy was consulted.
        Observed "recovery" 1 Recovery { why: String }
        /// The cluster was put back to an earlier state, so the log is the newer one.
        Observed "cluster-went-back" 1 ClusterWentBack { why: String }
        /// The cluster's objects come from a backup. Those that are missing may still arrive.
        Observed "cluster-rebuilt" 1 ClusterRebuilt { awaits_until: Millis }
        /// An old file failed its check. Live state is not affected.
        Observed "history-damaged" 2 HistoryDamaged { problem: String }
        /// A standby had records that this log lacks, and has moved them to `path`.
        Observed "records-set-aside" 1 RecordsSetAside { standby: String, first: Seq, last: Seq, path: String }

        Observed "problem-began" 1 ProblemBegan { problem: Arc<KnownProblem>, noticed: Millis }
        Observed "problem-changed" 1 ProblemChanged { problem: Arc<KnownProblem>, noticed: Millis }
        Observed "problem-ended" 1 ProblemEnded { problem: Arc<KnownProblem>, noticed: Millis }

        /// Berth took over the balancers of another tool.
        Action "takeover" 1 Takeover { tool: String }
        /// A driver wrote to a balancer without a call, since it differed from the log.
        Action "balancer-repaired" 1 Repaired { balancer: Name, pool: Name, repair: Repair }
        /// Berth wrote a Service for a cloud's own controller to act on.
        Action "service-rewritten" 1 ServiceRewritten { claim: ObjectRef, service: ObjectRef, rewrite: Rewrite }
        /// `mark` is `None` once the `BackendRecord` is gone.
        Action "backend-record-marked" 1 RecordMarked { record: ObjectRef, mark: Option<RecordMark> }
    }
}

/// The Berth that had the Lease before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessor {
    /// `None` if it did not leave its name in the Lease.
    pub name: Option<String>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It gave up the Lease.
    Stopped,
    /// It stopped renewing the Lease. Nobody else can tell a crash from a pause or a lost network.
    Lapsed { last_renewal: Option<Millis> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repair {
    /// Its Service was gone. The provider may charge for the new one, and give it another address.
    ServiceMadeAgain(ObjectRef),
    ServicePutBack(ObjectRef),
    BackendsPutBack(Vec<ListenerKey>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rewrite {
    Created,
    /// The fields that were written, in words.
    Changed(Vec<String>),
    Deleted,
}

/// What Berth has done to one of LBCF's `BackendRecord`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordMark {
    /// It has had its finalizer, so it can only be missing because a user forced it.
    Written,
    /// It is on its way out or the cluster has gone back, so it may be missing, or outlive its balancer.
    Leaving,
}

impl SystemEvent {
    pub(super) fn tags(&self) -> Vec<String> {
        match self {
            Self::Failover { .. } | Self::Restart { ending: Ending::Lapsed { .. }, .. } | Self::Recovery { .. } => {
                vec![tag::INTERRUPTION.into()]
            }
            Self::ClusterWentBack { .. } | Self::ClusterRebuilt { .. } => vec![tag::INTERRUPTION.into()],
            Self::ProblemBegan { problem, .. }
            | Self::ProblemChanged { problem, .. }
            | Self::ProblemEnded { problem, .. } => problem_tags(problem),
            Self::Repaired { balancer, pool, repair } => {
                let mut tags = vec![tag::balancer(balancer), tag::pool(pool)];
                if let Repair::BackendsPutBack(listeners) = repair {
                    tags.extend(listeners.iter().map(|key| tag::port(key.port)));
                }
                tags
            }
            Self::ServiceRewritten { claim, service, .. } => vec![claim.to_string(), service.to_string()],
            Self::RecordMarked { record, .. } => vec![record.to_string()],
            _ => Vec::new(),
        }
    }
}

fn problem_tags(problem: &KnownProblem) -> Vec<String> {
    let mut tags = vec![tag::PROBLEM.to_owned()];
    if let Some(object) = &problem.object {
        tags.push(object.to_string());
        // A route can name any Gateway, and must not write into the history of another tenant's.
        let target = problem.target.as_ref().filter(|target| target.namespace() == object.namespace());
        tags.extend(target.map(ObjectRef::to_string));
    }
    tags.extend(problem.balancer.as_deref().map(tag::balancer));
    tags.extend(problem.pool.as_deref().map(tag::pool));
    tags
}

//! Sentences about Berth itself, and about problems.

use berth_actors::model::{Ending, KnownProblem, Predecessor, RecordMark, Repair, Rewrite, Severity, SystemEvent as E};

use super::words::{clause, when};
use crate::history::text::{few, join};
use crate::history::time::Time;

pub fn system_sentence(event: &E, epoch: u64) -> String {
    match event {
        E::Started { version, rules, leader, build, .. } => {
            let build = clause(build.as_ref().map(|commit| format!(" (build {commit})")));
            let place = clause(leader.as_ref().map(|leader| format!(" on {leader}")));
            format!("Berth {version}{build} started epoch {epoch} with rules {rules}{place}")
        }
        E::Failover { leader, predecessor: Predecessor { name, ending } } => {
            let last = name.as_deref().unwrap_or("another Berth");
            format!("Berth failed over: {leader} took over from {last}, which {}", ending_text(ending))
        }
        E::Restart { leader, ending } => format!("Berth started again on {leader}, where it {}", ending_text(ending)),
        E::Recovery { why } => format!("Berth recovered from the cluster: {why}"),
        E::ClusterWentBack { why } => format!("the cluster went back to an earlier state, and the log stands: {why}"),
        E::ClusterRebuilt { .. } => {
            "the cluster was rebuilt from a backup; for ten minutes, objects that are missing keep their ports".into()
        }
        E::RecordsSetAside { standby, first, last, path } => format!(
            "the standby {standby} has set aside its own records {first} to {last}, which are not in this log, in {path}"
        ),
        E::HistoryDamaged { problem } => format!("old history was found damaged: {problem}"),
        E::ProblemBegan { problem, .. } => format!("{} has {}", problem.subject(), problem_text(problem)),
        E::ProblemChanged { problem, .. } => format!("{} now has {}", problem.subject(), problem_text(problem)),
        E::ProblemEnded { problem, .. } => {
            format!("{} no longer has the problem {}", problem.subject(), problem.reason)
        }
        E::Takeover { tool } => format!("Berth took over the balancers of {tool}"),
        E::Repaired { balancer, repair, .. } => repair_text(balancer, repair),
        E::ServiceRewritten { claim, service, rewrite } => {
            let owner = when(claim != service, format!(" for {claim}"));
            match rewrite {
                Rewrite::Created => format!("Berth created {service}{owner}, for the cloud's controller to act on"),
                Rewrite::Changed(fields) => format!("Berth rewrote {service}{owner}: {}", join(fields, "; ")),
                Rewrite::Deleted => format!("Berth deleted {service}{owner}"),
            }
        }
        E::RecordMarked { record, mark: Some(RecordMark::Written) } => {
            format!("Berth has put its finalizer on {record}")
        }
        E::RecordMarked { record, mark: Some(RecordMark::Leaving) } => format!("Berth is letting {record} go"),
        E::RecordMarked { record, mark: None } => format!("{record} is gone"),
    }
}

fn ending_text(ending: &Ending) -> String {
    match ending {
        Ending::Stopped => "had stopped in order and given up the Lease".into(),
        Ending::Lapsed { last_renewal } => {
            let since = clause(last_renewal.map(|time| format!(" after {}", Time(time))));
            format!("had stopped renewing the Lease{since}: it crashed, was paused or was cut off")
        }
    }
}

fn problem_text(problem: &KnownProblem) -> String {
    let noun = if problem.severity == Severity::Warning { "warning" } else { "problem" };
    let manner = when(problem.is_intermittent, ", on and off".into());
    format!("the {noun} {}{manner}: {}", problem.reason, problem.message)
}

fn repair_text(balancer: &str, repair: &Repair) -> String {
    match repair {
        Repair::ServiceMadeAgain(service) => format!(
            "{service} of {balancer} was gone, so Berth makes it again; its provider may charge for a new balancer"
        ),
        Repair::ServicePutBack(service) => format!("Berth rewrote {service}, since it differed from {balancer}"),
        Repair::BackendsPutBack(listeners) => {
            format!(
                "Berth rewrote the EndpointSlices of {} on {balancer}, since they differed from the log",
                few(listeners)
            )
        }
    }
}

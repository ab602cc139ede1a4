use super::Seq;
use super::codec::events;

events! {
    /// What happened to the controller itself.
    SystemEvent {
        Observed "started" 1 Started { version: String, rules: u32, cluster: String }
        /// The log was missing, stale or damaged, so the cluster's copy was consulted.
        Observed "recovery" 1 Recovery { why: String }
        /// An old file failed its check. Live state is not affected.
        Observed "history-damaged" 2 HistoryDamaged { problem: String }
        /// A standby had records that this log lacks, and has moved them to `path`.
        Observed "records-set-aside" 1 RecordsSetAside { standby: String, first: Seq, last: Seq, path: String }
    }
}

//! The words in which providers tell how their work on a Service goes.

use std::time::Duration;

/// The reasons of its Events, and the types of its conditions.
#[derive(Clone, Copy)]
pub struct Signals {
    pub started: &'static [&'static str],
    /// It has brought the whole balancer up to the Service.
    pub finished: &'static [&'static str],
    /// Some other work has gone well.
    pub succeeded: &'static [&'static str],
    pub failed: &'static [&'static str],
    /// Those of the failures that no port can cause.
    pub of_nodes: &'static [&'static str],
    /// A warning whose message has one of these only says that the work goes on.
    pub harmless: &'static [&'static str],
    /// It leaves the UDP ports out, and reports success all the same.
    pub skips_udp: &'static [&'static str],
    /// Each is an error while it is False.
    pub conditions: &'static [&'static str],
    /// How long after a port was added it may take to say anything.
    pub quiet: Duration,
}

/// The provider is unknown, so it may use the words of any.
pub(super) const ANY: Signals = Signals {
    started: &["EnsuringLoadBalancer"],
    finished: &["EnsuredLoadBalancer", "SuccessfullyReconciled", "SyncLoadBalancerSuccessful"],
    succeeded: &["UpdatedLoadBalancer", "IPAllocated", "nodeAssigned"],
    failed: &[
        "SyncLoadBalancerFailed",
        "UpdateLoadBalancerFailed",
        "DeleteLoadBalancerFailed",
        "UnAvailableLoadBalancer",
        "AllocationFailed",
        "LoadBalancerFailed",
        "announceFailed",
        "syncLoadBalancer",
        "FailedBuildModel",
        "FailedDeployModel",
        "SyncExternalLoadBalancerFailed",
    ],
    of_nodes: &["UnAvailableLoadBalancer", "UpdateLoadBalancerFailed", "announceFailed"],
    harmless: &["is currently being created", "is not yet active", "unable to find port"],
    skips_udp: &["UnsupportedProtocolConfigured"],
    conditions: &["cilium.io/IPAMRequestSatisfied"],
    quiet: Duration::from_millis(500),
};
/// It only announces an address, so a new port needs nothing from it.
pub(super) const ANNOUNCER: Signals = Signals { quiet: Duration::from_millis(250), ..ANY };
/// It has a cloud's API to call before it knows.
pub(super) const CLOUD: Signals = Signals { quiet: Duration::from_secs(10), ..ANY };
/// It says nothing until it has finished.
pub(super) const SLOW_CLOUD: Signals = Signals { quiet: Duration::from_secs(60), ..ANY };
pub(super) const SILENT: Signals = Signals {
    started: &[],
    finished: &[],
    succeeded: &[],
    failed: &[],
    of_nodes: &[],
    harmless: &[],
    skips_udp: &[],
    conditions: &[],
    quiet: Duration::ZERO,
};

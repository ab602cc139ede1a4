//! Where the clouds' own controllers differ, as far as the modes `Delegate` and `InPlace` must care.

use crate::cluster::Meta;

/// The finalizer of Kubernetes' own service controller, on which some clouds build theirs.
pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Copy)]
pub struct CloudController {
    /// The `externalTrafficPolicy` of a Service for which nobody has chosen one.
    pub traffic_policy: &'static str,
    /// The annotations that it needs besides, with the policy `Local`.
    pub for_local: &'static [(&'static str, &'static str)],
    /// Whether it buys an instance for a `LoadBalancer` Service that names none.
    pub buys_instances: bool,
    /// Whether a Service that has been on one instance can go to another.
    pub can_change_instance: bool,
    /// Whether it removes the listeners and its finalizer when a Service drops a port or changes its type.
    pub cleans_up: bool,
    /// The most characters that a Service's name and namespace may have together.
    pub max_name_chars: Option<usize>,
    /// Whether an annotation of one Service makes it change the whole instance.
    pub changes_instance: fn(key: &str) -> bool,
    /// Whether an annotation has settings for this port number, and would lose them if the port shifted.
    pub names_port: fn(key: &str, value: &str, port: u16) -> bool,
}

impl Default for CloudController {
    fn default() -> Self {
        Self {
            traffic_policy: "Local",
            for_local: &[],
            buys_instances: false,
            can_change_instance: true,
            cleans_up: true,
            max_name_chars: None,
            changes_instance: |_| false,
            names_port: |_, _, _| false,
        }
    }
}

impl CloudController {
    /// The annotations of a Service that would change the instance for all its tenants.
    pub fn harmful_annotations(self, meta: &Meta) -> impl Iterator<Item = &String> {
        meta.annotations.keys().filter(move |key| (self.changes_instance)(key))
    }

    /// The annotation of a Service that has settings for this port number.
    pub fn annotation_naming(self, meta: &Meta, port: u16) -> Option<&String> {
        let found = meta.annotations.iter().find(|(key, value)| (self.names_port)(key, value, port));
        found.map(|(key, _)| key)
    }
}

/// The finalizer that a cloud's controller keeps on a Service until it has cleaned up.
pub fn cloud_finalizer(meta: &Meta) -> Option<&String> {
    meta.finalizers.iter().find(|name| *name == CLEANUP_FINALIZER || name.starts_with("service.k8s."))
}

/// Whether a Service's own annotations show a controller that does not clean up. Only Huawei's
/// open-source one takes these classes.
pub fn is_never_cleaned_up(meta: &Meta) -> bool {
    matches!(meta.annotation("kubernetes.io/elb.class"), Some("shared" | "dedicated"))
}

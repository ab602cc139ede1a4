//! The offences that have yet to be mended. Add none.

use crate::offence::{Offence, Rule};

/// A rule, a folder, and the members of the folder that break the rule.
const KNOWN: &[(Rule, &str, &str)] = &[
    (Rule::NoRing, "src/cluster", "client.rs object.rs write.rs"),
    (Rule::NoRing, "src/controller", "apis.rs args.rs diagnosis.rs health.rs mod.rs standby/ term.rs wiring.rs"),
    (Rule::NoRing, "src/doors/berth", "affinity.rs claim/ delegated/ mod.rs status/"),
    (
        Rule::NoRing,
        "src/doors/berth/delegated",
        "admit.rs companion.rs detach.rs in_place.rs mod.rs original.rs repair.rs",
    ),
    (
        Rule::NoRing,
        "src/doors/clb_ingress",
        "adoption.rs api.rs backends.rs claim.rs crds.rs flags.rs mod.rs pool.rs rules/ status.rs tls.rs",
    ),
    (Rule::NoRing, "src/doors/enforce_shared_lb", "adopt.rs api.rs config.rs mod.rs pool.rs"),
    (Rule::NoRing, "src/doors/gateway", "attachment.rs backends.rs claim.rs class.rs mod.rs status/"),
    (Rule::NoRing, "src/doors/gateway/status", "class.rs conditions.rs gateway.rs mod.rs route.rs"),
    (Rule::NoRing, "src/doors/lbcf", "admission/ calls.rs hooks.rs mod.rs names.rs source/ status/"),
    (Rule::NoRing, "src/doors/lbcf/status", "balancer.rs group.rs judge.rs mod.rs record.rs"),
    (Rule::NoRing, "src/drivers/service", "answers.rs keeper.rs mod.rs pass.rs site.rs situation.rs"),
    (
        Rule::NoRing,
        "src/drivers/tencent",
        "api.rs batch.rs listeners.rs listing.rs place.rs queue.rs settings.rs targets.rs",
    ),
    (Rule::NoRing, "src/history/cli", "args.rs mod.rs source.rs"),
    (Rule::NoRing, "src/reconcile", "door.rs dry_run.rs metrics.rs sources/ status/"),
    (Rule::NoRing, "src/reconcile/status", "gate.rs mod.rs writer.rs"),
];

pub fn is_known(offence: &Offence) -> bool {
    KNOWN.iter().any(|(rule, folder, members)| {
        let is_listed = |file: &String| members.split(' ').any(|member| *file == format!("{folder}/{member}"));
        *rule == offence.rule && offence.files.iter().all(is_listed)
    })
}

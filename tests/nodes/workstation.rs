//! The commands from outside the cluster, through a real kubelet's port-forward.

use crate::support::manifests::service;
use crate::support::*;

#[test]
fn the_commands_need_only_a_kubeconfig_and_follow_the_leader() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&["replicas=2"]).await?;
        rig.tenant("shop").await?;
        rig.apply([service("shop/lost", "nowhere", &["8080"])]).await?;
        let says = async |args: &[&str], text: &str| {
            wait_for(text, async || {
                let said = rig.cluster.run(BERTH, args, "").await?;
                Ok(ensure!(said.contains(text), "{said}"))
            })
            .await
        };
        says(&["why", "service/shop/lost"], "no BalancerPool named").await?;
        says(&["doctor"], "ok    volume: /var/lib/berth is in use by a running Berth").await?;
        says(&["log", "backup", "workstation.tar"], "Wrote").await?;

        let leader =
            ["get", "lease", "berth", "-n", NAMESPACE, r"-o=jsonpath={.metadata.annotations.berth\.dev/leader}"];
        let first = rig.cluster.kubectl(&leader, "").await?;
        rig.cluster.kubectl(&["delete", "pod", "-n", NAMESPACE, &first], "").await?;
        let second = if first == "berth-0" { "berth-1" } else { "berth-0" };
        says(&["doctor"], &format!("{second} holds it in {NAMESPACE}")).await
    })
}

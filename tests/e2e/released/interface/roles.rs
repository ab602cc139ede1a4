//! No role loses a permission. That goes for Berth's own too: in an upgrade, the old pod runs under the new roles.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use berth_sandbox::Tools;
use tokio::process::Command;

use crate::released::fixture::{SECOND, folder_of, output, text};
use crate::support::*;

pub const FILE: &str = "roles.yaml";

/// Every role of a chart, with all APIs and a standby turned on.
pub async fn render(chart: &Path) -> Result<String> {
    let values = "apis.lbcf=true,apis.lbcf-old=true,apis.clb-ingress=true,apis.gateway=true,replicas=2";
    let mut helm = Command::new(Tools::find()?.path("helm"));
    helm.args(["template", "berth"]).arg(chart).args(["--namespace", NAMESPACE, "--set", values]);
    output(helm.args(["--show-only", "templates/rbac.yaml", "--show-only", "templates/tenant-roles.yaml"])).await
}

/// One line for each verb that a role grants on a resource, and for each built-in role that it is aggregated to.
fn permissions(yaml: &str) -> Result<BTreeSet<String>> {
    let mut lines = BTreeSet::new();
    for role in serde_saphyr::from_multiple::<Value>(yaml)? {
        let name = format!("{} {}", text(&role["kind"]), text(&role["metadata"]["name"]));
        let labels = role["metadata"]["labels"].as_object().into_iter().flatten();
        for (label, value) in labels.filter(|(label, _)| label.contains("aggregate-to")) {
            lines.insert(format!("{name}: {label}={value}"));
        }
        for rule in items(&role["rules"]) {
            for group in items(&rule["apiGroups"]) {
                for resource in items(&rule["resources"]) {
                    let grant = |verb| format!("{name}: {verb} {resource} in {group}, named {}", rule["resourceNames"]);
                    lines.extend(items(&rule["verbs"]).map(grant));
                }
            }
        }
    }
    Ok(lines)
}

#[tokio::test]
async fn the_roles_keep_every_permission_that_was_released() -> Result<()> {
    let released = permissions(&fs::read_to_string(folder_of(SECOND).join(FILE))?)?;
    let today = permissions(&render(&Path::new(chart::ROOT).join("deploy/chart")).await?)?;
    assert!(released.iter().any(|line| line.starts_with(r#"ClusterRole berth-edit: "create" "portclaims""#)));
    assert_eq!(Vec::from_iter(released.difference(&today)), [""; 0]);
    Ok(())
}

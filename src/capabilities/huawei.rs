//! The `huawei` driver, and what Huawei's two controllers make of a Service.

use berth_actors::model::Attributes;

use super::{Capabilities, CloudController};
use crate::api::{HuaweiController, HuaweiSpec};
use crate::cluster::Labels;

const ID_ANNOTATION: &str = "kubernetes.io/elb.id";
/// These replace the instance's public IP, or let one Service's deletion take the instance. The
/// chart's `service-guard.yaml` lists them too.
const OF_THE_INSTANCE: [&str; 3] =
    ["kubernetes.io/elb.eip-id", "kubernetes.io/elb.eip-auto-create-option", "kubernetes.io/elb.autocreate"];

/// A Service that enforce-shared-lb has set up has the id in the second.
pub(super) const ID_ANNOTATIONS: &[&str] = &[ID_ANNOTATION, "kubernetes.io/elb.subnet-id"];

impl Capabilities for HuaweiSpec {
    fn makes_listeners(&self) -> bool {
        false
    }

    fn id_annotations(&self) -> &'static [&'static str] {
        ID_ANNOTATIONS
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_name)
    }

    /// An inventory fails if the class would be wrong.
    fn annotations(&self, handle: &Attributes) -> Labels {
        let Some(id) = handle.get("id") else { return Labels::new() };
        let class = match (self.controller.unwrap_or_default(), is_dedicated(handle)) {
            (HuaweiController::Cce, true) => "performance",
            (HuaweiController::Cce, false) => "union",
            (HuaweiController::OpenSource, dedicated) => class(dedicated),
        };
        [(ID_ANNOTATION.into(), id.clone()), ("kubernetes.io/elb.class".into(), class.into())].into()
    }

    fn fixed_settings(&self) -> Vec<(&'static str, &str)> {
        let controller = match self.controller.unwrap_or_default() {
            HuaweiController::Cce => "cce",
            HuaweiController::OpenSource => "openSource",
        };
        vec![("region", &self.region), ("projectId", &self.project_id), ("controller", controller)]
    }

    fn cloud_controller(&self) -> CloudController {
        let both =
            CloudController { changes_instance: |key| OF_THE_INSTANCE.contains(&key), ..CloudController::default() };
        match self.controller.unwrap_or_default() {
            // CCE Turbo does not support Local.
            HuaweiController::Cce => CloudController { traffic_policy: "Cluster", can_change_instance: false, ..both },
            HuaweiController::OpenSource => CloudController { buys_instances: true, cleans_up: false, ..both },
        }
    }
}

pub fn class(is_dedicated: bool) -> &'static str {
    if is_dedicated { "dedicated" } else { "shared" }
}

pub fn is_dedicated(handle: &Attributes) -> bool {
    matches!(handle.get("class").map(String::as_str), Some("dedicated" | "performance"))
}

//! The `tencent` driver, and what TKE's own controller makes of a Service.

use berth_actors::model::Attributes;

use super::{Capabilities, CloudController};
use crate::api::TencentSpec;
use crate::cluster::Labels;

const ID_ANNOTATION: &str = "service.kubernetes.io/tke-existed-lbid";
const SHARE_ANNOTATION: &str = "service.kubernetes.io/qcloud-share-existed-lb";
/// Without it TKE registers every node, also those that drop the traffic for want of a pod.
const ONLY_WITH_PODS_ANNOTATION: &str = "service.kubernetes.io/local-svc-only-bind-node-with-pod";
/// It names a `TkeServiceConfig`, whose settings go by port number.
const CONFIG_ANNOTATION: &str = "service.cloud.tencent.com/tke-service-config";

pub(super) const ID_ANNOTATIONS: &[&str] = &[ID_ANNOTATION];

impl Capabilities for TencentSpec {
    fn makes_listeners(&self) -> bool {
        true
    }

    fn id_annotations(&self) -> &'static [&'static str] {
        ID_ANNOTATIONS
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_name)
    }

    fn identify(&self, handle: &Attributes) -> Option<String> {
        handle.get("id").cloned().or_else(|| Some(format!("{} in {}", handle.get("name")?, self.region)))
    }

    fn annotations(&self, handle: &Attributes) -> Labels {
        let Some(id) = handle.get("id") else { return Labels::new() };
        [(ID_ANNOTATION.into(), id.clone()), (SHARE_ANNOTATION.into(), "true".into())].into()
    }

    fn fixed_settings(&self) -> Vec<(&'static str, &str)> {
        vec![("region", &self.region)]
    }

    fn cloud_controller(&self) -> CloudController {
        CloudController {
            for_local: &[(ONLY_WITH_PODS_ANNOTATION, "true")],
            buys_instances: true,
            names_port: |key, _, _| key == CONFIG_ANNOTATION,
            ..CloudController::default()
        }
    }
}

//! The `alibaba` driver, and what Alibaba's own controller makes of a Service.

use berth_actors::model::Attributes;

use super::{Capabilities, CloudController};
use crate::api::AlibabaSpec;
use crate::cluster::Labels;

const ID_ANNOTATION: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id";
const OVERRIDE_ANNOTATION: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-force-override-listeners";
/// It reads each annotation under both.
const PREFIXES: [&str; 2] =
    ["service.beta.kubernetes.io/alibaba-cloud-loadbalancer-", "service.beta.kubernetes.io/alicloud-loadbalancer-"];
/// It applies these even to an instance that it did not buy. The chart's `service-guard.yaml` lists them too.
const OF_THE_INSTANCE: [&str; 8] = [
    "name",
    "spec",
    "instance-charge-type",
    "charge-type",
    "bandwidth",
    "additional-resource-tags",
    "delete-protection",
    "modification-protection",
];
/// Their values look like `https:443,http:80`.
const BY_PORT: [&str; 3] = ["protocol-port", "vgroup-port", "forward-port"];
/// A backend group's name, `k8s/NODEPORT/SERVICE/NAMESPACE/CLUSTER`, has at most 80 characters, and a cluster's id 33.
const MAX_NAME_CHARS: usize = 35;

pub(super) const ID_ANNOTATIONS: &[&str] = &[ID_ANNOTATION];

impl Capabilities for AlibabaSpec {
    fn makes_listeners(&self) -> bool {
        false
    }

    fn id_annotations(&self) -> &'static [&'static str] {
        ID_ANNOTATIONS
    }

    fn secret_name(&self) -> Option<&str> {
        Some(&self.secret_name)
    }

    /// Without the override, no listener appears.
    fn annotations(&self, handle: &Attributes) -> Labels {
        let Some(id) = handle.get("id") else { return Labels::new() };
        [(ID_ANNOTATION.into(), id.clone()), (OVERRIDE_ANNOTATION.into(), "true".into())].into()
    }

    fn fixed_settings(&self) -> Vec<(&'static str, &str)> {
        vec![("region", &self.region)]
    }

    fn cloud_controller(&self) -> CloudController {
        controller()
    }
}

fn controller() -> CloudController {
    CloudController {
        buys_instances: true,
        max_name_chars: Some(MAX_NAME_CHARS),
        changes_instance: |key| is_among(key, &OF_THE_INSTANCE),
        names_port: |key, value, port| {
            is_among(key, &BY_PORT) && value.split([',', ':']).any(|part| part.trim().parse() == Ok(port))
        },
        ..CloudController::default()
    }
}

fn is_among(key: &str, names: &[&str]) -> bool {
    PREFIXES.iter().filter_map(|prefix| key.strip_prefix(prefix)).any(|name| names.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_guards_every_annotation_of_the_instance() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart/templates/service-guard.yaml");
        assert!(std::fs::read_to_string(path).unwrap().contains(&OF_THE_INSTANCE.join("|")));
    }

    #[test]
    fn a_port_is_found_by_its_whole_number() {
        let names = |value, port| (controller().names_port)(&format!("{}protocol-port", PREFIXES[1]), value, port);
        assert!(names("https:443, http: 80", 80) && names("https:443", 443));
        assert!(!names("https:8443", 443));
    }
}

//! The kinds of object that are served.

use serde_json::Value;

use super::json::{items, text};

/// One version of a kind.
#[derive(Debug)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub name: String,
    pub is_namespaced: bool,
    pub has_status: bool,
    pub has_generation: bool,
    /// `None` for one of Kubernetes' own.
    pub schema: Option<Value>,
}

enum Trait {
    Namespaced,
    Status,
    Generation,
}

impl Kind {
    pub fn built_in() -> Vec<Self> {
        use Trait::*;
        const RBAC: &str = "rbac.authorization.k8s.io";
        const ADMISSION: &str = "admissionregistration.k8s.io";
        let all: [(&str, &str, &[Trait]); 19] = [
            ("", "Namespace", &[Status]),
            ("", "Node", &[Status]),
            ("", "Pod", &[Namespaced, Status, Generation]),
            ("", "Service", &[Namespaced, Status]),
            ("", "Secret", &[Namespaced]),
            ("", "ConfigMap", &[Namespaced]),
            ("", "Event", &[Namespaced]),
            ("", "ServiceAccount", &[Namespaced]),
            ("apps", "Deployment", &[Namespaced, Status, Generation]),
            ("apps", "StatefulSet", &[Namespaced, Status, Generation]),
            ("discovery.k8s.io", "EndpointSlice", &[Namespaced, Generation]),
            ("coordination.k8s.io", "Lease", &[Namespaced]),
            ("apiextensions.k8s.io", "CustomResourceDefinition", &[Status, Generation]),
            (RBAC, "Role", &[Namespaced]),
            (RBAC, "RoleBinding", &[Namespaced]),
            (RBAC, "ClusterRole", &[]),
            (RBAC, "ClusterRoleBinding", &[]),
            (ADMISSION, "MutatingWebhookConfiguration", &[Generation]),
            (ADMISSION, "ValidatingWebhookConfiguration", &[Generation]),
        ];
        let kind = |(group, name, traits): (&str, &str, &[Trait])| Self {
            group: group.into(),
            version: "v1".into(),
            plural: format!("{}s", name.to_lowercase()),
            name: name.into(),
            is_namespaced: traits.iter().any(|it| matches!(it, Namespaced)),
            has_status: traits.iter().any(|it| matches!(it, Status)),
            has_generation: traits.iter().any(|it| matches!(it, Generation)),
            schema: None,
        };
        all.map(kind).into()
    }

    /// Each version that a CRD serves.
    pub fn defined_by(crd: &Value) -> Vec<Self> {
        let spec = &crd["spec"];
        let kind = |version: &Value| Self {
            group: text(&spec["group"]).into(),
            version: text(&version["name"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            name: text(&spec["names"]["kind"]).into(),
            is_namespaced: spec["scope"] == "Namespaced",
            has_status: version["subresources"]["status"].is_object(),
            has_generation: true,
            schema: Some(version["schema"]["openAPIV3Schema"].clone()),
        };
        items(&spec["versions"]).filter(|version| version["served"] == true).map(kind).collect()
    }

    /// What all its versions have in common, and a CRD has as its name.
    pub fn qualified(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    /// Whether it is this one of Kubernetes' own kinds.
    pub fn is(&self, name: &str) -> bool {
        self.schema.is_none() && self.name == name
    }
}

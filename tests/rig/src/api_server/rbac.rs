//! What an account may do, by the roles and bindings that are stored.

use serde_json::Value;

use super::json::{items, text};
use super::state::State;

const BINDINGS: [&str; 2] = ["clusterrolebindings.rbac.authorization.k8s.io", "rolebindings.rbac.authorization.k8s.io"];

#[derive(Clone, Debug)]
pub enum Account {
    Administrator,
    Service { namespace: String, name: String },
}

/// An empty part is absent.
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Access<'a> {
    /// What a `SelfSubjectAccessReview` asks about.
    pub fn in_review(review: &'a Value) -> Self {
        let part = |field: &str| text(&review["spec"]["resourceAttributes"][field]);
        Self {
            verb: part("verb"),
            group: part("group"),
            plural: part("resource"),
            subresource: part("subresource"),
            namespace: part("namespace"),
            name: part("name"),
        }
    }

    /// Fails with the API server's own words.
    pub fn check(&self, state: &State, account: &Account) -> Result<(), String> {
        let Account::Service { namespace, name } = account else { return Ok(()) };
        let resource = format!("{}/{}", self.plural, self.subresource);
        let resource = resource.trim_end_matches('/');
        let is_account = |subject: &Value| subject["namespace"] == **namespace && subject["name"] == **name;
        let bindings = BINDINGS.iter().flat_map(|kind| state.objects(kind)).map(|binding| &binding.value);
        let own = bindings.filter(|binding| items(&binding["subjects"]).any(is_account));
        let mut rules = own.filter_map(|binding| self.role_of(state, binding)).flat_map(|role| items(&role["rules"]));
        if rules.any(|rule| self.is_allowed_by(rule, resource)) {
            return Ok(());
        }
        let Self { plural, verb, group, .. } = self;
        let user = format!("system:serviceaccount:{namespace}:{name}");
        let scope = match self.namespace {
            "" => "at the cluster scope".to_owned(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        let deed = format!("{verb} resource {resource:?} in API group {group:?} {scope}");
        Err(format!("{plural} is forbidden: User {user:?} cannot {deed}"))
    }

    /// `None` also if the binding is for another namespace.
    fn role_of<'s>(&self, state: &'s State, binding: &Value) -> Option<&'s Value> {
        let namespace = text(&binding["metadata"]["namespace"]);
        if !namespace.is_empty() && namespace != self.namespace {
            return None;
        }
        let name = text(&binding["roleRef"]["name"]);
        let role = match text(&binding["roleRef"]["kind"]) {
            "Role" => state.get("roles.rbac.authorization.k8s.io", namespace, name),
            _ => state.get("clusterroles.rbac.authorization.k8s.io", "", name),
        };
        Some(&role?.value)
    }

    fn is_allowed_by(&self, rule: &Value, resource: &str) -> bool {
        let lists = |field: &str, wanted: &str| items(&rule[field]).any(|listed| listed == wanted || listed == "*");
        lists("resources", resource)
            && lists("apiGroups", self.group)
            && lists("verbs", self.verb)
            && (rule["resourceNames"].is_null() || lists("resourceNames", self.name))
    }
}

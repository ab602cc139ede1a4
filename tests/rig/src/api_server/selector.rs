//! Which objects a list or a watch asks for.

use serde_json::Value;

use super::json::text;
use super::route::Route;

pub struct Selector(Vec<Requirement>);

struct Requirement {
    /// A JSON pointer.
    field: String,
    /// `None` for any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    pub fn of(route: &Route) -> Self {
        let label = |key: &str| format!("/metadata/labels/{}", key.replace('/', "~1"));
        let field = |path: &str| format!("/{}", path.replace('.', "/"));
        let mut requirements = Vec::new();
        requirements.extend(terms(route.parameter("labelSelector")).map(|term| Requirement::parse(term, label)));
        requirements.extend(terms(route.parameter("fieldSelector")).map(|term| Requirement::parse(term, field)));
        if !route.namespace.is_empty() {
            let values = Some(vec![route.namespace.clone()]);
            requirements.push(Requirement { field: "/metadata/namespace".into(), values, is_negated: false });
        }
        Self(requirements)
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { field, values, is_negated }| {
            let is_listed = |found: &Value| values.as_ref().is_none_or(|all| all.iter().any(|it| it == text(found)));
            object.pointer(field).is_some_and(is_listed) != *is_negated
        })
    }
}

/// Splits at the commas that are outside brackets.
fn terms(selector: Option<&str>) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let is_separator = move |letter: char| {
        is_in_brackets = letter == '(' || is_in_brackets && letter != ')';
        letter == ',' && !is_in_brackets
    };
    selector.unwrap_or_default().split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

impl Requirement {
    fn parse(term: &str, pointer: fn(&str) -> String) -> Self {
        for (operator, is_negated) in [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)] {
            if let Some((key, list)) = term.split_once(operator) {
                let values = list.trim_matches(['(', ')', ' ']).split(',').map(|value| value.trim().to_owned());
                return Self { field: pointer(key.trim()), values: Some(values.collect()), is_negated };
            }
        }
        Self { field: pointer(term.trim_start_matches('!')), values: None, is_negated: term.starts_with('!') }
    }
}

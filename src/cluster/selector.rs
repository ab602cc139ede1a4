use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use super::Labels;

/// Fails if the selector has an unknown operator, or one without the values that it needs.
pub fn selects(selector: &LabelSelector, labels: &Labels) -> Result<bool, String> {
    Selector::try_from(selector.clone()).map(|selector| selector.matches(labels)).map_err(|error| error.to_string())
}

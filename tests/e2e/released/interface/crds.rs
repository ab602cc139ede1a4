//! No object that a release took is refused, pruned or shown with less.

use std::fs;

use crate::released::fixture::{SECOND, folder_of, text};
use crate::support::*;

pub const FILE: &str = "crds.yaml";

/// The parts of a schema that decide how a value is stored.
const FIXED: [&str; 6] = [
    "type",
    "default",
    "nullable",
    "x-kubernetes-int-or-string",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-list-type",
];
const UPPER_LIMITS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
const LOWER_LIMITS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
/// A column that picks among conditions has learnt of this one, which no pool of a release has.
const ONLY_WITH_THE_AGENT: &str = r#"?(@.type=="AgentAvailable"),"#;

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    items(list).find(|item| item["name"] == *name).unwrap_or(&Value::Null)
}

fn missing_from<'a>(list: &'a Value, wanted: &'a Value) -> impl Iterator<Item = &'a Value> {
    items(wanted).filter(move |item| !items(list).any(|found| found == *item))
}

fn losses(released: &[Value], today: &[Value]) -> Vec<String> {
    let mut losses = Vec::new();
    for old in released {
        let name = text(&old["metadata"]["name"]);
        match today.iter().find(|crd| crd["metadata"]["name"] == name) {
            Some(new) => compare_crd(name, &old["spec"], &new["spec"], &mut losses),
            None => losses.push(format!("{name} is gone")),
        }
    }
    losses
}

fn compare_crd(name: &str, old: &Value, new: &Value, losses: &mut Vec<String>) {
    for field in ["/scope", "/names/kind", "/names/singular"] {
        if old.pointer(field) != new.pointer(field) {
            losses.push(format!("{name} has another {field}"));
        }
    }
    for list in ["shortNames", "categories"] {
        let lost = missing_from(&new["names"][list], &old["names"][list]);
        losses.extend(lost.map(|word| format!("{name} lacks {word} in {list}")));
    }
    for old in items(&old["versions"]) {
        let new = named(&new["versions"], &old["name"]);
        let place = format!("{name}/{}", text(&old["name"]));
        if old["served"] != new["served"] || old["subresources"]["status"] != new["subresources"]["status"] {
            losses.push(format!("{place} is not served as it was"));
        }
        for column in items(&old["additionalPrinterColumns"]) {
            let found = named(&new["additionalPrinterColumns"], &column["name"]);
            let path = found["jsonPath"].as_str().unwrap_or_default().replace(ONLY_WITH_THE_AGENT, "");
            if column["jsonPath"] != path || ["type", "priority"].iter().any(|field| column[field] != found[field]) {
                losses.push(format!("{place} lacks the column {}", column["name"]));
            }
        }
        compare_schema(&place, &old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"], losses);
    }
}

fn compare_schema(place: &str, old: &Value, new: &Value, losses: &mut Vec<String>) {
    if !new.is_object() {
        return losses.push(format!("{place} is gone"));
    }
    if old["type"] == "integer" && new["x-kubernetes-int-or-string"] == true {
        // It takes every number that it took, if its limits for numbers are the same.
        let as_number =
            json!({"type": "integer", "format": old["format"], "minimum": new["minimum"], "maximum": new["maximum"]});
        return compare_schema(place, old, &as_number, losses);
    }
    for key in FIXED {
        if !old[key].is_null() && old[key] != new[key] {
            losses.push(format!("{place} has another {key}"));
        }
    }
    for key in UPPER_LIMITS {
        if new[key].as_f64().unwrap_or(f64::MAX) < old[key].as_f64().unwrap_or(f64::MAX) {
            losses.push(format!("{place} has a lower {key}"));
        }
    }
    for key in LOWER_LIMITS {
        if new[key].as_f64().unwrap_or(f64::MIN) > old[key].as_f64().unwrap_or(f64::MIN) {
            losses.push(format!("{place} has a higher {key}"));
        }
    }
    if new["enum"].is_array() {
        if old["enum"].is_null() {
            losses.push(format!("{place} no longer takes every value"));
        }
        losses.extend(missing_from(&new["enum"], &old["enum"]).map(|value| format!("{place} refuses {value}")));
    }
    losses.extend(missing_from(&old["required"], &new["required"]).map(|field| format!("{place} requires {field}")));

    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        compare_schema(&format!("{place}.{name}"), field, &new["properties"][name], losses);
    }
    for key in ["items", "additionalProperties"] {
        if old[key].is_object() {
            compare_schema(&format!("{place}[]"), &old[key], &new[key], losses);
        }
    }
}

fn released() -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&fs::read_to_string(folder_of(SECOND).join(FILE))?)?)
}

#[tokio::test]
async fn the_crds_keep_all_that_was_released() -> Result<()> {
    let today: Vec<Value> = serde_saphyr::from_multiple(&berth(&["crds"]).await?)?;
    assert_eq!(losses(&released()?, &today), [""; 0]);
    Ok(())
}

#[test]
fn a_loss_in_a_crd_is_found_and_an_addition_is_not() -> Result<()> {
    use crate::support::manifests::With;

    let pools = released()?.into_iter().find(|crd| crd["spec"]["names"]["kind"] == "BalancerPool").unwrap();
    let losses_after = |change: Value| {
        let mut changed = pools.clone();
        let spec = changed.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec").unwrap();
        *spec = spec.take().with(change);
        losses(std::slice::from_ref(&pools), &[changed]).len()
    };
    assert_eq!(losses_after(json!({"properties": {"colour": {"type": "string"}}})), 0);
    assert_eq!(losses_after(json!({"properties": {"placement": null}})), 1);
    assert_eq!(losses_after(json!({"properties": {"placement": {"enum": ["Pack", "Random"]}}})), 1);
    assert_eq!(losses_after(json!({"properties": {"maxListeners": {"type": "string"}}})), 1);
    assert_eq!(losses_after(json!({"required": ["driver", "placement"]})), 1);
    Ok(())
}

//! A pool's `driver` in its CRD, made from the catalogue.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, ValidationRule};

use super::DriverKind;
use super::catalogue::Shape;
use crate::api::schema::fields_of;

/// Gives the schema of a pool's `driver` a field for each built-in driver, and the rules about them.
pub fn describe(driver: &mut JSONSchemaProps) -> serde_json::Result<()> {
    driver.properties = fields_of::<Shape>()?.into();
    driver.x_kubernetes_validations = Some(rules());
    Ok(())
}

fn rules() -> Vec<ValidationRule> {
    let names: Vec<_> = DriverKind::ALL.iter().map(|(name, _)| *name).collect();
    let Some((last, others)) = names.split_last() else { return Vec::new() };
    let given: Vec<_> = names.iter().map(|name| format!("has(self.{name})")).collect();
    // Exactly one is given, so the last follows from the others.
    let kept: Vec<_> = others.iter().map(|name| format!("has(self.{name}) == has(oldSelf.{name})")).collect();
    let rule = |rule, message| ValidationRule { rule, message: Some(message), ..ValidationRule::default() };
    vec![
        rule(
            format!("[{}].exists_one(given, given)", given.join(", ")),
            format!("give exactly one of {} and {last}", others.join(", ")),
        ),
        rule(kept.join(" && "), "the kind of driver cannot change".into()),
    ]
}

//! A pool's `driver` in its CRD, made from the catalogue.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, ValidationRule};
use kube::core::schema::{OptionalEnum, StructuralSchemaRewriter};
use schemars::generate::SchemaSettings;
use schemars::transform::AddNullable;

use super::DriverKind;
use super::catalogue::Shape;

/// Gives the schema of a pool's `driver` a field for each built-in driver, and the rules about them.
pub fn describe(driver: &mut JSONSchemaProps) -> serde_json::Result<()> {
    // The settings with which kube derives a CRD.
    let generator = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .into_generator();
    let shape: JSONSchemaProps = serde_json::from_value(generator.into_root_schema_for::<Shape>().into())?;
    driver.properties = shape.properties;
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

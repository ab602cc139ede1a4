//! Adding to a CRD the fields that its public type cannot hold.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::core::schema::{OptionalEnum, StructuralSchemaRewriter};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::AddNullable;

type Fields = BTreeMap<String, JSONSchemaProps>;

/// The schema of each field of `T`, as kube would derive it for a CRD.
pub fn fields_of<T: JsonSchema>() -> serde_json::Result<Fields> {
    let generator = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .into_generator();
    let shape: JSONSchemaProps = serde_json::from_value(generator.into_root_schema_for::<T>().into())?;
    Ok(shape.properties.unwrap_or_default())
}

/// The fields of the spec, in each version.
pub fn specs(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut Fields> {
    crd.spec.versions.iter_mut().filter_map(|version| {
        let root = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
        root.properties.as_mut()?.get_mut("spec")?.properties.as_mut()
    })
}

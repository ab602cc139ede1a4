use anyhow::Result;
use serde_json::Value;
use strum::VariantArray;

use crate::controller::Api;

const EXAMPLES: &str = "\
Examples:
  berth crds | kubectl apply --server-side -f -
  berth crds lbcf | kubectl apply --server-side --force-conflicts -f -";

/// Print the custom resource definitions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The APIs to print them for [default: all]
    #[arg(value_name = "API")]
    apis: Vec<Api>,

    /// Leave out the validation rules, which Kubernetes before 1.25 refuses; the controller checks them too
    #[arg(long, env = "BERTH_WITHOUT_RULES")]
    without_rules: bool,
}

pub fn render(args: &Args) -> Result<String> {
    let mut yaml = String::new();
    let apis = if args.apis.is_empty() { Api::VARIANTS } else { &args.apis };
    for api in apis {
        for crd in (api.needs().crds)()? {
            let mut crd = serde_json::to_value(crd)?;
            tidy(&mut crd, args.without_rules);
            yaml += &format!("---\n{}", serde_saphyr::to_string(&crd)?);
        }
    }
    Ok(yaml)
}

fn tidy(value: &mut Value, without_rules: bool) {
    match value {
        Value::Object(fields) => {
            // The API server knows no unsigned formats, and warns of each.
            let is_unsigned = |field: &Value| field.as_str().is_some_and(|format| format.starts_with("uint"));
            fields.retain(|key, field| {
                !(key == "format" && is_unsigned(field) || without_rules && key == "x-kubernetes-validations")
            });
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            fields.values_mut().for_each(|field| tidy(field, without_rules));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, without_rules)),
        _ => {}
    }
}

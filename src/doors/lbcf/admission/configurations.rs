//! The webhook configurations, which tell the API server where admission is.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::cluster::permissions::{Permission, allow};
use crate::cluster::{ApiError, Meta, Resource};
use crate::doors::lbcf::predecessor;
use crate::reconcile::status::{Env, Task, Writer};

const GROUP: &str = "admissionregistration.k8s.io";
const VALIDATING: Resource = Resource::new(
    "validatingwebhook",
    GROUP,
    "v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
const MUTATING: Resource =
    Resource::new("mutatingwebhook", GROUP, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
const OWN_NAME: &str = "berth-lbcf";

pub fn permissions() -> [Permission; 6] {
    let named = |resource, verbs, resource_names| Permission { resource_names, ..allow(resource, verbs) };
    [
        allow(&VALIDATING, &["create"]),
        allow(&MUTATING, &["create"]),
        named(&VALIDATING, &["get", "patch", "delete"], &[OWN_NAME]),
        named(&MUTATING, &["get", "patch", "delete"], &[OWN_NAME]),
        named(&VALIDATING, &["get", "delete"], &["lbcf-validate"]),
        named(&MUTATING, &["get", "delete"], &["lbcf-mutate"]),
    ]
}

/// LBCF's own fail closed, so with LBCF stopped they refuse every write.
pub async fn remove_lbcfs(env: &Env) -> Result<()> {
    // It may have come back while Berth waited for the Lease. A dry run shows what follows its end.
    if env.dry_run.is_none() && predecessor::is_running(&env.kube).await.context("cannot look for LBCF")? {
        return Ok(());
    }
    for (resource, name) in [(&VALIDATING, "lbcf-validate"), (&MUTATING, "lbcf-mutate")] {
        configure(env, resource, name, None).await.with_context(|| format!("cannot remove LBCF's {name}"))?;
    }
    Ok(())
}

pub async fn remove_own(env: &Env) -> Result<()> {
    for resource in [&VALIDATING, &MUTATING] {
        configure(env, resource, OWN_NAME, None).await.context("cannot remove Berth's admission")?;
    }
    Ok(())
}

/// Has the API server send its reviews of `kinds` to `place`, and trust the certificates in `bundle`.
pub async fn register(env: &Env, kinds: &[&Resource], place: &Value, bundle: &str) -> Result<(), ApiError> {
    for (resource, step, operations) in
        [(&MUTATING, "mutate", &["CREATE", "UPDATE"][..]), (&VALIDATING, "validate", &["CREATE", "UPDATE", "DELETE"])]
    {
        let rule = |kind: &Resource| json!({"apiGroups": [kind.group], "apiVersions": [kind.version], "resources": [kind.plural], "operations": operations});
        let rules: Vec<_> = kinds.iter().copied().map(rule).collect();
        let mut client = place.clone();
        match place["url"].as_str() {
            Some(url) => client["url"] = format!("{}/{step}", url.trim_end_matches('/')).into(),
            None => client["service"]["path"] = format!("/{step}").into(),
        }
        client["caBundle"] = BASE64_STANDARD.encode(bundle).into();
        let webhook = json!({
            "name": format!("{step}.lbcf.berth.dev"), "clientConfig": client, "rules": rules, "failurePolicy": "Ignore",
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
        });
        configure(env, resource, OWN_NAME, Some(json!({"webhooks": [webhook]}))).await?;
    }
    Ok(())
}

/// Makes a configuration hold `body`, or removes it.
async fn configure(env: &Env, resource: &'static Resource, name: &str, body: Option<Value>) -> Result<(), ApiError> {
    let object = resource.object("", name);
    let mut writer = Writer::new(env, (Task::Pool, object.clone()));
    match (env.kube.get(resource, &object).await?.map(|found| Meta::of_reply(&object, &found)), body) {
        (Some(meta), Some(body)) => {
            writer.patch(resource, &meta, body).await?;
        }
        (None, Some(body)) => {
            writer.create(resource, &object, body).await?;
        }
        (Some(meta), None) => writer.delete(resource, &meta).await?,
        (None, None) => {}
    }
    Ok(())
}

//! Admission, so that `kubectl apply` shows a refusal. The controller does not depend on it.

mod defaults;
mod review;
mod tls;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tls::Identity;
use tokio::sync::watch;

use super::Lbcf;
use crate::cluster::permissions::{Permission, allow};
use crate::cluster::{ApiError, Meta, Resource};
use crate::reconcile::status::{Env, Task, Writer};
use crate::support::bind;
use crate::support::spawn_vital;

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
/// The longest that API servers get to learn of a new certificate, and the pause after a failure to tell them.
const ROTATION_PAUSE: Duration = Duration::from_secs(60);
/// Room for the old and the new object at their largest.
const MAX_REVIEW_BYTES: usize = 8 << 20;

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

/// The doors of the API groups that are served.
fn doors(env: &Env) -> impl Iterator<Item = &Lbcf> {
    env.shared.settings.doors().filter_map(|door| (&**door as &dyn Any).downcast_ref())
}

/// One server serves both API groups, so only the first of their doors starts it.
pub async fn start(door: Arc<Lbcf>, env: Arc<Env>) -> Result<()> {
    if doors(&env).next().is_some_and(|first| first.is_new != door.is_new) {
        return Ok(());
    }
    // They fail closed, so with LBCF stopped they refuse every write.
    for (resource, name) in [(&VALIDATING, "lbcf-validate"), (&MUTATING, "lbcf-mutate")] {
        configure(&env, resource, name, None).await.with_context(|| format!("cannot remove LBCF's {name}"))?;
    }
    let (settings, args) = (&env.shared.settings, &door.args);
    if env.dry_run.is_some() {
        return Ok(());
    }
    let Some(address) = args.admission_listen else {
        for resource in [&VALIDATING, &MUTATING] {
            configure(&env, resource, OWN_NAME, None).await.context("cannot remove Berth's admission")?;
        }
        return Ok(());
    };
    let listener = bind(address, "--admission-listen").await?;
    let (host, place) = match (&args.admission_service, &args.admission_url) {
        (Some(name), _) => {
            let service = json!({"namespace": settings.namespace, "name": name, "port": 443});
            (format!("{name}.{}.svc", settings.namespace), json!({"service": service}))
        }
        (None, Some(url)) => {
            (url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(), json!({"url": url.as_str()}))
        }
        (None, None) => {
            ensure!(!address.ip().is_unspecified(), "give --admission-service or --admission-url for {address}");
            (address.ip().to_string(), json!({"url": format!("https://{}", listener.local_addr()?)}))
        }
    };
    let identity = Identity::new(&host)?;
    let (current, identities) = watch::channel(identity.clone());
    let routes = axum::Router::new()
        .route("/validate", post(review::validate))
        .route("/mutate", post(review::mutate))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(env.clone());
    spawn_vital(axum::serve(tls::Listener::new(listener, identities), routes).into_future());
    register(&env, &place, &identity.pem).await.context("cannot register admission")?;
    let period = args.admission_rotate_every;
    let pause = ROTATION_PAUSE.min(period / 2);
    spawn_vital(async move {
        loop {
            tokio::time::sleep(period).await;
            while let Err(error) = rotate(&env, &host, &place, &current, pause).await {
                tracing::warn!("cannot renew the admission certificate; retrying: {error:#}");
                tokio::time::sleep(pause).await;
            }
        }
    });
    Ok(())
}

async fn rotate(
    env: &Env,
    host: &str,
    place: &Value,
    current: &watch::Sender<Identity>,
    pause: Duration,
) -> Result<()> {
    let next = Identity::new(host)?;
    let both = format!("{}{}", current.borrow().pem, next.pem);
    register(env, place, &both).await?;
    tokio::time::sleep(pause).await;
    current.send_replace(next);
    Ok(())
}

async fn register(env: &Env, place: &Value, bundle: &str) -> Result<(), ApiError> {
    for (resource, step, operations) in
        [(&MUTATING, "mutate", &["CREATE", "UPDATE"][..]), (&VALIDATING, "validate", &["CREATE", "UPDATE", "DELETE"])]
    {
        let rule = |kind: &Resource| json!({"apiGroups": [kind.group], "apiVersions": [kind.version], "resources": [kind.plural], "operations": operations});
        let rules: Vec<_> = doors(env).flat_map(|door| door.user_resources()).map(rule).collect();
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
        (Some(meta), Some(body)) => writer.patch(resource, &meta, body).await.map(drop),
        (None, Some(body)) => writer.create(resource, &object, body).await.map(drop),
        (Some(meta), None) => writer.delete(resource, &meta).await,
        (None, None) => Ok(()),
    }
}

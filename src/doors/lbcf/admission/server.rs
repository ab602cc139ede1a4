//! Starts the admission server, and renews its certificate.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::configurations::{self, register};
use super::review::{self, Reviewer};
use super::tls::{self, Identity};
use crate::cluster::Resource;
use crate::doors::lbcf::args::Args;
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::status::Env;
use crate::support::{bind, spawn_vital};

/// The longest that API servers get to learn of a new certificate, and the pause after a failure to tell them.
const ROTATION_PAUSE: Duration = Duration::from_secs(60);
/// Room for the old and the new object at their largest.
const MAX_REVIEW_BYTES: usize = 8 << 20;

/// One server reviews the objects of all `groups`.
pub async fn start(env: Arc<Env>, groups: Vec<Arc<Lbcf>>, args: &Args) -> Result<()> {
    configurations::remove_lbcfs(&env).await?;
    if env.dry_run.is_some() {
        return Ok(());
    }
    let Some(address) = args.admission_listen else { return configurations::remove_own(&env).await };
    let listener = bind(address, "--admission-listen").await?;
    let (host, place) = host_and_place(args, &env.shared.settings.namespace, address, listener.address)?;
    let kinds: Vec<_> = groups.iter().flat_map(|lbcf| lbcf.user_resources()).collect();
    let identity = Identity::new(&host)?;
    let (current, identities) = watch::channel(identity.clone());
    let routes = axum::Router::new()
        .route("/validate", post(review::validate))
        .route("/mutate", post(review::mutate))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(Arc::new(Reviewer { env: env.clone(), groups }));
    spawn_vital(axum::serve(tls::Listener::new(listener, identities), routes).into_future());
    register(&env, &kinds, &place, &identity.pem).await.context("cannot register admission")?;
    spawn_vital(Rotation { env, kinds, host, place, current }.run(args.admission_rotate_every));
    Ok(())
}

/// The name for the certificate, and the `clientConfig` by which the API server finds this server.
fn host_and_place(args: &Args, namespace: &str, given: SocketAddr, bound: SocketAddr) -> Result<(String, Value)> {
    if let Some(name) = &args.admission_service {
        let service = json!({"namespace": namespace, "name": name, "port": 443});
        return Ok((format!("{name}.{namespace}.svc"), json!({"service": service})));
    }
    if let Some(url) = &args.admission_url {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        return Ok((host.to_owned(), json!({"url": url.as_str()})));
    }
    ensure!(!given.ip().is_unspecified(), "give --admission-service or --admission-url for {given}");
    Ok((given.ip().to_string(), json!({"url": format!("https://{bound}")})))
}

struct Rotation {
    env: Arc<Env>,
    kinds: Vec<&'static Resource>,
    host: String,
    place: Value,
    current: watch::Sender<Identity>,
}

impl Rotation {
    async fn run(self, period: Duration) {
        let pause = ROTATION_PAUSE.min(period / 2);
        loop {
            tokio::time::sleep(period).await;
            while let Err(error) = self.rotate(pause).await {
                tracing::warn!("cannot renew the admission certificate; retrying: {error:#}");
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn rotate(&self, pause: Duration) -> Result<()> {
        let next = Identity::new(&self.host)?;
        let both = format!("{}{}", self.current.borrow().pem, next.pem);
        register(&self.env, &self.kinds, &self.place, &both).await?;
        tokio::time::sleep(pause).await;
        self.current.send_replace(next);
        Ok(())
    }
}

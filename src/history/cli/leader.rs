//! The history listener of a cluster's leader, reached with nothing but a kubeconfig.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::body::Body;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};

use crate::cluster::{Installation, Kube, Tunnel, connect};
use crate::support::TokenFile;

/// Which cluster, and where in it.
#[derive(Clone, Debug, clap::Args)]
pub struct KubeArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "BERTH_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// Berth's own namespace [default: the one that has its Lease]
    #[arg(long, env = "BERTH_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
}

impl KubeArgs {
    pub async fn connect(&self) -> Result<Kube> {
        connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// Those that are set, each with its variable.
    pub(super) fn given(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        let all = [
            ("BERTH_KUBECONFIG", self.kubeconfig.as_deref().map(Path::as_os_str)),
            ("BERTH_CONTEXT", self.context.as_deref().map(OsStr::new)),
            ("BERTH_NAMESPACE", self.namespace.as_deref().map(OsStr::new)),
        ];
        all.into_iter().filter_map(|(variable, value)| Some((variable, value?)))
    }
}

pub struct Leader {
    tunnel: Tunnel,
    authorization: Option<HeaderValue>,
}

impl Leader {
    /// If Berth asks for a token and none is given, whoever may read its Secret uses one from there.
    pub async fn find(args: &KubeArgs, token_file: Option<&Path>) -> Result<Self> {
        let kube = args.connect().await?;
        let namespace = match args.namespace.clone() {
            Some(namespace) => namespace,
            None => {
                let found = Installation::find(&kube, None).await?;
                found.with_context(|| format!("no Berth has run in the cluster at {}", kube.server))?.namespace
            }
        };
        let tunnel = Tunnel::new(kube, namespace);
        let in_secret = tunnel.token_file().await?;
        let token = match (token_file, in_secret) {
            (Some(path), _) => Some(TokenFile::first_token(path)?),
            (None, Some(text)) => TokenFile::operators_token(&text).context("cannot use Berth's token file")?,
            (None, None) => None,
        };
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose()?;
        Ok(Self { tunnel, authorization })
    }

    pub fn name(&self) -> String {
        format!("Berth's leader in {}", self.tunnel.namespace())
    }

    pub async fn send(&self, mut request: Request<()>) -> Result<Response<Body>> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
        }
        self.tunnel.send(request).await
    }
}

//! The history API and console of a running controller.

mod api;
mod console;
mod guard;
pub(super) mod socket;
mod teams;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::middleware;
use berth_actors::runtime::View;
use berth_store::Log;
use tracing::{info, warn};

use super::Diagnosis;
use super::audit::Audit;
use super::query::Live;
use crate::support::host::Listener;
use crate::support::{TokenFile, host};
pub(super) use api::failure;
use guard::Guard;

/// What a slow audit sink has not taken by then, it gets at the next start.
const AUDIT_GRACE: Duration = Duration::from_secs(2);
/// How long the state at the head is kept, at least, for the next question.
const KEEP_LATEST: Duration = Duration::from_secs(60);

/// The flags of `berth run` that are about history.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "history")]
pub struct ServerArgs {
    /// Where to serve the history API and the console
    #[arg(long, env = "BERTH_HISTORY_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9402")]
    pub history_listen: SocketAddr,

    /// Bearer tokens for the history API, one `NAME TOKEN [namespaces=a,b]` a line; required off loopback
    #[arg(long, env = "BERTH_HISTORY_TOKEN_FILE", value_name = "FILE")]
    pub history_token_file: Option<PathBuf>,

    /// A host name that the history API answers to, besides localhost; repeat it for more
    #[arg(long, env = "BERTH_HISTORY_HOST", value_name = "NAME", value_delimiter = ',')]
    pub history_host: Vec<String>,

    /// Append every record to this file as a line of JSON; `-` is standard output
    #[arg(long, env = "BERTH_AUDIT_LOG", value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

/// A bound listener that is waiting for its log.
pub struct Server {
    listener: Listener,
    guard: Guard,
    audit: Option<Audit>,
}

impl Server {
    /// Checks the flags and takes the address, so that a mistake shows before anything starts.
    pub async fn bind(args: &ServerArgs) -> Result<Self> {
        let address = args.history_listen;
        let is_loopback = address.ip().is_loopback();
        ensure!(
            is_loopback || args.history_token_file.is_some(),
            "--history-listen {address} is not loopback: give --history-token-file"
        );
        let tokens = match &args.history_token_file {
            Some(path) => Some(TokenFile::open_with_teams(path.clone()).await?),
            None => None,
        };
        let guard = Guard::new(&args.history_host, is_loopback, tokens)?;
        let listener = host().listen(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address} (--history-listen)"))?;
        let audit = args.audit_log.as_deref().map(Audit::new).transpose()?;
        Ok(Self { listener, guard, audit })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Serves the listener and the socket in `data_dir`, and streams the audit log, until `log` closes.
    /// A `diagnosis` adds what only a running controller knows to the answers about the present.
    pub async fn serve(
        self,
        data_dir: &Path,
        log: Log,
        view: Arc<View>,
        diagnosis: Option<Arc<dyn Diagnosis>>,
    ) -> Result<()> {
        info!(url = %format_args!("http://{}", self.address()), "serving the history console");
        let audit = self.audit.map(|audit| audit.start(data_dir, log.clone())).transpose()?;
        let live = Arc::new(Live::new(view, diagnosis));
        let api = api::routes(log.clone(), live.clone());
        let forgetting = async {
            loop {
                tokio::time::sleep(KEEP_LATEST).await;
                live.forget_unused();
            }
        };
        let guard = Arc::new(self.guard);
        // The console's files hold no data, and it has to load before it can ask for a token.
        let public = (api.clone().layer(middleware::from_fn_with_state(guard.clone(), guard::check_caller)))
            .merge(console::routes())
            .layer(middleware::from_fn_with_state(guard, guard::check_host));
        let local = async {
            // Some volumes cannot hold a socket, and the controller is of more use than the shortcut.
            match socket::bind(data_dir) {
                Ok((listener, _file)) => axum::serve(listener, api).await,
                Err(error) => {
                    warn!("{error:#}; use --server instead of --data-dir while the controller runs");
                    std::future::pending().await
                }
            }
        };
        tokio::select! {
            served = axum::serve(self.listener, public) => served.context("cannot serve history")?,
            served = local => served.context("cannot serve the history socket")?,
            () = log.closed() => {}
            () = forgetting => {}
        }
        if let Some(drained) = audit {
            let _ = tokio::time::timeout(AUDIT_GRACE, drained).await;
        }
        Ok(())
    }
}

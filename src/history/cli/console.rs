//! `berth console`: the leader's console, at an address of this machine.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use http::StatusCode;
use tokio::net::TcpListener;

use super::leader::{KubeArgs, Leader};
use crate::history::server::failure;
use crate::support::{print, termination};

#[derive(Debug, clap::Args)]
pub struct ConsoleArgs {
    /// Where to offer it, on loopback; port 0 takes any that is free
    #[arg(long, env = "BERTH_CONSOLE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9402")]
    listen: SocketAddr,
    /// A file with a token, if Berth asks for one [default: one from its Secret, or the page asks]
    #[arg(long, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    kube: KubeArgs,
}

/// Ends at SIGINT or SIGTERM. It blocks.
pub fn run(args: ConsoleArgs) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(args))
}

async fn serve(ConsoleArgs { listen, token_file, kube }: ConsoleArgs) -> Result<()> {
    ensure!(listen.ip().is_loopback(), "--listen {listen} is not loopback, and would lend your rights to others");
    let leader = Leader::find(&kube, token_file.as_deref()).await?;
    // So that a missing right shows here, and not in the browser.
    leader.send(http::Request::get("/").header("host", "localhost").body(())?).await?;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {listen}; give another --listen"))?;
    let stop = termination()?;
    print(&format!(
        "The console of {} is at http://{} until you press Ctrl-C.\n",
        leader.name(),
        listener.local_addr()?
    ))?;
    let routes = Router::new().fallback(pass_on).with_state(Arc::new(leader));
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        () = stop => Ok(()),
    }
}

/// The headers go with it, so the leader refuses other sites as it always does.
async fn pass_on(State(leader): State<Arc<Leader>>, request: Request) -> Response {
    leader.send(request.map(drop)).await.unwrap_or_else(|error| failure(StatusCode::BAD_GATEWAY, format!("{error:#}")))
}

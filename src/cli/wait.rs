//! `berth wait`: holds a pod's containers back until it has its public ports.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::api::{ENDPOINTS_ANNOTATION, Endpoint};
use crate::support::{print, termination};

const PAUSE: Duration = Duration::from_millis(100);
/// A port usually comes sooner.
const HINT_AFTER: Duration = Duration::from_secs(15);

/// Wait until a pod's file of endpoints has filled; this is an init container's command
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth wait /etc/berth/endpoints")]
pub struct Args {
    /// The file of a downwardAPI volume that has the pod's annotation berth.dev/endpoints
    #[arg(value_name = "FILE")]
    file: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    // A container's first process gets no default action for a signal.
    tokio::select! {
        endpoints = endpoints_in(&args) => print(&(serde_json::to_string(&endpoints?)? + "\n")),
        () = termination()? => anyhow::bail!("it was stopped before {} had filled", args.file.display()),
    }
}

async fn endpoints_in(Args { file }: &Args) -> Result<Vec<Endpoint>> {
    let name = file.display();
    let mut hint_at = Some(Instant::now() + HINT_AFTER);
    loop {
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {name}; mount a downwardAPI volume with {ENDPOINTS_ANNOTATION}"))?;
        if !text.trim().is_empty() {
            let endpoints: Vec<Endpoint> = serde_json::from_str(&text)
                .with_context(|| format!("{name} must have only the annotation {ENDPOINTS_ANNOTATION}"))?;
            ensure!(!endpoints.is_empty(), "{name} lists no endpoint");
            return Ok(endpoints);
        }
        if hint_at.take_if(|at| *at <= Instant::now()).is_some() {
            eprintln!("berth: {name} is still empty; `kubectl get portclaims` says why, or the volume has a subPath");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

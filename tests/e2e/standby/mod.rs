//! A leader and its standby.

mod copying;
mod refusals;
mod takeover;
mod token;

use std::path::{Path, PathBuf};

use berth_sandbox::Controller;

use crate::support::pair::*;
use crate::support::*;

async fn says(berth: &Controller, path: &str, text: &str) -> Result<()> {
    berth
        .process()
        .wait_for(text, async || {
            let (_, answer) = probe_of(berth, path).await?;
            Ok(ensure!(answer.contains(text), "{path} says {answer}"))
        })
        .await
}

fn files_ending(data_dir: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let paths = std::fs::read_dir(data_dir)?.map(|entry| entry.unwrap().path());
    Ok(paths.filter(|path| path.extension().is_some_and(|found| found == ending)).collect())
}

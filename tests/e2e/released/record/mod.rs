//! Records a release's fixtures with that release's own binary. See `tests/fixtures/README.md`.

mod basics;
mod later;
mod questions;
mod run;

use std::fs;

use tokio::process::Command;

use self::run::Run;
use super::fixture::*;
use super::interface::{crds, help, metrics, roles};
use super::objects;
use super::release::Release;
use crate::support::*;

fn release_to_record() -> Result<(String, Release)> {
    let commit = std::env::var("BERTH_RELEASE").context("set BERTH_RELEASE to the commit to record")?;
    let release = Release::build(&commit)?;
    fs::create_dir_all(folder_of(&commit))?;
    Ok((commit, release))
}

#[tokio::test]
#[ignore = "it writes the fixture of the release that BERTH_RELEASE names"]
async fn the_interface() -> Result<()> {
    let (commit, release) = release_to_record()?;
    let folder = folder_of(&commit);
    fs::write(folder.join(crds::FILE), output(Command::new(&release.berth).arg("crds")).await?)?;
    fs::write(folder.join(roles::FILE), roles::render(&release.source.join("deploy/chart")).await?)?;
    fs::write(folder.join(help::FILE), help::render(&release.berth).await?)?;
    let names = metrics::Servers::start(&release.berth).await?.names().await?;
    Ok(fs::write(folder.join(metrics::FILE), Vec::from_iter(names).join("\n") + "\n")?)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it writes the fixture of the release that BERTH_RELEASE names"]
async fn a_run() -> Result<()> {
    let (commit, release) = release_to_record()?;
    let is_first = commit == FIRST;
    let mut run = Run::start(&commit, &release.berth).await?;

    basics::populate(&run).await?;
    if is_first {
        run.recover_from_a_stale_volume().await?;
    } else {
        later::populate(&run).await?;
        run.set_a_tail_aside().await?;
    }

    // Whatever lasts only while a driver fails must be in the snapshot too.
    basics::break_the_driver(&run).await?;
    if !is_first {
        later::break_more(&run).await?;
    }
    run.take_a_snapshot().await?;

    basics::mend_and_carry_on(&run).await?;
    if !is_first {
        later::carry_on(&run).await?;
    }
    save(run, &commit).await
}

async fn save(mut run: Run, commit: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    run.wait_until_quiet().await?;
    run.stop_berth().await?;

    copy_volume(&run.data_dir(), &folder.join(DATA))?;
    let mut backup = Command::new(&run.program);
    output(backup.args(["log", "backup"]).arg(folder.join(BACKUP)).arg("--data-dir").arg(run.data_dir())).await?;
    write_json(&folder.join(ANSWERS), &questions::ask_all(&run.program, &run.data_dir()).await?)?;
    write_json(&folder.join(OBJECTS), &objects::save(&run).await?)?;
    run.drivers.save(&run, folder)?;

    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--file"]);
    output(tar.arg(archive_of(commit)).arg(".").current_dir(folder)).await?;
    run.drivers.stop().await
}

use std::fs;
use std::process::{Output, Stdio};

use anyhow::{Context, Result};
use berth_actors::model::{BalancerEvent, Event, PoolEvent, RULES_VERSION};
use berth_actors::runtime::now;
use tokio::io::AsyncWriteExt;

use super::chronicle::{Chronicle, pool, service};
use super::rig::{Berth, HOUR, Rig, assert_in_order, defaults};

#[tokio::test]
async fn replay_shows_both_sides_of_the_first_difference() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    let honest = chronicle.world.seq.to_string();
    chronicle.forge = |entry| {
        if let Event::Balancer(_, BalancerEvent::PortGranted { listener, .. }) = &mut entry.event {
            listener.port = 666;
        }
    };
    chronicle.desire([service("a/arena", "games", &[80], &[2])]);
    chronicle.close().await?;
    let berth = Berth::on(dir.path());
    assert_in_order(&berth.text(&["replay", "--verify", "--until", &honest]).await?, &["came out the same"]);
    let output = berth.command(&["replay", "--verify"]).output().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_in_order(
        &String::from_utf8(output.stdout)?,
        &["Input:", "Recorded:", "got 666/TCP", "Recomputed:", "got 81/TCP"],
    );
    Ok(())
}

#[tokio::test]
async fn replay_checks_what_a_pool_saw() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    chronicle.forge = |entry| {
        if let Event::Pool(_, PoolEvent::CapacitySeen { offers, .. }) = &mut entry.event {
            offers[0].free = 666;
        }
    };
    chronicle.desire([service("a/arena", "games", &[80], &[2])]);
    chronicle.close().await?;
    let output = Berth::on(dir.path()).command(&["replay", "--verify"]).output().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_in_order(&String::from_utf8(output.stdout)?, &["Recorded:", "666 free", "Recomputed:", "4 free"]);
    Ok(())
}

#[tokio::test]
async fn a_backup_to_standard_output_fails_on_a_damaged_log() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    chronicle.snapshot().await?;
    chronicle.close().await?;
    let mut paths = fs::read_dir(dir.path())?.flatten().map(|entry| entry.path());
    let file = paths.find(|path| path.extension().is_some_and(|it| it == "log")).context("no sealed file")?;
    let mut bytes = fs::read(&file)?;
    let position = bytes.windows(12).position(|window| window == b"port-granted").context("no grant")?;
    bytes[position] ^= 1;
    fs::write(&file, bytes)?;

    let output = Berth::on(dir.path()).command(&["log", "backup", "-"]).output().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_in_order(&String::from_utf8(output.stderr)?, &["is bad"]);
    Ok(())
}

#[tokio::test]
async fn replay_says_so_under_other_rules() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut chronicle = Chronicle::begin(dir.path(), now() - HOUR)?;
    chronicle.start_with_rules(RULES_VERSION + 1);
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    chronicle.close().await?;
    let verdict = Berth::on(dir.path()).text(&["replay", "--verify"]).await?;
    assert_in_order(&verdict, &["could not be checked", &format!("written under rules {}", RULES_VERSION + 1)]);
    Ok(())
}

#[tokio::test]
async fn a_backup_restores_and_damage_is_named() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [data, copy, backup, notes] = ["data", "copy", "backup.tar", "notes.txt"].map(|name| dir.path().join(name));
    let (rig, berth, file) = (Rig::start(&data, defaults()).await?, Berth::on(&data), backup.to_str().unwrap());
    rig.serve("a/lobby", 80, 1).await?;
    berth.text(&["log", "backup", file]).await?;
    fs::write(&notes, "mine")?;
    berth.refuses(&["log", "backup", notes.to_str().unwrap()], "is not a backup").await?;
    rig.stop().await?;
    berth.refuses(&["log", "restore", file], "already holds a log").await?;

    let restored = Berth::on(&copy);
    restored.text(&["log", "restore", file]).await?;
    assert_eq!(restored.text(&["history"]).await?, berth.text(&["history"]).await?);
    assert_eq!(restored.text(&["log", "verify"]).await?, berth.text(&["log", "verify"]).await?);

    let granted = &berth.json(&["history", "--port", "80"]).await?[0]["seq"];
    let mut bytes = fs::read(&backup)?;
    let position = bytes.windows(12).position(|window| window == b"port-granted").context("no grant")?;
    bytes[position] ^= 1;
    fs::write(&backup, bytes)?;
    Berth::on(&backup).refuses(&["log", "verify"], &format!("record {granted} is bad")).await?;
    Berth::on(&dir.path().join("other")).refuses(&["log", "restore", file], "is bad").await?;
    assert!(!dir.path().join("other").exists());
    Ok(())
}

#[tokio::test]
async fn a_backup_restores_through_a_pipe() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [data, volume] = ["data", "volume"].map(|name| dir.path().join(name));
    let mut chronicle = Chronicle::begin(&data, now() - HOUR)?;
    chronicle.desire([pool("games", 1, 5), service("a/lobby", "games", &[80], &[1])]);
    chronicle.close().await?;
    let (original, restored) = (Berth::on(&data), Berth::on(&volume));
    let backup = original.command(&["log", "backup", "-"]).output().await?.stdout;
    fs::create_dir(&volume)?;

    for (input, cause) in [(&[][..], "standard input is empty"), (&backup[..backup.len() / 2], "from standard input")] {
        let refusal = restore_from_pipe(&restored, input).await?;
        assert_eq!(refusal.status.code(), Some(1));
        assert_in_order(&String::from_utf8(refusal.stderr)?, &[cause]);
        assert_eq!(fs::read_dir(&volume)?.count(), 0);
    }
    assert_in_order(&String::from_utf8(restore_from_pipe(&restored, &backup).await?.stdout)?, &["Restored"]);
    assert_eq!(restored.text(&["history"]).await?, original.text(&["history"]).await?);
    Ok(())
}

async fn restore_from_pipe(berth: &Berth, input: &[u8]) -> Result<Output> {
    let mut command = berth.command(&["log", "restore", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input).await?;
    Ok(child.wait_with_output().await?)
}
